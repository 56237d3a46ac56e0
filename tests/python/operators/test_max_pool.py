"""Max pooling against PyTorch, on seeded geometries with ties, NaN and -inf among the data."""

import os

import ml_dtypes
import numpy as np
import pytest

import tiledag as td
from pooling_cases import random_case

torch = pytest.importorskip("torch")
F = torch.nn.functional

CASES = int(os.environ.get("TILEDAG_TEST_CASES", 0))
DTYPES = [np.float32, np.float16, ml_dtypes.bfloat16, np.float64]
POOLINGS = {
    2: (td.max_pool2d_with_index, td.max_pool2d_with_index_grad),
    3: (td.max_pool3d_with_index, td.max_pool3d_with_index_grad),
}


def torch_pool(x, rank, kernel_size, adaptive=False, global_pooling=False, **window):
    if adaptive or global_pooling:
        size = 1 if global_pooling else kernel_size
        return getattr(F, f"adaptive_max_pool{rank}d")(x, size, return_indices=True)
    return getattr(F, f"max_pool{rank}d")(x, kernel_size, return_indices=True, **window)


def check_case(seed, device):
    random = np.random.default_rng(seed)
    dtype = DTYPES[seed % len(DTYPES)]
    x, rank, attributes = random_case(random, dtype)
    wide = torch.tensor(np.ascontiguousarray(x, np.float64), requires_grad=True)
    forward, backward = POOLINGS[rank]
    try:
        expected, expected_index = torch_pool(wide, rank, **attributes)
    except RuntimeError:
        return
    index_dtype = ["i32", "i64"][seed // 4 % 2]
    try:
        out, index = forward(td.asarray(x, device=device), **attributes, index_dtype=index_dtype)
    except td.Error as error:
        # PyTorch gives -inf for a window that has only padding.
        assert "has only padding" in str(error)
        assert torch_pool(torch.zeros_like(wide), rank, **attributes)[0].isinf().any()
        return
    note = f"seed {seed}: {x.shape} {x.strides} {attributes}"
    assert out.numpy().dtype == dtype
    np.testing.assert_array_equal(out.numpy().astype(np.float64), expected.detach(), note)
    np.testing.assert_array_equal(index.numpy(), expected_index, note)

    # Small whole numbers have exact sums, so the only rounding is the last.
    dout = np.empty_like(out.numpy())
    dout[...] = random.integers(-8, 9, dout.shape)
    expected.backward(torch.tensor(dout.astype(np.float64)))
    dx = backward(td.asarray(dout, device=device), index, x.shape, **attributes).numpy()
    np.testing.assert_array_equal(dx, wide.grad.numpy().astype(dtype), note)


def test_values_indices_and_gradients_are_pytorchs(device):
    for seed in range(CASES or (120 if device == "cpu" else 24)):
        check_case(seed, device)


@pytest.mark.parametrize("channels_last", [False, True])
def test_autograd_passes_through_a_fused_pooling_twice(channels_last):
    def block(pool, x, scale, shift):
        return pool((x * scale + shift) ** 2) ** 2

    fused = td.fuse(lambda *a: block(lambda y: td.max_pool2d_with_index(y, 3, 2, 1)[0], *a))
    torch.manual_seed(0)
    x = torch.randn(2, 8, 11, 13, dtype=torch.float64)
    x = x.contiguous(memory_format=torch.channels_last) if channels_last else x
    inputs = [x, *torch.randn(2, 8, 1, 1, dtype=torch.float64)]
    results = []
    for function in (fused, lambda *a: block(lambda y: F.max_pool2d(y, 3, 2, 1), *a)):
        leaves = [each.clone().requires_grad_() for each in inputs]
        first = torch.autograd.grad(function(*leaves).sum(), leaves, create_graph=True)
        second = torch.autograd.grad(sum((each**2).sum() for each in first), leaves)
        results.append([*first, *second])
    torch.testing.assert_close(*results)


def test_vjp_of_a_pooling(device):
    pool = td.fuse(lambda x: td.max_pool2d_with_index(x, 2)[0])
    x = np.array([[[1, 5, 2, 2], [3, 4, 2, 2]]], np.float32)
    dy = np.array([[[7, 9]]], np.float32)
    (dx,) = td.vjp(pool)(td.asarray(dy, device=device), td.asarray(x, device=device))
    assert dx.numpy().tolist() == [[[0, 7, 9, 0], [0, 0, 0, 0]]]
