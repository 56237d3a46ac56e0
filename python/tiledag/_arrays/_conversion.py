"""Gives _core arrays that it can read, and gives the caller its own kind back."""

from collections.abc import Callable, Sequence
from typing import Any

from .. import _core
from . import _deferred, _foreign, _kinds

#: Takes the arrays and out=.
Runner = Callable[[Sequence[Any], Any], Any]


def each_of(one_or_tuple: Any) -> tuple[Any, ...]:
    if one_or_tuple is None:
        return ()
    return one_or_tuple if isinstance(one_or_tuple, tuple) else (one_or_tuple,)


class Conversion:
    def __init__(self, who: str) -> None:
        self.who = who
        self.has_deferred = False
        #: By the identity of each stand-in: the stand-in, and what it stands for.
        self.originals: dict[int, tuple[Any, Any]] = {}

    def readable(self, value: Any, *, written: bool = False) -> Any:
        converted: Any
        if _deferred.is_deferred(value):
            for converted, original in self.originals.values():
                if original is value:  # so that a write to one argument is seen in the other
                    return converted
            converted, self.has_deferred = _deferred.stand_in(value), True
        elif _deferred.is_symbol(value):
            return _deferred.stand_in(value)
        elif _kinds.is_foreign(value):
            converted = _foreign.to_tensor(value, self.who)
        elif _kinds.is_array(value):
            converted = _kinds.readable(value, self.who, written=written)
        elif _core.kind_of(value) == _kinds.Kind.INDIRECT:
            converted = bool(value)  # NumPy's bool
        else:
            return value
        if converted is not value:
            self.originals[id(converted)] = converted, value
        return converted

    def writable(self, out: Any) -> Any:
        if isinstance(out, tuple):
            return tuple(self.readable(array, written=True) for array in out)
        return self.readable(out, written=True)

    def original(self, value: Any) -> Any:
        return self.originals.get(id(value), (None, value))[1]

    def classes(self) -> dict[int, type]:
        return {key: _deferred.class_of(x) for key, (_, x) in self.originals.items()}

    def run(self, program: _core.Program, arrays: Sequence[Any], runner: Runner, out: Any) -> Any:
        arrays = [self.readable(array) for array in arrays]  # the captured ones too
        written = [arrays[number] for number in program.writes if number >= 0]
        for array in (*written, *each_of(out)):
            if _kinds.is_foreign(original := self.original(array)):
                _foreign.note_write(original)
            elif original is not array:
                _kinds.readable(original, self.who, written=True)  # which refuses it
        results = runner(arrays, out)

        for converted, original in self.originals.values():
            if isinstance(converted, _core.Tensor) and not _foreign.has_own_stream(original):
                _core.synchronize(converted)
        first = self.original(arrays[0]) if arrays else None
        given = [id(array) for array in (*written, *each_of(out))]

        def restored(result: Any) -> Any:
            if result is None or id(result) in given:
                return self.original(result)
            return _foreign.like(first, result, self.who) if _kinds.is_foreign(first) else result

        return tuple(map(restored, results)) if isinstance(results, tuple) else restored(results)
