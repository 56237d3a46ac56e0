"""The stand-in of a value that the kernel computes."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from .. import _core
from .._base._dtypes import DType
from .._base._libraries import Library, dtype_for
from ._stand_in import (
    NUMPY_METHODS,
    OPERATOR_NAMES,
    TORCH_METHODS,
    Form,
    MissingAttribute,
    StandIn,
    is_array_operand,
)

if TYPE_CHECKING:
    from ._trace import Trace

View = Callable[[_core.Value], _core.Value]

_NUMPY_KEYWORDS = {"axis", "keepdims", "ddof"}
_TORCH_KEYWORDS = {"dim", "keepdim", "correction", "unbiased", "mode"}
_TAKE_A_FLAG = {"sum", "prod", "mean", "var", "std", "any", "all", "argmax", "argmin", "max", "min"}

_NO_VALUE = (
    "a traced value has no contents while the function is traced, so it cannot become a Python "
    "number or an array; leave it as it is, use tiledag's operators such as td.sqrt and td.cast, "
    "or compute that outside and pass it as an argument"
)
_NO_VIEWS = "index, slice or reshape the array outside the fused function, and pass the view"
_NO_SHAPE = (
    "one kernel serves every size, so a traced value has .ndim and .dtype but no shape; use "
    "td.mean, td.iota or zeros_like, or pass the size as an argument"
)
_REMEDIES = (
    dict.fromkeys(("size", "numel", "nelement", "nbytes", "strides", "stride"), _NO_SHAPE)
    | dict.fromkeys(("item", "tolist", "numpy"), _NO_VALUE)
    | dict.fromkeys(
        ("grad", "grad_fn", "requires_grad", "is_leaf"),
        "autograd does not see a traced value; read that outside, and pass it as an argument",
    )
)


def _refusal(message: str) -> Callable[..., NoReturn]:
    def refuse(self: Any, *args: object, **kwargs: object) -> NoReturn:
        raise self._trace.refusal(message)

    return refuse


class _Extent:
    """An item of a traced value's shape."""

    def __init__(self, trace: "Trace") -> None:
        self._trace = trace


for _name in (*OPERATOR_NAMES, *(f"r{name}" for name in OPERATOR_NAMES), "index", "int", "float",
              "bool", "hash", "str", "format", "array"):  # fmt: skip
    setattr(_Extent, f"__{_name}__", _refusal(_NO_SHAPE))


class Traced(StandIn):
    """An array inside a fused function. It is a variable: a write gives it another value."""

    __slots__ = ("_base", "_class", "_held", "_trace", "_view")
    _trace: "Trace"
    _held: _core.Value
    #: With a base, its value is always `_view` of that one's.
    _base: "Traced | None"
    _view: View

    def __init__(self, trace: "Trace", value: _core.Value, cls: type | None = None) -> None:
        self._trace = trace
        self._held = value
        self._base = None
        self._class = cls or trace.class_of(value)

    def _viewed(self, view: View) -> "Traced":
        made = Traced(self._trace, view(self._trace.value(self)))
        made._base, made._view = self, view
        self._trace.views.append(made)
        return made

    @property
    def _value(self) -> _core.Value:
        return self._held if self._base is None else self._view(self._base._value)

    @property
    def _is_number(self) -> bool:
        return self._held.is_number

    @property
    def _dtype(self) -> DType:
        return DType(self._held.dtype)

    @property
    def dtype(self) -> Any:
        return dtype_for(self._class, self._held.dtype)

    @property
    def ndim(self) -> int:
        return self._trace.value(self).ndim

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(_Extent(self._trace) for _ in range(self.ndim))

    @property
    def device(self) -> Any:
        return self._trace.device()

    @property
    def data(self) -> "Traced":
        return self._viewed(_core.Value.detached)

    @data.setter
    def data(self, value: Any) -> None:
        self._trace.rebind(self, value)

    def __repr__(self) -> str:
        return f"<traced {'number' if self._is_number else 'array'} of {self._dtype}>"

    def _operate(self, python_name: str, operands: tuple[Any, ...]) -> Any:
        return self._trace.operate(python_name, operands)

    def _operate_in_place(self, python_name: str, other: Any) -> Any:
        result = self._operate(python_name, (self, other))
        return self._trace.assign(self, result) if self._trace.is_mutable(self) else result

    def __getattr__(self, name: str) -> Any:
        if name == "_is_param":  # how isinstance tells torch.nn.Parameter
            return any(cls.__name__ == "Parameter" for cls in self._class.__mro__)
        if name.startswith("_"):
            raise AttributeError(f"a Traced has no attribute '{name}'")
        if name == "real" or (name == "T" and self.ndim < 2):
            return self
        if name in NUMPY_METHODS or name in TORCH_METHODS:
            return functools.partial(self._call_method, name)
        if name in ("is_cuda", "is_cpu") and hasattr(self._class, name):
            return str(self.device).startswith(name[3:])
        missing = f"a traced value has no '{name}'; use tiledag's operators, or {_NO_VIEWS}"
        remedy = _REMEDIES.get(name, missing)
        if not hasattr(self._class, name):
            raise MissingAttribute(f"{self._trace.name}: {remedy}")
        if callable(getattr(self._class, name)):
            return functools.partial(_refusal(remedy), self)
        raise self._trace.refusal(remedy)

    def _call_method(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        return self._trace.call(
            None, name, self._form_of(name, args, kwargs), (self, *args), kwargs
        )

    def _form_of(self, name: str, args: Any, keywords: Any) -> Form | None:
        """Where NumPy and PyTorch both have the method, the library decides, or else a keyword."""
        library = self._trace.library
        is_numpys = library is not Library.TORCH and _TORCH_KEYWORDS.isdisjoint(keywords)
        if library is Library.OTHER and _NUMPY_KEYWORDS.isdisjoint(keywords):
            is_numpys = is_numpys and hasattr(self._class, "__array_namespace__")
        if name in _TAKE_A_FLAG and any(type(x) is bool for x in args[:2]):
            is_numpys = False  # as in x.sum(-1, True), where NumPy has a dtype or an array
        tables = (NUMPY_METHODS, TORCH_METHODS) if is_numpys else (TORCH_METHODS, NUMPY_METHODS)
        return tables[0].get(name) or tables[1].get(name)

    def __getitem__(self, index: Any) -> "Traced":
        """Only whole axes, with new ones among them."""
        items = index if type(index) is tuple else (index,)
        is_whole = [type(x) is slice and x.start is x.stop is x.step is None for x in items]
        is_rest = [x is ... for x in items]
        if sum(is_whole) + sum(is_rest) + sum(x is None for x in items) < len(items):
            raise self._trace.refusal(
                f"a traced value has no items; use td.where for a mask, or {_NO_VIEWS}"
            )
        if sum(is_whole) > self.ndim or sum(is_rest) > 1:
            raise IndexError(f"too many indices for an array of {self.ndim} axes")
        made, axis = self, 0
        for item in items:
            made = made._with_new_axis(axis) if item is None else made
            axis += self.ndim - sum(is_whole) if item is ... else 1
        return made

    def _with_new_axis(self, axis: int) -> "Traced":
        if not -self.ndim - 1 <= axis <= self.ndim:
            raise IndexError(f"the new axis {axis} is out of range for {self.ndim} axes")
        return self._trace.view(self, functools.partial(_with_axis, axis % (self.ndim + 1)))

    def __setitem__(self, index: Any, value: Any) -> None:
        trace = self._trace
        if not is_array_operand(index):
            trace.fill(self[index], value)
            return
        mask = trace.traced(index)
        if mask._dtype != "boolean" or mask.ndim != self.ndim or trace.traced(value).ndim > 0:
            raise trace.refusal(
                "only one number can be assigned through a mask of the array's shape; write "
                "x[...] = td.where(mask, values, x), or assign outside the fused function"
            )
        mask = Traced(trace, mask._value.held_to_shape_of(self._value))
        trace.fill(self, trace.apply("where", mask, trace.converted(value, self._dtype), self))

    def __index__(self) -> int:
        raise self._trace.refusal(
            "an axis, a window size or a count must be an integer that is written in the function "
            f"or passed to it, but is a {self!r}"
        )

    __bool__ = _refusal(
        "a traced value has no contents while the function is traced, so Python's if, while, and, "
        "or, not, min and max cannot see it; use td.where(condition, a, b), or &, | and ~. To "
        "choose between kernels, pass a bool"
    )
    __float__ = __int__ = __complex__ = __array__ = _refusal(_NO_VALUE)
    __dlpack__ = __dlpack_device__ = _refusal(_NO_VALUE)
    __iter__ = __contains__ = _refusal(f"a traced value has no items; {_NO_VIEWS}")
    __len__ = _refusal(_NO_SHAPE)
    __hash__ = _refusal("a traced value cannot be a key; pass a string, a bool or a tuple")

    def __pos__(self) -> Any:
        return self if self._trace.library is Library.TORCH else self._trace.made(self._value)

    def __copy__(self, memo: object = None) -> Any:
        is_shallow = memo is None and self._trace.library is Library.TORCH
        return self.detach() if is_shallow else self.copy()

    __deepcopy__ = __copy__

    def __round__(self, digits: Any = None) -> Any:
        if digits is not None:
            return self._trace.apply("round", self, decimals=digits)
        return self._as_whole("round")

    def __floor__(self) -> Any:
        return self._as_whole("floor")

    def __ceil__(self) -> Any:
        return self._as_whole("ceil")

    def __trunc__(self) -> Any:
        return self._as_whole("trunc")

    def _as_whole(self, name: str) -> Any:
        if self.ndim == 0 and not self._is_number:
            raise self._trace.refusal(
                f"Python's {name} would give an int, which a traced value cannot become; use "
                f"td.cast(td.{name}(x), 'i64')"
            )
        return self._trace.apply(name, self)


def _with_axis(axis: int, value: _core.Value) -> _core.Value:
    return value.with_new_axis(axis)
