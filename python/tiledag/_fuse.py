"""fuse: a Python function as one kernel."""

import collections
import functools
import pickle
import sys
import threading
import types
import warnings
from collections.abc import Callable
from typing import Any, Literal, overload

from . import _arrays, _core, _guards, _report, _trace
from ._core import Error
from ._function import Args, Function, Kwargs, Resolved, each_of, values_of
from ._tensor import PICKLE_VERSION, check_pickle_version

Math = Literal["exact", "fast"]

# By then, tracing has cost more than compiling did.
_TRACES_BEFORE_WARNING = 32


class Fused(Function):
    """A function that td.fuse has compiled. It takes the function's arguments, and `out=`."""

    __qualname__: str
    #: The first thing that it could reach and guards could not watch.
    _unwatched = ""
    _unwatched_traces = 0

    def __init__(self, function: Callable[..., Any], math: Math = "exact") -> None:
        if not callable(function):
            raise Error(f"fuse: needs a function, but was given a {type(function).__name__}")
        if math not in ("exact", "fast"):
            raise Error(f"fuse: math is 'exact' or 'fast', but {math!r} was given")
        self.__name__ = self.__qualname__ = type(function).__name__
        functools.update_wrapper(self, function, updated=())
        self.__wrapped__ = function
        self._math = math
        self._last_graph: _core.Graph | None = None
        # Keeps the programs of calls that cannot be remembered, so that they are planned once.
        self._recent: collections.deque[object] = collections.deque(maxlen=8)

    def __get__(self, instance: object, owner: object = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<fused function {self.__qualname__}>"

    def _repr_svg_(self) -> str | None:
        """What a notebook draws: the graph that was traced last."""
        graph = self._last_graph or _report.guessed_graph(self.__name__, self.__wrapped__)
        return _core.to_svg(graph) if graph else None

    def _parameter_names(self, count: int) -> list[str]:
        function = self.__wrapped__
        code = getattr(function, "__code__", None)
        names = (
            code.co_varnames[isinstance(function, types.MethodType) : code.co_argcount]
            if code
            else ()
        )
        return [names[i] if i < len(names) else f"arg{i}" for i in range(count)]

    def _resolve(self, args: Args, kwargs: Kwargs) -> Resolved:
        arrays, numbers, constants, traced = [], [], [], []
        names = (*self._parameter_names(len(args)), *kwargs)
        name = "fused" if self.__name__ == "<lambda>" else self.__name__
        with _trace.Trace(name, self._math == "fast") as trace:
            for name, value in zip(names, values_of(args, kwargs), strict=True):
                if _arrays.is_array(value):
                    dtype, shape = _trace.described(value)
                    arrays.append(value)
                    traced.append(trace.input(name, dtype, len(shape)))
                elif _arrays.is_number(value):
                    numbers.append(value)
                    traced.append(trace.number(name, value))
                else:
                    constants.append(value)
                    traced.append(value)
            # Before the function runs, since it may itself change what it reads.
            guards = self._guards_of(constants)
            named = dict(zip(kwargs, traced[len(args) :], strict=True))
            program = trace.finish(self.__wrapped__(*traced[: len(args)], **named))
        if not arrays and not trace.captured:
            raise Error(f"{self.__name__}: one of the arguments must be an array")
        self._last_graph = program.graph
        if guards is None or trace.captured:
            guards = None
            self._warn_if_repeated()
            if program not in self._recent:
                self._recent.append(program)
        return Resolved(program, arrays + trace.captured, numbers, sorted(trace.pinned), guards)

    def _guards_of(self, constants: list[Any]) -> _core.Guards | None:
        try:
            return _guards.guards_of([self.__wrapped__, *constants])
        except _guards.CannotWatch as unwatched:
            self._unwatched = self._unwatched or str(unwatched)
            return None

    def _warn_if_repeated(self) -> None:
        self._unwatched_traces += 1
        if self._unwatched_traces == _TRACES_BEFORE_WARNING:
            warnings.warn(
                f"{self.__qualname__} is traced again at every call, which is slow, since it can "
                f"reach {self._unwatched or 'an array that it was not passed'} and a change there "
                "cannot be seen. Pass such arrays and numbers as arguments",
                RuntimeWarning,
                stacklevel=4,
            )

    def _join(self, args: Args, kwargs: Kwargs, out: Any) -> Any:
        results = self.__wrapped__(*args, **kwargs)
        trace = _trace.current()
        if out is None or trace is None:
            return results
        if len(each_of(out)) != len(each_of(results)):
            raise Error(f"{self.__name__}: out= needs one array for each result")
        for destination, result in zip(each_of(out), each_of(results), strict=True):
            trace.write(destination, trace.value(result), self.__name__)
        return out

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name if another process can import it, and otherwise with the function's code."""
        found: Any = sys.modules.get(self.__module__)
        for part in self.__qualname__.split("."):
            found = getattr(found, part, None)
        is_recursive = id(self) in _being_pickled.identities
        if found is self and (self.__module__ != "__main__" or is_recursive):
            return str(self.__qualname__)
        if is_recursive:
            raise pickle.PicklingError(f"{self!r} refers to itself; define it in a module")
        import cloudpickle

        outer = _being_pickled.identities
        _being_pickled.identities = (*outer, id(self))
        try:
            return _unpickle, (PICKLE_VERSION, cloudpickle.dumps(self.__wrapped__), self._math)
        finally:
            _being_pickled.identities = outer


class _BeingPickled(threading.local):
    identities: tuple[int, ...] = ()


_being_pickled = _BeingPickled()


def _unpickle(version: int, *fields: Any) -> Fused:
    check_pickle_version(version)
    function, math = fields
    return Fused(pickle.loads(function), math)


@overload
def fuse(function: Callable[..., Any], /, *, math: Math = "exact") -> Fused: ...
@overload
def fuse(*, math: Math = "exact") -> Callable[[Callable[..., Any]], Fused]: ...
def fuse(function: Callable[..., Any] | None = None, /, *, math: Math = "exact") -> Any:
    """Compiles a function of arrays and numbers into one kernel. It may be a decorator.

    The function runs on traced values, which have Python's operators, .dtype and .ndim. It returns
    one, or a tuple of them. A number that is passed is a run-time value: changing it compiles
    nothing. Bools, strings, None, tuples, and integers that are used as axes or window sizes select
    a kernel. If a global or closure value changes, the function is traced again.

    math: with "fast", functions may leave their error bounds, and differ between devices.
    """
    return functools.partial(Fused, math=math) if function is None else Fused(function, math)
