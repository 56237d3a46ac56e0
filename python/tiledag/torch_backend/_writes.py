"""Puts back in place the writes that AOTAutograd has made functional.

It turns `cache[0, 5] = k` into the calls below, each of which copies its first operand, and then
copies the last result into `cache`. Where nothing reads the old values again, each call can write
to its operand instead. Then only k is moved, since copying a tensor onto itself does nothing.

    a = copy(cache[0][5], k)
    b = select_scatter(cache[0], a, 0, 5)
    c = select_scatter(cache, b, 0, 0)
"""

import functools
import math
import operator
from collections import defaultdict
from typing import Any

import torch

from ._fuser._axes import final_axes
from ._fuser._regions import Region
from ._lowering import Graph, inferred_strides
from ._rules._hand_written import Attention
from ._rules._table import aten
from ._running._runtime import written_through
from ._sizes import dense_order, is_same, is_same_shape
from ._values import Call, Computed, HandWritten, Input, Value, View

#: Each with the view that it writes through.
_SCATTERS = {
    aten.slice_scatter.default: aten.slice.Tensor,
    aten.select_scatter.default: aten.select.int,
    aten.diagonal_scatter.default: aten.diagonal.default,
}
_NAMES = """
    copy fill zero index_put index_copy index_add index_fill index_reduce masked_scatter put scatter
    scatter_add scatter_reduce
"""
_WITH_TWINS = {getattr(aten, name): getattr(aten, f"{name}_") for name in _NAMES.split()}
# Their schemas do not say so.
_HIDDEN_VIEWS = {aten._unsafe_view, aten.unsafe_split, aten.unsafe_split_with_sizes}


def written_inputs(module: Any, has_backward: bool) -> dict[int, int]:
    """The places of the outputs that AOTAutograd copies into inputs, and those inputs' places."""
    context = torch._guards.TracingContext.try_get()
    inputs = context.fw_metadata.input_info if context and context.fw_metadata else []
    # as_strided counts from the start of the storage, where an input need not lie.
    if any("as_strided" in str(node.target) for node in module.graph.nodes) or any(
        x.mutates_metadata or x.mutates_storage_metadata for x in inputs
    ):
        return {}
    # Autograd lets no result that it tracks be copied onto itself.
    if has_backward and any(x.mutates_data and x.requires_grad for x in inputs):
        return {}
    places = {
        x.meta.get("desc"): n for n, x in enumerate(module.graph.find_nodes(op="placeholder"))
    }
    outputs = enumerate(module.graph.output_node().meta.get("desc", ()))
    return {
        place: places[each.mutated_input]
        for place, each in outputs
        if hasattr(each, "mutated_input") and each.mutated_input in places
    }


def write_in_place(
    graph: Graph, regions: list[Region], written: dict[int, int], visible_outputs: int | None
) -> None:
    """`written` is what written_inputs gives. Outputs after the visible ones are saved."""
    uses = _Uses(graph, regions)
    results = {graph.inputs[place]: graph.outputs[output] for output, place in written.items()}
    saved = [] if visible_outputs is None else graph.outputs[visible_outputs:]
    # What a backward pass needs cannot lie in an input, which may change before it runs.
    kept = {_owner(x) for x in saved if isinstance(x, Value)}
    results = {given: x for given, x in results.items() if kept.isdisjoint(_states_of(x))}
    writes = [x for x in graph.values if isinstance(x, Call) and _in_place(x)]
    chosen = [(call, nest) for call in writes if (nest := uses.nest_in_place(call, results))]
    for given, result in results.items():
        if isinstance(result, Computed) and uses.can_be_stored_over(result, given):
            result.stored_over = given
    for call, nest in chosen:
        call.needs_restriding &= call is nest[-1]
        for place in _places_of_aliases(call):
            call.args[place] = Call(aten.clone.default, [call.args[place]])
    for call, _ in chosen:
        call.target = _in_place(call)


def _in_place(value: Value) -> Any:
    """What does a call's work in its first operand, and gives that."""
    target: Any = getattr(value, "target", None)
    if target in _SCATTERS:
        return functools.partial(written_through, _SCATTERS[target])
    twins = _WITH_TWINS.get(getattr(target, "overloadpacket", None))
    return twins and getattr(twins, target._overloadname, None)


def _maker(value: Value) -> Any:
    """The call that gave it, alone or among several results."""
    is_picked = isinstance(value, Call) and value.target is operator.getitem
    return value.operands[0] if is_picked else value


def _is_aten(value: Value) -> bool:
    return isinstance(value, Call) and getattr(value.target, "namespace", None) == "aten"


def _viewed(value: Value) -> Value | None:
    call = _maker(value)
    if isinstance(value, View):
        return value.source
    if _is_aten(call) and (call.target.is_view or call.target.overloadpacket in _HIDDEN_VIEWS):
        return call.operands[0]  # type: ignore[no-any-return]
    return None


def _owner(value: Value) -> Value:
    while source := _viewed(value):
        value = source
    return value


def _places_of_aliases(call: Call) -> list[int]:
    """Of the other arguments that lie in the memory of the first, as in `x[0] = x[1]`."""
    owners = [isinstance(x, Value) and _owner(x) for x in call.args]
    return [place for place, owner in enumerate(owners) if place and owner is owners[0]]


def _whole(value: Value) -> Value:
    """Goes back through the views that have each element once."""
    while isinstance(value, View) and value.method != "expand":
        value = value.source
    return value


def _path(value: Value) -> list[Any]:
    """Its owner, and the views that lead from there to it."""
    source = _viewed(value)
    return [*_path(source), (value.origin.target, value.origin.args[1:])] if source else [value]


def _states_of(result: Value) -> list[Value]:
    """It, and what it was before each of the writes that made it."""
    states = [_whole(result)]
    while _in_place(states[-1]):
        states.append(_whole(states[-1].operands[0]))
    return states


class _Uses:
    """Who reads each tensor's memory, through any views, and when."""

    def __init__(self, graph: Graph, regions: list[Region]) -> None:
        self._regions: dict[Value, Region] = {
            member.value: region for region in regions for member in region.members
        }
        #: For each owner: the time, the reader, and what it reads. None stands for the caller.
        self._uses: dict[Value, list[tuple[float, Value | None, Value]]] = defaultdict(list)
        for value in graph.values:
            if _viewed(value) is None and _maker(value) is value:
                # A foreign operator may keep its operand, as a collective does until it is awaited.
                is_known = _is_aten(value) or isinstance(value, Computed | Attention)
                for operand in value.operands:
                    time = self._time(value) if is_known else math.inf
                    self._uses[_owner(operand)].append((time, value, operand))
        for output in graph.outputs:
            if isinstance(output, Value):
                self._uses[_owner(output)].append((math.inf, None, output))

    def _time(self, value: Value) -> int:
        region = self._regions.get(value)
        return (region.members[-1].value if region else value).serial

    def _from(self, start: Value, owner: Value) -> list[tuple[Any, Value]]:
        return [use[1:] for use in self._uses[owner] if use[0] >= self._time(start)]

    def _scatter_of(self, call: Call) -> Call | None:
        """Its only reader, if that puts it back where its first operand lies."""
        match self._uses[call]:
            case [(_, Call() as reader, read)] if reader.target in _SCATTERS and read is call:
                view = _SCATTERS[reader.target], reader.origin.args[2:]
                if _path(call.args[0]) == [*_path(reader.args[0]), view]:
                    return reader
        return None

    def nest_in_place(self, call: Call, results: dict[Input, Any]) -> list[Call]:
        """The call and the scatters around it, if it may write to its first operand."""
        nest = [call]
        while scatter := self._scatter_of(nest[-1]):
            nest.append(scatter)
        outermost, whole = nest[-1], nest[-1].args[0]
        owner, strides = _whole(whole), inferred_strides(whole)
        if not (strides is not None and outermost.is_tensor and owner is _owner(owner)):
            return []
        if isinstance(owner, Input):
            result = results.get(owner)
            is_ours = result and outermost in _states_of(result) and _lie_alike(result, owner)
        else:
            is_ours = isinstance(owner, Computed) or _is_aten(_maker(owner))
            is_ours = is_ours and dense_order(whole.shape, strides) is not None
        # Its own aliases are copied first.
        readers = [call] * len(_places_of_aliases(call)) + nest
        is_last_read = [reader for reader, _ in self._from(call, owner)] == readers
        return nest if is_ours and is_last_read and _lie_alike(outermost, whole) else []

    def can_be_stored_over(self, result: Computed, given: Input) -> bool:
        """Whether its kernel is the input's last reader, and reads each element where it writes."""
        region = self._regions[result]
        (frame,) = (member.frame for member in region.members if member.value is result)
        frames = {tuple(final_axes(each)) for each in (frame, *region.reads.get(given, ()))}
        return (
            _lie_alike(result, given)
            and len(frames) == 1
            and not any(_in_place(reader) for _, reader, _ in self._uses[given] if reader)
            and all(
                self._regions.get(reader) is region
                and read is given
                and not isinstance(reader, HandWritten)
                for reader, read in self._from(result, given)
            )
        )


def _lie_alike(a: Value, b: Value) -> bool:
    first, second = (x.strides or inferred_strides(x) for x in (a, b))
    if first is None or second is None or not is_same_shape(a.shape, b.shape) or a.dtype != b.dtype:
        return False
    return all(n == 1 or is_same(x, y) for n, x, y in zip(a.shape, first, second, strict=True))
