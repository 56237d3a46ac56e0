"""Functions that never ask their arguments how to go on, in versions that take stand-ins.

math.sqrt(s) just wants a float, and type(x) reads the type itself. So _shadow gives a function that
calls one of them these in its place.
"""

import builtins
import functools
import sys
import types
from collections.abc import Callable
from typing import Any

from . import _arrays
from ._known import Known
from ._stand_in import NUMPY_FUNCTIONS, is_stand_in, stand_ins_among

_ARRAY_MAKERS = ("array", "asarray", "asanyarray", "ascontiguousarray")


def _on_known_values(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    stand_ins = list(stand_ins_among(args))
    takes_numbers = all(is_stand_in(x) or _arrays.is_number(x) for x in args) and not kwargs
    if stand_ins and takes_numbers and all(issubclass(type(x), Known) for x in stand_ins):
        arrays = [x for x in stand_ins if not x._is_number]
        if not arrays or function not in (min, max):  # which would give one of the arrays itself
            return (arrays or stand_ins)[0]._call(function, *args)
    return function(*args, **kwargs)


def _type(*args: Any, **kwargs: Any) -> Any:
    return args[0]._class if len(args) == 1 and is_stand_in(args[0]) else type(*args, **kwargs)


def _as_array(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not args or not is_stand_in(args[0]):
        return function(*args, **kwargs)
    name = function.__name__
    if name in _ARRAY_MAKERS:
        form = NUMPY_FUNCTIONS[name]
    else:  # such as np.float32(x)
        form = functools.partial(NUMPY_FUNCTIONS["astype"], dtype=function, copy=False)
    return args[0]._trace.call(function, name, form, args, kwargs, is_pure=True)


def lifted(function: Any) -> Callable[..., Any] | None:
    """None if the function needs no other version."""
    if function is type:
        return _type
    is_builtin = type(function) is types.BuiltinFunctionType
    if is_builtin and function.__module__ == "math":
        return functools.partial(_on_known_values, function)
    if any(function is getattr(builtins, name) for name in ("float", "int", "min", "max")):
        return functools.partial(_on_known_values, function)
    numpy = sys.modules.get("numpy")
    is_scalar_type = isinstance(function, type) and _arrays.derives_from(
        function, "numpy", "number"
    )
    if is_scalar_type or (numpy and any(function is getattr(numpy, x) for x in _ARRAY_MAKERS)):
        return functools.partial(_as_array, function)
    return None
