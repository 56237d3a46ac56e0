"""The operators that are formulas on windows, against PyTorch, over seeded geometries."""

import math
import os
import random

import pytest
import torch
from torch.nn import functional

import tiledag as td
from operator_cases import to_numpy, to_torch

COUNT = int(os.environ.get("TILEDAG_TEST_CASES", "6"))


def drawn(name):
    """An input's shape, other tensors' shapes, the other arguments, and PyTorch's function."""
    draw = random.Random(f"{os.environ.get('TILEDAG_TEST_SEED', '0')} {name}")
    axes = int(name[-2])

    def each(least, most):
        return tuple(draw.randint(least, most) for _ in range(axes))

    def flag():
        return draw.random() < 0.5

    while True:
        leading = [2, 3][draw.randint(0, 1) :]
        size = each(1, 9 if axes < 3 else 5)
        taps = each(1, 6 - axes)
        half = tuple(draw.randint(0, tap // 2) for tap in taps)
        stride = each(1, 3) if flag() else None
        if name.startswith("avg"):
            divisor = [draw.choice([None, None, -3])][: axes > 1]
            size = tuple(map(max, size, taps)) if axes == 3 else size
            arguments = taps, stride, half, flag(), flag(), *divisor
            yield [(*leading, *size)], arguments, getattr(functional, name)
        elif name.startswith("max"):
            arguments = taps, stride, half, each(1, 2), flag()
            yield [(*leading, *size)], arguments, functional.max_pool1d
        elif name.startswith("depthwise"):
            filters = 3 * draw.randint(1, 2)
            shapes = [(*leading, *size), (filters, 1, *taps), (filters,)]
            convolve = getattr(functional, f"conv{axes}d")
            arguments = each(1, 3), each(0, 3), each(1, 2)
            yield shapes, arguments, lambda *args, convolve=convolve: convolve(*args, groups=3)
        else:
            yield [(2, 3, *size)], (each(1, 4),), interpolate


def interpolate(x, factors):
    return functional.interpolate(x, scale_factor=factors, mode="bilinear")


def with_gradients(function, tensors, arguments):
    leaves = [tensor.clone().requires_grad_() for tensor in tensors]
    result = function(*leaves, *arguments)
    dy = torch.arange(result.numel(), dtype=result.dtype).reshape(result.shape) % 5 - 1
    return result, *torch.autograd.grad(result, leaves, dy)


NAMES = [
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "max_pool1d",
    "depthwise_conv1d",
    "depthwise_conv2d",
    "upsample_bilinear2d",
]


@pytest.mark.parametrize("name", NAMES)
def test_values_gradients_and_refusals_are_pytorchs(name):
    generator = torch.Generator().manual_seed(0)
    compared = 0
    for shapes, arguments, theirs in drawn(name):
        # Small integers, so that maxima tie.
        tensors = [torch.randint(-3, 4, shape, generator=generator).double() for shape in shapes]
        try:
            expected = with_gradients(theirs, tensors, arguments)
        except RuntimeError:
            with pytest.raises(td.Error, match=f"^{name}: the window . does not suit axis"):
                getattr(td, name)(*tensors, *arguments)
            continue
        if expected[0].isinf().any():
            continue  # A window holds only padding, and PyTorch's gradient lands in another row.
        actual = with_gradients(getattr(td, name), tensors, arguments)
        torch.testing.assert_close(
            actual, expected, rtol=1e-13, atol=1e-13, msg=f"{shapes} {arguments}"
        )
        if (compared := compared + 1) == COUNT:
            break


@pytest.mark.parametrize("name", NAMES)
def test_on_the_gpu(name, cuda):
    axes = int(name[-2])
    x = torch.arange(2 * 4**axes).float().reshape(1, 2, *[4] * axes) % 7
    if name.startswith("depthwise"):
        tensors, arguments = [x, x[(0, slice(2), None, *[slice(2)] * axes)].clone()], (None, 2, 1)
        expected = getattr(functional, f"conv{axes}d")(*tensors, *arguments, groups=2)
    elif name.startswith("upsample"):
        tensors, arguments, expected = [x], (2,), interpolate(x, 2)
    else:
        tensors, arguments = [x], (2, 2, int(axes < 3))
        expected = getattr(functional, name)(x, *arguments)
    on_gpu = [td.asarray(to_numpy(tensor), device=cuda) for tensor in tensors]
    assert torch.equal(to_torch(getattr(td, name)(*on_gpu, *arguments).numpy()), expected)


def test_max_pool1d_picks_the_first_maximum_or_the_last_nan():
    inf, nan = math.inf, math.nan
    x = torch.tensor([[-inf, -inf, 1, 1, nan, nan, inf, 0]], requires_grad=True)
    out, indices = td.max_pool1d(x, 3, 2, 1, return_indices=True)
    expected = functional.max_pool1d(x, 3, 2, 1, return_indices=True)
    torch.testing.assert_close((out, indices), expected, equal_nan=True)
    assert indices.tolist() == [[0, 2, 5, 5]]
    (dx,) = torch.autograd.grad(out, x, torch.ones_like(out))
    assert dx.tolist() == [[1, 0, 1, 0, 0, 2, 0, 0]]


def test_they_join_a_fused_function():
    x = torch.arange(24.0).reshape(1, 2, 3, 4) - 9
    fused = td.fuse(lambda x: td.avg_pool2d(td.relu(x), 2) + 1)
    assert torch.equal(fused(x), functional.avg_pool2d(x.relu(), 2) + 1)


X, W = torch.ones(2, 3, 8), torch.ones(6, 1, 3)
REFUSALS = [
    ("avg_pool1d", (X, 0), "kernel_size must be from 1 to 2147483647, but is 0"),
    ("avg_pool2d", (X, (2, 2, 2)), "kernel_size must be one integer or 2, but is [2,2,2]"),
    ("avg_pool1d", (X, 3, 1, 2), "padding must be at most half of kernel_size, [3], but is [2]"),
    ("avg_pool2d", (X, 2, 2, 0, False, True, 0), "divisor_override must not be 0"),
    ("avg_pool3d", (X, 2), "input must be [N,]C,D,H,W, but has 3 axes"),
    (
        "max_pool1d",
        (X, 5, 1, 0, 2),
        "the window 9 does not suit axis -1 of input f32[2,3,8]: it must be from 1 to 8",
    ),
    (
        "depthwise_conv1d",
        (X, W[:4]),
        "weight must be [C*M,1,...] for the C = 3 channels of input, but is [4,1,3]",
    ),
    ("depthwise_conv1d", (X, W, X[0, 0]), "bias must be [6], as weight is [6,1,3], but is [8]"),
    ("depthwise_conv2d", (X, W), "weight must have 4 axes, but has 3"),
    ("upsample_bilinear2d", (X, 2), "input must be N,C,H,W, but has 3 axes"),
]


@pytest.mark.parametrize(("name", "arguments", "message"), REFUSALS)
def test_a_refusal_names_the_rule_and_the_values(name, arguments, message):
    with pytest.raises(td.Error) as caught:
        getattr(td, name)(*arguments)
    assert str(caught.value) == f"{name}: {message}"
