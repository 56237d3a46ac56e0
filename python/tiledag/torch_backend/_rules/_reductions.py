"""Rules for reductions, softmax and losses."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.experimental import _config as shapes_config

from ... import _core
from ... import _operators as td
from .._sizes import count_of, symbols_of
from .._values import (
    Formula,
    Map,
    Reduce,
    Refusal,
    Spec,
    Value,
    cast,
    count_along,
    dims_of,
    reduce,
    reshape,
    wide,
)
from ._library import along, moment, reduced
from ._table import lowers


def mean_along(x: Value, dims: Sequence[int]) -> Value:
    return reduce("mean", x, dims)


def _converted(x: Value, dtype: Any) -> Value:
    return x if x.dtype == dtype else cast(x, dtype)


def _accumulates(name: str, overload: str) -> None:
    @lowers(f"{name} {name}.{overload}", takes_result=True)
    def rule(result: Spec, x: Value, *more: Any) -> Value:
        dims = more[0] if len(more) > 1 else None
        return reduce(name, _converted(x, result.dtype), dims_of(x, dims), result.dtype)


_accumulates("sum", "dim_IntList")
_accumulates("mean", "dim")
_accumulates("prod", "dim_int")


def _finds_truth(name: str) -> None:
    @lowers(f"{name} {name}.dim {name}.dims")
    def rule(x: Value, dims: Any = None, keepdim: bool = False) -> Value:
        chosen = [] if dims is not None and dims == [] else dims_of(x, dims)
        return reduce(name, _converted(x, torch.bool), chosen, torch.bool)


_finds_truth("any")
_finds_truth("all")


def _finds_extreme(name: str, place_formula: Formula) -> None:
    @lowers(f"{name} a{name}")
    def extreme(x: Value, dims: Any = None, keepdim: bool = False) -> Value:
        return reduce(f"a{name}", x, dims_of(x, dims), x.dtype)

    @lowers(f"arg{name}")
    def place(x: Value, dim: int | None, keepdim: bool) -> Value:
        if dim is None or x.rank == 0:
            x, dim = reshape(x, [count_of(x.shape)]), 0
        if x.shape[dim] == 1:
            raise Refusal("it has one element to choose from")
        found = Reduce(
            lambda x, axes, keepdim: place_formula(x, axes[0], keepdim),
            x,
            dims_of(x, dim),
            torch.int64,
        )
        found.needs_one_axis = True
        return found

    lowers(f"{name}.dim")(lambda x, dim, keep: (extreme(x, dim), place(x, dim, keep)))


_finds_extreme("max", td.argmax)
_finds_extreme("min", td.argmin)


def _spreads(name: str, method: str) -> None:
    @lowers(f"{name}.correction")
    def spread(x: Value, dims: Any, correction: Any, keepdim: bool) -> Value:
        lost = 1.0 if correction is None else float(correction)
        return reduced(moment(method, lost, has_whole_range=True), x, dims_of(x, dims))

    @lowers(f"{name}_mean.correction")
    def with_mean(x: Value, dims: Any, *more: Any) -> tuple[Value, Value]:
        mean = reduced(moment("mean", has_whole_range=True), x, dims_of(x, dims))
        return spread(x, dims, *more), mean


_spreads("var", "variance")
_spreads("std", "deviation")


@lowers("linalg_vector_norm", takes_result=True)
def _norm(result: Spec, x: Value, order: float, dims: Any, keepdim: bool, dtype: Any) -> Value:
    x, dims = _converted(x, result.dtype), dims_of(x, dims)
    if order == 2:
        return wide(td.sqrt, reduce("sum", wide(td.square, x), dims))
    if order not in (1, float("inf")):
        raise Refusal("it is taken for the orders 1, 2 and inf")
    return reduce("sum" if order == 1 else "amax", wide(td.abs, x), dims)


@lowers("logsumexp", takes_result=True)
def _logsumexp(result: Spec, x: Value, dims: Any, keepdim: bool) -> Value:
    return reduce("logsumexp", _converted(x, result.dtype), dims_of(x, dims))


def _softmax_dims(x: Value, dim: int) -> list[int]:
    dims = dims_of(x, dim)
    # Otherwise, Dynamo compiles again for a size of 0.
    if shapes_config.backed_size_oblivious and symbols_of(x.shape[dim] for dim in dims):
        raise Refusal("its axis may be empty")
    return dims


@lowers("_softmax")
def _softmax(x: Value, dim: int, half_to_float: bool = False) -> Value:
    return along(_core.softmax_along, x, _softmax_dims(x, dim))


@lowers("_safe_softmax", takes_result=True)
def _safe_softmax(result: Spec, x: Value, dim: int, dtype: Any) -> Value:
    """A row that is wholly masked gives zeros."""
    x = _converted(x, result.dtype)
    y, peak = _softmax(x, dim), reduce("amax", x, dims_of(x, dim))
    return wide(lambda y, peak: td.where(peak == -torch.inf, 0, y), y, peak)


@lowers("_log_softmax")
def _log_softmax(x: Value, dim: int, half_to_float: bool) -> Value:
    return along(_core.log_softmax_along, x, _softmax_dims(x, dim))


@lowers("_softmax_backward_data")
def _softmax_gradient(g: Value, y: Value, dim: int, input_dtype: Any) -> Value:
    total = reduce("sum", wide(td.mul, g, y), dims_of(g, dim))
    return wide(lambda g, y, total: y * (g - total), g, y, total)


@lowers("_log_softmax_backward_data")
def _log_softmax_gradient(g: Value, y: Value, dim: int, input_dtype: Any) -> Value:
    total = reduce("sum", g, dims_of(g, dim))
    return wide(lambda g, y, total: g - td.exp(y) * total, g, y, total)


def _reduced_loss(losses: Map, reduction: int) -> Value:
    """ATen numbers the reductions: none, mean, sum."""
    if reduction == 0:
        return losses
    return reduce("mean" if reduction == 1 else "sum", losses, range(losses.rank))


@lowers("mse_loss", takes_result=True)
def _mse_loss(result: Spec, x: Value, target: Value, reduction: int) -> Value:
    x = _converted(x, result.dtype)
    return _reduced_loss(wide(lambda x, target: td.square(x - target), x, target), reduction)


@lowers("mse_loss_backward")
def _mse_loss_gradient(g: Value, x: Value, target: Value, reduction: int) -> Value:
    count = count_along(x, range(x.rank) if reduction == 1 else ())
    return wide(lambda x, target, g, n: (x - target) * (2.0 / n) * g, x, target, g, count)


@lowers("binary_cross_entropy_with_logits")
def _binary_cross_entropy(x: Value, target: Value, weight: Any, positive: Any, how: int) -> Value:
    def formula(x: Any, target: Any, weight: Any, positive: Any) -> Any:
        # The operator wants one shape, and in a region either may have been expanded.
        x, target = td.where(target == target, x, x), td.where(x == x, target, target)
        return td.binary_cross_entropy_with_logits(
            x, target, weight, reduction="none", pos_weight=positive
        )

    return _reduced_loss(wide(formula, x, target, weight, positive), how)
