"""The prelude: what a fused function computes from known values alone, before its kernel.

Each such call is made now, and recorded, so that a warm call can repeat it (see prelude.h).
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from .. import _core
from .._arrays import _kinds
from ._effects import DESCRIBE_ARRAYS, MEASURE_ARRAYS
from ._known import Known, KnownArray, real_of, tuple_like
from ._stand_in import holds_stand_in, is_stand_in, stand_ins_among

_SYMBOLS = {
    "add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**",
    "matmul": "@", "and_": "&", "or_": "|", "xor": "^", "lshift": "<<", "rshift": ">>", "lt": "<",
    "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!=", "neg": "-", "invert": "~",
}  # fmt: skip
_LONGEST_NAME = 60
_MOST_OPERANDS = 16


class Prelude:
    def __init__(self, trace: Any) -> None:
        #: What a warm call repeats.
        self.record = _core.Prelude()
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
        fetch = functools.partial(self.record.number, index)
        return Known(self._trace, real, name, fetch, frozenset([index]))

    def place_of(self, value: Any) -> int:
        if not is_stand_in(value) and holds_stand_in(value):
            is_slice = type(value) is slice
            items = (value.start, value.stop, value.step) if is_slice else value
            make = slice if is_slice else _list_of if type(value) is list else _tuple_of
            return self.record.call(make, list(map(self.place_of, items)), (), make(*items))
        if not is_stand_in(value):
            # The function may go on to change a list, or an array that it has made.
            is_mutable = type(value) is list or _core.kind_of(value) == _kinds.Kind.NUMPY
            return self.record.kept(value.copy() if is_mutable else value)
        if value._place is None:
            value._place = value._fetch()
        return int(value._place)

    def place_of_tuple(self, places: Sequence[int]) -> int:
        """Of any number of values."""
        first = self.record.call(_tuple_of, places[:_MOST_OPERANDS], (), ())
        if len(places) <= _MOST_OPERANDS:
            return first
        rest = self.place_of_tuple(places[_MOST_OPERANDS:])
        return self.record.call(operator.add, [first, rest], (), ())

    def setting(self, function: Callable[..., Any], *args: Any) -> Any:
        """Reads one of a library's settings. The trace serves only calls that find it the same."""
        value = function(*args)
        if (function, *args) not in self._settings:
            self._settings.add((function, *args))
            places = [self.record.kept(arg) for arg in args]
            self.record.pin(self.record.call(function, places, (), value), value)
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
            self.record.pin(self.place_of(known), known._real)
            self.frozen = self.frozen or (known._name if known._sources else "")
        return known._real

    def check(self, condition: Any) -> bool:
        """As bool(), for a condition under which the call is refused."""
        if is_stand_in(condition):
            self.record.pin(self.place_of(condition), condition._real)
        return bool(real_of(condition))

    def evaluate(self, function: Any, name: str, args: Any, kwargs: Any) -> Any:
        """Calls a pure function on known values."""
        operands = (*args, *kwargs.values())
        if self._trace is None or _longest_of(operands) > _MOST_OPERANDS:
            return self.evaluate_once(function, name, args, kwargs)
        key = None
        if all(_kinds.is_scalar(real_of(x)) for x in operands):
            identities = (id(x) if is_stand_in(x) else (type(x), repr(x)) for x in operands)
            key = (function, *kwargs, *identities)
            if key in self._numbers:
                return self._numbers[key][0]

        places = [self.place_of(x) for x in operands]
        try:
            result = _called(function, args, kwargs)
        except Exception:  # the function may catch it, and no entry can say that it must fail again
            self._trace.lose_sight_of(name_of(name, operands))
            raise
        place = self.record.call(function, places, tuple(kwargs), result)
        if result is None or name in DESCRIBE_ARRAYS or (type(result) is bool and self.pins_bools):
            self.record.pin(place, result)
            is_measured = name in MEASURE_ARRAYS and any(x._sources for x in stand_ins_among(args))
            if is_measured or (type(result) is bool and name not in DESCRIBE_ARRAYS):
                self.frozen = self.frozen or name_of(name, operands)
            return result
        if (same := _stand_in_of(result, operands)) is not None:  # such as w.float() of an f32
            self.record.pin(self.record.call(operator.is_, [place, same._place], (), True), True)
            return same
        sources = frozenset().union(*(x._sources for x in stand_ins_among(operands)))
        known = self._known(result, place, name_of(name, operands), sources)
        if type(known) is KnownArray:
            bases = [x for x in operands if x is not None and _core.shared_by(result, real_of(x))]
            are_new = [is_stand_in(x) and x._is_new for x in bases]
            known._is_new = all(are_new) and (bool(bases) or function is not getattr)
            are_detached = (is_stand_in(x) and x._is_detached for x in bases)
            known._is_detached = name in ("detach", "data") or any(are_detached)
        if key and _kinds.is_scalar(result):
            self._numbers[key] = known, operands  # so that no other takes an operand's identity
        return known

    def _known(self, result: Any, place: int, name: str, sources: frozenset[int | None]) -> Any:
        if _kinds.is_scalar(result) or _kinds.is_plain_array(result):
            cls = Known if _kinds.is_scalar(result) else KnownArray
            return cls(self._trace, result, name, lambda: place, sources)
        if not isinstance(result, tuple):
            self._trace.lose_sight_of(name)
            return result
        self.record.pin(self.record.call(len, [place], (), 0), len(result))
        items = []
        for i, item in enumerate(result):
            at = self.record.call(operator.getitem, [place, self.record.kept(i)], (), item)
            items.append(self._known(item, at, f"{name}[{i}]", sources))
        return tuple_like(result, items)

    def evaluate_once(self, function: Any, name: str, args: Any, kwargs: Any) -> Any:
        """Calls any function on known values. No other call can reuse the trace."""
        given = (*args, *kwargs.values())
        if self._trace is not None:
            self._trace.lose_sight_of(name_of(name, given))
        result = _called(function, args, kwargs)
        return result if (same := _stand_in_of(result, given)) is None else same


def _with_reals(value: Any) -> Any:
    """In place of its stand-ins, however deep they lie."""
    if is_stand_in(value) or not holds_stand_in(value):
        return real_of(value)
    if type(value) is slice:
        return slice(*map(_with_reals, (value.start, value.stop, value.step)))
    return (list if type(value) is list else tuple)(map(_with_reals, value))


def name_of(name: str, operands: Sequence[Any]) -> str:
    """As the source might spell it. It names the Var or the input."""
    parts = [
        x._name if is_stand_in(x) else repr(x) if _kinds.is_scalar(x) else "..." for x in operands
    ]
    if name in _SYMBOLS:
        parts = [f"({part})" if " " in part else part for part in parts]
        text = f" {_SYMBOLS[name]} ".join(parts) if len(parts) == 2 else _SYMBOLS[name] + parts[0]
    elif len(operands) == 2 and operands[1] is name:
        text = f"{parts[0]}.{name}"
    else:
        text = f"{name}({', '.join(parts)})"
    return text if len(text) <= _LONGEST_NAME else f"{name}(...)"


def _called(function: Any, args: Any, kwargs: Any) -> Any:
    return function(*map(_with_reals, args), **{name: _with_reals(x) for name, x in kwargs.items()})


def _stand_in_of(result: Any, operands: Sequence[Any]) -> Any:
    return next((x for x in operands if type(x) is KnownArray and x._real is result), None)


def _list_of(*items: Any) -> list[Any]:
    return list(items)


def _tuple_of(*items: Any) -> tuple[Any, ...]:
    return items


def _longest_of(values: Any) -> int:
    """The most operands of any entry that a call on these takes."""
    nested = (x for x in values if type(x) in (list, tuple) and holds_stand_in(x))
    return max([len(values), *map(_longest_of, nested)])
