"""The library's own definitions of what PyTorch's graphs ask for in parts."""

from collections.abc import Callable, Sequence
from typing import Any

from ... import _core
from ..._tracing._trace import Traced
from .._values import Along, Formula, Reduce, Refusal, Value, converted, widened

#: Of an f32 or f64 and its axes.
Statistic = Callable[[_core.Value, Sequence[int]], _core.Value]


def _by_library(kind: type[Reduce], statistic: Statistic, x: Value, dims: Sequence[int]) -> Value:
    long_dims = [dim for dim in dims if x.shape[dim] != 1]
    if not long_dims or not x.dtype.is_floating_point:
        raise Refusal("it is taken along more than one element, of floats")
    dtype = widened(x.dtype)

    def formula(x: Traced, axes: Sequence[int], keepdim: bool) -> Traced:
        return Traced(x._trace, statistic(converted(x, dtype)._value, axes))

    return kind(formula, x, long_dims, dtype)


def reduced(statistic: Statistic, x: Value, dims: Sequence[int]) -> Value:
    """Those of one x share their passes over it, since a graph has each node once."""
    return _by_library(Reduce, statistic, x, dims)


def along(statistic: Statistic, x: Value, dims: Sequence[int]) -> Value:
    return _by_library(Along, statistic, x, dims)


def moment(name: str, *numbers: float, has_whole_range: bool) -> Statistic:
    """A method of the library's Moments."""

    def statistic(x: _core.Value, axes: Sequence[int]) -> Any:
        return getattr(_core.Moments(x, axes, has_whole_range), name)(*numbers)

    return statistic


def gradient_of(activation: Formula) -> Formula:
    """For an operator that gives its own slope."""

    def gradient(g: Traced, x: Traced, *more: Any) -> Any:
        return g * Traced(x._trace, _core.own_slope(activation(x, *more)._value))

    return gradient
