"""gumbel_softmax and accuracy against PyTorch, on seeded geometries with ties, NaN and -inf."""

import os

import ml_dtypes
import numpy as np
import pytest

import tiledag as td

torch = pytest.importorskip("torch")

CASES = int(os.environ.get("TILEDAG_TEST_CASES", 0))
DTYPES = [np.float32, np.float16, ml_dtypes.bfloat16, np.float64]


def random_array(random, shape, dtype, specials=()):
    """Quarters, so that many tie and their sums are exact, with the axes in any memory order."""
    order = random.permutation(len(shape))
    values = random.integers(-12, 13, np.array(shape)[order]) / 4
    for special, share in specials:
        values[random.random(values.shape) < share] = special
    return values.astype(dtype).transpose(np.argsort(order))


def wide(array):
    return torch.tensor(np.ascontiguousarray(array, np.float64))


def assert_close(actual, expected, dtype, scale=0):
    computed = 1e-13 if dtype is np.float64 else 3e-6
    limits = ml_dtypes.finfo(dtype)
    assert actual.dtype == dtype
    np.testing.assert_allclose(
        actual.astype(np.float64),
        expected.detach(),
        rtol=computed + float(limits.eps) / 2,
        atol=computed * scale + float(limits.smallest_subnormal),
    )


def torch_gumbel_softmax(monkeypatch, x, noise, **options):
    """PyTorch's own function, with its draw replaced by the given noise."""
    draw = type("Draw", (), {"log": lambda self: -noise})()
    with monkeypatch.context() as patch:
        patch.setattr(torch.Tensor, "exponential_", lambda *_, **__: draw)
        return torch.nn.functional.gumbel_softmax(x, **options)


def test_values_and_gradients_are_pytorchs(device, monkeypatch):
    for seed in range(CASES or (24 if device == "cpu" else 4)):
        random = np.random.default_rng(seed)
        dtype = DTYPES[seed % 4]
        shape = random.choice([1, 2, 3, 8, 21, 40], random.integers(1, 4))
        axis = int(random.integers(-len(shape), len(shape)))
        tau, hard = float(random.choice([0.5, 1, 3])), bool(random.integers(2))
        x = random_array(random, shape, dtype, [(-np.inf, 0.2), (np.nan, 0.1 / shape[axis])])
        noise, dout = random_array(random, shape, dtype), random_array(random, shape, dtype)

        logits = wide(x).requires_grad_()
        expected = torch_gumbel_softmax(
            monkeypatch, logits, wide(noise), tau=tau, hard=hard, dim=axis
        )
        expected.backward(wide(dout))

        @td.fuse
        def sample(x, noise, tau, hard, axis):
            return td.gumbel_softmax(x, tau, hard, axis, noise=noise)

        dout, x, noise = (td.asarray(a, device=device) for a in (dout, x, noise))
        assert_close(sample(x, noise, tau, hard, axis).numpy(), expected, dtype)
        dx, dnoise = td.vjp(sample)(dout, x, noise, tau, hard, axis)
        assert_close(dx.numpy(), logits.grad, dtype, scale=3)
        assert_close(dnoise.numpy(), logits.grad, dtype, scale=3)


@pytest.mark.parametrize("fused", [False, True])
def test_autograd_goes_straight_through_the_noise_that_was_drawn(fused):
    def sample(x):
        return td.gumbel_softmax(x, 0.5, hard=True, return_soft=True)

    x = torch.linspace(-1, 1, 24).reshape(4, 6).requires_grad_()
    dout = torch.linspace(0, 3, 24).reshape(4, 6) ** 2
    hard, soft = (td.fuse(sample) if fused else sample)(x)
    hard.backward(dout)
    soft = soft.detach()
    assert torch.equal(hard.argmax(-1), soft.argmax(-1))
    torch.testing.assert_close(x.grad, soft * (dout - (dout * soft).sum(-1, keepdim=True)) / 0.5)
    torch.testing.assert_close(x.grad, td.gumbel_softmax_grad(dout, soft, 0.5))


def test_a_learnt_tau_and_second_gradients_match_finite_differences():
    @td.fuse
    def sample(x, tau):
        return td.gumbel_softmax(x, tau, axis=0, seed=4)

    x = torch.linspace(-1, 1, 6, dtype=torch.float64).reshape(3, 2).requires_grad_()
    tau = torch.tensor(0.7, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(sample, (x, tau))
    assert torch.autograd.gradgradcheck(sample, (x, tau))


def test_an_offset_continues_the_stream_and_new_numbers_compile_nothing(device):
    x = np.zeros((6, 5), np.float32)
    whole = td.gumbel_softmax(td.asarray(x, device=device), 2.0, seed=3).numpy()
    tail = td.asarray(x[2:], device=device)
    td.gumbel_softmax(tail, seed=0)
    compiles = td.stats()["compiles"]
    # The two shapes need not add up a row in the same order.
    np.testing.assert_array_max_ulp(
        td.gumbel_softmax(tail, 2.0, seed=3, offset=10).numpy(), whole[2:], 3
    )
    assert td.stats()["compiles"] == compiles


def test_results_do_not_depend_on_the_threads(run_python):
    source = """
import hashlib, numpy as np, tiledag as td
x = np.random.default_rng(0).standard_normal((1100, 1024), np.float32)
for y in td.gumbel_softmax(x, seed=1), td.gumbel_softmax(x.ravel(), seed=1):
    print(hashlib.sha256(y).hexdigest())
"""
    assert run_python(source, TILEDAG_NUM_THREADS="1") == run_python(
        source, TILEDAG_NUM_THREADS="3"
    )


def test_accuracy_is_that_of_pytorchs_stable_sort(device):
    for seed in range(CASES or (24 if device == "cpu" else 4)):
        random = np.random.default_rng(seed)
        dtype = DTYPES[seed % 4]
        rows, classes = int(random.choice([1, 37, 200])), int(random.choice([1, 3, 16, 200]))
        k = int(random.integers(1, classes + 1))
        scores = random_array(random, (rows, classes), dtype, [(-np.inf, 0.1), (np.nan, 0.1)])
        label = random.integers(0, classes, (rows, 1)).astype([np.int32, np.int64][seed // 2 % 2])
        best = wide(scores).sort(descending=True, stable=True).indices[:, :k].numpy()
        correct = int((best == label).sum())
        divided_in = np.float64 if dtype is np.float64 else np.float32
        expected = [dtype(divided_in(correct) / divided_in(rows)), correct, rows]

        scores, label, best = (td.asarray(a, device=device) for a in (scores, label, best))
        for results in td.accuracy(scores, label, k), td.accuracy_from_topk(best, label, dtype):
            assert [result.numpy()[()] for result in results] == expected, f"seed {seed}"


def test_a_fused_function_reports_a_bad_label_too():
    @td.fuse
    def percent(scores, label, k):
        return td.accuracy(-scores, label, k)[0] * 100

    scores = np.float32([[1, 2, 3], [3, 2, 1]])
    assert percent(scores, np.int64([1, 0]), 2) == 50
    with pytest.raises(td.Error, match=r"inside \[0, 3\).* row 1 is 3"):
        percent(scores, np.int64([1, 3]), 2)
