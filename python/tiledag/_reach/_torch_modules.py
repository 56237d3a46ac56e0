"""What the methods of torch.nn.Module read. They are a library's, so their code is not searched."""

import functools
import sys
from collections.abc import Sequence, Set
from typing import Any, NamedTuple

from .._base._libraries import derives_from

#: Its __getattr__ looks in these dicts, so their items count as its attributes.
MEMBERS = ("_parameters", "_buffers", "_modules")
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


class Reads(NamedTuple):
    """What an instance's base class reads unasked."""

    #: How many of the instance's classes that accounts for.
    classes: int = 0
    methods: Set[str] = frozenset()
    #: Each with the dict that holds it.
    globals: Sequence[tuple[Any, str]] = ()
    attributes: Sequence[str] = ()
    members: Sequence[str] = ()
    #: Its methods that give every attribute, such as `parameters`.
    listers: Set[str] = frozenset()


def reads_of(cls: type) -> Reads:
    return _reads_of_module() if derives_from(cls, "torch.nn", "Module") else Reads()


@functools.cache
def _reads_of_module() -> Reads:
    torch, names = sys.modules["torch"], vars(sys.modules["torch.nn.modules.module"])
    hooks = [(names, f"_global{name}") for name in _HOOKS]
    public = {name for name, x in vars(torch.nn.Module).items() if callable(x) and name[0] != "_"}
    listers = public - {"forward", *dir(torch.Tensor)}
    return Reads(1, {"forward"}, hooks, (*_HOOKS, "_compiled_call_impl"), MEMBERS, listers)
