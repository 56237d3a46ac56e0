"""Graphs from .tdg files."""

import operator
from functools import lru_cache, partial
from typing import Any

from .. import _core, _pickles
from .._arrays import _kinds
from .._base._calls import Args, Kwargs, Path, Request, Resolved, checked_path
from .._core import Error
from ._function import Function

_MOST_PROGRAMS = 64


class Loaded(Function):
    """A graph as a function: arrays, then Var values. `axes=` and `keepdim=` are for reductions
    that take the call's."""

    def __init__(self, graph: _core.Graph) -> None:
        self._graph = graph
        self._program_for = lru_cache(_MOST_PROGRAMS)(partial(_program_of, graph))
        self.__name__ = graph.name

    def __repr__(self) -> str:
        names = [name for name, _ in self._graph.inputs + self._graph.vars]
        return f"<loaded graph {self.__name__}({', '.join(names)})>"

    def _repr_svg_(self) -> str:
        return _core.to_svg(self._graph)

    def __reduce__(self) -> tuple[Any, ...]:
        return _pickles.reduced("graph", self._graph.text())

    def _resolve(self, args: Args, kwargs: Kwargs, request: Request) -> Resolved:
        options = dict(kwargs)
        given_axes = next(
            (options.pop(name) for name in ("axes", "axis", "dim") if name in options), None
        )
        keepdim = options.pop("keepdim", False)
        if options or not isinstance(keepdim, bool):
            raise Error(
                f"{self.__name__}: the keywords are out, axes and keepdim, which is a bool, but "
                f"it was given {', '.join(kwargs)}"
            )
        count = len(self._graph.inputs)
        arrays, numbers = args[:count], args[count:]
        if (
            len(arrays) != count
            or not all(map(_kinds.is_array, arrays))
            or not all(_kinds.is_number(x) or isinstance(x, bool) for x in numbers)
        ):
            given = ", ".join(type(value).__name__ for value in args)
            raise Error(f"{self!r} takes {count} arrays and then numbers, but was given ({given})")

        listed: Any = [given_axes] if _kinds.is_number(given_axes) else given_axes or ()
        try:
            axes = [operator.index(axis) for axis in listed]
        except TypeError:
            raise Error(f"{self.__name__}: axes must be integers, but are {given_axes!r}") from None
        program = self._program_for(tuple(axes), keepdim)
        # A warm call would take a lone axis for a Var, and a bool for no Var. A list may change.
        if not isinstance(given_axes, tuple | None) or any(
            isinstance(number, bool) for number in numbers
        ):
            return Resolved(program, arrays, numbers)
        return Resolved(program, arrays, numbers, (), _core.Guards())


def _program_of(graph: _core.Graph, axes: tuple[int, ...], keepdim: bool) -> _core.Program:
    results = range(len(graph.outputs))
    return _core.Program(graph, results, len(results) > 1, axes=axes, keepdim=keepdim)


@lru_cache(maxsize=64)  # a worker may get the same graph with each task
def _restore(text: str) -> Loaded:
    return Loaded(_core.Graph.parse(text))


_pickles.RESTORERS["graph"] = _restore


def load(path: Path) -> Function:
    """Reads a .tdg file. The result is called with the graph's arrays, then its Vars' values."""
    return Loaded(_core.Graph.load(checked_path(path)))
