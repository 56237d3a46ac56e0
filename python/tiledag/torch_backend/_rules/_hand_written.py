"""Rules for matrix products, attention and pooling."""

import operator
from collections.abc import Sequence
from typing import Any

import torch

from ... import _operators as td
from ..._functions._operator import OPERATORS
from .._running._attention import attend, attend_backward, is_worthwhile, strides_by_position
from .._sizes import Shape, is_same, is_same_shape, quotient, symbols_of
from .._values import Call, HandWritten, Map, Product, Refusal, Spec, Value, reshape, wide, widened
from ._reductions import mean_along
from ._table import lowers


def why_products_are_left(dtype: Any, device: Any) -> str | None:
    if device.type != "cpu":
        return "cuBLAS is expected to be faster"
    if dtype != widened(dtype) and torch.cpu._is_amx_tile_supported():
        return "PyTorch has AMX instructions for it"
    return None


@lowers("mm bmm", is_product=True)
def _product(x: Value, y: Value) -> Value:
    if not x.dtype.is_floating_point or x.dtype != y.dtype:
        raise Refusal("it is taken for floats of one dtype")
    return Product(td.matmul, [x, y], (*x.shape[:-1], y.shape[-1]), widened(x.dtype))


@lowers("addmm baddbmm", is_product=True)
def _product_plus(added: Value, x: Value, y: Value, beta: float, alpha: float) -> Value:
    if alpha == 0 or added.dtype != x.dtype:
        raise Refusal("it is taken for one dtype, and an alpha other than 0")

    def formula(product: Any, added: Any) -> Any:
        product = product if alpha == 1 else product * alpha
        return product if added is None else td.add(product, added, alpha=beta)

    return wide(formula, _product(x, y), None if beta == 0 else added)


class Attention(Call):
    """A call of our own, which launches several kernels."""


def _check_attention(query: Value, key: Value, value: Value, dropout: float, mask: Any) -> None:
    heads, key_heads = query.shape[1], key.shape[1]
    if (
        dropout != 0
        or not query.dtype == key.dtype == value.dtype
        or not is_same_shape(key.shape, value.shape)
        or not is_same_shape(query.shape[::3], key.shape[::3])
        or quotient(heads, key_heads) is None
        or not (
            mask is None or (mask.dtype in (query.dtype, torch.float32) and mask.rank in (2, 4))
        )
    ):
        raise Refusal("its operands are not those of plain attention")
    if not symbols_of(query.shape + key.shape) and not is_worthwhile(query.shape, key.shape[2]):
        raise Refusal("it is so small that PyTorch is faster")


def _by_position(shape: Shape, dtype: Any, device: Any) -> Spec:
    return Spec(shape, strides_by_position(shape), dtype, device)


def _results_of(call: Call, results: Sequence[Spec]) -> list[Value]:
    return [Call(operator.getitem, [call, place], spec=spec) for place, spec in enumerate(results)]


@lowers("_scaled_dot_product_flash_attention_for_cpu", takes_result=True, is_product=True)
def _attention(out: Spec, query: Value, key: Value, value: Value, *more: Any) -> list[Value]:
    dropout, is_causal, mask, scale = more
    _check_attention(query, key, value, dropout, mask)
    call = Attention(attend, [query, key, value, is_causal, mask, scale])
    return _results_of(call, [out, _by_position(out.shape[:3], widened(out.dtype), out.device)])


@lowers("_scaled_dot_product_flash_attention_for_cpu_backward", is_product=True)
def _attention_gradient(*arguments: Any) -> list[Value]:
    *tensors, dropout, is_causal, mask, scale = arguments
    query, key, value = tensors[1:4]
    _check_attention(query, key, value, dropout, mask)
    call = Attention(attend_backward, [tensors, is_causal, mask, scale])
    return _results_of(call, [_by_position(x.shape, x.dtype, x.device) for x in tensors[1:4]])


def _each_of(numbers: Sequence[int] | int, count: int) -> tuple[int, ...]:
    listed = (numbers,) if isinstance(numbers, int) else tuple(numbers)
    if any(type(number) is not int for number in listed):
        raise Refusal("a size that selects its kernel is dynamic")
    return listed * count if len(listed) == 1 else listed


def _window(count: int, size: Any, stride: Any, pad: Any, dilation: Any, ceils: bool) -> Any:
    size, stride, pad, dilation = (
        _each_of(numbers, count) for numbers in (size, stride or size, pad, dilation)
    )
    if any(p > 0 and d > 1 for p, d in zip(pad, dilation, strict=True)):
        raise Refusal("a window that is padded and dilated may have no element")
    return size, stride, pad, dilation, ceils


def _pools(count: int) -> None:
    forward = OPERATORS[f"max_pool{count}d_with_index"]
    backward = OPERATORS[f"max_pool{count}d_with_index_grad"]

    def pooled(result: Spec, x: Value, *window: Any, **options: bool) -> tuple[Value, Value]:
        both = HandWritten(
            lambda x: forward(x, *window, **options, index_dtype="i64"), [x], result.shape, x.dtype
        )
        return (
            Map(operator.itemgetter(0), [both], x.dtype),
            Map(operator.itemgetter(1), [both], torch.int64),
        )

    def spread(g: Value, x: Value, index: Value, *window: Any, **options: bool) -> Value:
        shape = _each_of(x.shape, 1)
        return HandWritten(
            lambda g, index: backward(g, index, shape, *window, **options, index_dtype="i64"),
            [g, index],
            shape,
            g.dtype,
        )

    @lowers(f"max_pool{count}d_with_indices", takes_result=True)
    def pool(result: Spec, x: Value, *window: Any) -> tuple[Value, Value]:
        return pooled(result, x, *_window(count, *window))

    @lowers(f"max_pool{count}d_with_indices_backward")
    def pool_gradient(g: Value, x: Value, *more: Any) -> Value:
        return spread(g, x, more[-1], *_window(count, *more[:-1]))

    @lowers(f"adaptive_max_pool{count}d", takes_result=True)
    def adaptive_pool(result: Spec, x: Value, size: Any) -> tuple[Value, Value]:
        return pooled(result, x, _each_of(size, count), adaptive=True)

    @lowers(f"adaptive_max_pool{count}d_backward")
    def adaptive_pool_gradient(g: Value, x: Value, index: Value) -> Value:
        return spread(g, x, index, _each_of(g.shape[-count:], count), adaptive=True)


_pools(2)
_pools(3)


def _tiled(x: Value, tiles: Shape, size: Sequence[int], is_plain: bool) -> Value:
    """As [..., tile row, row in the tile, tile column, column in the tile]."""
    spans = zip(x.shape[-2:], tiles, size, strict=True)
    if not is_plain or not all(is_same(length, count * each) for length, count, each in spans):
        raise Refusal("it is taken where its windows tile the plane")
    return reshape(x, (*x.shape[:-2], tiles[0], size[0], tiles[1], size[1]))


@lowers("avg_pool2d", takes_result=True)
def _average_pool(result: Spec, x: Value, size: Any, stride: Any, pad: Any, *more: Any) -> Value:
    size, stride, pad, _, _ = _window(2, size, stride, pad, 1, False)
    is_plain = size == stride and not any(pad) and more[-1] is None and x.dtype.is_floating_point
    x = _tiled(x, result.shape[-2:], size, is_plain)
    return mean_along(x, (x.rank - 3, x.rank - 1))
