"""Rules for layer, RMS, group and batch norm, and their gradients."""

import functools
from collections.abc import Sequence
from typing import Any

from ... import _core
from ... import _operators as td
from .._sizes import Shape, count_of, quotient
from .._values import Refusal, Value, count_along, reduce, reshape, wide
from ._library import along, moment, reduced
from ._reductions import mean_along
from ._table import lowers

Results = tuple[Value | None, ...]


def _times(x: Any, weight: Any) -> Any:
    return x if weight is None else x * weight


def _affine(y: Any, weight: Any, bias: Any) -> Any:
    if bias is None:
        return _times(y, weight)
    return y + bias if weight is None else td.addcmul(bias, y, weight)


def _laid(parameter: Value | None, shape: Shape) -> Any:
    return parameter and reshape(parameter, shape)


def _normalised(
    x: Value,
    dims: Sequence[int],
    weight: Value | None,
    bias: Value | None,
    eps: float,
    has_whole_range: bool = False,
) -> tuple[Value, Value, Value]:
    """The result, the mean, and 1 / the standard deviation."""
    of_x = functools.partial(moment, has_whole_range=has_whole_range)
    mean = reduced(of_x("mean"), x, dims)
    scale = reduced(of_x("inverse_deviation", eps), x, dims)
    return wide(_affine, along(of_x("standardised", eps), x, dims), weight, bias), mean, scale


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
    return _normalised(x, range(x.rank - len(shape), x.rank), weight, bias, eps)


@lowers("native_layer_norm_backward")
def _layer_norm_gradients(
    g: Value, x: Value, shape: Shape, mean: Value, scale: Value, weight: Any, *_: Any
) -> Results:
    first = x.rank - len(shape)
    return _gradients(g, x, mean, scale, weight, range(first, x.rank), range(first))


@lowers("_fused_rms_norm")
def _rms_norm(x: Value, shape: Shape, weight: Any, eps: float | None) -> Results:
    """It is what F.rms_norm calls on a GPU."""
    dims = range(x.rank - len(shape), x.rank)
    scale = reduced(lambda x, axes: _core.inverse_root_mean_square(x, axes, eps), x, dims)
    return wide(lambda x, scale, weight: _times(x * scale, weight), x, scale, weight), scale


@lowers("_fused_rms_norm_backward")
def _rms_norm_gradients(
    g: Value, x: Value, shape: Shape, scale: Value, weight: Any, wanted: Sequence[bool]
) -> Results:
    first = x.rank - len(shape)
    unit, weighted = wide(td.mul, x, scale), wide(_times, g, weight)
    slope = mean_along(wide(td.mul, weighted, unit), range(first, x.rank))
    dx = wide(
        lambda g, unit, slope, scale: (g - unit * slope) * scale, weighted, unit, slope, scale
    )
    return dx, reduce("sum", wide(td.mul, g, unit), range(first))


def _grouped(x: Value, groups: int) -> Value:
    """As [N, groups, the channels of a group, the rest]."""
    members = quotient(x.shape[1], groups)
    if members is None:
        raise Refusal("its channels are not known to fill its groups")
    return reshape(x, (x.shape[0], groups, members, count_of(x.shape[2:])))


def _check_channels_first(x: Value) -> None:
    is_last = x.rank > 3 and x.strides and x.strides[1] == 1 and x.shape[1] != 1
    if is_last and count_of(x.shape[2:]) != 1 and x.device.type == "cpu":
        raise Refusal("PyTorch is faster on channels-last groups")


@lowers("native_group_norm", takes_symbols=True)
def _group_norm(x: Value, weight: Any, bias: Any, *sizes: Any) -> Results:
    *_, groups, eps = sizes
    _check_channels_first(x)
    x = _grouped(x, groups)
    shape = (*x.shape[1:3], 1)
    return _normalised(x, (2, 3), _laid(weight, shape), _laid(bias, shape), eps)


@lowers("native_group_norm_backward", takes_symbols=True)
def _group_norm_gradients(
    g: Value, x: Value, mean: Value, scale: Value, weight: Any, *sizes: Any
) -> Results:
    *_, groups, _ = sizes
    _check_channels_first(x)
    g, x = _grouped(g, groups), _grouped(x, groups)
    mean, scale = (reshape(statistic, (*x.shape[:2], 1, 1)) for statistic in (mean, scale))
    weight = _laid(weight, (*x.shape[1:3], 1))
    # One pass sums each channel of each sample. All the other sums are of those few numbers.
    totals = reduce("sum", g, [3])
    centred = reduce("sum", wide(lambda g, x, mean: g * (x - mean), g, x, mean), [3])
    products, count = wide(td.mul, centred, scale), count_along(x, (2, 3))
    shift, slope = (
        wide(
            lambda total, n: total * (1.0 / n),
            reduce("sum", wide(_times, each, weight), [2]),
            count,
        )
        for each in (totals, products)
    )

    def formula(g: Any, x: Any, mean: Any, scale: Any, shift: Any, slope: Any, w: Any) -> Any:
        return (_times(g, w) - shift - (x - mean) * scale * slope) * scale

    dx = wide(formula, g, x, mean, scale, shift, slope, weight)
    return dx, reduce("sum", products, [0]), reduce("sum", totals, [0])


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
    return wide(lambda x, mean, *more: _affine(x - mean, *more), x, mean, scale, bias), None, None


@lowers("_native_batch_norm_legit.no_stats")
def _batch_norm_by_batch(
    x: Value, weight: Any, bias: Any, is_training: bool, momentum: float, eps: float
) -> Results:
    weight, bias = _along_channels(x, weight, bias)
    return _normalised(x, _all_but_channels(x), weight, bias, eps, has_whole_range=True)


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
    variance = reduced(moment("variance", 1.0, has_whole_range=True), x, dims)
    y, mean, scale = _normalised(x, dims, weight, bias, eps, has_whole_range=True)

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
