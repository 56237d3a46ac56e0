"""Finds the Python state that a function can read, so that a trace is reused only while that
state is unchanged.

The search starts at the function and its constant arguments. It follows the names in each
function's code through globals, closures, defaults, containers, attributes and helper functions.
It errs on the side of watching too much. If it meets anything that is neither watched nor known to
be pure, the function is traced at each call.

It also notes what holds each object, and where each array lies, for _shadow and the prelude.
"""

import builtins
import collections
import contextlib
import enum
import functools
import itertools
import operator
import sys
import types
from collections.abc import Callable, Sequence, Set
from typing import Any, NamedTuple

from .. import _core
from .._arrays import _kinds
from .._base._libraries import derives_from, is_in_library, is_library, package_of
from .._core import Watch
from ._bytecode import Chain, cells_of, names_in
from ._lifted import own_code_of
from ._objects import is_programs_own, is_written_in_python, members_of, slots_of
from ._purity import MAKERS, is_pure, setting_of
from ._torch_modules import MEMBERS, reads_of

# Past this many objects, checking them would cost about as much as tracing.
_MOST_OBJECTS = 4000

_READ_ANY_GLOBAL = {"__globals__", "f_globals", "f_locals"}
_READ_ANY_ATTRIBUTE = {"getattr", "hasattr", "vars", "dir", "__dict__", "__getattribute__",
                       "attrgetter", "methodcaller", "asdict", "astuple", "format"}  # fmt: skip
# Python calls special methods unasked, and any of them may compute a value. But these are called
# only by code that uses one of the names beside them, or that has their class.
_COPIERS = {"copy", "deepcopy", "dumps"}
_CONSTRUCTORS = dict.fromkeys(
    ("__init__", "__new__", "__post_init__", "__init_subclass__"),
    frozenset({"type", "__class__", "replace", "_replace"}),
)
_CALLED_BY: dict[str, Set[str]] = _CONSTRUCTORS | {
    "__repr__": {"repr", "str", "ascii", "format", "format_map", "pformat"},
    "__reduce__": _COPIERS, "__getstate__": _COPIERS, "__setstate__": _COPIERS,
    "__new__": _CONSTRUCTORS["__new__"] | _COPIERS,
    "__replace__": {"replace"}, "__annotate_func__": set(), "__del__": set(),
}  # fmt: skip

_UNCHANGING = (
    int, float, complex, bytes, range, type(None), type(...), enum.Enum, types.CodeType,
    types.MemberDescriptorType, types.GetSetDescriptorType, types.MethodDescriptorType,
    types.WrapperDescriptorType, types.GenericAlias, types.UnionType, types.NotImplementedType,
)  # fmt: skip
_UNCHANGING_ELSEWHERE = (
    ("numpy", "number"), ("numpy", "bool_"), ("numpy", "dtype"), ("numpy", "finfo"),
    ("numpy", "iinfo"), ("torch", "dtype"), ("torch", "device"), ("torch", "finfo"),
    ("torch", "iinfo"), ("torch", "Size"), ("torch", "memory_format"),
    ("collections", "_tuplegetter"),
)  # fmt: skip
# The classes written in C whose whole state the search sees.
_TRANSPARENT = {object, tuple, list, dict, set, frozenset, types.SimpleNamespace,
                collections.defaultdict, str, bytes, int, float, complex}  # fmt: skip
_PARTS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
    functools.cached_property: ("func", "attrname"),
    functools.partial: ("func", "args", "keywords"),
    slice: ("start", "stop", "step"),
}


#: The holder of an object that must stay itself, such as a dict's key.
FIXED = object()


class Place(NamedTuple):
    """Where an array lies: `get(owner, key)`. The owner may be an Argument, or another Place."""

    get: Callable[[Any, Any], Any]
    owner: Any
    key: Any


class Argument(NamedTuple):
    """Among the call's constants."""

    number: int
    value: Any


class _TooMany(Exception):
    pass


def _suffix_for(key: object) -> str:
    if type(key) is str and key.isidentifier():
        return "" if key in MEMBERS else f".{key}"
    return f"[{key}]" if type(key) in (int, str) else "[...]"


class _Namespace(NamedTuple):
    owner: Any  # a dict or a class
    holder: Any
    is_library: bool
    may_hide: bool
    #: Whether its owner's repr, which is written in C, shows all of it.
    is_shown: bool = False
    #: Names with which code can read all of it.
    listers: Set[str] = frozenset()


class Reach:
    """All that a function can read, but for its arrays and numbers that are arguments."""

    def __init__(self, function: object, constants: Sequence[tuple[str, Any]]) -> None:
        self.guards = _core.Guards()
        #: The first thing that guards cannot watch. It completes "it can reach".
        self.unwatched = ""
        self.is_whole = True
        #: The functions that read the settings on which it may depend.
        self.settings: list[Any] = []
        #: Whether it may draw random numbers, or run a kernel, out of the trace's sight.
        self.may_draw = False
        #: Whether it assigns to an attribute, a global or an enclosing function's variable.
        self.may_store = False
        self.classes: list[type] = []
        # Each of these is by an object's identity.
        self.objects: dict[int, Any] = {}
        self.names: dict[int, str] = {}
        self.holders: dict[int, list[Any]] = collections.defaultdict(list)
        self.places: dict[int, list[Place]] = collections.defaultdict(list)
        #: Dicts whose items it may read or write, but that are not among `objects`.
        self.globals: dict[int, dict[str, Any]] = {}

        self._listed = _core.Guards()
        self._pending: list[Any] = []
        self._visited: set[int] = set()
        self._watched_whole: list[Any] = []
        self._watched_items: dict[tuple[int, str | None], set[int]] = {}
        self._namespaces: list[_Namespace] = []
        self._constructed: set[type] = set()
        self._attributes: set[str] = set()
        self._identified: set[str] = set()
        self._strings: set[str] = set()
        self._reads_any_attribute = self._uses_super = False
        try:
            self._follow(function, None)
            for number, (name, constant) in enumerate(constants):
                self._follow_argument(constant, None, name, Argument(number, constant))
            self._run()
        except _TooMany:
            self.is_whole = False
            self._give_up(f"more than {_MOST_OBJECTS} objects")
        #: The identities of the objects whose contents it knows.
        self.watched = set(map(id, self._watched_whole))
        self.guards.let_go_of(x for x in self._watched_whole if x is not function)

    def uses(self, name: str) -> bool:
        return name in self._attributes

    def gets_hold_of(self, cls: type) -> bool:
        """Whether it may use the class itself, and not only its instances."""
        return cls in self._constructed or self.uses("__init__") or self._uses_super

    def is_unchanged(self) -> bool:
        return self._listed.hold() and self.guards.hold()

    def tests_identity(self) -> bool:
        """Whether it may ask if two arrays are one object."""
        places = itertools.chain.from_iterable(self.places.values())
        names = {self.names.get(id(x.owner)) if x.key == "cell_contents" else x.key for x in places}
        members = itertools.chain.from_iterable(map(members_of, self.classes))
        properties = {name for name, member in members if type(member) is property}
        return not self._identified.isdisjoint({"", *names, *properties})

    def _give_up(self, what: str) -> None:
        self.unwatched = self.unwatched or what

    def _run(self) -> None:
        while self._pending:
            while self._pending:
                self._visit(self._pending.pop())
            for namespace in self._namespaces:
                self._follow_names(namespace)

    def _note(self, value: Any, holder: Any, name: str) -> None:
        self.objects[id(value)] = value
        if len(self.objects) > _MOST_OBJECTS:
            raise _TooMany
        if name:
            self.names.setdefault(id(value), name)
        if holder is not None:
            self.holders[id(value)].append(holder)

    def _follow(self, value: Any, holder: Any, name: str = "", place: Place | None = None) -> None:
        """The guard of its place has been added."""
        self._note(value, holder, name)
        if not _kinds.is_plain_array(value):
            self._pending.append(value)
        elif place is None:
            self.holders[id(value)].append(FIXED)
            self.places.setdefault(id(value), [])
        else:
            self.places[id(value)].append(place)

    def _follow_argument(self, value: Any, holder: Any, name: str, place: Any) -> None:
        """A call's pattern matches tuples and lists by their items, so those need no guards."""
        if not (isinstance(value, tuple) or type(value) is list):
            self._follow(value, holder, name, place)
            return
        self._note(value, holder, name)
        self._visit_class(type(value))
        if type(value).__dictoffset__ or name.count("[") > 8:
            self._give_up(f"the {type(value).__name__} {name}")
            return
        self._listed.add(Watch.CONTENTS, value)
        for i, item in enumerate(value):
            self._follow_argument(item, value, f"{name}[{i}]", Place(operator.getitem, place, i))

    def _visit(self, value: Any) -> None:
        if id(value) in self._visited:
            return
        self._visited.add(id(value))
        cls = type(value)
        if value is id or value is operator.is_ or value is operator.is_not:
            self._identified.add("")
        if cls in (types.BuiltinFunctionType, type):
            self._note_use({value.__name__})  # it may go by another name
        if issubclass(cls, str):
            self._strings.add(str(value))
        if issubclass(cls, (str, *_UNCHANGING)) or _kinds.is_number(value):
            # A program's own subclass has methods and attributes too.
            if is_programs_own(cls):
                self._visit_instance(value)
        elif cls is types.FunctionType:
            self._visit_function(value)
        elif cls in (types.BuiltinFunctionType, types.MethodWrapperType):
            self._visit_builtin(value)
        elif issubclass(cls, _core.Dispatcher):
            self._visit_ours(value)
        elif issubclass(cls, types.ModuleType):
            self._visit_module(value)
        elif issubclass(cls, type):
            self._visit_class(value, is_constructed=True)
        elif cls in _PARTS:
            self._visit_parts(value)
        elif derives_from(cls, "numpy", "ufunc"):
            if value.__name__.endswith("(vectorized)"):  # it calls a function that it hides
                self._give_up(value.__name__)
        elif cls.__name__ == "_ArrayFunctionDispatcher":  # such as numpy.sum
            self._require_pure(value)
        elif not any(derives_from(cls, *name) for name in _UNCHANGING_ELSEWHERE):
            self._visit_instance(value)

    def _require_pure(self, thing: Any) -> bool:
        if (setting := setting_of(thing)) and setting not in self.settings:
            self.settings.append(setting)
        name = getattr(thing, "__name__", "")
        self.may_draw |= name in ("dropout", "Tensor") or bool(setting and name in MAKERS["torch"])
        if not (is_known := is_pure(thing)):
            self._give_up(f"{getattr(thing, '__module__', None)}.{name}".removeprefix("None."))
        return is_known

    def _visit_builtin(self, function: Any) -> None:
        owner = function.__self__
        if owner is None or isinstance(owner, types.ModuleType):
            self._require_pure(function)
        else:
            self._follow(owner, FIXED)
            if _kinds.is_plain_array(owner):
                self._give_up(f"an array's {function.__name__}")

    def _visit_ours(self, function: Any) -> None:
        wrapped = getattr(function, "__wrapped__", None)
        self.may_draw |= function._may_draw()
        self._follow(wrapped, None)  # it asks the trace for its function's copy
        if inner := getattr(function, "_function", None):
            self._follow(inner, FIXED)
        self._namespaces.append(_Namespace(vars(function), FIXED, True, may_hide=False))

    def _visit_module(self, module: types.ModuleType) -> None:
        names, is_theirs = vars(module), is_library(module.__name__)
        self._namespaces.append(_Namespace(names, module, is_theirs, "__getattr__" in names))
        if not is_theirs:
            self.globals[id(names)] = names
            self._follow(names.get("__getattr__"), FIXED)

    def _visit_parts(self, value: Any) -> None:
        self._watched_whole.append(value)
        if type(value) is classmethod:
            self._attributes |= _CONSTRUCTORS.keys()
        for part in _PARTS[type(value)]:
            self.guards.add(Watch.ATTRIBUTE, value, part)
            self._follow(getattr(value, part), value, self.names.get(id(value), ""))

    def _visit_function(self, function: types.FunctionType) -> None:
        is_theirs = is_in_library(function)
        if is_theirs and not self._require_pure(function):
            return
        if is_theirs and not function.__closure__:
            return  # else it may be a decorator's, and hold the program's function
        attributes = vars(function)
        self.guards.add(Watch.FUNCTION, function)
        if function.__closure__:
            self._watched_whole += (function, *function.__closure__)
        for name, cell in cells_of(function).items():
            self.guards.add(Watch.CELL, cell)
            self._note(cell, function, name)
            place = Place(getattr, cell, "cell_contents")
            with contextlib.suppress(ValueError):  # an empty cell
                if name == "__class__":  # for super()
                    self._visit_class(cell.cell_contents)
                else:
                    self._follow(cell.cell_contents, cell, name, place)
        if is_theirs:
            return
        self._follow(function.__defaults__, function, "defaults")
        self._follow(function.__kwdefaults__, function, "defaults")
        self._note_strings(function.__code__.co_consts)

        names, of_module = names_in(own_code_of(function)), function.__globals__
        self._note_use(names.attributes | {chain[0] for chain in names.chains})
        self._attributes |= names.attributes
        self.may_store |= bool(names.stored_globals or names.stored_elsewhere)
        if function.__name__ != "__eq__":  # a dataclass's asks whether `self is other`
            self._identified |= names.identified
        for chain in sorted(names.chains):
            self._follow_chain(function, chain)
        for name in names.stored_globals:
            self.globals[id(of_module)] = of_module
            self._watch_item(of_module, name, function)
        for name in names.imports:
            self._watch_import(name, of_module.get("__package__"))
        self._namespaces.append(_Namespace(attributes, FIXED, is_library=False, may_hide=False))

    def _note_strings(self, constants: Any) -> None:
        for constant in constants:
            if isinstance(constant, str):
                self._strings.add(constant)
            elif isinstance(constant, tuple | frozenset | types.CodeType):
                self._note_strings(getattr(constant, "co_consts", constant))

    def _follow_chain(self, function: types.FunctionType, chain: Chain) -> None:
        """Of a module, np.sum reads just that, though the function may use self.load too."""
        owner = function.__globals__
        holder: object = function
        if chain[0] not in owner:
            self._watch_item(owner, chain[0], holder)
            owner = vars(builtins)
        for name, following in itertools.pairwise((*chain, "")):
            value = owner.get(name)
            goes_on = isinstance(value, types.ModuleType) and following in vars(value)
            self._watch_item(owner, name, holder, follows=not goes_on)
            if not goes_on:
                return
            self._note(value, holder, name)
            owner, holder = vars(value), value

    def _note_use(self, names: Set[str]) -> None:
        """Some functions read more than their callers name."""
        if _READ_ANY_GLOBAL & names:
            self._give_up("any global")
        self._uses_super |= "super" in names
        self._reads_any_attribute |= bool(_READ_ANY_ATTRIBUTE & names)
        self._attributes |= {method for method, callers in _CALLED_BY.items() if callers & names}

    def _watch_import(self, name: str, package: str | None) -> None:
        """It may be relative, to any level."""
        prefixes = ["", *itertools.accumulate(part + "." for part in (package or "").split("."))]
        for module in {package_of(name), *((prefix + name).strip(".") for prefix in prefixes)}:
            self._watch_item(sys.modules, module, FIXED)

    def _visit_class(self, cls: type, *, is_constructed: bool = False) -> None:
        if is_library(cls.__module__):
            self._require_pure(cls)
            return
        if not is_written_in_python(cls):
            self._give_up(f"the class {cls.__name__}")
            return
        is_new = (id(cls), "__mro__") not in self._watched_items
        if not is_new and (cls in self._constructed or not is_constructed):
            return
        if is_new:
            self._watched_items[id(cls), "__mro__"] = set()
            self.classes.append(cls)
            self._namespaces.append(_Namespace(cls, cls, is_library=False, may_hide=True))
        if is_constructed:
            self._constructed.add(cls)
        for base in cls.__bases__:
            self._visit_class(base, is_constructed=is_constructed)
        self._visit_class(type(cls), is_constructed=True)
        for name, member in members_of(cls):
            is_special = name.startswith("__") and name not in _CALLED_BY
            is_called = is_special or (is_constructed and name in _CONSTRUCTORS)
            if is_called and (callable(member) or isinstance(member, staticmethod | classmethod)):
                self._watch_item(cls, name, FIXED)

    def _visit_instance(self, value: Any) -> None:
        cls, name = type(value), self.names.get(id(value), "")
        if cls is collections.OrderedDict and not value:  # such as a module's hooks
            self.guards.add(Watch.SIZE, value)
            return
        if not all(base in _TRANSPARENT or is_written_in_python(base) for base in cls.__mro__):
            self._give_up(f"the {cls.__name__} {name}" if name else f"a {cls.__name__}")
            return
        is_container = isinstance(value, tuple | list | dict | set | frozenset)
        if not isinstance(value, (str, frozenset, *_UNCHANGING)) and cls is not object:
            is_flat = cls is tuple and all(isinstance(x, (str, *_UNCHANGING)) for x in value)
            if is_flat:
                is_container = False
                self._strings.update(x for x in value if isinstance(x, str))
                self._pending += (x for x in value if is_written_in_python(type(x)))
            else:
                self._watched_whole.append(value)
        if is_container:
            self._visit_contents(value, name)
        self._visit_class(cls)
        if any(is_library(base.__module__) and not is_pure(base) for base in cls.__mro__):
            return
        for slot in slots_of(cls):
            self.guards.add(Watch.ATTRIBUTE, value, slot)
            place = Place(getattr, value, slot)
            self._follow(getattr(value, slot, None), value, f"{name}.{slot}", place)
        if cls.__dictoffset__:
            self._visit_attributes(value, name)

    def _visit_contents(self, container: Any, name: str) -> None:
        if len(container) > _MOST_OBJECTS:
            self._give_up(f"a {type(container).__name__} of {len(container)} items")
            return
        self.guards.add(Watch.CONTENTS, container)
        if isinstance(container, set | frozenset | dict):
            for key in list(dict.keys(container) if isinstance(container, dict) else container):
                self._follow(key, FIXED)
        if isinstance(container, set | frozenset):
            return
        items = dict.items(container) if isinstance(container, dict) else enumerate(container)
        for key, item in list(items):
            place = Place(operator.getitem, container, key)
            self._follow(item, container, name + _suffix_for(key), place)

    def _visit_attributes(self, value: Any, name: str) -> None:
        attributes = object.__getattribute__(value, "__dict__")
        self.guards.add(Watch.ATTRIBUTE, value, "__dict__")
        self._note(attributes, value, name)
        bases, reads = type(value).__mro__, reads_of(type(value))
        self._attributes |= reads.methods
        for owner, each in reads.globals:
            self._watch_item(owner, each, FIXED)
        if sum(is_written_in_python(x) and is_library(x.__module__) for x in bases) > reads.classes:
            self._pending.append(attributes)  # a library's methods may read any of them
            return
        self._watched_whole.append(attributes)
        is_shown, listers = isinstance(value, types.SimpleNamespace), reads.listers
        self._namespaces.append(_Namespace(attributes, attributes, False, True, is_shown, listers))
        for each in reads.attributes:
            self._watch_item(attributes, each, attributes)
        for each in reads.members:
            members = attributes[each]
            self._watch_item(attributes, each, attributes, follows=False)
            self._note(members, attributes, name)
            self._watched_whole.append(members)
            self._namespaces.append(_Namespace(members, members, False, True, False, listers))

    def _follow_names(self, namespace: _Namespace) -> None:
        owner = namespace.owner
        present = vars(owner) if isinstance(owner, type) else owner
        names = self._attributes
        # A new attribute may hide one of a class, or be looked for.
        may_grow = namespace.may_hide or (self._reads_any_attribute and not namespace.is_library)
        if may_grow and (id(owner), None) not in self._watched_items:
            self._watched_items[id(owner), None] = set()
            self.guards.add(Watch.SIZE, owner)
        is_listed = (namespace.is_shown and "__repr__" in names) or namespace.listers & names
        if self._reads_any_attribute and namespace.is_library:
            names = names | self._strings
        elif self._reads_any_attribute or is_listed:
            names = names | {name for name in present.copy() if not str(name).startswith("__")}
            if not isinstance(owner, type) and (id(owner), "") not in self._watched_items:
                self._watched_items[id(owner), ""] = set()
                self.guards.add(Watch.CONTENTS, owner)  # for their order
        for name in sorted(names & present.keys(), key=str):
            self._watch_item(owner, name, namespace.holder)
        # One that has the same size may still have gained a name that hides another.
        if namespace.may_hide and not isinstance(owner, type) and not namespace.is_library:
            self._watch_hiding(namespace)

    def _watch_hiding(self, namespace: _Namespace) -> None:
        for holder in self.holders.get(id(namespace.owner), ()):
            for base in type(holder).__mro__ if holder is not FIXED else ():
                if is_programs_own(base):
                    for name in self._attributes & vars(base).keys():
                        self._watch_item(namespace.owner, name, namespace.holder)

    def _watch_item(self, owner: Any, name: str, holder: Any, *, follows: bool = True) -> None:
        if (id(owner), name) not in self._watched_items:
            self._watched_items[id(owner), name] = set()
            self.guards.add(Watch.ITEM, owner, name)
        holders = self._watched_items[id(owner), name]
        if follows and id(holder) not in holders:
            holders.add(id(holder))
            value = (vars(owner) if isinstance(owner, type) else owner).get(name)
            prefix = "" if type(holder) is types.FunctionType else self.names.get(id(holder), "")
            prefix = holder.__name__ if isinstance(holder, type) else prefix
            place = Place(getattr if isinstance(owner, type) else operator.getitem, owner, name)
            self._follow(value, holder, f"{prefix}.{name}".lstrip("."), place)
