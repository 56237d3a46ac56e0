"""Traces a region into a tiledag program, and says how to view each of its tensors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..._core import Error
from ..._functions._operator import OPERATORS
from ..._tracing._trace import Trace
from .._lowering import name_of
from .._sizes import Shape
from .._values import (
    DTYPES,
    Given,
    HandWritten,
    HostScalar,
    Product,
    Reduce,
    Value,
    base_of,
    converted,
)
from ._axes import Axis, Frame, final_axes, new_frame
from ._regions import Member, Region

_MOST_NAMED = 4


class UnfitOperators(Exception):
    """The library has refused what these FX nodes were lowered to."""

    def __init__(self, nodes: Sequence[Any], error: Error) -> None:
        super().__init__(str(error))
        self.nodes = nodes


@dataclass(frozen=True)
class Operand:
    """A tensor, reshaped and then permuted. With no value, it is a True that is expanded."""

    value: Value | None
    shape: Shape
    order: tuple[int, ...] = ()


def _laid_along(value: Value, frame: Frame, axes: Sequence[Axis], rank: int = 0) -> Operand:
    """Leading axes along which it does not vary are left out, down to `rank`."""
    own = list(final_axes(frame))
    skipped = 0
    while len(axes) - skipped > rank and axes[skipped] not in own:
        skipped += 1
    axes = axes[skipped:]
    if [axis for axis in axes if axis in own] == own:
        return Operand(value, tuple(axis.extent if axis in own else 1 for axis in axes))
    listed = own + [axis for axis in axes if axis not in own]
    shape = tuple(axis.extent if axis in own else 1 for axis in listed)
    return Operand(value, shape, tuple(map(listed.index, axes)))


def _axes_of(region: Region) -> list[Axis]:
    if region.node_axes is not None:
        return list(final_axes(region.node_axes))
    frames = sorted((list(final_axes(frame)) for frame in region.frames), key=len, reverse=True)
    others = {axis: None for frame in frames for axis in frame if axis not in frames[0]}
    return [*others, *frames[0]]


class Kernel:
    def __init__(self, region: Region) -> None:
        self.inputs: list[Operand] = []
        operands = {x: None for member in region.members for x in member.value.operands}
        self.numbers = [x for x in operands if not x.is_tensor or isinstance(x, HostScalar)]
        self.outputs: list[Operand] = []
        self._axes = _axes_of(region)
        self._traced: dict[object, Any] = {}
        #: The axes along which each traced member has its full extent.
        self._spans: dict[Value, set[Axis]] = {}

        names = list(dict.fromkeys(name_of(node).strip("_") for node in region.nodes()))
        suspects = region.nodes()
        try:
            with Trace("_".join(names[:_MOST_NAMED])) as self._trace:
                for place, number in enumerate(self.numbers):
                    assert isinstance(number, Given)
                    self._traced[number] = self._trace.number(f"n{place}", number.example)
                for member in region.members:
                    suspects = [member.value.origin]
                    self._traced[member.value] = self._compute(member)
                suspects = region.nodes()
                stored = [member for member in region.members if member.value in region.wanted]
                self.program = self._trace.finish([self._store(member) for member in stored])
        except Error as error:
            raise UnfitOperators(suspects, error) from None

    def _load(self, operand: Operand) -> Any:
        if operand not in self._traced:
            dtype = DTYPES[operand.value.dtype] if operand.value else "boolean"
            name = f"x{len(self.inputs)}"
            self._traced[operand] = self._trace.input(name, dtype, len(operand.shape))
            self.inputs.append(operand)
        return self._traced[operand]

    def _spread(self, traced: Any, span: set[Axis], frame: Frame) -> Any:
        """Gives it the whole of its frame. An expanded member may lack some of that."""
        missing = set(final_axes(frame)) - span
        if not missing:
            return traced
        shape = tuple(axis.extent if axis in missing else 1 for axis in self._axes)
        return OPERATORS["where"](self._load(Operand(None, shape)), traced, traced)

    def _compute(self, member: Member) -> Any:
        value = member.value
        if isinstance(value, HandWritten):
            self._spans[value] = set(self._axes)
            return value.formula(*map(self._load, self._node_operands(member)))

        tensors, span = [], set()
        for tensor, (frame, is_read) in zip(value.tensors, member.operands, strict=True):
            if isinstance(tensor, HostScalar):
                tensors.append(converted(self._traced[tensor], tensor.dtype))
            elif is_read:
                tensors.append(self._load(_laid_along(tensor, frame, self._axes)))
                span |= set(final_axes(frame))
            else:
                tensors.append(self._traced[base_of(tensor)])
                span |= self._spans[base_of(tensor)]

        if isinstance(value, Reduce):
            frame = member.operands[0][0]
            reduced = final_axes(frame[dim] for dim in value.dims)
            places = sorted(self._axes.index(axis) - len(self._axes) for axis in reduced)
            result = value.formula(self._spread(tensors[0], span, frame), places, True)
            span = set(final_axes(member.frame))
        else:
            arguments = [
                x
                if not isinstance(x, Value)
                else tensors.pop(0)
                if x.is_tensor
                else self._traced[x]
                for x in value.arguments
            ]
            result = value.formula(*arguments)
        self._spans[value] = span
        return converted(result, value.dtype)

    def _node_operands(self, member: Member) -> list[Operand]:
        if not isinstance(member.value, Product):
            return [Operand(tensor, tensor.shape) for tensor in member.value.tensors]
        x, y = member.value.tensors
        *batch, rows, columns = member.frame
        (depth,) = new_frame(x.shape[-1:])
        inner = depth or Axis(1)
        return [
            _laid_along(x, (*batch, rows, depth), [*self._axes[:-1], inner], 2),
            _laid_along(y, (*batch, depth, columns), [*self._axes[:-2], inner, self._axes[-1]], 2),
        ]

    def _store(self, member: Member) -> Any:
        value = member.value
        traced = self._spread(self._traced[value], self._spans[value], member.frame)
        traced = converted(traced, value.dtype)
        self.outputs.append(_laid_along(value, member.frame, self._axes, traced.ndim))
        return traced
