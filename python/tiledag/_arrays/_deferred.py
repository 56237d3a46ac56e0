"""Arrays whose contents come later, inside a framework's tracer or transform.

A call is resolved on stand-ins of their dtypes and shapes, and its program is then handed to the
framework as one operator.
"""

import sys
from collections.abc import Sequence
from typing import Any

from .. import _core
from ._kinds import derives_from, is_torch


def _is_of_jax(value: object) -> bool:
    return derives_from(type(value), "jax.core", "Tracer")


def is_deferred(value: object) -> bool:
    if not is_torch(value):
        return _is_of_jax(value)
    torch = sys.modules["torch"]
    return bool(
        derives_from(type(value), "torch._subclasses.fake_tensor", "FakeTensor")
        or derives_from(type(value), "torch._subclasses.functional_tensor", "FunctionalTensor")
        or torch._C._functorch.is_functorch_wrapped_tensor(value)
    )


def is_symbol(value: object) -> bool:
    """Whether it is a number that PyTorch's tracer keeps dynamic."""
    return any(derives_from(type(value), "torch", name) for name in ("SymInt", "SymFloat"))


def _framework_of(value: object) -> Any:
    if _is_of_jax(value):
        from .._frameworks import _jax

        return _jax
    from .._frameworks import _torch_operator

    return _torch_operator


def stand_in(value: Any) -> Any:
    """For an array or a symbol."""
    return _framework_of(value).stand_in(value)


def class_of(array: object) -> type:
    """That of the array which it will be."""
    cls: type = _framework_of(array).ARRAY if is_deferred(array) else type(array)
    return cls


def run(program: _core.Program, arrays: Sequence[Any], numbers: Sequence[Any], out: Any) -> Any:
    return _framework_of(next(filter(is_deferred, arrays))).run(program, arrays, numbers, out)
