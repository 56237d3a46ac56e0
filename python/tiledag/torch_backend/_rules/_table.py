"""The table of the operators that we take."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

aten = torch.ops.aten
_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Rule:
    """Its function takes every argument of the operator's schema, in order. It gives a Value, or
    one for each result, which is then rounded and reshaped to be eager's. Or it raises Refusal."""

    function: Callable[..., Any]
    #: Whether the function first takes the Spec of the first result.
    takes_result: bool
    #: Whether a number may be a Value, which is known only at run time.
    takes_symbols: bool
    is_product: bool
    #: Whether it reads no tensor, so that it is worth taking only for a kernel that uses it.
    is_factory: bool


RULES: dict[Any, Rule] = {}


def lowers(
    names: str,
    *,
    takes_result: bool = False,
    takes_symbols: bool = False,
    is_product: bool = False,
    is_factory: bool = False,
) -> Callable[[_Function], _Function]:
    """`names` are ATen's, such as "sum sum.dim_IntList"."""

    def register(function: _Function) -> _Function:
        for name in names.split():
            packet, _, overload = name.partition(".")
            operator = getattr(getattr(aten, packet), overload or "default")
            RULES[operator] = Rule(function, takes_result, takes_symbols, is_product, is_factory)
        return function

    return register
