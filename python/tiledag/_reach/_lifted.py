"""Functions that never ask their arguments how to go on, in versions that take stand-ins.

math.sqrt(s) just wants a float, and type(x) reads the type itself. So while a call is traced, each
function that calls one of them has code that calls these instead. A copy of the function would not
do, since a class holds its methods. On real values they are the same, so no other thread can tell.
"""

import contextlib
import functools
import sys
import threading
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .._arrays import _kinds
from .._base._libraries import derives_from, is_in_library
from .._tracing import _trace
from .._tracing._call_trace import CallTrace
from .._tracing._known import Known, KnownArray
from .._tracing._stand_in import (
    NUMPY_FUNCTIONS,
    TORCH_FUNCTIONS,
    holds_stand_in,
    is_stand_in,
    stand_ins_among,
)
from ._bytecode import with_calls_replaced
from ._purity import MAKERS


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
    return is_stand_in(value) or _kinds.is_number(value)


def _type(*args: Any, **kwargs: Any) -> Any:
    return args[0]._class if len(args) == 1 and is_stand_in(args[0]) else type(*args, **kwargs)


def _len(value: Any, /) -> Any:
    return value._length() if type(value) is _trace.Traced else len(value)


def _isinstance(value: Any, classes: Any, /) -> bool:
    if is_stand_in(value):
        with contextlib.suppress(TypeError):  # a protocol that has data
            return issubclass(value._class, classes)
    return isinstance(value, classes)


def _hasattr(value: Any, name: str, /) -> bool:
    """A stand-in has the methods of all libraries, but what it stands for has only its own."""
    if not is_stand_in(value):
        return hasattr(value, name)
    if hasattr(value._class, name):
        return True
    if type(value) is KnownArray and value._class.__dictoffset__:
        return bool(value._trace.prelude.evaluate(hasattr, "hasattr", (value, name), {}))
    return False


def _getattr(value: Any, name: str, /, *default: Any) -> Any:
    is_absent = default and is_stand_in(value) and not _hasattr(value, name)
    return default[0] if is_absent else getattr(value, name, *default)


def _as_array(function: Any, form: Any, is_maker: bool, /, *args: Any, **kwargs: Any) -> Any:
    """The arrays that a pure function makes are known values, so that it can write to them. Another
    may hand them to code that needs real ones."""
    trace = _trace.current()
    has_stand_in = holds_stand_in(*args, *kwargs.values())
    if isinstance(trace, CallTrace) and ((is_maker and trace.is_pure) or has_stand_in):
        return trace.call(function, function.__name__, form, args, kwargs, is_pure=True)
    return function(*args, **kwargs)


# PyTorch's parser of arguments would ask each size for its value, and so pin it.
_TAKE_SIZES = (
    "reshape", "unflatten", "broadcast_to", "narrow", "select", "roll", "tile", "repeat_interleave",
    "tril", "triu", "tensor_split", "split_with_sizes",
)  # fmt: skip
_TESTS: dict[int, Callable[..., Any]] = {
    id(type): _type,
    id(len): _len,
    id(isinstance): _isinstance,
    id(hasattr): _hasattr,
    id(getattr): _getattr,
}


def _lifted(function: Any) -> Callable[..., Any] | None:
    """None if the function needs no other version."""
    if id(function) in _TESTS:
        return _TESTS[id(function)]
    is_maths = type(function) is types.BuiltinFunctionType and function.__module__ == "math"
    if is_maths or any(function is each for each in (float, int, complex, min, max)):
        return functools.partial(_on_known_values, function)
    if isinstance(function, type) and derives_from(function, "numpy", "number"):
        form = functools.partial(NUMPY_FUNCTIONS["astype"], dtype=function, copy=False)
        return functools.partial(_as_array, function, form, False)
    for library, forms in (("numpy", NUMPY_FUNCTIONS), ("torch", TORCH_FUNCTIONS)):
        for name in MAKERS[library] if function is not None else ():
            if function is getattr(sys.modules.get(library), name, None):
                return functools.partial(_as_array, function, forms.get(name), True)
    for name in _TAKE_SIZES if function is not None else ():
        if function is getattr(sys.modules.get("torch"), name, None):
            return functools.partial(_as_array, function, TORCH_FUNCTIONS[name], False)
    return None


_lock = threading.RLock()
#: For each function that has other code now: its own, and the number of traces that want that.
_lent: dict[types.FunctionType, tuple[types.CodeType, int]] = {}


def own_code_of(function: types.FunctionType) -> types.CodeType:
    with _lock:
        return _lent.get(function, (function.__code__, 0))[0]


@contextlib.contextmanager
def lifted_calls_in(objects: Iterable[Any]) -> Iterator[None]:
    changed = []
    try:
        with _lock:
            for function in objects:
                if type(function) is not types.FunctionType or is_in_library(function):
                    continue
                own, count = _lent.get(function, (function.__code__, 0))
                code = function.__code__ if count else with_calls_replaced(function, _lifted)
                if code is not own:
                    _lent[function], function.__code__ = (own, count + 1), code
                    changed.append(function)
        yield
    finally:
        with _lock:
            for function in changed:
                own, count = _lent.pop(function)
                if count > 1:
                    _lent[function] = own, count - 1
                else:
                    function.__code__ = own
