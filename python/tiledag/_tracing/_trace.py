"""Traced values, which stand for what the kernel computes, and the graph that they build.

A Trace by itself is the quick private way to a kernel, with no function to run and no guards. It
has the operators' own rules, whatever any library's settings are:

    with Trace("region") as trace:
        x = trace.input("x", "f32", 2)
        program = trace.finish(td.gelu(x) * trace.number("scale", 1.0))
    y = program.run([array], [0.5], tracked=False)

_inputs and _call_trace add what a user's function needs.
"""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Self

from .. import _core
from .._arrays import _kinds
from .._base._calls import each_of
from .._base._dtypes import DType, dtype_for, is_float
from .._base._libraries import Library
from .._base._programs import shared_program
from .._core import Error
from ._known import real_of
from ._stand_in import (
    NUMPY_METHODS,
    OPERATOR_NAMES,
    TORCH_METHODS,
    Form,
    MissingAttribute,
    StandIn,
    is_array_operand,
    is_stand_in,
)

DEFINITIONS = {definition.name: definition for definition in _core.definitions()}

View = Callable[[_core.Value], _core.Value]

_NUMPY_KEYWORDS = {"axis", "keepdims", "ddof"}
_TORCH_KEYWORDS = {"dim", "keepdim", "correction", "unbiased", "mode"}
_TAKE_A_FLAG = {"sum", "prod", "mean", "var", "std", "any", "all", "argmax", "argmin", "max", "min"}

_NO_VALUE = (
    "a traced value has no contents while the function is traced, so it cannot become a Python "
    "number or an array; leave it as it is, use tiledag's operators such as td.sqrt and td.cast, "
    "or compute that outside and pass it as an argument"
)
_NO_VIEWS = "index, slice or reshape the array outside the fused function, and pass the view"
_NO_SHAPE = (
    "one kernel serves every size, so a traced value has .ndim and .dtype but no shape; use "
    "td.mean, td.iota or zeros_like, or pass the size as an argument"
)
_REMEDIES = (
    dict.fromkeys(("size", "numel", "nelement", "nbytes", "strides", "stride"), _NO_SHAPE)
    | dict.fromkeys(("item", "tolist", "numpy"), _NO_VALUE)
    | dict.fromkeys(
        ("grad", "grad_fn", "requires_grad", "is_leaf"),
        "autograd does not see a traced value; read that outside, and pass it as an argument",
    )
)


def _refusal(message: str) -> Callable[..., NoReturn]:
    def refuse(self: Any, *args: object, **kwargs: object) -> NoReturn:
        raise self._trace.refusal(message)

    return refuse


class _Extent:
    """An item of a traced value's shape."""

    def __init__(self, trace: "Trace") -> None:
        self._trace = trace


for _name in (*OPERATOR_NAMES, *(f"r{name}" for name in OPERATOR_NAMES), "index", "int", "float",
              "bool", "hash", "str", "format", "array"):  # fmt: skip
    setattr(_Extent, f"__{_name}__", _refusal(_NO_SHAPE))


class Traced(StandIn):
    """An array inside a fused function. It is a variable: a write gives it another value."""

    __slots__ = ("_base", "_class", "_held", "_trace", "_view")
    _trace: "Trace"
    _held: _core.Value
    #: With a base, its value is always `_view` of that one's.
    _base: "Traced | None"
    _view: View

    def __init__(self, trace: "Trace", value: _core.Value, cls: type | None = None) -> None:
        self._trace = trace
        self._held = value
        self._base = None
        self._class = cls or trace.class_of(value)

    def _viewed(self, view: View) -> "Traced":
        made = Traced(self._trace, view(self._trace.value(self)))
        made._base, made._view = self, view
        self._trace.views.append(made)
        return made

    @property
    def _value(self) -> _core.Value:
        return self._held if self._base is None else self._view(self._base._value)

    @property
    def _is_number(self) -> bool:
        return self._held.is_number

    @property
    def _dtype(self) -> DType:
        return DType(self._held.dtype)

    @property
    def dtype(self) -> Any:
        return dtype_for(self._class, self._held.dtype)

    @property
    def ndim(self) -> int:
        return self._trace.value(self).ndim

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(_Extent(self._trace) for _ in range(self.ndim))

    @property
    def device(self) -> Any:
        return self._trace.device()

    @property
    def data(self) -> "Traced":
        return self._viewed(_core.Value.detached)

    @data.setter
    def data(self, value: Any) -> None:
        self._trace.rebind(self, value)

    def __repr__(self) -> str:
        return f"<traced {'number' if self._is_number else 'array'} of {self._dtype}>"

    def _operate(self, python_name: str, operands: tuple[Any, ...]) -> Any:
        return self._trace.operate(python_name, operands)

    def _operate_in_place(self, python_name: str, other: Any) -> Any:
        result = self._operate(python_name, (self, other))
        return self._trace.assign(self, result) if self._trace.is_mutable(self) else result

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"a Traced has no attribute '{name}'")
        if name == "real" or (name == "T" and self.ndim < 2):
            return self
        if name in NUMPY_METHODS or name in TORCH_METHODS:
            return functools.partial(self._call_method, name)
        if name in ("is_cuda", "is_cpu") and hasattr(self._class, name):
            return str(self.device).startswith(name[3:])
        missing = f"a traced value has no '{name}'; use tiledag's operators, or {_NO_VIEWS}"
        remedy = _REMEDIES.get(name, missing)
        if not hasattr(self._class, name):
            raise MissingAttribute(f"{self._trace.name}: {remedy}")
        if callable(getattr(self._class, name)):
            return functools.partial(_refusal(remedy), self)
        raise self._trace.refusal(remedy)

    def _call_method(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        return self._trace.call(
            None, name, self._form_of(name, args, kwargs), (self, *args), kwargs
        )

    def _form_of(self, name: str, args: Any, keywords: Any) -> Form | None:
        """Where NumPy and PyTorch both have the method, the library decides, or else a keyword."""
        library = self._trace.library
        is_numpys = library is not Library.TORCH and _TORCH_KEYWORDS.isdisjoint(keywords)
        if library is Library.OTHER and _NUMPY_KEYWORDS.isdisjoint(keywords):
            is_numpys = is_numpys and hasattr(self._class, "__array_namespace__")
        if name in _TAKE_A_FLAG and any(type(x) is bool for x in args[:2]):
            is_numpys = False  # as in x.sum(-1, True), where NumPy has a dtype or an array
        tables = (NUMPY_METHODS, TORCH_METHODS) if is_numpys else (TORCH_METHODS, NUMPY_METHODS)
        return tables[0].get(name) or tables[1].get(name)

    def __getitem__(self, index: Any) -> "Traced":
        """Only whole axes, with new ones among them."""
        items = index if type(index) is tuple else (index,)
        is_whole = [type(x) is slice and x.start is x.stop is x.step is None for x in items]
        is_rest = [x is ... for x in items]
        if sum(is_whole) + sum(is_rest) + sum(x is None for x in items) < len(items):
            raise self._trace.refusal(
                f"a traced value has no items; use td.where for a mask, or {_NO_VIEWS}"
            )
        if sum(is_whole) > self.ndim or sum(is_rest) > 1:
            raise IndexError(f"too many indices for an array of {self.ndim} axes")
        made, axis = self, 0
        for item in items:
            made = made._with_new_axis(axis) if item is None else made
            axis += self.ndim - sum(is_whole) if item is ... else 1
        return made

    def _with_new_axis(self, axis: int) -> "Traced":
        if not -self.ndim - 1 <= axis <= self.ndim:
            raise IndexError(f"the new axis {axis} is out of range for {self.ndim} axes")
        return self._trace.view(self, functools.partial(_with_axis, axis % (self.ndim + 1)))

    def __setitem__(self, index: Any, value: Any) -> None:
        trace = self._trace
        if not is_array_operand(index):
            trace.fill(self[index], value)
            return
        mask = trace.traced(index)
        if mask._dtype != "boolean" or mask.ndim != self.ndim or trace.traced(value).ndim > 0:
            raise trace.refusal(
                "only one number can be assigned through a mask of the array's shape; write "
                "x[...] = td.where(mask, values, x), or assign outside the fused function"
            )
        mask = Traced(trace, mask._value.held_to_shape_of(self._value))
        trace.fill(self, trace.apply("where", mask, trace.converted(value, self._dtype), self))

    def __index__(self) -> int:
        raise self._trace.refusal(
            "an axis, a window size or a count must be an integer that is written in the function "
            f"or passed to it, but is a {self!r}"
        )

    __bool__ = _refusal(
        "a traced value has no contents while the function is traced, so Python's if, while, and, "
        "or, not, min and max cannot see it; use td.where(condition, a, b), or &, | and ~. To "
        "choose between kernels, pass a bool"
    )
    __float__ = __int__ = __complex__ = __array__ = _refusal(_NO_VALUE)
    __dlpack__ = __dlpack_device__ = _refusal(_NO_VALUE)
    __iter__ = __contains__ = _refusal(f"a traced value has no items; {_NO_VIEWS}")
    __len__ = _refusal(_NO_SHAPE)
    __hash__ = _refusal("a traced value cannot be a key; pass a string, a bool or a tuple")

    def __pos__(self) -> Any:
        return self if self._trace.library is Library.TORCH else self._trace.made(self._value)

    def __copy__(self, memo: object = None) -> Any:
        is_shallow = memo is None and self._trace.library is Library.TORCH
        return self.detach() if is_shallow else self.copy()

    __deepcopy__ = __copy__

    def __round__(self, digits: Any = None) -> Any:
        if digits is not None:
            return self._trace.apply("round", self, decimals=digits)
        return self._as_whole("round")

    def __floor__(self) -> Any:
        return self._as_whole("floor")

    def __ceil__(self) -> Any:
        return self._as_whole("ceil")

    def __trunc__(self) -> Any:
        return self._as_whole("trunc")

    def _as_whole(self, name: str) -> Any:
        if self.ndim == 0 and not self._is_number:
            raise self._trace.refusal(
                f"Python's {name} would give an int, which a traced value cannot become; use "
                f"td.cast(td.{name}(x), 'i64')"
            )
        return self._trace.apply(name, self)


def _with_axis(axis: int, value: _core.Value) -> _core.Value:
    return value.with_new_axis(axis)


class _Running(threading.local):
    trace: "Trace | None" = None


_running = _Running()


def current() -> "Trace | None":
    return _running.trace


def outside_its_function() -> Error:
    return Error(
        "a traced value was used outside the call of its function; return it, or pass it as an "
        "argument"
    )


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
        return shared_program(graph, places, returns_tuple, writes, hidden)
