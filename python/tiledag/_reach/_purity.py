"""What is known to depend on its arguments alone, and to change nothing.

Only a trace that can reach nothing else is remembered. A library's function that has a traced form
is pure; the lists here add those that have none.
"""

# ruff: noqa: SIM905

import functools
import inspect
import os
import sys
import types
from typing import Any

from .._arrays import _kinds
from .._tracing._stand_in import (
    NUMPY_FUNCTIONS,
    NUMPY_METHODS,
    TORCH_FUNCTIONS,
    TORCH_METHODS,
    numpy_name_of,
)

# Their code is not searched.
_LIBRARIES = {"tiledag", "numpy", "ml_dtypes", "torch", "jax", "jaxlib"}

_PURE_MODULES = set(
    """math cmath operator _operator itertools functools _functools collections collections.abc
    _collections _collections_abc dataclasses enum typing _typing numbers fractions copy copyreg
    types abc _abc reprlib statistics string bisect _bisect ml_dtypes""".split()
)
_PURE_BUILTINS = set(
    """abs all any ascii bin callable chr dir divmod format getattr hasattr hash hex isinstance
    issubclass iter len locals max min next oct ord pow repr round sorted sum vars __build_class__
    """.split()
)
_PURE_ELSEWHERE = {
    "argparse": {"Namespace", "_AttributeHolder"},
    "contextlib": {"nullcontext", "suppress"},
    "tiledag": {"fuse", "vjp", "asarray", "Error", "Tensor", "Function", "DType"},
}

#: They give what may differ between arrays that one kernel serves.
MEASURE_ARRAYS = set("shape size len numel nelement stride strides is_contiguous".split())
#: They give what describes an array, and the function gets that as it is.
DESCRIBE_ARRAYS = MEASURE_ARRAYS | set(
    """ndim dtype dim ndimension itemsize element_size device is_cuda is_cpu requires_grad is_leaf
    is_floating_point result_type iscomplexobj""".split()
)
# Functions, methods and attributes of arrays.
_ON_ARRAYS = DESCRIBE_ARRAYS | set(
    """getitem item T mT t data real grad transpose swapaxes moveaxis movedim permute reshape view
    view_as reshape_as ravel flatten unflatten squeeze expand expand_as broadcast_to narrow select
    chunk split unbind flip roll repeat tile tril triu diag diagonal cumsum cumprod diff cpu
    atleast_1d atleast_2d linalg.inv linalg.solve polyval concatenate stack cat""".split()
)
_WRITERS = set(
    """copyto fill setitem iadd isub imul itruediv ifloordiv imod ipow imatmul iand ior ixor ilshift
    irshift""".split()
)
_SHARED_MAKERS = "zeros ones full arange linspace eye".split()
#: They make an array from numbers and lists.
MAKERS = {
    "numpy": ["array", "asarray", "asanyarray", "ascontiguousarray", *_SHARED_MAKERS],
    "torch": ["tensor", "as_tensor", *_SHARED_MAKERS],
}
_NUMPY_OTHERS = set(
    "dtype finfo iinfo isscalar issubdtype isdtype promote_types can_cast errstate ndarray".split()
)
_TORCH_MODULES = {"torch"} | {
    f"torch.{name}"
    for name in """_C _C._nn _C._linalg _C._special _tensor functional nn.functional nn.parameter
    autograd.grad_mode utils._contextlib""".split()
}
_TORCH_OTHERS = set("Tensor Parameter Size dtype device iinfo is_tensor promote_types".split())

#: Pure, but for one of PyTorch's settings: the function that reads it.
_SETTINGS = dict.fromkeys(
    ("finfo", "get_default_dtype", *MAKERS["torch"]), "get_default_dtype"
) | dict.fromkeys(
    """is_grad_enabled no_grad enable_grad set_grad_enabled inference_mode decorate_context
    _NoParamDecoratorContextManager _DecoratorContextManager""".split(),
    "is_grad_enabled",
)


def package_of(module: object) -> str:
    return module.partition(".")[0] if isinstance(module, str) else ""


def is_library(module: object) -> bool:
    """A program's own module may have the name of one in the standard library."""
    package = package_of(module)
    if package not in sys.stdlib_module_names:
        return package in _LIBRARIES
    path = getattr(sys.modules.get(package), "__file__", None)
    return path is None or path.startswith(os.path.dirname(os.__file__))


def is_users(frame: types.FrameType) -> bool:
    return not is_library(frame.f_globals.get("__name__"))


def has_form(method: str) -> bool:
    return method in NUMPY_METHODS or method in TORCH_METHODS


def is_pure_on_arrays(name: str) -> bool:
    is_spelled = has_form(name) or name in NUMPY_FUNCTIONS or name in TORCH_FUNCTIONS
    return is_spelled or name in _ON_ARRAYS or name.startswith("scipy.special.")


@functools.cache
def _numpy_parameters(name: str) -> list[str]:
    """The positional ones, which an array's method of that name has too."""
    try:
        parameters = inspect.signature(getattr(sys.modules["numpy"], name)).parameters.values()
    except (AttributeError, TypeError, ValueError):
        return ["a", "b", "out"] if name == "dot" else []
    return [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]


def with_out_named(name: str, args: Any, kwargs: Any) -> tuple[Any, Any]:
    """A call of NumPy's, in which `out` and all that follows it are keywords."""
    names = _numpy_parameters(name)
    if "out" not in names[: len(args)] or len(args) > len(names):
        return args, kwargs
    place = names.index("out")
    return args[:place], dict(zip(names[place:], args[place:], strict=False)) | kwargs


def destinations_of(name: str, args: Any, kwargs: Any) -> tuple[Any, ...]:
    """The arrays that a call of a library's function writes to."""
    out = kwargs.get("out")
    if out is not None:
        return out if type(out) is tuple else (out,)
    is_in_place = name.endswith("_") and name not in ("and_", "or_")
    if name == "nan_to_num":
        is_in_place = kwargs.get("copy") is False or any(x is False for x in args[1:2])
    if is_in_place or kwargs.get("inplace") is True or name in _WRITERS:
        return tuple(args[:1])
    return ()


def _names_of(thing: Any) -> tuple[str, str]:
    """A function's own, though it may have taken those of one that it wraps."""
    if type(thing) is types.FunctionType:
        return str(thing.__globals__.get("__name__")), thing.__code__.co_name
    return str(getattr(thing, "__module__", None)), str(getattr(thing, "__name__", ""))


def setting_of(thing: Any) -> Any:
    """The function that reads the setting which a library's function or class depends on."""
    module, name = _names_of(thing)
    is_listed = package_of(module) == "torch" and name in _SETTINGS
    return getattr(sys.modules["torch"], _SETTINGS[name]) if is_listed else None


def is_pure(thing: Any) -> bool:
    """For a library's function or class. A class is pure if its instances' methods are."""
    module, name = _names_of(thing)
    package = package_of(module)
    if module in _PURE_MODULES or name in _PURE_ELSEWHERE.get(package, ()):
        return True
    if module == "builtins":
        return name in _PURE_BUILTINS or isinstance(thing, type)
    if package == "numpy":
        if isinstance(thing, type) and _kinds.derives_from(thing, "numpy", "generic"):
            return name != "datetime64"  # which knows "now"
        name = numpy_name_of(thing)
        is_listed = name in _NUMPY_OTHERS or name in MAKERS[package] or name in _ON_ARRAYS
        return is_listed or name in NUMPY_FUNCTIONS
    if package == "torch":
        if module.startswith("torch.nn.modules.") and isinstance(thing, type):
            return True
        name = name.removeprefix("special_")
        is_listed = name in _TORCH_OTHERS or name in _SETTINGS or name in _ON_ARRAYS
        return (is_listed or name in TORCH_FUNCTIONS) and module in _TORCH_MODULES
    return False
