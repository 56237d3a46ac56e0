"""The sizes of traced values.

A size is a known number, so Python can do anything with it. But it is also an expression of the
graph, and so is integer arithmetic on it: `x.shape[-1] // 2` costs a warm call nothing, and a
stored graph works it out by itself. Any other use, such as `x.shape[-1] ** -0.5`, has the prelude
read the shape. One that needs the very value, such as an `if` or a `range`, pins it.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from .. import _core
from .._base._programs import size_numbers
from .._core import Value
from ._inputs import InputTrace
from ._known import Known, real_of
from ._prelude import name_of
from ._stand_in import is_stand_in
from ._trace import Traced

_IN_GRAPH: dict[Any, Callable[..., Any]] = {
    each: each
    for each in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)
} | {min: Value.at_most, max: Value.at_least}
_UNARY: dict[Any, Callable[..., Any]] = {operator.neg: Value.__neg__, int: lambda size: size}
# The graph computes in 64 bits, which leaves later calls much room above this.
_LARGEST = 2**48


def is_size(value: Any) -> bool:
    return type(value) is Known and value._is_size


def _shape_finder(program: _core.Program, count: int) -> Callable[[tuple[Any, ...]], Any]:
    """It takes the shapes of so many inputs, and then the numbers."""

    @functools.lru_cache(256)
    def shape_for(operands: tuple[Any, ...]) -> tuple[int, ...]:
        return program.output_shapes(operands[:count], operands[count:])[0]

    return shape_for


class SizeTrace(InputTrace):
    def _program_giving(self, *values: Value) -> _core.Program:
        graph = self._builder.finish(values, [""] * len(values))
        return _core.Program(graph, range(len(values)), True)

    def real_shapes(self, *values: Value) -> list[tuple[int, ...]]:
        """In this call."""
        program = self._program_giving(*values)
        with self._as_refusal():
            return program.output_shapes(self._shapes, size_numbers(program.graph, self._numbers))

    def check_sizes(self, *arrays: Traced) -> None:
        self.real_shapes(*map(self.value, arrays))

    def sizes_of(self, traced: Traced) -> tuple[Any, ...]:
        if traced._sizes is None:
            number, value = self._number_of(traced), traced._first
            fetch: Callable[[], int]
            if number is None:
                name, (real,) = "a result", self.real_shapes(value)
                fetch = functools.cache(functools.partial(self._fetch_shape_of, value))
            else:
                name, real = self._inputs[number][0], self._shapes[number]
                fetch = functools.partial(self._fetch_shape, number)

            def fetch_extent(axis: int) -> int:
                record = self.prelude.record
                return record.call(operator.getitem, [fetch(), record.kept(axis)], (), 0)

            traced._sizes = tuple(
                self._size(
                    extent, f"{name}.shape[{i}]", value.size(i), functools.partial(fetch_extent, i)
                )
                for i, extent in enumerate(real)
            )
        return traced._sizes

    def _size(self, real: int, name: str, value: Value, fetch: Callable[[], int]) -> Known:
        size = Known(self, real, name, fetch)
        size._is_size, size._traced = True, Traced(self, value)
        self._knowns.append(size)
        return size

    def _fetch_shape(self, number: int) -> int:
        """The place in the prelude of an input's shape."""
        self.reads_sizes = True
        record, known = self.prelude.record, self._known_inputs.get(number)
        if number < self._argument_counts[0]:
            return record.shape(number)
        if known is None:
            return record.kept(self._shapes[number])
        return record.call(_shape_of, [self.prelude.place_of(known)], (), ())

    def _fetch_shape_of(self, value: Value) -> int:
        program, record = self._program_giving(value), self.prelude.record
        places = [self._fetch_shape(number) for number in range(len(self._shapes))]
        needed = size_numbers(program.graph, self._numbers)
        for number, known in zip(needed, self._known_numbers, strict=False):
            places.append(self.prelude.place_of(None if number is None else known))
        finder = _shape_finder(program, len(self._shapes))
        return record.call(finder, [self.prelude.place_of_tuple(places)], (), ())

    def size_from(self, function: Any, args: Sequence[Any]) -> Known | None:
        """Python's arithmetic on a size and integers, as one more size. None for any other call."""
        if not any(map(is_size, args)) or any(type(real_of(x)) is not int for x in args):
            return None
        in_graph = {1: _UNARY, 2: _IN_GRAPH}.get(len(args), {}).get(function)
        divides = function in (operator.floordiv, operator.mod)
        if in_graph is None or (divides and self.prelude.check(args[1] == 0)):
            return None
        real = function(*map(real_of, args))
        if max(abs(real_of(x)) for x in (real, *args)) > _LARGEST:
            return None

        def fetch() -> int:
            return self.prelude.record.call(function, list(map(self.prelude.place_of, args)), (), 0)

        value = in_graph(*map(self.value, args))
        size = self._size(real, name_of(function.__name__, args), value, fetch)
        size._sources = size._sources.union(*(x._sources for x in args if is_stand_in(x)))
        return size

    def count(self, function: Callable[..., int], *sizes: Any) -> int:
        found = self.prelude.evaluate(function, function.__name__, sizes, {})
        self.prelude.check(found)
        return int(real_of(found))


def _shape_of(array: Any) -> tuple[int, ...]:
    return tuple(array.shape)
