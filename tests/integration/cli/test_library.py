"""--set with each kind of parameter that the library's operators have."""

import numpy as np
import pytest

X = np.float32([[1, -2, 3], [4, 5, -6]])


@pytest.mark.parametrize(
    ("op", "arrays", "settings", "expected"),
    [
        ("sub", [X], ["input=1", "alpha=2"], 1 - 2 * X),
        ("clamp", [X, X[0]], ["min=0"], np.minimum(np.maximum(X, 0), X[0])),
        ("sum", [X], ["axes=0,1", "keepdim=true", "dtype=f64"], np.float64([[5]])),
        ("argmin", [X], ["dim=-1"], np.int64([1, 2])),
        ("div", [X], ["other=2", "rounding_mode=floor"], X // 2),
        ("rms_norm", [X * 0 + 2, X[0]], ["normalized_shape=3", "eps=0"], X[[0, 0]]),
        ("sgd_step", [X, X], ["lr=0.25"], X * 0.75),
    ],
)
def test_settings(tiledag, op, arrays, settings, expected):
    words = [word for setting in settings for word in ("--set", setting)]
    np.testing.assert_array_equal(
        tiledag.on_arrays(op, *arrays, words=words), expected, strict=True
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["cast", "f32:4"], "cast: dtype must be given"),
        (["cast", "f32:4", "--set", "dtype=f24"], "cast: 'f24' is not a dtype"),
        (["relu", "f32:4", "f32:4"], "relu: takes 1 input (input), but was given 2"),
        (["dropout", "f32:4", "--set", "p=2"], "dropout: p must be between 0 and 1, but is 2"),
        (["sum", "f32:4", "--set", "dim=0,,1"], "is not a list of integers"),
        (["adamw_step", *["f32:4"] * 4, "--set", "betas=0.9"], "is not two numbers"),
    ],
)
def test_refusals(tiledag, words, message):
    assert message in tiledag.refusal("explain", *words)
