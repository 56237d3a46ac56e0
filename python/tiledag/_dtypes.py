"""Dtypes by our names, and by those of the frameworks."""

from typing import Any, Self

from . import _core

# NumPy, ml_dtypes and PyTorch agree on these.
_LONG_NAMES = {"bf16": "bfloat16", "f8e4m3": "float8_e4m3fn", "f8e5m2": "float8_e5m2"}
_LONG_KINDS = {"f": "float", "i": "int", "u": "uint"}
_PYTHON_TYPES: dict[type, str] = {bool: "boolean", int: "i64", float: "f64"}


class DType(str):
    """Our name of a dtype, such as "bf16". It equals each framework's dtype and name for it."""

    __slots__ = ()

    def __new__(cls, dtype: object) -> Self:
        if isinstance(dtype, type):
            name = _PYTHON_TYPES.get(dtype, dtype.__name__)
        else:
            name = str(dtype).rpartition(".")[2].lower()
        return super().__new__(cls, _core.parse_dtype(name))

    def __eq__(self, other: object) -> bool:
        try:
            return str.__eq__(self, DType(other))
        except _core.Error:
            return False

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return str.__hash__(self)


def is_float(dtype: str) -> bool:
    return dtype.startswith(("f", "bf"))


def long_name(dtype: str) -> str:
    if dtype == "boolean":
        return "bool"
    return _LONG_NAMES.get(dtype) or _LONG_KINDS[dtype[0]] + dtype[1:]


def numpy_dtype(dtype: str) -> Any:
    import numpy

    if dtype not in _LONG_NAMES:
        return numpy.dtype(long_name(dtype))
    try:
        import ml_dtypes
    except ImportError:
        raise _core.Error(f"a NumPy array of {dtype} needs ml_dtypes: install it") from None
    return numpy.dtype(getattr(ml_dtypes, long_name(dtype)))
