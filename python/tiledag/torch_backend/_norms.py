"""Rules for layer, group and batch norm, and their gradients."""

from collections.abc import Sequence
from typing import Any

from .. import _operators as td
from ._reductions import mean_along, mean_and_squares
from ._rules import lowers
from ._sizes import Shape, count_of, quotient
from ._values import Refusal, Value, count_along, reduce, reshape, wide

Results = tuple[Value | None, ...]


def _times(x: Any, weight: Any) -> Any:
    return x if weight is None else x * weight


def _affine(x: Any, mean: Any, scale: Any, weight: Any, bias: Any) -> Any:
    y = (x - mean) * _times(scale, weight)
    return y if bias is None else y + bias


def _laid(parameter: Value | None, shape: Shape) -> Any:
    return parameter and reshape(parameter, shape)


def _normalised(
    x: Value, dims: Sequence[int], weight: Value | None, bias: Value | None, eps: float
) -> tuple[Value, Value, Value, Value]:
    """The result, the mean, 1 / the standard deviation, and the sum of squared deviations."""
    mean, squares = mean_and_squares(x, dims)
    scale = wide(lambda squares, n: td.rsqrt(squares / n + eps), squares, count_along(x, dims))
    return wide(_affine, x, mean, scale, weight, bias), mean, scale, squares


def _gradients(
    g: Value,
    x: Value,
    mean: Value,
    scale: Value,
    weight: Value | None,
    dims: Sequence[int],
    shared_dims: Sequence[int],
) -> Results:
    """For a norm along `dims`, whose weight and bias are the same along `shared_dims`."""
    unit = wide(lambda x, mean, scale: (x - mean) * scale, x, mean, scale)
    weighted = wide(_times, g, weight)
    shift = mean_along(weighted, dims)
    slope = mean_along(wide(td.mul, weighted, unit), dims)
    dx = wide(
        lambda g, u, a, b, scale: (g - a - u * b) * scale, weighted, unit, shift, slope, scale
    )
    return dx, reduce("sum", wide(td.mul, g, unit), shared_dims), reduce("sum", g, shared_dims)


@lowers("native_layer_norm")
def _layer_norm(x: Value, shape: Shape, weight: Any, bias: Any, eps: float) -> Results:
    return _normalised(x, range(x.rank - len(shape), x.rank), weight, bias, eps)[:3]


@lowers("native_layer_norm_backward")
def _layer_norm_gradients(
    g: Value, x: Value, shape: Shape, mean: Value, scale: Value, weight: Any, *_: Any
) -> Results:
    first = x.rank - len(shape)
    return _gradients(g, x, mean, scale, weight, range(first, x.rank), range(first))


def _grouped(x: Value, groups: int) -> Value:
    """As [N, groups, the channels of a group, the rest]."""
    members = quotient(x.shape[1], groups)
    if members is None:
        raise Refusal("its channels are not known to fill its groups")
    return reshape(x, (x.shape[0], groups, members, count_of(x.shape[2:])))


@lowers("native_group_norm", takes_symbols=True)
def _group_norm(x: Value, weight: Any, bias: Any, *sizes: Any) -> Results:
    *_, groups, eps = sizes
    x = _grouped(x, groups)
    shape = (*x.shape[1:3], 1)
    return _normalised(x, (2, 3), _laid(weight, shape), _laid(bias, shape), eps)[:3]


@lowers("native_group_norm_backward", takes_symbols=True)
def _group_norm_gradients(
    g: Value, x: Value, mean: Value, scale: Value, weight: Any, *sizes: Any
) -> Results:
    *_, groups, _ = sizes
    g, x = _grouped(g, groups), _grouped(x, groups)
    mean, scale = (reshape(statistic, (*x.shape[:2], 1, 1)) for statistic in (mean, scale))
    return _gradients(g, x, mean, scale, _laid(weight, (*x.shape[1:3], 1)), (2, 3), (0, 3))


def _along_channels(x: Value, *parameters: Value | None) -> list[Any]:
    return [_laid(each, (x.shape[1], *[1] * (x.rank - 2))) for each in parameters]


def _all_but_channels(x: Value) -> list[int]:
    return [0, *range(2, x.rank)]


def _running_scale(variance: Value, weight: Value | None, eps: float) -> Value:
    """It is smaller than its user, so it gets a kernel of its own, and is worked out once."""
    return wide(lambda variance, weight: _times(td.rsqrt(variance + eps), weight), variance, weight)


@lowers("_native_batch_norm_legit_no_training")
def _batch_norm_by_running(
    x: Value, weight: Any, bias: Any, mean: Value, variance: Value, momentum: float, eps: float
) -> Results:
    mean, scale, bias = _along_channels(x, mean, _running_scale(variance, weight, eps), bias)
    return wide(_affine, x, mean, scale, None, bias), None, None


@lowers("_native_batch_norm_legit.no_stats")
def _batch_norm_by_batch(
    x: Value, weight: Any, bias: Any, is_training: bool, momentum: float, eps: float
) -> Results:
    weight, bias = _along_channels(x, weight, bias)
    return _normalised(x, _all_but_channels(x), weight, bias, eps)[:3]


@lowers("_native_batch_norm_legit_functional")
def _batch_norm(
    x: Value,
    weight: Any,
    bias: Any,
    old_mean: Value,
    old_variance: Value,
    is_training: bool,
    momentum: float,
    eps: float,
) -> Results:
    if not is_training:
        y, _, _ = _batch_norm_by_running(x, weight, bias, old_mean, old_variance, momentum, eps)
        return y, None, None, old_mean, old_variance
    dims = _all_but_channels(x)
    weight, bias, old_mean, old_variance = _along_channels(x, weight, bias, old_mean, old_variance)
    y, mean, scale, squares = _normalised(x, dims, weight, bias, eps)
    variance = wide(lambda squares, n: squares / (n - 1), squares, count_along(x, dims))

    def moved(new: Any, old: Any) -> Any:
        return momentum * new + (1 - momentum) * old

    return y, mean, scale, wide(moved, mean, old_mean), wide(moved, variance, old_variance)


@lowers("native_batch_norm_backward")
def _batch_norm_gradients(
    g: Value,
    x: Value,
    weight: Any,
    running_mean: Any,
    running_variance: Any,
    mean: Any,
    scale: Any,
    is_training: bool,
    eps: float,
    wanted: Sequence[bool],
) -> Results:
    if not is_training:
        mean, scale = running_mean, _running_scale(running_variance, None, eps)
    weight, mean, scale = _along_channels(x, weight, mean, scale)
    dims = _all_but_channels(x)
    dbias = reduce("sum", g, dims)
    products = reduce("sum", wide(lambda g, x, mean: g * (x - mean), g, x, mean), dims)
    dweight = wide(td.mul, products, scale)
    if not is_training:
        return wide(lambda g, s, w: g * _times(s, w), g, scale, weight), dweight, dbias

    count = count_along(x, dims)
    shift = wide(lambda dbias, n: dbias * (1.0 / n), dbias, count)
    slope = wide(lambda dweight, scale, n: dweight * scale * (1.0 / n), dweight, scale, count)

    def formula(g: Any, x: Any, mean: Any, shift: Any, slope: Any, scale: Any, w: Any) -> Any:
        return (g - shift - (x - mean) * slope) * _times(scale, w)

    return wide(formula, g, x, mean, shift, slope, scale, weight), dweight, dbias
