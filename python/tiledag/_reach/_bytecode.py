"""The names that a function's code uses, and that code with other functions in their place."""

import builtins
import contextlib
import dis
import functools
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

#: A global and the attributes that follow it, such as ("np", "linalg", "norm").
Chain = tuple[str, ...]

#: It stands among the attributes of code that has such a test of identity.
IS_BOOL = "is True"

_LOADS_ATTRIBUTE = {"LOAD_ATTR", "LOAD_METHOD"}
_STORES_ATTRIBUTE = {"STORE_ATTR", "DELETE_ATTR"}
_NAMES_ATTRIBUTE = {*_LOADS_ATTRIBUTE, *_STORES_ATTRIBUTE, "LOAD_SUPER_ATTR", "IMPORT_FROM"}
_LOADS_GLOBAL = ("LOAD_GLOBAL", "LOAD_NAME")
_LOADS_LOCAL = ("LOAD_DEREF", "LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_BORROW")
# Python puts a NULL beside what it calls.
_IS_NULL_FIRST = sys.version_info < (3, 13)


class Names(NamedTuple):
    chains: frozenset[Chain]
    stored_globals: frozenset[str]
    #: Attributes, and the variables of enclosing functions.
    stored_elsewhere: frozenset[str]
    attributes: frozenset[str]
    imports: frozenset[str]
    #: The last name in each right operand of `is` but a constant. It is "" for a local variable.
    identified: frozenset[str]


@functools.lru_cache(maxsize=1024)
def _instructions_of(code: types.CodeType) -> list[dis.Instruction]:
    return [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]


def _inner_codes(code: types.CodeType) -> list[types.CodeType]:
    return [x for x in code.co_consts if isinstance(x, types.CodeType)]


def _chains_in(code: types.CodeType, loads: Iterable[str]) -> Iterator[tuple[int, int, Chain]]:
    """Each after the numbers of its first instruction and of the one that follows it."""
    instructions = _instructions_of(code)
    for i, first in enumerate(instructions):
        if first.opname in loads:
            end = i + 1
            while instructions[end].opname in _LOADS_ATTRIBUTE:
                end += 1
            yield i, end, tuple(each.argval for each in instructions[i:end])


@functools.lru_cache(maxsize=1024)
def names_in(code: types.CodeType) -> Names:
    """With those of the functions that it defines."""
    chains = {chain for _, _, chain in _chains_in(code, _LOADS_GLOBAL)}
    stored, elsewhere, attributes, imports, identified = set(), set(), set(), set(), set()
    instructions = _instructions_of(code)
    for i, instruction in enumerate(instructions):
        is_free = instruction.opname == "STORE_DEREF" and instruction.argval in code.co_freevars
        if is_free or instruction.opname in _STORES_ATTRIBUTE:
            elsewhere.add(instruction.argval)
        if instruction.opname in ("STORE_GLOBAL", "DELETE_GLOBAL"):
            stored.add(instruction.argval)
        elif instruction.opname == "IMPORT_NAME":
            imports.add(instruction.argval)
        elif instruction.opname in _NAMES_ATTRIBUTE:
            attributes.add(instruction.argval)
        elif instruction.opname == "MATCH_CLASS":
            attributes.add("getattr")
        elif instruction.opname == "IS_OP" and type(instructions[i - 1].argval) is bool:
            attributes.add(IS_BOOL)
        elif instruction.opname == "IS_OP" and instructions[i - 1].opname != "LOAD_CONST":
            right = instructions[i - 1]
            is_named = right.opname in ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_DEREF")
            identified.add(right.argval if is_named else "")
        elif instruction.opname.startswith("FORMAT_") or instruction.argrepr in ("%", "%="):
            attributes.add("__repr__")
    own = chains, stored, elsewhere, attributes, imports, identified
    inner = map(names_in, _inner_codes(code))
    names = Names(*(frozenset().union(*column) for column in zip(own, *inner, strict=True)))
    shares_local = not names.identified.isdisjoint(code.co_cellvars)
    return names._replace(identified=names.identified | {""}) if shares_local else names


def cells_of(function: types.FunctionType) -> dict[str, types.CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def line_that_stores(codes: list[types.CodeType], name: str) -> tuple[str, int] | None:
    """The first that assigns to the name, or else the first that has it."""
    found = []
    for code in (codes := list(codes)):
        codes += _inner_codes(code)
        for each in dis.get_instructions(code):
            if each.argval == name and each.positions and each.positions.lineno:
                is_store = each.opname in ("STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF")
                found.append((not is_store, code.co_filename, each.positions.lineno))
    return min(found, key=lambda place: place[0])[1:] if found else None


def _value_of(chain: Chain, start: Any) -> Any:
    """If it leads through modules alone, and otherwise None."""
    for name in chain[1:]:
        start = vars(start).get(name) if issubclass(type(start), types.ModuleType) else None
    return start


@functools.lru_cache(maxsize=1024)
def _calls_in(code: types.CodeType) -> list[tuple[dis.Instruction, int, Chain]]:
    """The first instruction of each chain that is called, and its length in bytes."""
    instructions, calls = _instructions_of(code), []
    for i, end, chain in _chains_in(code, ("LOAD_GLOBAL", *_LOADS_LOCAL)):
        first, last = instructions[i], instructions[end - 1]
        if (first.arg or 0) < 256 and (
            instructions[i - 1 if _IS_NULL_FIRST else end].opname == "PUSH_NULL"
            or last.opname == "LOAD_METHOD"
            or any("NULL" in x.argrepr.replace(x.argval, "") for x in (first, last))
        ):
            after = instructions[i + 1]
            calls.append((first, after.offset - first.offset - 2 * ((after.arg or 0) > 255), chain))
    return calls


@functools.lru_cache(maxsize=1024)
def _imported_by(code: types.CodeType) -> dict[str, Chain]:
    """The variables that only an import assigns to, each with the module and any name in it."""
    found: dict[str, set[Chain]] = {}
    module, source = "", ()
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    for each in _instructions_of(code):
        if each.opname.startswith(("STORE_FAST", "STORE_DEREF")):
            for name in each.argval if type(each.argval) is tuple else [each.argval]:
                found.setdefault(name, {()} if name in parameters else set()).add(source)
        module = each.argval if each.opname == "IMPORT_NAME" else module
        sources: dict[str, Any] = {
            "IMPORT_NAME": (module.partition(".")[0],),
            "IMPORT_FROM": (module, each.argval),
        }
        source = sources.get(each.opname, ())
    return {name: min(chains) for name, chains in found.items() if len(chains) == 1 and min(chains)}


def with_calls_replaced(
    function: types.FunctionType, change: Callable[[Any], Any]
) -> types.CodeType:
    """Its code, which calls change(f) where it called f by name, unless that is None. So `float(s)`
    can be given another function while `isinstance(s, float)` keeps the class."""
    names = names_in(function.__code__)

    def replaced(code: types.CodeType, enclosing: dict[str, Any]) -> types.CodeType:
        variables = {name: enclosing.get(name) for name in code.co_freevars}
        variables |= {k: _value_of(x, sys.modules.get(x[0])) for k, x in _imported_by(code).items()}
        constants = [replaced(x, variables) if type(x) is type(code) else x for x in code.co_consts]
        instructions, places = bytearray(code.co_code), {}
        for first, length, chain in _calls_in(code):
            is_global, name = first.opname == "LOAD_GLOBAL", chain[0]
            builtin = vars(builtins).get(name)
            start = function.__globals__.get(name, builtin) if is_global else variables.get(name)
            is_stored = name in (names.stored_globals if is_global else names.stored_elsewhere)
            version = None if is_stored or start is None else change(_value_of(chain, start))
            if version is None or len(constants) > 255:
                continue
            if (is_global, chain) not in places:
                for attribute in reversed(chain[1:]):
                    version, inner = types.ModuleType(name), version
                    setattr(version, attribute, inner)
                places[is_global, chain] = len(constants)
                constants.append(version)
            load = bytes([dis.opmap["LOAD_CONST"], places[is_global, chain]])
            null = bytes([dis.opmap["PUSH_NULL"], 0]) * (is_global and (first.arg or 0) & 1)
            loads = null + load if _IS_NULL_FIRST else load + null
            padding = bytes([dis.opmap["NOP"], 0]) * ((length - len(loads)) // 2)
            instructions[first.offset : first.offset + length] = loads + padding
        if not places and all(x is y for x, y in zip(constants, code.co_consts, strict=True)):
            return code
        return code.replace(co_code=bytes(instructions), co_consts=tuple(constants))

    cells = {}
    for name, cell in cells_of(function).items():
        with contextlib.suppress(ValueError):  # an empty cell
            cells[name] = cell.cell_contents
    return replaced(function.__code__, cells)
