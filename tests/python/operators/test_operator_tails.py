"""The composite operators and their gradients against mpmath, out to where they underflow."""

import os

import numpy as np
import pytest
import torch
from mpmath import mp, mpf

import tiledag as td
from operator_cases import errors_in_ulps, to_torch

POINTS = int(os.environ.get("TILEDAG_TEST_CASES", "150"))


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def softplus(x):
    return mp.log1p(mp.exp(x))


def tanh_gelu(x):
    return x * sigmoid(mp.sqrt(8 / mp.pi) * (x + mpf("0.044715") * x**3))


def tanh_gelu_slope(x):
    z = mp.sqrt(8 / mp.pi) * (x + mpf("0.044715") * x**3)
    return sigmoid(z) * (1 + sigmoid(-z) * mp.sqrt(8 / mp.pi) * (x + 3 * mpf("0.044715") * x**3))


def mish_slope(x):
    return mp.tanh(softplus(x)) + x * sigmoid(x) * mp.sech(softplus(x)) ** 2


# Ours, the exact value and slope, and where the value underflows in f32 and in f64.
FUNCTIONS = {
    "gelu": (td.gelu, lambda x: x * mp.ncdf(x), lambda x: mp.ncdf(x) + x * mp.npdf(x), 15, 39),
    "gelu_tanh": (lambda x: td.gelu(x, approximate="tanh"), tanh_gelu, tanh_gelu_slope, 11, 22),
    "silu": (
        td.silu,
        lambda x: x * sigmoid(x),
        lambda x: sigmoid(x) * (1 + x * sigmoid(-x)),
        111,
        755,
    ),
    "mish": (td.mish, lambda x: x * mp.tanh(softplus(x)), mish_slope, 111, 755),
    "softplus": (
        lambda x: td.softplus(x, 1.5, 1e9),
        lambda x: softplus(1.5 * x) / 1.5,
        lambda x: sigmoid(1.5 * x),
        71,
        500,
    ),
    "logsigmoid": (td.logsigmoid, lambda x: -softplus(-x), lambda x: sigmoid(-x), 105, 750),
    "elu": (td.elu, lambda x: x if x > 0 else mp.expm1(x), lambda x: min(1, mp.exp(x)), 105, 750),
    "softsign": (td.softsign, lambda x: x / (1 + abs(x)), lambda x: (1 + abs(x)) ** -2, 1e9, 1e20),
    "logaddexp": (lambda x: td.logaddexp(x, 0), softplus, sigmoid, 105, 750),
    "hypot": (
        lambda x: td.hypot(x, 2.0**-100),
        lambda x: mp.hypot(x, 2.0**-100),
        lambda x: x / mp.hypot(x, 2.0**-100),
        1e38,
        1e308,
    ),
    "cross_entropy": (
        lambda x: td.binary_cross_entropy_with_logits(x, x * 0 + 1, reduction="none"),
        lambda x: softplus(-x),
        None,
        105,
        750,
    ),
}


def points(dtype, end):
    """Spread evenly out to the end, near it, around 0, and over the binades."""
    random = np.random.default_rng(0)
    least = np.log(np.finfo(dtype).smallest_subnormal)
    magnitudes = [
        random.uniform(0, end, POINTS),
        random.uniform(0.8 * end, end, POINTS),
        random.uniform(0, 5, POINTS),
        np.exp(random.uniform(least, np.log(end), POINTS)),
    ]
    return (np.concatenate(magnitudes) * random.choice([-1, -1, 1], 4 * POINTS)).astype(dtype)


def assert_within_8_ulps(actual, function, x, crossing=None):
    with mp.workprec(120):
        exact = torch.tensor([float(function(mpf(float(each)))) for each in x], dtype=torch.float64)
    absolute = torch.tensor(0 if crossing is None else crossing * 2.0 * np.finfo(x.dtype).eps)
    errors = errors_in_ulps(to_torch(actual.numpy()), exact, absolute)
    assert errors.max() <= 8, f"{errors.max():.1f} ULP at {x[errors.argmax()]!r}"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_tails(name, dtype):
    ours, value, slope, *ends = FUNCTIONS[name]
    x = points(dtype, ends[dtype == np.float64])
    assert_within_8_ulps(td.fuse(ours)(td.asarray(x)), value, x)
    if slope:
        (dx,) = td.vjp(ours)(td.asarray(np.ones_like(x)), x)
        assert_within_8_ulps(dx, slope, x, crossing=(x > -2) & (x < 0))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_f64_and_f32_tails_on_the_gpu(dtype, cuda):
    for name in ("gelu", "silu"):
        ours, value, _, *ends = FUNCTIONS[name]
        x = points(dtype, ends[dtype == np.float64])
        assert_within_8_ulps(ours(td.asarray(x, device=cuda)), value, x)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_logit_at_its_ends_and_its_middle(dtype):
    small = np.abs(points(dtype, 0.5)) % dtype(0.5)
    p = np.concatenate([small, 1 - small, 0.5 - small])
    p = p[(p > 0) & (p < 1)]
    assert_within_8_ulps(td.logit(td.asarray(p)), lambda p: mp.log(p / (1 - p)), p)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_gradients_of_inverses_near_1(dtype):
    x = (1 - np.geomspace(np.finfo(dtype).eps, 0.5, 40)).astype(dtype)
    slopes = {
        td.atanh: lambda x: 1 / (1 - x * x),
        td.erfinv: lambda x: mp.sqrt(mp.pi) / 2 * mp.exp(mp.erfinv(x) ** 2),
    }
    for function, slope in slopes.items():
        assert_within_8_ulps(td.vjp(function)(td.asarray(np.ones_like(x)), x)[0], slope, x)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_16_bit_value_is_within_1_ulp(dtype):
    x = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
    x = x[x.isfinite()]
    wide = x.double()
    z = (8 / np.pi) ** 0.5 * (wide + 0.044715 * wide**3)
    exact = {
        "gelu": wide * torch.erfc(-wide * 0.5**0.5) / 2,
        "gelu_tanh": wide * z.sigmoid(),
        "silu": wide * wide.sigmoid(),
        "mish": wide * wide.exp().log1p().tanh(),
    }
    for name, expected in exact.items():
        assert errors_in_ulps(FUNCTIONS[name][0](x), expected).max() <= 1, name


def test_a_large_mean_costs_var_and_layer_norm_no_digits():
    x = (1e7 + torch.randint(0, 4, (5, 1001), generator=torch.Generator().manual_seed(0))).float()
    assert errors_in_ulps(td.var(x, -1), x.double().var(-1)).max() <= 8
    exact = torch.nn.functional.layer_norm(x.double() - 1e7, [1001])
    assert errors_in_ulps(td.layer_norm(x, [1001]), exact, 2.0**-22).max() <= 8


def test_logaddexp_where_the_gap_is_rounded():
    small = torch.linspace(-16, -8, 5000)
    large = torch.linspace(1e-6, 2e-6, 5000)
    exact = torch.logaddexp(small.double(), large.double())
    assert errors_in_ulps(td.logaddexp(small, large), exact).max() <= 4


def test_the_peak_does_not_swallow_the_rest_of_a_logsumexp():
    x = torch.tensor([0.0, -30.0, -31.0])
    exact = torch.tensor(float(mp.log1p(mp.exp(-30) + mp.exp(-31))), dtype=torch.float64)
    assert errors_in_ulps(td.logsumexp(x, 0), exact) <= 8
    assert errors_in_ulps(td.log_softmax(x, 0)[0], -exact) <= 8
