"""Rules for factories. PyTorch makes one element, which the kernel that uses them repeats."""

from typing import Any

import torch

from ... import _operators as td
from .._values import Along, Call, Map, Refusal, Spec, Value, View, cast
from ._table import aten, lowers


def _filled(result: Spec, number: Any) -> Value:
    if all(extent == 1 for extent in result.shape):
        raise Refusal("it has one element")
    how = {"dtype": result.dtype, "device": result.device}
    element = Call(aten.full.default, [[], number], how, Spec((), (), result.dtype, result.device))
    return View("expand", element, result.shape)


def _fills(names: str, number_in: Any) -> None:
    @lowers(names, takes_result=True, takes_symbols=True, is_factory=True)
    def rule(result: Spec, *arguments: Any) -> Value:
        return cast(_filled(result, number_in(arguments)), result.dtype)


_fills("zeros zeros_like new_zeros", lambda arguments: 0)
_fills("ones ones_like new_ones", lambda arguments: 1)
_fills("full full_like", lambda arguments: arguments[1])
_fills("new_full", lambda arguments: arguments[2])


def _counted(result: Spec, start: Any, step: Any) -> Value:
    is_wide = result.dtype in (torch.int64, torch.float32, torch.float64)
    if not (is_wide and type(start) is int and type(step) is int):
        raise Refusal("it is taken for a whole start and step, and 32-bit floats or 64 bits")
    places = Along(lambda x, axes, _: td.iota(x, axes[0]), _filled(result, 0), [0], torch.int64)
    places.needs_one_axis = True
    return Map(lambda place: place * step + start, [places], result.dtype)


def _counts(name: str, start_and_step: Any) -> None:
    @lowers(name, takes_result=True, takes_symbols=True, is_factory=True)
    def rule(result: Spec, *arguments: Any) -> Value:
        return _counted(result, *start_and_step(arguments))


_counts("arange", lambda arguments: (0, 1))
_counts("arange.start", lambda arguments: (arguments[0], 1))
_counts("arange.start_step", lambda arguments: (arguments[0], arguments[2]))
