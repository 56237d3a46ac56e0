"""The graph that traced values build.

A Trace by itself is the quick private way to a kernel, with no function to run and no guards. It
has the operators' own rules, whatever any library's settings are:

    with Trace("region") as trace:
        x = trace.input("x", "f32", 2)
        program = trace.finish(td.gelu(x) * trace.number("scale", 1.0))
    y = program.run([array], [0.5], tracked=False)

_call_trace adds what a user's function needs.
"""

import threading
import weakref
from collections.abc import Sequence
from typing import Any, Self

from .. import _core
from .._arrays import _kinds
from .._arrays._conversion import each_of
from .._base._dtypes import DType, is_float
from .._base._libraries import Library
from .._core import Error
from ._known import real_of
from ._stand_in import OPERATOR_NAMES, Form, is_array_operand, is_stand_in
from ._traced import Traced, View

DEFINITIONS = {definition.name: definition for definition in _core.definitions()}


class _Running(threading.local):
    trace: "Trace | None" = None


_running = _Running()
# Equal graphs share one program, and with it all that has been planned for it.
_programs: "weakref.WeakValueDictionary[object, _core.Program]" = weakref.WeakValueDictionary()


def current() -> "Trace | None":
    return _running.trace


def outside_its_function() -> Error:
    return Error(
        "a traced value was used outside the call of its function; return it, or pass it as an "
        "argument"
    )


def _shared_program(
    graph: _core.Graph,
    results: list[int],
    returns_tuple: bool,
    writes: list[int],
    hidden: list[int],
) -> _core.Program:
    key = graph.text(), tuple(results), returns_tuple, tuple(writes), tuple(hidden)
    program = _programs.get(key)
    if program is None:
        program = _core.Program(graph, results, returns_tuple, writes)
        program.hidden_writes = hidden
        _programs[key] = program
    return program


def _category_of(dtype: str) -> int:
    return 3 if is_float(dtype) else {"b": 0, "u": 1, "i": 2}[dtype[0]]


class Trace:
    """A graph in the making. Inputs and numbers are numbered in the order of their declaration."""

    library = Library.OTHER

    def __init__(self, name: str, fast_math: bool = False) -> None:
        self.name = name
        self.is_finished = False
        self._builder = _core.Builder(name, fast_math)
        self._inputs: list[tuple[str, Traced]] = []
        #: By the number of each input that is written: whether autograd need not follow that.
        self._written: dict[int, bool] = {}
        self._refusals: list[Error] = []
        self.views: list[Traced] = []

    def __enter__(self) -> Self:
        self._outer, _running.trace = _running.trace, self
        return self

    def __exit__(self, *error: object) -> None:
        self.is_finished = True
        self._inputs, self._refusals, self.views = [], [], []
        _running.trace = self._outer

    def input(self, name: str, dtype: str | DType, ndim: int, cls: type | None = None) -> Traced:
        traced = Traced(self, self._builder.input(name, str(dtype), ndim), cls)
        self._inputs.append((name, traced))
        return traced

    def number(self, name: str, example: Any) -> Traced:
        """A run-time number of the example's type."""
        return Traced(self, self._builder.number(name, example))

    def class_of(self, value: _core.Value) -> type:
        """What the undecorated function would have in place of a computed value."""
        return _core.Tensor

    def device(self) -> Any:
        raise self.refusal("a traced value is on no device yet")

    def refusal(self, message: str) -> Error:
        self._refusals.append(Error(f"{self.name}: {message}"))
        return self._refusals[-1]

    def traced(self, value: Any) -> Traced:
        """For a stand-in, an array or a number."""
        if not is_stand_in(value):
            number = value.item() if _kinds.is_numpy_scalar(value) else value
            return Traced(self, self._builder.constant(number))
        if value._trace is not self or self.is_finished:
            raise outside_its_function()
        traced: Traced = value
        return traced

    def array(self, value: Any) -> Traced:
        """As `traced`, but that a NumPy scalar has its dtype, and is no mere number."""
        real = real_of(value)
        is_typed = _kinds.is_numpy_scalar(real)
        return self.converted(value, DType(real.dtype)) if is_typed else self.traced(value)

    def value(self, value: Any) -> _core.Value:
        return self.traced(value)._value

    def made(self, value: _core.Value) -> Traced:
        """The result of an operation."""
        return Traced(self, value)

    def view(self, base: Traced, view: View) -> Traced:
        return base._viewed(view)

    def apply(self, name: str, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        """One of the library's operators."""
        given = (*args, *kwargs.values())
        if given and _kinds.is_number(given[0]) and not any(map(is_stand_in, given)):
            given = (self.traced(given[0]), *given[1:])  # such as td.sqrt(2.0)
        values, written = DEFINITIONS[name].trace(given, tuple(kwargs), self.value)
        if out is None and not written and len(values) == 1:
            return self.made(values[0])

        destinations = each_of(out) or written or [None] * len(values)
        if len(destinations) != len(values):
            raise Error(
                f"{name}: out= needs one array for each result, which is {len(values)}, "
                f"but has {len(destinations)}"
            )
        results = tuple(
            self.made(value) if to is None else self.write(to, value, name)
            for to, value in zip(destinations, values, strict=True)
        )
        return results[0] if len(results) == 1 else results

    def operate(self, python_name: str, operands: Sequence[Any]) -> Any:
        """One of Python's operators."""
        return self.apply(OPERATOR_NAMES[python_name], *operands)

    def call(self, function: Any, name: str, form: Form | None, args: Any, kwargs: Any) -> Any:
        """A library's function or method, which has a stand-in among its arguments."""
        if form is None:
            remedy = "td.uniform" if name.startswith("rand") else "tiledag's operators"
            raise self.refusal(
                f"{name} cannot take a traced value; use {remedy}, or call it outside the fused "
                "function"
            )
        try:
            return form(*args, **kwargs)
        except TypeError as error:
            if "argument" not in str(error):
                raise
            problem = str(error).partition("() ")[2]
        raise self.refusal(
            f"on traced values, {name} {problem}; leave that out, or call it outside the fused "
            "function"
        )

    def converted(self, value: Any, dtype: str | DType) -> Traced:
        """An array or a number as an array of a dtype. A number must not wrap."""
        if not is_array_operand(value) and not _kinds.is_numpy_scalar(real_of(value)):
            self.require_in_range(value, "the number", str(dtype))
        traced = self.traced(value)
        if traced._dtype == dtype and not traced._is_number:
            return traced
        made: Traced = self.apply("cast", traced, str(dtype))
        return made

    def warn_if_broadcast(self, loss: str, given: Any, target: Any) -> None:
        """Only a call has shapes."""

    def require_in_range(self, number: Any, name: str, dtype: str) -> None:
        """Now if it is written in the source, and otherwise at each call."""
        _core.require_in_range(self.value(number) if is_stand_in(number) else number, name, dtype)

    def is_mutable(self, traced: Traced) -> bool:
        """Whether += writes to it."""
        return not traced._is_number

    def rebind(self, tensor: Any, value: Any) -> None:
        """As tensor.data = value."""
        raise self.refusal(".data cannot be set here; write x.data.copy_(value)")

    def contiguous(self, traced: Traced) -> Traced:
        """Itself or a copy, as its layout decides."""
        return traced

    def assign(self, destination: Any, result: Any) -> Any:
        """The end of an operation in place: the result may narrow, but not to a lower kind."""
        to, given = self.traced(destination)._dtype.name, self.traced(result)._dtype.name
        may_lose_sign = self.library is not Library.NUMPY and to[0] == "u" and given[0] == "i"
        if _category_of(given) > _category_of(to) and not may_lose_sign:
            raise self.refusal(
                f"a result of {given} cannot be written in place to an array of {to}; bind it to a "
                "name instead, as in x = x + y"
            )
        return self.write(destination, self.converted(result, to)._value, self.name)

    def fill(self, destination: Any, source: Any) -> Any:
        """As x[...] = source, which converts and broadcasts."""
        old = self.traced(destination)
        value = self.converted(source, old._dtype)._value.broadcast_with(old._value)
        return self.write(destination, value, self.name)

    def write(self, destination: Any, value: _core.Value, who: str) -> Any:
        """Gives an array new contents, which all its aliases see. If it is an input, the caller's
        array gets them too."""
        traced = self.traced(destination)
        if traced._is_number or traced._dtype != value.dtype:
            found = "a number" if traced._is_number else traced._dtype
            raise Error(f"{who}: the output must be an array of {value.dtype}, but is {found}")
        value = value.held_to_shape_of(traced._value)
        is_hidden = self._is_out_of_autograds_sight()
        while traced._base is not None:
            if traced._value.ndim != traced._base._value.ndim:
                raise self.refusal(
                    "a view with a new axis cannot be written; write to the array itself"
                )
            if not is_hidden:  # a detached alias has a gradient of its own from now on
                traced._view = lambda new, own=value: new.with_gradient_of(own)  # type: ignore[misc]
            traced, is_hidden = traced._base, True
        self._store(traced, value, is_hidden)
        return destination

    def _is_out_of_autograds_sight(self) -> bool:
        return False

    def _store(self, traced: Traced, value: _core.Value, is_hidden: bool) -> None:
        traced._held = value.with_gradient_of(traced._held) if is_hidden else value
        for number, (_, each) in enumerate(self._inputs):
            if each is traced:
                self._written[number] = self._written.get(number, True) and is_hidden

    def _writes(self) -> list[int]:
        """The inputs whose arrays get their new contents."""
        return sorted(self._written)

    def finish(self, returned: Any) -> _core.Program:
        """`returned` is a traced value, a tuple or a list of them, or None."""
        returns_tuple = issubclass(type(returned), tuple | list)
        results = list(returned) if returns_tuple else [] if returned is None else [returned]
        for result in results:
            if not _kinds.is_array(result):
                raise Error(
                    f"{self.name}: must return a traced value or a flat tuple of them, but "
                    f"returned a {type(result).__name__}"
                )
        results = [self.array(result) for result in results]

        writes = self._writes()
        hidden = [place for place, number in enumerate(writes) if self._written[number]]
        names = [f"new_{self._inputs[number][0]}" for number in writes]
        outputs = [self._inputs[number][1] for number in writes]
        written_at = {id(output): place for place, output in enumerate(outputs)}
        places = []
        for result in results:
            places.append(written_at.pop(id(result), len(outputs)))
            if places[-1] == len(outputs):
                names.append("out" if len(results) == 1 else f"out{len(places) - 1}")
                outputs.append(result)
                writes.append(-1)
        if not outputs:  # a graph needs one
            outputs, names, writes = [self.traced(False)], ["nothing"], [-1]
        values = [output._value for output in outputs]
        self.is_finished = True
        graph = self._builder.finish(values, names)
        return _shared_program(graph, places, returns_tuple, writes, hidden)


def described(array: Any) -> tuple[str, tuple[int, ...]]:
    """The dtype and shape of an array that _core can read."""
    description = _core.describe(array)
    assert description is not None
    return description
