"""Dropout, the optimisers and quantization."""

import ml_dtypes
import numpy as np
import pytest
import torch

import tiledag as td


def normal(seed, shape=(7, 45)):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


@pytest.mark.parametrize(
    "options",
    [{}, {"momentum": 0.9, "weight_decay": 0.1}, {"momentum": 0.5, "nesterov": True}],
    ids=str,
)
def test_sgd_follows_torch_optim(options, device):
    theirs = torch.from_numpy(normal(0)).double()
    optimiser = torch.optim.SGD([theirs], lr=0.1, **options)
    p = td.asarray(normal(0), device=device)
    buffer = td.asarray(normal(0) * 0, device=device) if options else None
    for step in range(1, 5):
        theirs.grad = torch.from_numpy(normal(step)).double()
        optimiser.step()
        td.sgd_step(p, td.asarray(normal(step), device=device), buffer, lr=0.1, **options)
    np.testing.assert_allclose(p.numpy(), theirs, rtol=1e-6, atol=3e-7)


@pytest.mark.parametrize(("dtype", "bound"), [(np.float32, 1e-6), (np.float64, 2e-14)])
@pytest.mark.parametrize(
    "options", [{}, {"lr": 0.5, "betas": (0.0, 0.99999), "eps": 0.1, "weight_decay": 0}], ids=str
)
def test_adamw_follows_torch_optim(options, dtype, bound, device):
    theirs = torch.from_numpy(normal(0)).double()
    optimiser = torch.optim.AdamW([theirs], **options)
    p, m, v = (td.asarray(normal(0).astype(dtype) * keep, device=device) for keep in (1, 0, 0))
    for step in range(1, 5):
        theirs.grad = torch.from_numpy(normal(step)).double()
        optimiser.step()
        td.adamw_step(
            p, td.asarray(normal(step).astype(dtype), device=device), m, v, step, **options
        )
        if step == 1:
            compiles = td.stats()["compiles"]
    assert td.stats()["compiles"] == compiles
    state = optimiser.state[theirs]
    np.testing.assert_allclose(m.numpy(), state["exp_avg"], rtol=bound, atol=bound / 10)
    np.testing.assert_allclose(v.numpy(), state["exp_avg_sq"], rtol=bound)
    # PyTorch's 1 - beta**step has only 11 digits for this beta.
    np.testing.assert_allclose(p.numpy(), theirs, atol=max(bound, 1e-10))


def test_adamw_takes_wider_moments_and_a_step_on_the_device():
    p = np.ones(3, ml_dtypes.bfloat16)
    m, v = np.zeros((2, 3), np.float32)
    td.adamw_step(p, p * 3, m, v, np.array(1.0), lr=0.25, weight_decay=0)
    assert p.tolist() == [0.75] * 3
    np.testing.assert_allclose([m[0], v[0]], [0.3, 0.009], rtol=1e-6)


@pytest.mark.parametrize(
    ("step", "options", "message"),
    [
        (0, {}, "step must be 1 or more, but is 0"),
        (1, {"betas": (0.9, 1.0)}, "betas must be at least 0 and below 1, but is 1"),
        (1, {"lr": -1}, "lr must be 0 or more, but is -1"),
    ],
)
def test_a_refused_step_writes_nothing(step, options, message):
    p, m, v = np.ones((3, 4), np.float32)
    with pytest.raises(td.Error, match=f"^adamw_step: {message}"):
        td.adamw_step(p, normal(0, 4), m, v, step, **options)
    assert (np.stack([p, m, v]) == 1).all()


@pytest.mark.parametrize("wrap", [lambda f: f, td.fuse], ids=["alone", "fused"])
def test_shapes_that_merely_broadcast_are_refused_at_every_call(wrap):
    calls = [
        (2, lambda x, target: td.binary_cross_entropy_with_logits(td.neg(x), target)),
        (3, lambda p, grad, buffer: td.sgd_step(p, grad, buffer, momentum=0.5)),
        (4, lambda p, grad, m, v: td.adamw_step(p, grad, m, v, 1)),
    ]
    for count, call in calls:
        call = wrap(call)
        call(*np.ones((count, 3, 3), np.float32))
        for place in range(count):
            arrays = list(np.ones((count, 3, 3), np.float32))
            arrays[place] = arrays[place][:, :1]
            with pytest.raises(td.Error, match=r"must have the shape of .*f32\[3,[13]\]"):
                call(*arrays)
            assert all((x == 1).all() for x in arrays)


def test_a_fused_function_checks_run_time_offsets_and_bounds():
    x = np.float32([-3, 0, 3])
    dropped = td.fuse(lambda x, offset: td.dropout(x, seed=1, offset=offset))
    assert (dropped(x, 0) == td.dropout(x, seed=1)).all()
    with pytest.raises(td.Error, match="dropout: offset must not be negative, but is -1"):
        dropped(x, -1)
    above = td.fuse(lambda x, low: td.hardtanh(x, low))
    below = td.fuse(lambda x, high: td.hardtanh(x, 2, high))
    assert (above(x, 1.0).tolist(), below(x, 2).tolist()) == ([1, 1, 1], [2, 2, 2])
    with pytest.raises(td.Error, match=r"hardtanh: min_val must not be above 1, but is 1\.5"):
        above(x, 1.5)
    with pytest.raises(td.Error, match="hardtanh: max_val must not be below 2, but is 1"):
        below(x, 1)


def test_dropout_keeps_the_mean_and_a_seed_fixes_the_mask(device):
    ones = np.ones((200, 100), np.float32)
    y = td.dropout(td.asarray(ones, device=device), 0.2, seed=5).numpy()
    assert set(y.flat) == {0, 1.25}
    assert abs((y == 0).mean() - 0.2) < 4 * (0.2 * 0.8 / y.size) ** 0.5
    assert (td.dropout(np.asfortranarray(ones.astype(np.float16)), 0.2, seed=5) == y).all()
    assert (td.dropout(ones[3:], 0.2, seed=5, offset=300) == y[3:]).all()
    assert (td.dropout(ones, 0.2, seed=6) != y).any()
    assert (td.dropout(ones, 1.0) == 0).all()


@pytest.mark.parametrize("dropout", [td.dropout, td.fuse(lambda x: td.dropout(x))])
def test_with_no_seed_each_dropout_differs_but_its_gradient_matches(dropout):
    x = torch.ones(300, requires_grad=True)
    y = dropout(x)
    assert (dropout(x) != y).any()
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32])
def test_quantize_rounds_to_even_adds_and_saturates(dtype, device):
    x = np.append(normal(0, 90) * 40, np.float32([0.25, 0.75, -1.25, np.inf, -np.inf, 2.0**24]))
    x, scale = x.reshape(2, 48), np.float32([[0.3], [0.5]])
    q = td.quantize(td.asarray(x, device=device), td.asarray(scale, device=device), 3, dtype)
    limits = np.iinfo(dtype)
    exact = np.clip(np.rint(x / scale).astype(np.float64) + 3, limits.min, limits.max)
    np.testing.assert_array_equal(q.numpy(), exact.astype(dtype), strict=True)
    back = td.dequantize(q, td.asarray(scale, device=device), 3)
    np.testing.assert_array_equal(
        back.numpy(), ((exact - 3) * scale).astype(np.float32), strict=True
    )


def test_a_zero_point_may_be_a_tensor_and_the_result_narrow():
    q, zero_point = np.int8([-128, 127]), np.int8([127, -128])
    y = td.dequantize(q, np.array([0.5], ml_dtypes.bfloat16), zero_point, "bf16")
    assert (y.dtype, y.tolist()) == (ml_dtypes.bfloat16, [-127.5, 127.5])


def test_quantize_to_f8_rounds_the_ratio():
    q = td.quantize(np.float32([2.125, 2.375, 1e4]), 2.0, dtype="f8e4m3")
    assert (q.dtype, q.tolist()) == (ml_dtypes.float8_e4m3fn, [1, 1.25, 448])
    assert td.dequantize(q, 2.0).tolist() == [2, 2.5, 896]
