"""Max pooling against Paddle. It is skipped unless paddlepaddle is installed.

Paddle has no dilation, lets neither NaN nor -inf win, and keeps a last window that starts in the
padding, so those cases are left to the comparison with PyTorch.
"""

import numpy as np
import pytest

import tiledag as td
from pooling_cases import random_case

paddle = pytest.importorskip("paddle")


def paddle_pool(x, rank, kernel_size, adaptive=False, global_pooling=False, **window):
    functions = paddle.nn.functional
    if adaptive or global_pooling:
        size = 1 if global_pooling else kernel_size
        return getattr(functions, f"adaptive_max_pool{rank}d")(x, size, return_mask=True)
    return getattr(functions, f"max_pool{rank}d")(x, kernel_size, return_mask=True, **window)


def test_values_indices_and_gradients_are_paddles(device):
    cases, compared = 80 if device == "cpu" else 24, 0
    for seed in range(cases):
        random = np.random.default_rng(seed)
        x, rank, attributes = random_case(random, [np.float32, np.float64][seed % 2], specials=())
        x = x if x.ndim == rank + 2 else x[None]
        attributes.pop("dilation", None)
        forward = getattr(td, f"max_pool{rank}d_with_index")
        try:
            out, index = forward(td.asarray(x, device=device), **attributes)
        except td.Error as error:
            assert "no window fits" in str(error)
            continue
        given = paddle.to_tensor(np.ascontiguousarray(x), stop_gradient=False)
        expected, expected_index = paddle_pool(given, rank, **attributes)
        if attributes.get("ceil_mode") and tuple(expected.shape) != tuple(out.shape):
            continue
        note = f"seed {seed}: {x.shape} {attributes}"
        np.testing.assert_array_equal(out.numpy(), expected.numpy(), note)
        np.testing.assert_array_equal(index.numpy(), expected_index.numpy(), note, strict=True)

        dout = random.integers(-8, 9, out.shape).astype(x.dtype)
        expected.backward(paddle.to_tensor(dout))
        backward = getattr(td, f"max_pool{rank}d_with_index_grad")
        dx = backward(td.asarray(dout, device=device), index, x.shape, **attributes)
        np.testing.assert_array_equal(dx.numpy(), given.grad.numpy(), note)
        compared += 1
    assert compared > cases // 2
