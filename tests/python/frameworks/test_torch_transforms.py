"""Operators and fused functions inside torch.compile, torch.func and torch.export."""

import pytest

import tiledag as td

torch = pytest.importorskip("torch")

from torch._dynamo.testing import CompileCounterWithBackend  # noqa: E402
from torch.func import functional_call, grad, jacrev, vmap  # noqa: E402
from torch.nn import functional as F  # noqa: E402
from torch.testing import assert_close  # noqa: E402


@pytest.fixture(autouse=True)
def afresh():
    torch.compiler.reset()
    torch.manual_seed(0)


def gated(x, weight, scale):
    y = F.silu(x) * weight * scale
    return y - y.mean(-1, keepdim=True), y.amax(0)


fused_gated = td.fuse(gated)


def launches_of(function, *args):
    before = td.stats()["launches"]
    function(*args)
    return td.stats()["launches"] - before


@pytest.mark.parametrize("backend", ["eager", "aot_eager", "tiledag", "inductor"])
def test_a_whole_graph_holds_them_with_their_gradients(backend):
    def model(gated, gelu, x, weight):
        y, top = gated(x.t() + 1, weight, 0.5)
        return gelu(y, approximate="tanh").sum() + top.cos().sum()

    args = torch.randn(6, 4, requires_grad=True), torch.randn(6, requires_grad=True)
    compiled = torch.compile(model, backend=backend, fullgraph=True)
    got, expected = compiled(fused_gated, td.gelu, *args), model(gated, F.gelu, *args)
    assert_close(got, expected)
    assert_close(torch.autograd.grad(got, args), torch.autograd.grad(expected, args))


def test_a_fused_function_stays_one_kernel():
    chain = td.fuse(lambda x: td.tanh(td.exp(x) + 1) * x)
    compiled = torch.compile(lambda x: chain(x), backend="aot_eager", fullgraph=True)
    assert launches_of(compiled, torch.randn(5)) == 1


def test_sizes_and_numbers_stay_dynamic():
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(
        lambda *args: fused_gated(*args), backend=counter, fullgraph=True, dynamic=True
    )
    for rows in range(3, 7):
        args = torch.randn(rows, rows + 4), torch.randn(rows + 4), rows / 7
        assert_close(compiled(*args), gated(*args))
    assert counter.frame_count == 1


def test_a_size_that_a_pooling_reads_and_an_axis_are_fixed():
    def function(x, axis):
        return td.sum(td.max_pool2d_with_index(x, 2)[0], axis)

    compiled = torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=True)
    for batch, side, axis in [(2, 8, 2), (5, 9, 2), (5, 12, 3), (7, 12, 2)]:
        x = torch.randn(batch, 3, side, side)
        assert_close(compiled(x, axis), F.max_pool2d(x, 2).sum(axis))


SHIFT = 1.0


def test_what_a_fused_function_reads_never_goes_stale():
    global SHIFT
    shifted = td.fuse(lambda x: x + SHIFT)

    def raising(x):
        global SHIFT
        SHIFT = 9.0
        return shifted(x)

    compiled = torch.compile(lambda x: shifted(x), backend="aot_eager", fullgraph=True)
    for SHIFT in (1.0, 2.0, 1.0):
        assert compiled(torch.zeros(2)).tolist() == [SHIFT] * 2
    assert torch.compile(raising, backend="aot_eager", fullgraph=True)(torch.zeros(1)) == 9


class Scaled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(5))

    @td.fuse
    def forward(self, x):
        return td.tanh(x * self.weight).sum()


def test_a_methods_weights_have_gradients():
    model, x = Scaled(), torch.randn(3, 5)
    each = x * (1 - (x * model.weight).tanh() ** 2)
    for module in (model, torch.nn.Sequential(torch.nn.Identity(), model)):
        for fullgraph in (False, True):
            torch.compiler.reset()
            y = torch.compile(module, backend="aot_eager", fullgraph=fullgraph)(x)
            assert_close(torch.autograd.grad(y, model.weight)[0], each.sum(0))

    loss = grad(lambda weights, x: functional_call(model, weights, (x,)))
    assert_close(vmap(loss, (None, 0))(dict(model.named_parameters()), x)["weight"], each)


def test_what_dynamo_cannot_hold_breaks_the_graph():
    weight = torch.randn(3)
    own_spelling = td.fuse(lambda x: x.silu() * weight)

    @torch.compile(backend="aot_eager")
    def function(x):
        return own_spelling(x + 1) + torch.from_numpy(td.neg(x.numpy()))

    x = torch.randn(3)
    assert_close(function(x), F.silu(x + 1) * weight - x)


def test_writes_and_left_out_seeds_happen_in_each_call():
    @td.fuse
    def decay(average, x):
        average *= 0.5
        average += x

    def step(average, x, out):
        decay(average, x)
        td.neg(average, out=out)
        return td.dropout(x, 0.5)

    compiled = torch.compile(step, backend="aot_eager", fullgraph=True)
    average, x, out = torch.zeros(200), torch.ones(200), torch.empty(200)
    assert not torch.equal(compiled(average, x, out), compiled(average, x, out))
    assert set(average.tolist()) == set((-out).tolist()) == {1.5}

    x.requires_grad_()
    y = torch.compile(lambda x: td.dropout(x, 0.5), backend="aot_eager", fullgraph=True)(x)
    assert_close(torch.autograd.grad(y.sum(), x)[0], y)


def test_an_exported_model_holds_the_graph():
    class Model(torch.nn.Module):
        def forward(self, x, weight):
            return fused_gated(x, weight, 2.0)

    weight = torch.randn(6)
    rows = torch.export.Dim("rows")
    exported = torch.export.export(
        Model(), (torch.randn(4, 6), weight), dynamic_shapes=({0: rows}, None)
    )
    x = torch.randn(9, 6, requires_grad=True)
    got, expected = exported.module()(x, weight), gated(x, weight, 2.0)
    assert_close(got, expected)
    assert_close(*(torch.autograd.grad(y[1].sum(), x) for y in (got, expected)))


def test_gradients_of_any_order():
    def transformed(function):
        def loss(x, weight):
            return function(x, weight, 3.0)[0].square().sum()

        second = grad(lambda *args: grad(loss)(*args).sin().sum(), 1)
        return grad(loss, (0, 1))(*args), second(*args), jacrev(function, 1)(*args, 3.0)

    args = torch.randn(3, 4, dtype=torch.float64), torch.randn(4, dtype=torch.float64)
    assert_close(transformed(fused_gated), transformed(gated))
    weight = torch.nn.Parameter(torch.randn(4))
    assert_close(grad(lambda x: (x * td.exp(weight)).sum())(torch.ones(4)), weight.exp())
    with pytest.raises(td.Error, match="no forward-mode derivative"):
        torch.func.jvp(td.sin, args[:1], args[:1])


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: x * w - x.sum(),
        lambda x, w: (x.sum(0) + w, w.exp(), x.argmax(), x.argmax(-1, keepdim=True)),
        lambda x, w: F.softmax(x + w, 0) / x.var(1, keepdim=True) + w.mean().sum(),
        lambda x, w: F.layer_norm(x, (4,), w),
        lambda x, w: F.relu(x @ w),
    ],
)
@pytest.mark.parametrize("dims", [(0, None), (None, 0), (2, 1), (1, None)])
def test_vmap_does_for_each_item_what_the_function_does(function, dims):
    def batch(shape, dim):
        return torch.randn(shape if dim is None else (*shape[:dim], 5, *shape[dim:]))

    args = batch((3, 4), dims[0]), batch((4,), dims[1])
    assert_close(vmap(td.fuse(function), dims)(*args), vmap(function, dims)(*args))


def test_a_batch_is_one_kernel_and_vmap_nests():
    x = torch.randn(6, 5, 4)
    assert launches_of(vmap(vmap(td.softmax)), x) == 1
    assert_close(vmap(vmap(td.softmax), 2)(x), x.softmax(1).permute(2, 0, 1))
    assert_close(vmap(td.sum)(x[0, 0]), x[0, 0])


def test_a_batch_of_samples_is_one_kernel_and_each_item_has_the_seeds_noise():
    def sample(x):
        return td.gumbel_softmax(x, hard=True, axis=0, seed=3, offset=2)

    x = torch.randn(6, 5, 4)
    assert launches_of(vmap(sample), x) == 1
    assert torch.equal(vmap(sample)(x), torch.stack([sample(item) for item in x]))


def test_a_batch_of_hard_samples_has_the_soft_gradient():
    x, noise, weights = torch.randn(3, 6, 5, 4, dtype=torch.float64)
    x.requires_grad_()
    hard = vmap(lambda x, g: td.gumbel_softmax(x, 0.5, hard=True, noise=g))(x, noise)
    soft = ((x + noise) / 0.5).softmax(-1)
    assert_close(torch.autograd.grad(hard, x, weights), torch.autograd.grad(soft, x, weights))


def test_vmaps_choice_of_randomness_holds():
    def masks(randomness):
        rows = vmap(lambda x: td.dropout(x, 0.5), randomness=randomness)(torch.ones(3, 100))
        return len({tuple(row.tolist()) for row in rows})

    assert (masks("same"), masks("different")) == (1, 3)
    with pytest.raises(RuntimeError, match="randomness"):
        masks("error")
