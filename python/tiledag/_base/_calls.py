"""A call of a function: its arguments as they were written, and the program that they come to."""

import os
import weakref
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any, NamedTuple

from .. import _core
from .._core import Error

Args = tuple[Any, ...]
Kwargs = dict[str, Any]
Path = str | os.PathLike[str]

#: Each Function by its identity, which is how a graph of Dynamo's names one.
LIVING: "weakref.WeakValueDictionary[int, _core.Dispatcher]" = weakref.WeakValueDictionary()


class Request(NamedTuple):
    """What a trace must know of a call, beside its arguments."""

    #: By the identity of each array that has been converted: the class of the original.
    classes: Mapping[int, type] = {}
    #: Whether the graph is wanted for its gradient or for keeps, whatever mode autograd is in.
    assumes_grad: bool = False
    #: Whether the program is for a framework to run later, so that no seed may be drawn now.
    is_deferred: bool = False

    def class_of(self, array: object) -> type:
        return self.classes.get(id(array), type(array))


class Resolved(NamedTuple):
    """A call that is ready to run."""

    program: _core.Program
    arrays: Sequence[Any]
    numbers: Sequence[Any]
    #: The numbers whose values the program was made for.
    pinned: Sequence[int] = ()
    #: While they hold, calls like this one may run the program. With None, none may.
    guards: _core.Guards | None = None
    #: If the call was traced: what gives the arrays and numbers that follow its own.
    prelude: _core.Prelude | None = None
    #: A value that the graph has as it was in this call, though it may change.
    frozen: str = ""
    #: The call's numbers from which the prelude computes others.
    computed_from: Set[int | None] = frozenset()
    #: Each tensor whose .data is to be set after the kernel, and to what.
    rebound: Sequence[tuple[Any, Any]] = ()
    #: What holds several results, such as a list or a named tuple.
    container: type = tuple
    #: Whether the prelude has read the shapes of the arrays.
    reads_sizes: bool = False

    @property
    def numbers_for_sizes(self) -> Sequence[Any]:
        """What is needed of them to describe the call, without running it."""
        return self.numbers if self.program.graph.has_views else ()

    def packed(self, results: Any) -> Any:
        if self.container is tuple:
            return results
        return getattr(self.container, "_make", self.container)(results)


def values_of(args: Args, kwargs: Kwargs) -> Args:
    return (*args, *kwargs.values())


def mapped(change: Callable[[Any], Any], args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
    return tuple(map(change, args)), {name: change(value) for name, value in kwargs.items()}


def each_of(one_or_tuple: Any) -> tuple[Any, ...]:
    if one_or_tuple is None:
        return ()
    return one_or_tuple if isinstance(one_or_tuple, tuple) else (one_or_tuple,)


def checked_path(path: Path) -> bytes:
    """As _core takes it."""
    try:
        encoded = os.fsencode(path)
    except (TypeError, UnicodeError) as error:
        raise Error(f"{path!r} is no path: {error}") from None
    if b"\0" in encoded:
        raise Error(f"the path {path!r} holds a null character")
    return encoded
