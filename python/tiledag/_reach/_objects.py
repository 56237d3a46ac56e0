"""What an object holds, read and written past any methods that its class overrides."""

import contextlib
import functools
import itertools
import types
from collections.abc import Iterable
from typing import Any

from .._base._libraries import is_library

ABSENT = object()
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


def is_written_in_python(cls: Any) -> bool:
    return cls.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE and _has_no_c_method(cls)


def is_programs_own(cls: Any) -> bool:
    return is_written_in_python(cls) and not is_library(cls.__module__)


@functools.lru_cache(maxsize=256)
def _has_no_c_method(cls: Any) -> bool:
    in_c = types.BuiltinFunctionType, types.WrapperDescriptorType, types.MethodDescriptorType
    methods = (member for _, member in members_of(cls) if type(member) in in_c)
    return not any(cls is getattr(x, "__objclass__", getattr(x, "__self__", None)) for x in methods)


def slots_of(cls: type) -> list[str]:
    members = itertools.chain.from_iterable(map(members_of, cls.__mro__))
    return [k for k, x in members if type(x) is types.MemberDescriptorType and k[:2] != "__"]


def members_of(cls: type) -> Iterable[tuple[str, Any]]:
    """Of a copy, since another thread may add one."""
    return vars(cls).copy().items()


def state_of(holder: Any) -> dict[Any, Any]:
    """What a mutable object holds, beside an instance's __dict__."""
    cls = type(holder)
    if issubclass(cls, dict):
        return dict.copy(holder) if cls is dict else dict(list(dict.items(holder)))
    if cls is list:
        return dict(enumerate(holder))
    if issubclass(cls, type):
        return dict(vars(holder).copy())
    state = {}
    for name in ["cell_contents"] if cls is types.CellType else slots_of(cls):
        with contextlib.suppress(AttributeError, ValueError):
            state[name] = object.__getattribute__(holder, name)
    return state


def put(holder: Any, key: Any, value: Any) -> None:
    base = type if isinstance(holder, type) else object
    if isinstance(holder, dict | list):
        holder.__delitem__(key) if value is ABSENT else holder.__setitem__(key, value)
    else:
        base.__delattr__(holder, key) if value is ABSENT else base.__setattr__(holder, key, value)
