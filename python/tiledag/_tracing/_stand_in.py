"""What a fused function gets in place of an array or a number, while it is traced.

A stand-in hands each operation to its trace, with the operation's traced form from the tables
below. The modules of _forms fill those.
"""

import builtins
import dis
import functools
import operator
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .._arrays import _kinds
from .._core import Error

Form = Callable[..., Any]

#: By the libraries' own names, such as "where", "linalg.norm" and "add.reduce".
NUMPY_FUNCTIONS: dict[str, Form] = {}
NUMPY_METHODS: dict[str, Form] = {}
TORCH_FUNCTIONS: dict[str, Form] = {}
TORCH_METHODS: dict[str, Form] = {}

# Ours for each of Python's operators.
_BINARY = {
    "add": "add", "sub": "sub", "mul": "mul", "truediv": "div", "floordiv": "floor_divide",
    "mod": "remainder", "pow": "pow", "matmul": "matmul", "and": "bitwise_and", "or": "bitwise_or",
    "xor": "bitwise_xor", "lshift": "bitwise_left_shift", "rshift": "bitwise_right_shift",
}  # fmt: skip
_OTHERS = {"lt": "lt", "le": "le", "gt": "gt", "ge": "ge", "eq": "eq", "ne": "ne", "neg": "neg",
           "abs": "abs", "invert": "bitwise_not"}  # fmt: skip
OPERATOR_NAMES = _BINARY | _OTHERS


class StandIn:
    __slots__ = ()
    _is_traced = True
    _trace: Any
    #: That of what it stands for.
    _class: type
    _is_number: Any
    # Python's operators are added below.
    __add__: Any
    __sub__: Any
    __mul__: Any
    __lt__: Any
    __gt__: Any

    def _operate(self, python_name: str, operands: tuple[Any, ...]) -> Any:
        """Applies the function of that name in the module `operator`."""
        raise NotImplementedError

    def _operate_in_place(self, python_name: str, other: Any) -> Any:
        raise NotImplementedError

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """isinstance asks for this. So does PyTorch's C++ code, which would then read the stand-in
        as a tensor and crash, so other libraries' classes are shown to Python's tests alone."""
        cls, caller = self._class, sys._getframe(1)
        if cls.__module__ in ("builtins", "numpy"):
            return cls
        if _is_in_autograd_function(caller):
            raise self._trace.refusal(
                "the backward pass of a torch.autograd.Function cannot be traced; apply it outside "
                "the fused function, or write its gradient as y + (value - y).detach()"
            )
        return cls if _is_testing_type(caller) else type(self)

    @property
    def _is_param(self) -> bool:
        """How isinstance tells torch.nn.Parameter."""
        return any(cls.__name__ == "Parameter" for cls in self._class.__mro__)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        name = ufunc.__name__
        if getattr(sys.modules["numpy"], name, None) is not ufunc:
            is_scipys = getattr(sys.modules.get("scipy.special"), name, None) is ufunc
            name = f"{'scipy.special' if is_scipys else 'ufunc'}.{name}"
        if method != "__call__":
            name, ufunc = f"{name}.{method}", getattr(ufunc, method)
        return self._trace.call(ufunc, name, NUMPY_FUNCTIONS.get(name), inputs, kwargs)

    def __array_function__(self, function: Any, types: object, args: Any, kwargs: Any) -> Any:
        name = numpy_name_of(function)
        return self._trace.call(function, name, NUMPY_FUNCTIONS.get(name), args, kwargs)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: object, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = torch_name_of(function), kwargs or {}
        is_method = getattr(sys.modules["torch"].Tensor, name, None) is function
        form = (TORCH_METHODS if is_method else TORCH_FUNCTIONS).get(name)
        first = next(stand_ins_among((*args, *kwargs.values())))
        return first._trace.call(function, name, form, args, kwargs)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self._operate("floordiv", (self, other)), self._operate("mod", (self, other))

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return self._operate("floordiv", (other, self)), self._operate("mod", (other, self))


def _add_pythons_operators() -> None:
    def define(method: str, body: Callable[..., Any]) -> None:
        setattr(StandIn, f"__{method}__", body)

    for name in OPERATOR_NAMES:
        define(name, lambda *operands, name=name: operands[0]._operate(name, operands))
    for name in _BINARY:
        define(f"r{name}", lambda self, other, name=name: self._operate(name, (other, self)))
        define(f"i{name}", lambda self, other, name=name: self._operate_in_place(name, other))


_add_pythons_operators()


def python_operator(name: str) -> Any:
    return getattr(operator, f"__{name}__")


def is_stand_in(value: object) -> bool:
    return issubclass(type(value), StandIn)


def stand_ins_among(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        cls = type(value)
        if issubclass(cls, StandIn):
            yield value
        elif issubclass(cls, tuple | list):
            yield from stand_ins_among(value)
        elif cls is slice:
            yield from stand_ins_among((value.start, value.stop, value.step))


def holds_stand_in(*values: Any) -> bool:
    return next(stand_ins_among(values), None) is not None


def numpy_name_of(function: Any) -> str:
    return f"{function.__module__}.{function.__name__}".removeprefix("numpy.")


def torch_name_of(function: Any) -> str:
    return str(getattr(function, "__name__", "")).removeprefix("special_")


class MissingAttribute(Error, AttributeError):
    """Also an AttributeError, for hasattr."""


@functools.lru_cache(maxsize=256)
def _type_tests_in(code: types.CodeType) -> dict[int, str]:
    """By offset: the global that each call is of, and "" for any other test of a type."""
    tests: dict[int, str] = {}
    globals_at: dict[object, str] = {}
    instructions = list(dis.get_instructions(code))
    ends = [each.offset for each in instructions[1:]] + [len(code.co_code)]
    for each, end in zip(instructions, ends, strict=True):
        start = each.positions and (each.positions.lineno, each.positions.col_offset)
        if each.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            globals_at.setdefault(start, each.argval)
        elif each.opname in ("CALL", "PRECALL") and start in globals_at:
            tests |= dict.fromkeys(range(each.offset, end), globals_at[start])
        elif each.opname == "MATCH_CLASS" or each.argval == "__class__":
            tests |= dict.fromkeys(range(each.offset, end), "")
    return tests


def _is_testing_type(frame: types.FrameType) -> bool:
    if frame.f_code.co_name == "__instancecheck__":  # a metaclass's, which some caller has asked
        return frame.f_back is not None and _is_testing_type(frame.f_back)
    name = _type_tests_in(frame.f_code).get(frame.f_lasti)
    if name and name != "isinstance":
        return frame.f_globals.get(name) is builtins.isinstance
    return name is not None


def _is_in_autograd_function(frame: types.FrameType) -> bool:
    """Function.apply tests the type of each argument, at most a few calls down."""
    function = getattr(sys.modules.get("torch.autograd"), "Function", None)
    code = function and function.apply.__func__.__code__
    caller: types.FrameType | None = frame
    for _ in range(4):
        if caller is None or caller.f_code is code:
            return caller is not None
        caller = caller.f_back
    return False


def is_array_operand(value: object) -> bool:
    """An array or the stand-in of one, as opposed to a number."""
    if isinstance(value, StandIn):
        return not value._is_number
    return _kinds.is_array(value)
