"""Cuts a graph's Computed values into regions, each of which becomes one tiledag graph.

Values are taken in order, and each joins the regions of its operands if it can. A region is closed
once anything outside uses it. So nothing depends on an open region, merging never makes a cycle,
and a region can run where its last value stood.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from .._lowering import MOST_DIMS, Graph
from .._sizes import Size, count_of, quotient
from .._values import Call, Computed, HandWritten, Product, Reduce, Value, View, base_of
from ._axes import Axis, Frame, Matching, final_axes, new_frame, repeats_an_axis

# With room for the operands of one more value, below the library's limits.
_MOST_TENSORS = 48
_MOST_VALUES = 400


@dataclass
class Member:
    value: Computed
    frame: Frame
    #: For each of the value's tensors: its frame, and whether it is read from memory.
    operands: list[tuple[Frame, bool]]


@dataclass(eq=False)
class Region:
    members: list[Member] = field(default_factory=list)
    #: Of the members and of their operands.
    frames: dict[Frame, None] = field(default_factory=dict)
    #: The frames in which each tensor is read from memory.
    reads: dict[Value, list[Frame]] = field(default_factory=dict)
    #: The members with uses that are not in the region. In the end, they are its outputs.
    wanted: set[Value] = field(default_factory=set)
    #: The count of elements in its largest value.
    size: Size = 1
    has_reduction: bool = False
    #: If it has a hand-written node, an axis for each of that node's dimensions.
    node_axes: list[Axis] | None = None
    is_open: bool = True

    @property
    def tensor_count(self) -> int:
        return sum(map(len, self.reads.values())) + len(self.wanted)

    def nodes(self) -> list[Any]:
        """The FX nodes that it computes."""
        return list(dict.fromkeys(member.value.origin for member in self.members))


def cut_into_regions(graph: Graph) -> list[Region]:
    return _Cutter(graph).regions()


def _tensors_read_by(value: Value) -> list[Value]:
    return [] if isinstance(value, View) else value.operands


class _Cutter:
    def __init__(self, graph: Graph) -> None:
        self._region_of: dict[Value, Region] = {}
        self._frame_of: dict[Value, Frame] = {}
        uses = [operand for value in graph.values for operand in _tensors_read_by(value)]
        uses += [output for output in graph.outputs if isinstance(output, Value)]
        self._uses_left = Counter(map(base_of, uses))
        self._reduced = {base_of(v.tensors[0]) for v in graph.values if isinstance(v, Reduce)}

        for value in graph.values:
            if isinstance(value, HandWritten):
                self._close(value.operands)
                self._start_at_node(value)
            elif isinstance(value, Computed):
                while (misfit := self._try_to_join(value)) is not None:
                    misfit.is_open = False
            elif isinstance(value, Call):
                self._close(self._region_of if value.mutates else value.operands)

    def regions(self) -> list[Region]:
        return list(dict.fromkeys(self._region_of.values()))

    def _open_region(self, value: Value) -> Region | None:
        region = self._region_of.get(base_of(value))
        return region if region and region.is_open else None

    def _close(self, values: Iterable[Value]) -> None:
        for region in filter(None, map(self._open_region, values)):
            region.is_open = False

    def _start_at_node(self, value: HandWritten) -> None:
        # Rows and batches of a product can be split, since it broadcasts its batches.
        loose = value.rank - 1 if isinstance(value, Product) else 0
        axes = [Axis(extent, dim >= loose) for dim, extent in enumerate(value.shape)]
        frame = tuple(None if axis.extent == 1 else axis for axis in axes)
        region = Region(size=count_of(value.shape), node_axes=axes, frames={frame: None})
        self._add(region, Member(value, frame, []))

    def _add(self, region: Region, member: Member) -> None:
        region.members.append(member)
        region.wanted.add(member.value)
        self._region_of[member.value] = region
        self._frame_of[member.value] = member.frame

    def _seen_through_views(self, value: Value, matching: Matching) -> Frame | None:
        if not isinstance(value, View):
            return self._frame_of[value]
        source = self._seen_through_views(value.source, matching)
        if source is None:
            return None
        if value.method == "permute":
            return tuple(source[dim] for dim in value.order)
        frame = new_frame(value.shape)
        if value.method == "expand":
            padded = (None,) * (len(frame) - len(source)) + source
            return tuple(old or new for old, new in zip(padded, frame, strict=True))
        return frame if matching.match(source, frame) else None

    def _misfit(self, value: Computed, regions: list[Region], size: Size) -> Region | None:
        """A region that would be slower, or too large, for taking the value."""
        for region in regions:
            # Its values would be computed again for each element that they are broadcast to.
            if quotient(region.size, size) is None:
                return region
        with_nodes = [region for region in regions if region.node_axes is not None]
        reduces = isinstance(value, Reduce) or any(region.has_reduction for region in regions)
        if value in self._reduced:
            # Such as x * x in a norm: x is stored anyway, so the reduction's kernel can square it.
            members = [base_of(x) for x in value.tensors if self._open_region(x) in with_nodes]
            # A node with several results is never stored itself.
            stored = [x for x in members if not isinstance(x, HandWritten)]
            reduces |= any(self._uses_left[x] > stored.count(x) for x in stored)
        if len(with_nodes) > (0 if reduces else 1):
            return min(with_nodes, key=lambda region: region.members[-1].value.serial)
        if (
            sum(region.tensor_count for region in regions) > _MOST_TENSORS
            or sum(len(region.members) for region in regions) > _MOST_VALUES
        ):
            return max(regions, key=lambda region: len(region.members))
        return None

    def _try_to_join(self, value: Computed) -> Region | None:
        """Puts the value in one region with all its operands that are in open ones. If it cannot,
        it changes nothing, and gives a region that stands in the way."""
        sources = [self._open_region(tensor) for tensor in value.tensors]
        regions = list(dict.fromkeys(filter(None, sources)))
        shape = value.tensors[0].shape if isinstance(value, Reduce) else value.shape
        size = count_of(shape)
        if misfit := self._misfit(value, regions, size):
            return misfit

        matching = Matching()
        loops = new_frame(shape)
        operands = []
        for tensor, source in zip(value.tensors, sources, strict=True):
            aligned = zip(loops[len(loops) - tensor.rank :], tensor.shape, strict=True)
            frame = tuple(None if extent == 1 else axis for axis, extent in aligned)
            operands.append((frame, source is None))
            if source is None:
                continue
            seen = self._seen_through_views(tensor, matching)
            if seen is None or not _match_dimensions(matching, seen, frame):
                matching.undo()
                return source

        frames = {frame: None for region in regions for frame in region.frames} | {loops: None}
        if not _are_valid(frames) or not _keeps_one_axis(value, loops):
            matching.undo()
            return regions[0]

        region = self._merged(regions, size)
        region.frames = _distinct(frames)
        for tensor, (frame, is_read) in zip(value.tensors, operands, strict=True):
            if is_read:
                region.reads.setdefault(tensor, []).append(frame)
            else:
                self._use(region, base_of(tensor))
        _share_reads(region)
        if isinstance(value, Reduce):
            region.has_reduction = True
            loops = tuple(None if n == 1 else x for n, x in zip(value.shape, loops, strict=True))
        self._add(region, Member(value, loops, operands))
        return None

    def _use(self, region: Region, member: Value) -> None:
        self._uses_left[member] -= 1
        if self._uses_left[member] == 0:
            region.wanted.remove(member)

    def _merged(self, regions: list[Region], size: Size) -> Region:
        if not regions:
            return Region(size=size)
        kept = max(regions, key=lambda region: len(region.members))
        for other in regions:
            if other is kept:
                continue
            kept.members = sorted(kept.members + other.members, key=lambda m: m.value.serial)
            for tensor, frames in other.reads.items():
                kept.reads.setdefault(tensor, []).extend(frames)
            kept.wanted |= other.wanted
            kept.has_reduction |= other.has_reduction
            kept.node_axes = kept.node_axes or other.node_axes
            if quotient(other.size, kept.size) is not None:
                kept.size = other.size
            self._region_of |= {member.value: kept for member in other.members}
        return kept


def _match_dimensions(matching: Matching, first: Frame, second: Frame) -> bool:
    return all(matching.match((a,), (b,)) for a, b in zip(first, second, strict=True))


def _are_valid(frames: Iterable[Frame]) -> bool:
    """No value may lie twice along one axis, as x would in `x + x.T`."""
    axes = {axis for frame in frames for axis in final_axes(frame)}
    return len(axes) <= MOST_DIMS and not any(map(repeats_an_axis, frames))


def _distinct(frames: Iterable[Frame]) -> dict[Frame, None]:
    return dict.fromkeys(tuple(final_axes(frame)) for frame in frames)


def _keeps_one_axis(value: Computed, loops: Frame) -> bool:
    """If the value needs its dimension to be one axis, this also keeps it so."""
    if not (isinstance(value, Reduce) and value.needs_one_axis):
        return True
    axis, *more = final_axes([loops[value.dims[0]]])
    axis.is_whole |= not more
    return not more


def _share_reads(region: Region) -> None:
    """Lays the reads of one tensor along the same axes where that can be, so that they are one."""
    for frames in region.reads.values():
        first, others = frames[0], frames[1:]
        del frames[1:]
        for other in others:
            matching = Matching()
            is_matched = _match_dimensions(matching, first, other)
            if not is_matched or (matching.replaced and not _are_valid(region.frames)):
                matching.undo()
                frames.append(other)
