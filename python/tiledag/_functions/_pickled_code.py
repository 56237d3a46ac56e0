"""Pickles a Python function, with its code where another process could not import it."""

import io
import pickle
import sys
import threading
import types
from typing import Any

from .._core import Error


class _Open(threading.local):
    functions: tuple[int, ...] = ()


_open = _Open()


def is_being_dumped(function: object) -> bool:
    return id(function) in _open.functions


def dump(function: object) -> tuple[bytes, str | None]:
    """The pickle, and the version of Python whose bytecode it holds, if it holds any."""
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


def load(pickled: bytes, python: str | None) -> Any:
    # Another version's bytecode would be run as it is, and could crash the process.
    if python not in (None, sys.implementation.cache_tag):
        raise Error(
            f"the pickle holds a function's code for {python}, but this is "
            f"{sys.implementation.cache_tag}; define the function in a module, or use its .save()"
        )
    return pickle.loads(pickled)
