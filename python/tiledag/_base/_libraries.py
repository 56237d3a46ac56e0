"""Whose rules a call follows."""

import enum
import sys
from typing import Any

from .._arrays._kinds import derives_from
from ._dtypes import DType, long_name, numpy_dtype


class Library(enum.Enum):
    NUMPY = enum.auto()
    TORCH = enum.auto()
    #: Its arrays have the operators' own rules.
    OTHER = enum.auto()


def library_of(cls: type) -> Library:
    is_numpys = derives_from(cls, "numpy", "ndarray") or derives_from(cls, "numpy", "generic")
    if is_numpys or any(base.__module__.partition(".")[0] == "cupy" for base in cls.__mro__):
        return Library.NUMPY
    return Library.TORCH if derives_from(cls, "torch", "Tensor") else Library.OTHER


def dtype_for(cls: type, dtype: str) -> Any:
    """What an array of that class has as its `.dtype`."""
    library = library_of(cls)
    if library is Library.TORCH:
        return getattr(sys.modules["torch"], long_name(dtype))
    if library is Library.NUMPY or derives_from(cls, "jax", "Array"):
        return numpy_dtype(dtype)
    return DType(dtype)


def is_grad_enabled() -> bool:
    torch = sys.modules.get("torch")
    return not hasattr(torch, "is_grad_enabled") or bool(torch.is_grad_enabled())  # type: ignore[union-attr]


def is_in_dynamo() -> bool:
    """Whether torch.compile is tracing the caller's code, and not running it."""
    compiler = sys.modules.get("torch.compiler")
    return compiler is not None and bool(compiler.is_dynamo_compiling())
