"""What is an array, and how one that _core cannot read where it lies becomes one that it can.

A framework is looked for only among the modules that the program has imported.
"""

import enum
import sys
from collections.abc import Iterable
from typing import Any

from .. import _core
from .._base._dtypes import DType
from .._core import Error


class Kind(enum.IntEnum):
    """What an argument is. src/tiledag/python/kinds.h has the same numbers."""

    NUMPY = 0
    TORCH = 1
    TENSOR = 2
    INTEGER = 3
    FLOATING = 4
    NUMPY_INTEGER = 5
    NUMPY_FLOATING = 6
    INDIRECT = 7
    CONSTANT = 8


def derives_from(cls: type, module: str, name: str) -> bool:
    base = getattr(sys.modules.get(module), name, None)
    return isinstance(base, type) and issubclass(cls, base)


def _kind_of_numpy_scalar(cls: type) -> Kind:
    if derives_from(cls, "numpy", "integer"):
        return Kind.NUMPY_INTEGER
    if derives_from(cls, "numpy", "floating") or "float" in cls.__name__:  # ml_dtypes' too
        return Kind.NUMPY_FLOATING
    return Kind.INDIRECT if derives_from(cls, "numpy", "bool_") else Kind.CONSTANT


def _is_plain_torch(cls: Any) -> bool:
    return bool(cls.__torch_dispatch__ is sys.modules["torch"].Tensor.__torch_dispatch__)


def labelled_library(cls: type) -> str | None:
    """Whose arrays with labels the class is of."""
    makers = (
        base.__module__.partition(".")[0] for base in cls.__mro__ if hasattr(base, "__array__")
    )
    return next((maker for maker in makers if maker in ("pandas", "xarray")), None)


def kind_of_type(cls: type) -> Kind:
    """_core asks this once for each type."""
    if cls is _core.Tensor:
        return Kind.TENSOR
    if issubclass(cls, bool | enum.Enum):
        return Kind.CONSTANT
    if issubclass(cls, int):
        return Kind.INTEGER
    if derives_from(cls, "numpy", "generic"):
        return _kind_of_numpy_scalar(cls)
    if issubclass(cls, float):
        return Kind.FLOATING
    if derives_from(cls, "numpy", "ndarray"):
        return Kind.INDIRECT if derives_from(cls, "numpy.ma", "MaskedArray") else Kind.NUMPY
    if derives_from(cls, "torch", "Tensor"):
        has_api = hasattr(cls, "__dlpack_c_exchange_api__")
        return Kind.TORCH if has_api and _is_plain_torch(cls) else Kind.INDIRECT
    marks = ("__dlpack__", "__dask_graph__", "_is_traced")
    if any(hasattr(cls, mark) for mark in marks) or derives_from(cls, "jax.core", "Tracer"):
        return Kind.INDIRECT
    return Kind.INDIRECT if labelled_library(cls) else Kind.CONSTANT


def is_array(value: object) -> bool:
    """Of any framework. Stand-ins count too, even those of numbers."""
    kind = _core.kind_of(value)
    return kind <= Kind.TENSOR or (kind == Kind.INDIRECT and not is_numpy_scalar(value))


def is_number(value: object) -> bool:
    return Kind.INTEGER <= _core.kind_of(value) < Kind.INDIRECT


def is_numpy_scalar(value: object) -> bool:
    return derives_from(type(value), "numpy", "generic")


def is_torch(value: object) -> bool:
    return derives_from(type(value), "torch", "Tensor")


def is_dask(value: object) -> bool:
    return hasattr(type(value), "__dask_graph__") and not labelled_library(type(value))


def is_foreign(value: object) -> bool:
    """Whether it is an array that only DLPack's Python protocol gives us."""
    own = is_torch(value) or derives_from(type(value), "numpy", "ndarray")
    return is_array(value) and not own and not isinstance(value, _core.Tensor)


def readable(array: Any, who: str, *, written: bool = False) -> Any:
    """An array of NumPy or PyTorch as one that _core reads, which may take a copy."""
    if _core.describe(array) is not None:
        return array
    if is_torch(array):
        from . import _torch

        fault, copy = _torch.fault_of(array, who), _torch.plain_copy
    else:
        fault, copy = _fault_of_numpy(array, who), _plain_numpy_copy
    if written:
        raise Error(f"{who}: an array that is {fault} cannot be written in place")
    return copy(array)


def check_dtype(dtype: object, who: str) -> None:
    try:
        DType(dtype)
    except Error as error:
        raise Error(f"{who}: cannot take an array of {dtype}: {error}") from None


def _fault_of_numpy(array: Any, who: str) -> str:
    if derives_from(type(array), "numpy.ma", "MaskedArray"):
        raise Error(f"{who}: a masked array would lose its mask; pass its .filled() or .data")
    check_dtype(array.dtype.name, who)
    return "not aligned" if array.dtype.isnative else "byte-swapped"


def _plain_numpy_copy(array: Any, /) -> Any:
    return array.astype(array.dtype.newbyteorder("="), subok=False)


def overlaps(array: object, others: Iterable[object]) -> bool:
    """Whether it shares memory with any of them."""
    return any(_core.shared_by(array, other) for other in others)
