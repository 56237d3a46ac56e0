"""The axes of a region's kernel.

A tiledag graph only broadcasts: it cannot reshape or permute. So all values of a region are laid
along one set of axes, and a view merely regroups them. Where a reshape divides a dimension, its
axis is split for the whole region, which for the tensors in memory is a free view.
"""

from collections.abc import Iterable, Iterator

from .._sizes import Size, is_same, quotient


class Axis:
    __slots__ = ("extent", "is_whole", "parts")

    def __init__(self, extent: Size, is_whole: bool = False) -> None:
        self.extent = extent
        #: Whether it must not be split.
        self.is_whole = is_whole
        #: The axes that have replaced it, from the outermost.
        self.parts: tuple[Axis, ...] = ()


#: An axis for each of a value's dimensions, or None for one of extent 1.
Frame = tuple[Axis | None, ...]


def new_frame(shape: Iterable[Size]) -> Frame:
    return tuple(None if extent == 1 else Axis(extent) for extent in shape)


def final_axes(axes: Iterable[Axis | None]) -> Iterator[Axis]:
    for axis in axes:
        if axis and axis.parts:
            yield from final_axes(axis.parts)
        elif axis:
            yield axis


def repeats_an_axis(frame: Frame) -> bool:
    axes = list(final_axes(frame))
    return len(set(axes)) < len(axes)


def _pop(stack: list[Axis]) -> Axis | None:
    while stack and stack[-1].parts:
        stack += reversed(stack.pop().parts)
    return stack.pop() if stack else None


class Matching:
    """Replacements of axes, which can be undone."""

    def __init__(self) -> None:
        self.replaced: list[Axis] = []

    def undo(self, keep: int = 0) -> None:
        while len(self.replaced) > keep:
            self.replaced.pop().parts = ()

    def match(self, first: Frame, second: Frame) -> bool:
        """Makes two runs of axes the same, if there is a way to split both."""
        stacks = [[axis for axis in reversed(frame) if axis] for frame in (first, second)]
        while True:
            a, b = _pop(stacks[0]), _pop(stacks[1])
            if a is None or b is None:
                return a is b
            if a is b:
                continue
            if is_same(a.extent, b.extent):
                old, new = (a, b) if b.is_whole else (b, a)
                self._replace(old, new)
            elif not (self._split(a, b, stacks[0]) or self._split(b, a, stacks[1])):
                return False

    def _split(self, axis: Axis, outer: Axis, stack: list[Axis]) -> bool:
        inner_extent = quotient(axis.extent, outer.extent)
        if inner_extent is None or axis.is_whole:
            return False
        stack.append(Axis(inner_extent))
        self._replace(axis, outer, stack[-1])
        return True

    def _replace(self, axis: Axis, *parts: Axis) -> None:
        axis.parts = parts
        self.replaced.append(axis)
