"""The format of pickles. Users store them, so they name nothing private but `restore`, which
must keep its name and its module."""

import io
import pickle
import sys
import threading
import types
from collections.abc import Callable
from typing import Any

from ._core import Error

VERSION = 1

#: For each kind of object, what makes one from its fields.
RESTORERS: dict[str, Callable[..., Any]] = {}


def publish(module: dict[str, Any]) -> None:
    """Takes a public module's globals. Pickles then name that module, and no private one."""
    for name in module["__all__"]:
        module[name].__module__ = module["__name__"]


def reduced(kind: str, *fields: Any) -> tuple[Any, ...]:
    """What `__reduce__` gives."""
    return restore, (VERSION, kind, *fields)


def restore(version: int, kind: str, *fields: Any) -> Any:
    if version != VERSION:
        raise Error(f"the pickle is of version {version}, and this tiledag reads {VERSION}")
    if kind not in RESTORERS:
        raise Error(f"the pickle holds a {kind!r}, which needs a later tiledag")
    return RESTORERS[kind](*fields)


class _Open(threading.local):
    functions: tuple[int, ...] = ()


_open = _Open()


def is_being_dumped(function: object) -> bool:
    return id(function) in _open.functions


def dump_function(function: object) -> tuple[bytes, str | None]:
    """The pickle, which holds its code if another process could not import it, and in that case
    the version of Python."""
    import cloudpickle

    python = None

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, thing: object) -> Any:
            nonlocal python
            if isinstance(thing, types.CodeType):
                python = sys.implementation.cache_tag
            return super().reducer_override(thing)

    file, outer = io.BytesIO(), _open.functions
    _open.functions = (*outer, id(function))
    try:
        Pickler(file, protocol=5).dump(function)
    finally:
        _open.functions = outer
    return file.getvalue(), python


def load_function(pickled: bytes, python: str | None) -> Any:
    # Another version's bytecode would be run as it is, and could crash the process.
    if python not in (None, sys.implementation.cache_tag):
        raise Error(
            f"the pickle holds a function's code for {python}, but this is "
            f"{sys.implementation.cache_tag}; define the function in a module, or use its .save()"
        )
    return pickle.loads(pickled)
