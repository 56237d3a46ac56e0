"""Stand-ins whose values are known while the function is traced: its numbers, and the arrays that
it reaches through `self`, closures and globals.

An operation on those alone is done by Python or their own library, so it has exactly their rules.
It is also recorded in the prelude, which each warm call repeats before the kernel (see prelude.h).
Its result is known in turn, and becomes a Var or an input once it meets a traced value.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from .. import _core
from .._arrays import _kinds
from ._effects import DESCRIBE_ARRAYS, MEASURE_ARRAYS
from ._stand_in import (
    MissingAttribute,
    StandIn,
    is_array_operand,
    is_stand_in,
    python_operator,
    stand_ins_among,
)

_SYMBOLS = {
    "add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**",
    "matmul": "@", "and_": "&", "or_": "|", "xor": "^", "lshift": "<<", "rshift": ">>", "lt": "<",
    "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!=", "neg": "-", "invert": "~",
}  # fmt: skip
_LONGEST_NAME = 60
_MOST_OPERANDS = 16


class Known(StandIn):
    """A number."""

    __slots__ = (
        "_class",
        "_fetch",
        "_is_detached",
        "_is_new",
        "_name",
        "_place",
        "_real",
        "_sources",
        "_trace",
        "_traced",
    )
    _is_number = True
    #: Its place in the prelude. `_fetch` adds the steps, the first time that it is needed.
    _place: int | None
    #: Its Var or input, once it has one.
    _traced: Any

    def __init__(
        self,
        trace: Any,
        real: Any,
        name: str,
        fetch: Callable[[], int],
        sources: frozenset[int | None] = frozenset([None]),
    ) -> None:
        """`sources` are the call's numbers that it follows from, with None for anything else."""
        self._trace, self._real, self._class, self._name = trace, real, type(real), name
        self._fetch, self._sources = fetch, sources
        self._place = self._traced = None
        #: Whether the prelude makes its memory anew at each call.
        self._is_new = False
        #: Whether autograd keeps it apart from the array that it is a view of.
        self._is_detached = False

    def _call(self, function: Any, *args: Any) -> Any:
        return self._trace.prelude.evaluate(function, function.__name__, args, {})

    def _operate(self, python_name: str, operands: tuple[Any, ...]) -> Any:
        def form(*operands: Any) -> Any:
            return self._trace.operate(python_name, operands)

        function = python_operator(python_name) if len(operands) < 3 else pow
        return self._trace.call(function, function.__name__, form, operands, {}, is_pure=True)

    def _operate_in_place(self, python_name: str, other: Any) -> Any:
        return self._operate(python_name, (self, other))

    def _pinned(self, convert: Callable[[Any], Any]) -> Any:
        return convert(self._trace.prelude.pin(self))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(self._class, name):
            raise MissingAttribute(f"a {self._class.__name__} has no attribute '{name}'")
        method = getattr(self._class, name)
        if callable(method):
            return lambda *args, **kwargs: self._call_method(method, name, args, kwargs)
        return self._trace.prelude.evaluate(getattr, name, (self, name), {})

    def _call_method(self, method: Any, name: str, args: Any, kwargs: Any) -> Any:
        return self._trace.call(method, name, None, (self, *args), kwargs, is_pure=True)

    def __bool__(self) -> bool:
        truth = self if self._class is bool else self._call(bool, self)
        return bool(self._trace.prelude.pin(truth, selects=False))

    def __index__(self) -> int:
        if not hasattr(self._class, "__index__"):
            raise self._trace.refusal(
                f"an axis, a window size or a count must be an integer, but {self._name} is a "
                f"{self._class.__name__}; pass an int"
            )
        return int(self._pinned(operator.index))

    def __int__(self) -> int:
        return operator.index(self._call(int, self))

    def __float__(self) -> float:
        return float(self._read_out(self._call(float, self)))

    def __complex__(self) -> complex:
        return complex(self.__float__())

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        import numpy

        return numpy.asarray(self._read_out(self), *args, **kwargs)

    def _read_out(self, number: Any) -> Any:
        """For code that needs the real thing. The kernel would be compiled for each value."""
        if self._sources and None not in self._sources and not self._trace.is_finished:
            raise self._trace.refusal(
                f"{self._name} is a run-time number, which this function cannot take; use Python's "
                "operators, or a function such as np.exp or td.exp. One of math's must be called "
                "by its name. Or compute that outside and pass it as an argument"
            )
        return self._trace.prelude.pin(number, selects=False)

    def __hash__(self) -> int:
        return int(self._pinned(hash))

    def __repr__(self) -> str:
        return str(self._pinned(repr))

    def __str__(self) -> str:
        return str(self._pinned(str))

    def __format__(self, specification: str) -> str:
        return str(self._pinned(lambda real: format(real, specification)))

    def __pos__(self) -> Any:
        def form(array: Any) -> Any:
            return +self._trace.traced(array)

        return self._trace.call(operator.pos, "pos", form, (self,), {}, is_pure=True)

    def __round__(self, digits: Any = None) -> Any:
        return self._call(round, self, digits)

    def __floor__(self) -> Any:
        return self._call(math.floor, self)

    def __ceil__(self) -> Any:
        return self._call(math.ceil, self)

    def __trunc__(self) -> Any:
        return self._call(math.trunc, self)

    def __copy__(self, memo: object = None) -> Any:
        return self

    __deepcopy__ = __copy__


class KnownArray(Known):
    __slots__ = ()
    _is_number = False

    def _operate_in_place(self, python_name: str, other: Any) -> Any:
        def form(array: Any, other: Any) -> Any:
            return self._trace.assign(array, self._trace.operate(python_name, (array, other)))

        function = python_operator(f"i{python_name}")
        return self._trace.call(function, function.__name__, form, (self, other), {}, is_pure=True)

    def _call_method(self, method: Any, name: str, args: Any, kwargs: Any) -> Any:
        form = self._trace.method_form(name)
        return self._trace.call(method, name, form, (self, *args), kwargs)

    def __getattr__(self, name: str) -> Any:
        if name == "_is_param":  # how isinstance tells torch.nn.Parameter
            return any(cls.__name__ == "Parameter" for cls in self._class.__mro__)
        if name.startswith("__"):
            raise AttributeError(f"a KnownArray has no attribute '{name}'")
        if self._trace.is_rebound(self) and name not in DESCRIBE_ARRAYS | {"grad"}:
            return getattr(self._traced, name)
        method = getattr(self._class, name, None)
        if callable(method) or not hasattr(self._real, name):
            if method is None:
                return getattr(self._trace.traced(self), name)  # such as NumPy's x.exp()
            return lambda *args, **kwargs: self._call_method(method, name, args, kwargs)
        return self._trace.call(getattr, name, None, (self, name), {})

    def __setattr__(self, name: str, value: Any) -> None:
        if name in Known.__slots__:
            object.__setattr__(self, name, value)
        elif name == "data":
            self._trace.rebind(self, value)
        else:
            self._trace.call(setattr, f"setting .{name}", None, (self, name, value), {})

    def __getitem__(self, index: Any) -> Any:
        return self._trace.call(operator.getitem, "getitem", None, (self, index), {})

    def __setitem__(self, index: Any, value: Any) -> None:
        is_whole = index is ... or (type(index) is slice and index == slice(None))
        is_traced = any(
            not issubclass(type(x), Known) or self._trace.was_written(x)
            for x in stand_ins_among((index, value))
        )
        # For a part, a write in the kernel would keep the function from reading the whole.
        form = _set_item if is_whole or is_traced or self._trace.is_input(self) else None
        self._trace.call(operator.setitem, "setitem", form, (self, index, value), {}, is_pure=True)

    def __len__(self) -> int:
        return int(self._call(len, self))

    def __iter__(self) -> Any:
        return (self[i] for i in range(len(self)))

    def __contains__(self, item: Any) -> bool:
        return bool(self._call(operator.contains, self, item))

    def _call(self, function: Any, *args: Any) -> Any:
        return self._trace.call(function, function.__name__, None, args, {}, is_pure=True)

    def __index__(self) -> int:
        return operator.index(self._call(operator.index, self))

    def _pinned(self, convert: Callable[[Any], Any]) -> Any:
        return self._trace.call(convert, "a conversion", None, (self,), {})

    def __hash__(self) -> int:
        hash(self._real)  # NumPy's arrays have none
        return id(self)

    def __buffer__(self, flags: int) -> memoryview:
        return memoryview(self.__array__())

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        import numpy

        # Not its stand-in again, which is what the trace gives for the same array.
        return real_of(self._pinned(lambda real: numpy.asarray(real, *args, **kwargs)))

    def __dlpack__(self, **options: Any) -> Any:
        return self._pinned(lambda real: real.__dlpack__(**options))

    def __dlpack_device__(self) -> Any:
        return self._pinned(lambda real: real.__dlpack_device__())

    def __copy__(self, memo: object = None) -> Any:
        return self._trace.traced(self).__copy__(memo)

    __deepcopy__ = __copy__


def _set_item(array: KnownArray, index: Any, value: Any) -> None:
    items = index if type(index) is tuple else (index,)
    if not any(map(is_array_operand, items)):
        part = array[items if any(x is ... for x in items) else (*items, ...)]
        if _core.shared_by(real_of(part), array._real):
            array._trace.fill(part, value)
            return
    array._trace.traced(array)[index] = value


def real_of(value: Any) -> Any:
    return value._real if issubclass(type(value), Known) else value


def tuple_like(example: Any, items: list[Any]) -> Any:
    """Of its type, such as what torch.max gives."""
    if all(map(operator.is_, example, items)):
        return example
    return getattr(type(example), "_make", type(example))(items)


def _is_scalar(value: object) -> bool:
    return _kinds.is_number(value) or type(value) is bool or _kinds.is_numpy_scalar(value)


def _is_readable(value: object) -> bool:
    return _core.kind_of(value) <= _kinds.Kind.TENSOR


def _with_reals(value: Any) -> Any:
    """In place of its stand-ins, however deep they lie."""
    if is_stand_in(value) or not any(True for _ in stand_ins_among([value])):
        return real_of(value)
    if type(value) is slice:
        return slice(*map(_with_reals, (value.start, value.stop, value.step)))
    return (list if type(value) is list else tuple)(map(_with_reals, value))


def _name_of(name: str, operands: Sequence[Any]) -> str:
    """As the source might spell it. It names the Var or the input."""
    parts = [x._name if is_stand_in(x) else repr(x) if _is_scalar(x) else "..." for x in operands]
    if name in _SYMBOLS:
        parts = [f"({part})" if " " in part else part for part in parts]
        text = f" {_SYMBOLS[name]} ".join(parts) if len(parts) == 2 else _SYMBOLS[name] + parts[0]
    elif len(operands) == 2 and operands[1] is name:
        text = f"{parts[0]}.{name}"
    else:
        text = f"{name}({', '.join(parts)})"
    return text if len(text) <= _LONGEST_NAME else f"{name}(...)"


class Prelude:
    def __init__(self, trace: Any) -> None:
        self.steps = _core.Prelude()
        #: The call's numbers whose very values the trace depends on.
        self.pinned: set[int] = set()
        #: Any other value that it depends on, and that a stored graph would therefore freeze.
        self.frozen = ""
        #: For code that tests `is True`, which only a real bool passes.
        self.pins_bools = False
        self._trace = trace
        self._numbers: dict[tuple[Any, ...], Any] = {}
        self._settings: set[tuple[Any, ...]] = set()

    def close(self) -> None:
        self._numbers.clear()
        self._trace = None

    def number(self, index: int, name: str, real: Any) -> Known:
        fetch = functools.partial(self.steps.number, index)
        return Known(self._trace, real, name, fetch, frozenset([index]))

    def place_of(self, value: Any) -> int:
        if not is_stand_in(value) and any(True for _ in stand_ins_among([value])):
            is_slice = type(value) is slice
            items = (value.start, value.stop, value.step) if is_slice else value
            make = slice if is_slice else _list_of if type(value) is list else _tuple_of
            return self.steps.call(make, list(map(self.place_of, items)), (), make(*items))
        if not is_stand_in(value):
            # The function may go on to change a list, or an array that it has made.
            is_mutable = type(value) is list or _core.kind_of(value) == _kinds.Kind.NUMPY
            return self.steps.kept(value.copy() if is_mutable else value)
        if value._place is None:
            value._place = value._fetch()
        return int(value._place)

    def setting(self, function: Callable[..., Any], *args: Any) -> Any:
        """Reads one of a library's settings. The trace serves only calls that find it the same."""
        value = function(*args)
        if (function, *args) not in self._settings:
            self._settings.add((function, *args))
            places = [self.steps.kept(arg) for arg in args]
            self.steps.pin(self.steps.call(function, places, (), value), value)
        return value

    def pin(self, known: Any, *, selects: bool = True) -> Any:
        """Its real value. The trace then serves only calls in which it is the same.

        selects: whether it is an integer that selects a kernel, as an axis does.
        """
        if self._trace is None or not is_stand_in(known):
            return real_of(known)
        if selects and self._trace.are_integers(known._sources):
            self.pinned |= known._sources
        else:
            self.steps.pin(self.place_of(known), known._real)
            self.frozen = self.frozen or (known._name if known._sources else "")
        return known._real

    def check(self, condition: Any) -> bool:
        """As bool(), for a condition under which the call is refused."""
        if is_stand_in(condition):
            self.steps.pin(self.place_of(condition), condition._real)
        return bool(real_of(condition))

    def evaluate(self, function: Any, name: str, args: Any, kwargs: Any) -> Any:
        """Calls a pure function on known values."""
        operands = (*args, *kwargs.values())
        if self._trace is None or _longest_of(operands) > _MOST_OPERANDS:
            return self.evaluate_once(function, name, args, kwargs)
        key = None
        if all(_is_scalar(real_of(x)) for x in operands):
            identities = (id(x) if is_stand_in(x) else (type(x), repr(x)) for x in operands)
            key = (function, *kwargs, *identities)
            if key in self._numbers:
                return self._numbers[key][0]

        places = [self.place_of(x) for x in operands]
        try:
            result = _called(function, args, kwargs)
        except Exception:  # the function may catch it, and no step can say that it must fail again
            self._trace.lose_sight_of(_name_of(name, operands))
            raise
        place = self.steps.call(function, places, tuple(kwargs), result)
        if result is None or name in DESCRIBE_ARRAYS or (type(result) is bool and self.pins_bools):
            self.steps.pin(place, result)
            is_measured = name in MEASURE_ARRAYS and any(x._sources for x in stand_ins_among(args))
            if is_measured or (type(result) is bool and name not in DESCRIBE_ARRAYS):
                self.frozen = self.frozen or _name_of(name, operands)
            return result
        if (same := _stand_in_of(result, operands)) is not None:  # such as w.float() of an f32
            self.steps.pin(self.steps.call(operator.is_, [place, same._place], (), True), True)
            return same
        sources = frozenset().union(*(x._sources for x in stand_ins_among(operands)))
        known = self._known(result, place, _name_of(name, operands), sources)
        if type(known) is KnownArray:
            bases = [x for x in operands if x is not None and _core.shared_by(result, real_of(x))]
            are_new = [is_stand_in(x) and x._is_new for x in bases]
            known._is_new = all(are_new) and (bool(bases) or function is not getattr)
            are_detached = (is_stand_in(x) and x._is_detached for x in bases)
            known._is_detached = name in ("detach", "data") or any(are_detached)
        if key and _is_scalar(result):
            self._numbers[key] = known, operands  # so that no other takes an operand's identity
        return known

    def _known(self, result: Any, place: int, name: str, sources: frozenset[int | None]) -> Any:
        if _is_scalar(result) or _is_readable(result):
            cls = Known if _is_scalar(result) else KnownArray
            return cls(self._trace, result, name, lambda: place, sources)
        if not isinstance(result, tuple):
            self._trace.lose_sight_of(name)
            return result
        self.steps.pin(self.steps.call(len, [place], (), 0), len(result))
        items = []
        for i, item in enumerate(result):
            at = self.steps.call(operator.getitem, [place, self.steps.kept(i)], (), item)
            items.append(self._known(item, at, f"{name}[{i}]", sources))
        return tuple_like(result, items)

    def evaluate_once(self, function: Any, name: str, args: Any, kwargs: Any) -> Any:
        """Calls any function on known values. No other call can reuse the trace."""
        given = (*args, *kwargs.values())
        if self._trace is not None:
            self._trace.lose_sight_of(_name_of(name, given))
        result = _called(function, args, kwargs)
        return result if (same := _stand_in_of(result, given)) is None else same


def _called(function: Any, args: Any, kwargs: Any) -> Any:
    return function(*map(_with_reals, args), **{name: _with_reals(x) for name, x in kwargs.items()})


def _stand_in_of(result: Any, operands: Sequence[Any]) -> Any:
    return next((x for x in operands if type(x) is KnownArray and x._real is result), None)


def _list_of(*items: Any) -> list[Any]:
    return list(items)


def _tuple_of(*items: Any) -> tuple[Any, ...]:
    return items


def _longest_of(values: Any) -> int:
    """The most operands of any step that a call on these takes."""
    nested = (
        x for x in values if type(x) in (list, tuple) and any(True for _ in stand_ins_among(x))
    )
    return max([len(values), *map(_longest_of, nested)])
