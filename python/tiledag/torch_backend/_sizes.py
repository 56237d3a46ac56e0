"""Extents and strides. Each is an int, or with dynamic shapes a SymPy expression."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import sympy
import torch

Size = Any
Shape = tuple[Size, ...]


def _plain(size: Size) -> Size:
    return int(size) if isinstance(size, sympy.Integer) else size


def size_of(size: Any) -> Size:
    """For an int or a SymInt. Unlike arithmetic on a SymInt, nothing done to this adds a guard."""
    return _plain(size.node.expr) if isinstance(size, torch.SymInt) else size


def symbols_of(sizes: Iterable[Size]) -> set[Any]:
    return {symbol for size in sizes if type(size) is not int for symbol in size.free_symbols}


def is_same(a: Size, b: Size) -> bool:
    """Whether they are known to be equal."""
    if a == b:
        return True
    return not (type(a) is int or type(b) is int) and sympy.expand(a - b) == 0


def is_same_shape(a: Sequence[Size], b: Sequence[Size]) -> bool:
    return len(a) == len(b) and all(map(is_same, a, b))


def count_of(extents: Iterable[Size]) -> Size:
    return math.prod(extents)


def quotient(a: Size, b: Size) -> Size | None:
    """a / b, if that is known to be whole."""
    if type(a) is int and type(b) is int:
        return None if a % b else a // b
    ratio = a / b
    if not ratio.is_integer and ratio.has(sympy.Add):
        ratio = sympy.cancel(ratio)
    return _plain(ratio) if ratio.is_integer else None


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    """`order` lists the dimensions from the outermost."""
    strides = [1] * len(shape)
    stride = 1
    for dim in reversed(order or range(len(shape))):
        strides[dim] = stride
        stride *= shape[dim]
    return tuple(strides)


def dense_order(shape: Shape, strides: Shape) -> tuple[int, ...] | None:
    """The order for which dense_strides gives these, if there is one."""
    example = dict.fromkeys(symbols_of(shape + strides), 64)
    extents, apart = (tuple(sympy.S(x).subs(example) for x in xs) for xs in (shape, strides))
    order = tuple(sorted(range(len(shape)), key=lambda dim: (-apart[dim], extents[dim] == 1)))
    return order if lie_alike(extents, apart, dense_strides(extents, order)) else None


def lie_alike(shape: Sequence[int], first: Sequence[int], second: Sequence[int]) -> bool:
    """Whether two sets of strides differ only along extents of 1."""
    return all(a == b or n <= 1 for n, a, b in zip(shape, first, second, strict=True))
