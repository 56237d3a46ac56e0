"""The GPU arrays of PyTorch, CuPy and JAX. With --gpu these are the libraries themselves. On the
simulator they are the stand-ins of gpu_libraries.py, and the back end's tests use the CPU."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import gpu_libraries
import tiledag as td
from tiledag.torch_backend import Report

with_streams = pytest.mark.parametrize("library", ["torch", "cupy"], indirect=True)
with_torch = pytest.mark.parametrize("library", ["torch"], indirect=True)


@pytest.fixture(params=["torch", "cupy", "jax"])
def library(request, is_simulated, monkeypatch):
    name = request.param
    if is_simulated:
        if name == "torch" and torch.cuda.is_available():
            pytest.skip("the stand-in is for a PyTorch that sees no GPU")
        stand_in = getattr(gpu_libraries, f"{name.title()}StandIn")(monkeypatch)
        request.addfinalizer(getattr(stand_in, "close", lambda: None))
        return stand_in
    module = pytest.importorskip(name)
    if name == "jax":
        if module.default_backend() != "gpu":
            pytest.skip("this JAX sees no GPU")
        return gpu_libraries.Jax(module, monkeypatch)
    return gpu_libraries.Cupy(module) if name == "cupy" else gpu_libraries.Torch()


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


@td.fuse
def centred(x):
    """It has a temporary, since its reductions are over different axes."""
    return x - x.mean(0, keepdim=True) - x.mean(1, keepdim=True)


def centred_by_numpy(x):
    return x - x.mean(0, keepdims=True, dtype=np.float64) - x.mean(1, keepdims=True)


def test_results_are_the_librarys_own_arrays(library):
    values, bias = normal(33, 70), normal(70, seed=1)
    x = library.upload(values)
    y = td.add(x, library.upload(bias))
    assert type(y) is type(x)
    np.testing.assert_array_equal(library.download(y), values + bias)
    np.testing.assert_array_equal(library.download(td.amax(x)), values.max())
    np.testing.assert_array_equal(library.download(td.gt(x, 0)), values > 0)
    assert library.download(td.neg(library.upload(normal(0, 3)))).shape == (0, 3)


def test_results_and_temporaries_come_from_the_librarys_allocator(library):
    values = normal(33, 70)
    x, results = library.upload(values), []
    assert library.allocations_of(lambda: results.append(centred(x))) == 2
    np.testing.assert_allclose(library.download(results[0]), centred_by_numpy(values), atol=1e-6)


def test_nothing_comes_from_tiledags_pool(library, is_simulated):
    if not is_simulated:
        pytest.skip("only the simulator counts the driver's calls")
    x, driver = library.upload(normal(33, 70)), library.driver
    before = driver.count("cuMemAllocFromPoolAsync")
    taken = library.allocations_of(lambda: centred(x))
    # The stand-ins that use DLPack get their own memory from that pool.
    is_torch = isinstance(library, gpu_libraries.TorchStandIn)
    assert driver.count("cuMemAllocFromPoolAsync") - before == (0 if is_torch else taken)


@with_streams
def test_a_call_runs_on_the_current_stream_and_does_not_wait(library):
    values = normal(33, 70)
    x = library.upload(values)
    with library.side_stream():
        library.download(centred(td.mul(x, 2)))  # which compiles, and fills the library's cache
        library.lag()
        y = centred(td.mul(x, 3))
        assert library.is_busy()
        np.testing.assert_allclose(library.download(y), centred_by_numpy(3 * values), atol=1e-5)


@with_streams
def test_operands_of_two_streams_are_ordered_both_ways(library):
    ours, theirs = td.asarray(np.float32([1, 2]), device="cuda"), library.upload(np.float32([1, 1]))
    with library.side_stream():
        for _ in range(2):  # the first round compiles
            library.lag()
            td.add(ours, 10, out=ours)
            td.mul(td.add(theirs, 1), ours, out=ours)
        assert ours.numpy().tolist() == [64, 68]


@pytest.mark.parametrize("source", ["a call", "a tiledag.Tensor"])
def test_a_result_is_kept_for_reads_that_are_only_enqueued(library, source):
    if isinstance(library, gpu_libraries.TorchStandIn):
        pytest.skip("PyTorch's own operators need a real GPU")
    values = normal(1 << 12)
    x = library.upload(values) if source == "a call" else td.asarray(values, device="cuda")
    with library.side_stream():
        for _ in range(2):  # the first round compiles
            result = td.mul(x, 2) if source == "a call" else library.from_dlpack(td.mul(x, 2))
            library.lag()
            read = library.copy(result)
            del result
            td.asarray(td.mul(x, 3)).numpy()
            np.testing.assert_array_equal(library.download(read), 2 * values)


@with_streams
def test_a_graph_replays_a_call_that_has_temporaries(library):
    values = normal(33, 70)
    x = library.upload(values)
    y, replay = library.capture(lambda: centred(x))
    for scale in (2, 4):
        td.mul(x, 2, out=x)
        replay()
        np.testing.assert_allclose(library.download(y), centred_by_numpy(scale * values), atol=1e-5)


RANDOM = {
    "dropout": td.dropout,
    "gumbel_softmax": td.gumbel_softmax,
    "fused": td.fuse(lambda x: td.dropout(x) + td.dropout(x)),
}


@with_streams
@pytest.mark.parametrize("name", RANDOM)
def test_each_replay_draws_anew(library, name):
    x = library.upload(np.ones((4, 50), np.float32))
    y, replay = library.capture(lambda: RANDOM[name](x))
    seen = set()
    for _ in range(3):
        replay()
        seen.add(library.download(y).tobytes())
    assert len(seen) == 3


@with_streams
def test_a_seed_that_is_given_is_replayed(library):
    x = library.upload(np.ones(200, np.float32))
    y, replay = library.capture(lambda: td.dropout(x, seed=7))
    for _ in range(2):
        replay()
        np.testing.assert_array_equal(library.download(y), td.dropout(np.ones(200, "f"), seed=7))


@with_streams
@pytest.mark.parametrize("is_captured", [False, True])
def test_a_bad_number_on_the_gpu_is_raised_later_and_writes_nothing(library, is_captured):
    p, grad, m, v = (library.upload(np.ones(3000, np.float32)) for _ in range(4))
    step, lr = library.upload(np.array(1)), library.upload(np.array(0.5, np.float32))

    def update():
        td.adamw_step(p, grad, m, v, step, lr=lr)

    run = library.capture(update)[1] if is_captured else update
    with library.side_stream():
        run()
        td.mul(step, 0, out=step)
        before = library.download(p)
        assert (before < 1).all()
        library.lag()
        run()
        assert library.is_busy()
        library.wait()
        with pytest.raises(td.Error, match="adamw_step: step must be 1 or more, but is 0"):
            td.neg(p, out=p)
        np.testing.assert_array_equal(library.download(p), before)


@with_torch
def test_autograd_runs_on_a_side_stream(library):
    values = [normal(33, 70, seed=seed) for seed in range(3)]
    a, b, dy = (torch.from_numpy(x).double().requires_grad_() for x in values)
    expected = torch.autograd.grad(F.silu(a) * b, (a, b), dy)
    swiglu = td.fuse(lambda a, b: td.silu(a) * b)
    a, b, dy = map(library.upload, values)
    with library.side_stream():
        library.lag()
        found = torch.autograd.grad(swiglu(a.requires_grad_(), b.requires_grad_()), (a, b), dy)
        for gradient, reference in zip(found, expected, strict=True):
            np.testing.assert_allclose(library.download(gradient), reference, rtol=1e-5, atol=1e-6)


@with_torch
def test_the_backward_pass_of_a_replay_has_that_replays_mask(library):
    x, dy = (library.upload(np.ones(200, np.float32)) for _ in range(2))
    x.requires_grad_()

    def forward_and_backward():
        y = td.dropout(x)
        return y.detach(), *torch.autograd.grad(y, x, dy)

    with library.side_stream():
        forward_and_backward()
    results, replay = library.capture(forward_and_backward)
    masks = set()
    for _ in range(3):
        replay()
        y, dx = map(library.download, results)
        np.testing.assert_array_equal(dx, y)
        masks.add(y.tobytes())
    assert len(masks) == 3


@pytest.fixture
def torch_device(is_simulated):
    torch.compiler.reset()
    return "cpu" if is_simulated else "cuda"


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.int8])
def test_pytorchs_layouts_and_storage(torch_device, dtype):
    x = torch.arange(-60, 60, device=torch_device).to(dtype).view(2, 3, 4, 5)
    for view in (x.mT, x[:, 1:, :, ::2], x.contiguous(memory_format=torch.channels_last)):
        torch.testing.assert_close(td.maximum(view, 3), view.clamp(min=3), check_stride=True)
    assert torch.equal(td.neg(x).resize_(500)[:120], -x.flatten())


class Block(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.norm, self.last_norm = nn.RMSNorm(64), nn.LayerNorm(64)
        self.up, self.down = nn.Linear(64, 256), nn.Linear(128, 64)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x):
        gate, value = self.up(self.norm(x)).chunk(2, -1)
        x = x + self.dropout(self.down(F.silu(gate) * value)) * torch.tensor(0.5)
        return self.last_norm(x).log_softmax(-1)


@pytest.mark.parametrize("mode", [None, "reduce-overhead"])
def test_the_back_end_trains_as_eager_does(torch_device, mode):
    torch.manual_seed(0)
    ours = Block(dropout=0).to(torch_device)
    theirs = copy.deepcopy(ours).double()
    compiled = torch.compile(ours, backend="tiledag", mode=mode)
    # A graph is warmed up, recorded, and only then replayed. Each step has a new batch.
    for _ in range(4):
        x = torch.randn(48, 64, device=torch_device)
        label = torch.randint(64, (48,), device=torch_device)
        torch.compiler.cudagraph_mark_step_begin()
        for model, run, batch in ((ours, compiled, x), (theirs, theirs, x.double())):
            F.nll_loss(run(batch), label).backward()
            torch.optim.SGD(model.parameters(), lr=0.1).step()
            model.zero_grad()
    for found, expected in zip(ours.parameters(), theirs.parameters(), strict=True):
        torch.testing.assert_close(found.double(), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("mode", [None, "reduce-overhead"])
def test_each_step_of_the_back_end_has_a_new_mask_in_both_passes(torch_device, mode):
    compiled = torch.compile(lambda x: F.dropout(x * 3, 0.5), backend="tiledag", mode=mode)
    x, masks = torch.ones(4096, device=torch_device, requires_grad=True), set()
    for _ in range(5):
        torch.compiler.cudagraph_mark_step_begin()
        y = compiled(x)
        values = y.detach().clone()
        (dx,) = torch.autograd.grad(y, x, torch.ones_like(values))
        assert torch.equal(dx, values) and 0.45 < (values == 6).float().mean() < 0.55
        masks.add(values.cpu().numpy().tobytes())
    assert len(masks) == 5


def test_the_back_end_fuses_the_norms_and_the_scalar(torch_device):
    report = Report()
    model = Block(dropout=0.1).to(torch_device)
    compiled = torch.compile(model, backend="tiledag", options={"report": report})
    compiled(torch.randn(48, 64, device=torch_device)).sum().backward()
    left = {name for graph in report.graphs for name, _ in graph.left}
    assert all(graph.fused for graph in report.graphs)
    assert not [name for name in left if "norm" in name or "softmax" in name or "mul" in name]


def test_reduce_overhead_replays_a_graph(torch_device):
    if torch_device == "cpu":
        pytest.skip("PyTorch's CUDA graphs need a real GPU")
    model = Block(dropout=0).cuda().requires_grad_(False)
    compiled = torch.compile(model, backend="tiledag", mode="reduce-overhead")
    launches = []
    for _ in range(5):
        x = torch.randn(48, 64, device="cuda")
        before = td.stats()["launches"]
        torch.testing.assert_close(compiled(x), model(x), rtol=1e-4, atol=1e-4)
        launches.append(td.stats()["launches"] - before)
    assert launches[0] > 0 and launches[-1] == 0
