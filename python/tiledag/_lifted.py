"""Functions that never ask their arguments how to go on, in versions that take stand-ins.

math.sqrt(s) just wants a float, and type(x) reads the type itself. So _shadow gives a function that
calls one of them these in its place.
"""

import functools
import sys
import types
from collections.abc import Callable
from typing import Any

from . import _arrays, _trace
from ._call_trace import CallTrace
from ._known import Known, KnownArray
from ._purity import MAKERS
from ._stand_in import NUMPY_FUNCTIONS, TORCH_FUNCTIONS, is_stand_in, stand_ins_among


def _on_known_values(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    stand_ins = list(stand_ins_among((*args, *kwargs.values())))
    # min and max would give one of the arrays itself. An iterator cannot be read twice.
    classes = (Known,) if function in (min, max) else (Known, KnownArray)
    is_plain = all(map(_is_plain, (*args, *kwargs.values())))
    if stand_ins and is_plain and all(type(x) in classes for x in stand_ins):
        return stand_ins[0]._trace.call(function, function.__name__, None, args, kwargs, True)
    return function(*args, **kwargs)


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))
    return is_stand_in(value) or _arrays.is_number(value)


def _type(*args: Any, **kwargs: Any) -> Any:
    return args[0]._class if len(args) == 1 and is_stand_in(args[0]) else type(*args, **kwargs)


def _as_array(function: Any, form: Any, is_always: bool, /, *args: Any, **kwargs: Any) -> Any:
    trace = _trace.current()
    has_stand_in = any(True for _ in stand_ins_among((*args, *kwargs.values())))
    if isinstance(trace, CallTrace) and (is_always or has_stand_in):
        return trace.call(function, function.__name__, form, args, kwargs, is_pure=True)
    return function(*args, **kwargs)


def lifted(function: Any, is_pure: bool) -> Callable[..., Any] | None:
    """None if the function needs no other version.

    is_pure: whether the caller is. The arrays that it makes are then known values, so that it can
    write to them; other callers may hand them to code that needs real ones.
    """
    if function is type:
        return _type
    is_maths = type(function) is types.BuiltinFunctionType and function.__module__ == "math"
    if is_maths or any(function is each for each in (float, int, complex, min, max)):
        return functools.partial(_on_known_values, function)
    if isinstance(function, type) and _arrays.derives_from(function, "numpy", "number"):
        form = functools.partial(NUMPY_FUNCTIONS["astype"], dtype=function, copy=False)
        return functools.partial(_as_array, function, form, False)
    for library, forms in (("numpy", NUMPY_FUNCTIONS), ("torch", TORCH_FUNCTIONS)):
        for name in MAKERS[library] if function is not None else ():
            if function is getattr(sys.modules.get(library), name, None):
                return functools.partial(_as_array, function, forms.get(name), is_pure)
    return None
