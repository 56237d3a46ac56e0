"""Chooses the tensors whose strides need not be eager's, and those whose strides are enforced.

Convolutions on the CPU are faster on channels-last tensors, and our kernels take any strides. So a
tensor that only those two see is made channels-last.
"""

import operator
from collections import defaultdict
from typing import Any

import torch

from ._lowering import Graph
from ._rules._table import aten
from ._running._runtime import channels_last
from ._sizes import dense_strides, symbols_of
from ._values import Call, Computed, Given, Value, View

# Each with the count of its leading arguments that are images or filters.
_CONVOLUTIONS = {aten.convolution.default: 2, aten.convolution_backward.default: 3}


def _suits_channels_last(node: Any) -> bool:
    if node is None or node.target not in _CONVOLUTIONS:
        return False
    examples = [operand.meta.get("val") for operand in node.args[: _CONVOLUTIONS[node.target]]]
    is_transposed = node.args[6 if node.target is aten.convolution.default else 7]
    return not is_transposed and all(
        isinstance(x, torch.Tensor)
        and (x.dim(), x.device.type, x.layout) == (4, "cpu", torch.strided)
        and x.dtype in (torch.float32, torch.bfloat16, torch.float16)
        for x in examples
    )


def takes_channels_last(graph: Any, is_wanted: bool | None, is_training: bool) -> bool:
    if is_wanted is None:
        has_onednn = torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled
        # With AVX2, oneDNN's gradients of filters lose more than the other passes gain.
        is_avx2 = torch.backends.cpu.get_cpu_capability() == "AVX2"
        is_wanted = has_onednn and not (is_training and is_avx2)
    return is_wanted and any(map(_suits_channels_last, graph.nodes))


def _pin(value: Any) -> None:
    while isinstance(value, Value):
        value.is_pinned = True
        value = value.source if isinstance(value, View) else None


def choose_layouts(
    graph: Graph, visible_outputs: int | None, is_channels_last: bool, is_backward: bool
) -> None:
    """Outputs after the visible ones go to a backward graph, which takes either layout."""
    calls = [value for value in graph.values if isinstance(value, Call)]
    convolutions = {call for call in calls if is_channels_last and _can_move(graph, call)}
    for place, output in enumerate(graph.outputs):
        if visible_outputs is None or place < visible_outputs or isinstance(output, View):
            _pin(output)
    for call in calls:
        if call not in convolutions:
            for operand in call.operands:
                _pin(operand)

    # The graph's views, and the copies that it leaves out, rest on inferred strides. But an
    # operator may give others, and so may one whose result the forward graph saved.
    unsure: list[Given] = [call for call in calls if not _is_view_or_number(call)]
    for value in unsure + (graph.inputs if is_backward else []):
        value.needs_restriding = value.is_pinned and 0 not in (value.strides or [0])
    if not is_channels_last:
        return

    picked = [c for c in calls if c.target is operator.getitem and c.args[0] in convolutions]
    seeds = [*convolutions, *picked, *(x for call in convolutions for x in call.operands)]
    for image in _images_joined_to(graph, seeds):
        if isinstance(image, Computed) and not image.is_pinned:
            image.strides = dense_strides(image.shape, (0, 2, 3, 1))
    for call in convolutions:
        count = _CONVOLUTIONS[call.target]
        call.args[:count] = [Call(channels_last, [operand]) for operand in call.args[:count]]


def _is_view_or_number(call: Call) -> bool:
    """A view's strides follow from those of its source, which is pinned."""
    maker = call.args[0] if call.target is operator.getitem else call
    return not call.is_tensor or bool(getattr(getattr(maker, "target", None), "is_view", False))


def _is_static(graph: Graph, value: Value) -> bool:
    """Whether its strides follow from the inputs' sizes."""
    return symbols_of(value.strides or ()) <= graph.symbols.keys()


def _can_move(graph: Graph, call: Call) -> bool:
    return (
        call.target in _CONVOLUTIONS
        and _suits_channels_last(call.origin)
        and all(_is_static(graph, value) for value in (call, *call.operands))
    )


def _images_joined_to(graph: Graph, seeds: list[Value]) -> set[Value]:
    """The values of rank 4 that our kernels connect with the seeds."""
    neighbours: dict[Value, list[Value]] = defaultdict(list)
    for value in graph.values:
        if isinstance(value, Computed):
            for operand in value.tensors:
                neighbours[value].append(operand)
                neighbours[operand].append(value)
    found = set()
    while seeds:
        value = seeds.pop()
        if value.rank == 4 and value not in found:
            found.add(value)
            seeds += neighbours[value]
    return found
