"""The values of a lowered graph. PyTorch's operators become a few kinds, which regions can join."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from .._base._dtypes import is_float
from .._functions._operator import OPERATORS
from ._sizes import Shape, Size, count_of, is_same, is_same_shape

#: A function of traced values.
Formula = Callable[..., Any]

DTYPES = {torch.bool: "boolean", torch.uint8: "u8", torch.int8: "i8", torch.int16: "i16",
          torch.int32: "i32", torch.int64: "i64", torch.float16: "f16", torch.bfloat16: "bf16",
          torch.float32: "f32", torch.float64: "f64"}  # fmt: skip

_serials = itertools.count()


class Refusal(Exception):
    """Says why an operator is left to PyTorch."""


@dataclass(frozen=True)
class Spec:
    """A tensor as eager would make it."""

    shape: Shape
    strides: Shape
    dtype: Any
    device: Any


class Value:
    """A tensor, or with no dtype any other object."""

    shape: Shape = ()
    dtype: Any = None
    device: Any = None
    #: Those that it has in memory. Where they are None, it is row-major.
    strides: Shape | None = None
    #: Whether PyTorch or the caller sees its strides, which must then be eager's.
    is_pinned = False
    #: The FX node that it was lowered from.
    origin: Any = None

    def __init__(self, operands: Iterable[Any] = (), spec: Spec | None = None) -> None:
        #: Greater than those of its operands.
        self.serial = next(_serials)
        self.operands = [operand for operand in operands if isinstance(operand, Value)]
        if spec:
            self.shape, self.strides = spec.shape, spec.strides
            self.dtype, self.device = spec.dtype, spec.device

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_tensor(self) -> bool:
        return self.dtype is not None


class Given(Value):
    """What PyTorch makes, so that we do not choose its strides."""

    #: Whether it may come with other strides than it must have.
    needs_restriding = False
    #: For a number, one of its type.
    example: int | float | None = None


class Input(Given):
    pass


class Call(Given):
    """A call that is left to PyTorch. Its arguments may hold Values and sizes."""

    #: Whether it may write to a tensor that exists.
    mutates = False

    def __init__(
        self,
        target: Any,
        args: Sequence[Any],
        kwargs: dict[str, Any] | None = None,
        spec: Spec | None = None,
    ) -> None:
        self.target, self.args, self.kwargs = target, list(args), kwargs or {}
        super().__init__(tree_leaves((self.args, self.kwargs)), spec)


class HostScalar(Call):
    """A CPU tensor of rank 0 beside CUDA tensors. Rules see a tensor, and the kernel a number."""

    def __init__(self, tensor: Value, device: Any) -> None:
        super().__init__(torch.Tensor.item, [tensor], spec=Spec((), (), tensor.dtype, device))
        self.example = 1.0 if tensor.dtype.is_floating_point else 1


class Number(Given):
    """A size, as a run-time number of a kernel. So one kernel serves layers of every size."""

    example = 1

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.size = size


class View(Value):
    """Its `method` is "reshape", "expand" or "permute", with the `order` of dimensions."""

    #: The operator that it was written as, with its other arguments.
    written: tuple[Any, Sequence[Any]] | None = None

    def __init__(self, method: str, source: Value, shape: Shape, order: Sequence[int] = ()) -> None:
        super().__init__([source])
        self.method, self.source, self.order = method, source, tuple(order)
        self.shape, self.dtype, self.device = tuple(shape), source.dtype, source.device


def base_of(value: Value) -> Value:
    while isinstance(value, View):
        value = value.source
    return value


class Computed(Value):
    """A tensor that a kernel of ours computes, and rounds to its dtype."""

    #: An input whose memory it takes, as in `x.mul_(2)`.
    stored_over: Value | None = None

    def __init__(self, formula: Formula, arguments: Sequence[Any], dtype: Any) -> None:
        super().__init__(arguments)
        self.formula, self.arguments, self.dtype = formula, arguments, dtype
        self.tensors = [operand for operand in self.operands if operand.is_tensor]
        self.device = self.tensors[0].device


class Map(Computed):
    """An elementwise formula of arguments that broadcast. Constants are passed as they are."""

    def __init__(self, formula: Formula, arguments: Sequence[Any], dtype: Any) -> None:
        super().__init__(formula, arguments, dtype)
        shape = [1] * max(tensor.rank for tensor in self.tensors)
        for tensor in self.tensors:
            for dim, extent in enumerate(tensor.shape, len(shape) - tensor.rank):
                if shape[dim] == 1:
                    shape[dim] = extent
                elif extent != 1 and not is_same(shape[dim], extent):
                    raise Refusal("its extents are not known to broadcast")
        self.shape = tuple(shape)


class Reduce(Computed):
    """`formula(x, axes, True)`, which keeps the dimensions. None of them is of extent 1."""

    #: Whether the formula takes just one axis.
    needs_one_axis = False

    def __init__(self, formula: Formula, x: Value, dims: Sequence[int], dtype: Any) -> None:
        super().__init__(formula, [x], dtype)
        self.dims = dims
        self.shape = tuple(1 if dim in dims else extent for dim, extent in enumerate(x.shape))


class Along(Reduce):
    """As Reduce, but its formula gives the whole shape back, as a softmax does."""

    def __init__(self, formula: Formula, x: Value, dims: Sequence[int], dtype: Any) -> None:
        super().__init__(formula, x, dims, dtype)
        self.shape = x.shape


class HandWritten(Computed):
    """One of the library's hand-written nodes. Its operands are in memory, and the Maps after it
    are done in its stores. If it has several results, Maps pick them straight after it."""

    def __init__(
        self, formula: Formula, arguments: Sequence[Value], shape: Shape, dtype: Any
    ) -> None:
        super().__init__(formula, arguments, dtype)
        self.shape = shape


class Product(HandWritten):
    """Of [..., M, K] and [..., K, N]."""


def converted(traced: Any, dtype: Any) -> Any:
    """As eager converts: a float that a small integer type cannot hold wraps."""
    cast = OPERATORS["cast"]
    if dtype in (torch.uint8, torch.int8, torch.int16) and is_float(str(traced.dtype)):
        traced = cast(traced, "i64")
    return cast(traced, DTYPES[dtype])


def widened(dtype: Any) -> Any:
    """What a dtype is computed in."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def cast(x: Value, dtype: Any) -> Map:
    return Map(lambda traced: traced, [x], dtype)


def in_dtype(dtype: Any, formula: Formula, *arguments: Any, result: Any = None) -> Map:
    """A Map whose tensors are first converted to one dtype."""
    is_other = [isinstance(x, Value) and x.dtype not in (None, dtype) for x in arguments]

    def on_converted(*given: Any) -> Any:
        pairs = zip(given, is_other, strict=True)
        return formula(*(converted(x, dtype) if converts else x for x, converts in pairs))

    return Map(on_converted, arguments, result or dtype)


def wide(formula: Formula, first: Value, *others: Any) -> Map:
    """A Map in f32, or in f64 if its first tensor is."""
    if not first.dtype.is_floating_point:
        raise Refusal("it is taken for floats alone")
    return in_dtype(widened(first.dtype), formula, first, *others)


def reshape(x: Value, shape: Sequence[Size]) -> Value:
    if is_same_shape(x.shape, shape):
        return x
    if not is_same(count_of(x.shape), count_of(shape)):
        raise Refusal("its extents are not known to agree")
    return View("reshape", x, tuple(shape))


def dims_of(x: Value, dims: int | Iterable[int] | None) -> list[int]:
    """Counted from 0. None and an empty list stand for all."""
    listed = [dims] if isinstance(dims, int) else list(dims or range(x.rank))
    return sorted(dim % x.rank for dim in listed) if x.rank else []


def reduce(name: str, x: Value, dims: Iterable[int], dtype: Any = None) -> Value:
    """By one of the library's reductions, which must leave a single element as it is."""
    dtype = dtype or widened(x.dtype)
    long_dims = [dim for dim in dims if x.shape[dim] != 1]
    if not long_dims:
        return cast(x, dtype)
    return Reduce(OPERATORS[name], x, long_dims, dtype)


def count_along(x: Value, dims: Iterable[int]) -> Number:
    return Number(count_of(x.shape[dim] for dim in dims))
