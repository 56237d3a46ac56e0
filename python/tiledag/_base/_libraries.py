"""What we ask of other libraries: whose class or code something is, and what mode they are in.

None is imported for that. A library is looked for only among the modules that the program has.
"""

import enum
import os
import sys
import types

# Beside the standard library. Their code is not searched for what it reads.
_LIBRARIES = {"tiledag", "numpy", "ml_dtypes", "torch", "jax", "jaxlib"}


class Library(enum.Enum):
    """Whose rules a call follows."""

    NUMPY = enum.auto()
    TORCH = enum.auto()
    #: Its arrays have the operators' own rules.
    OTHER = enum.auto()


def derives_from(cls: type, module: str, name: str) -> bool:
    base = getattr(sys.modules.get(module), name, None)
    return isinstance(base, type) and issubclass(cls, base)


def package_of(module: object) -> str:
    return module.partition(".")[0] if isinstance(module, str) else ""


def is_library(module: object) -> bool:
    """A program's own module may have the name of one in the standard library."""
    package = package_of(module)
    if package not in sys.stdlib_module_names:
        return package in _LIBRARIES
    path = getattr(sys.modules.get(package), "__file__", None)
    return path is None or path.startswith(os.path.dirname(os.__file__))


def is_in_library(function: types.FunctionType) -> bool:
    return is_library(function.__globals__.get("__name__"))


def is_users(frame: types.FrameType) -> bool:
    return not is_library(frame.f_globals.get("__name__"))


def library_of(cls: type) -> Library:
    is_numpys = derives_from(cls, "numpy", "ndarray") or derives_from(cls, "numpy", "generic")
    if is_numpys or any(package_of(base.__module__) == "cupy" for base in cls.__mro__):
        return Library.NUMPY
    return Library.TORCH if derives_from(cls, "torch", "Tensor") else Library.OTHER


def is_grad_enabled() -> bool:
    torch = sys.modules.get("torch")
    return not hasattr(torch, "is_grad_enabled") or bool(torch.is_grad_enabled())  # type: ignore[union-attr]


def is_in_dynamo() -> bool:
    """Whether torch.compile is tracing the caller's code, and not running it."""
    compiler = sys.modules.get("torch.compiler")
    return compiler is not None and bool(compiler.is_dynamo_compiling())
