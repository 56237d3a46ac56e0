"""The names that a function's code uses."""

import dis
import functools
import itertools
import types
from collections.abc import Iterator
from typing import NamedTuple

#: A global and the attributes that follow it, such as ("np", "linalg", "norm").
Chain = tuple[str, ...]

#: They stand among the attributes of code that has such a test of identity.
IS_BOOL, IS_VARIABLE = "is True", "is other"

_LOADS_ATTRIBUTE = {"LOAD_ATTR", "LOAD_METHOD"}
_NAMES_ATTRIBUTE = {
    *_LOADS_ATTRIBUTE,
    "LOAD_SUPER_ATTR",
    "IMPORT_FROM",
    "STORE_ATTR",
    "DELETE_ATTR",
}


class Names(NamedTuple):
    chains: frozenset[Chain]
    called: frozenset[Chain]
    stored_globals: frozenset[str]
    attributes: frozenset[str]
    imports: frozenset[str]


@functools.lru_cache(maxsize=1024)
def _instructions_of(code: types.CodeType) -> list[dis.Instruction]:
    return [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]


def _chains_in(code: types.CodeType) -> Iterator[tuple[dis.Instruction, Chain, bool]]:
    """Each with its first instruction, and whether it is called."""
    instructions = _instructions_of(code)
    for i, first in enumerate(instructions):
        if first.opname not in ("LOAD_GLOBAL", "LOAD_NAME"):
            continue
        end = i + 1
        while instructions[end].opname in _LOADS_ATTRIBUTE:
            end += 1
        # Each version of Python puts a NULL beside what it calls, in a way of its own.
        last = instructions[end - 1]
        is_called = (
            "PUSH_NULL" in (instructions[i - 1].opname, instructions[end].opname)
            or last.opname == "LOAD_METHOD"
            or any("NULL" in x.argrepr.replace(x.argval, "") for x in (first, last))
        )
        yield first, tuple(each.argval for each in instructions[i:end]), is_called


@functools.lru_cache(maxsize=1024)
def names_in(code: types.CodeType) -> Names:
    """With those of the functions that it defines."""
    chains = [(chain, is_called) for _, chain, is_called in _chains_in(code)]
    stored, attributes, imports = set(), set(), set()
    for before, instruction in itertools.pairwise(_instructions_of(code)):
        if instruction.opname in ("STORE_GLOBAL", "DELETE_GLOBAL"):
            stored.add(instruction.argval)
        elif instruction.opname == "IMPORT_NAME":
            imports.add(instruction.argval)
        elif instruction.opname in _NAMES_ATTRIBUTE:
            attributes.add(instruction.argval)
        elif instruction.opname == "IS_OP" and type(before.argval) is bool:
            attributes.add(IS_BOOL)
        elif instruction.opname == "IS_OP" and before.opname.startswith("LOAD_FAST"):
            attributes.add(IS_VARIABLE)
        elif instruction.opname == "MATCH_CLASS":
            attributes.add("getattr")
        elif instruction.opname.startswith("FORMAT_") or instruction.argrepr in ("%", "%="):
            attributes.add("__repr__")
    own = (
        {x for x, _ in chains},
        {x for x, is_called in chains if is_called},
        stored,
        attributes,
        imports,
    )
    inner = [names_in(x) for x in code.co_consts if isinstance(x, types.CodeType)]
    return Names(*(frozenset().union(*column) for column in zip(own, *inner, strict=True)))


def alias_of(chain: Chain) -> str:
    return f"<{'.'.join(chain)}>"


def with_calls_renamed(code: types.CodeType, chains: frozenset[Chain]) -> types.CodeType:
    """Where one of the chains is called, it starts from the global alias_of(chain) instead. So
    `float(s)` can be given another function while `isinstance(s, float)` keeps the class."""
    instructions, names = bytearray(code.co_code), list(code.co_names)
    for first, chain, is_called in _chains_in(code):
        if is_called and chain in chains and first.opname == "LOAD_GLOBAL" and len(names) < 128:
            if alias_of(chain) not in names:
                names.append(alias_of(chain))
            operand = first.offset + 1  # the name's place, and a flag in the lowest bit
            instructions[operand] = names.index(alias_of(chain)) << 1 | instructions[operand] & 1
    constants = tuple(
        with_calls_renamed(x, chains) if isinstance(x, types.CodeType) else x
        for x in code.co_consts
    )
    return code.replace(co_code=bytes(instructions), co_names=tuple(names), co_consts=constants)
