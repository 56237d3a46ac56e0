"""Chooses the tensors whose strides need not be eager's, and those whose strides are enforced.

Convolutions on the CPU are faster on channels-last tensors, and our kernels take any strides. So a
tensor that only those two see is made channels-last, if that spares more than it costs.
"""

import math
import operator
from collections import defaultdict
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves

from ._lowering import Graph, inferred_strides
from ._rules._table import aten
from ._running._runtime import channels_last
from ._sizes import dense_strides, symbols_of
from ._values import Call, Computed, Given, Value, View

# Each with the count of its leading arguments that are images or filters.
_CONVOLUTIONS = {aten.convolution.default: 2, aten.convolution_backward.default: 3}
#: Of our transposing, as a share of oneDNN's that it spares.
_MOST_COST = 0.6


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


def takes_channels_last(graph: Graph, visible_outputs: int | None, is_training: bool) -> bool:
    """Whether that transposes clearly fewer elements than eager's layouts do.

    oneDNN itself transposes a row-major image on its way in, and the result on its way out. We are
    spared that, but must transpose where a tensor comes from PyTorch or the caller, or goes to
    them. So a lone convolution keeps its layout, and a chain of them does not.
    """
    # With AVX2, oneDNN's gradients of filters lose more than the other passes gain.
    if is_training and torch.backends.cpu.get_cpu_capability() == "AVX2":
        return False
    convolutions = _movable(graph)
    pinned = _pinned(graph, visible_outputs, convolutions)
    images = _images_joined_to(graph, [x for call in convolutions for x in (call, call.args[0])])
    ours = {x for x in images if isinstance(x, Computed) or x in convolutions} - pinned
    viewed = {x.source for x in graph.values if isinstance(x, View)}
    borders = [x for x in images if (x not in ours or x in viewed) and not _is_channels_last(x)]
    cost = sum(math.prod(_example_shape(graph, x)) for x in borders)
    gain = sum(_gain(graph, call, is_training) for call in convolutions)
    return cost < _MOST_COST * gain


def _gain(graph: Graph, convolution: Call, is_training: bool) -> float:
    """In transposed elements."""
    if convolution.target is not aten.convolution.default or _is_channels_last(convolution):
        return 0
    image, filters = (_example_shape(graph, x) for x in convolution.args[:2])
    # oneDNN reads a row-major image of up to 3 channels as it is.
    if image[1] <= 3 or not _goes_to_onednn(convolution, image, filters):
        return 0
    moved = math.prod(image) + math.prod(_example_shape(graph, convolution))
    if not is_training:
        return moved
    # Row-major, the gradient of large depthwise filters takes a path that is 3 to 8 times slower.
    if filters[1] == 1 and filters[3] > 3:
        return 4 * moved
    return moved - math.prod(filters) / 2


def _goes_to_onednn(convolution: Call, image: list[int], filters: list[int]) -> bool:
    """PyTorch has its own loops for small images, and on one thread for most 1 x 1 filters."""
    window = convolution.origin.args[3:]
    if any(isinstance(x, torch.fx.Node) for x in tree_leaves(window)):
        return False
    how = {"dtype": convolution.dtype, "device": convolution.device}
    with _disable_current_modes():
        tensors = [torch.empty((), **how).expand(shape) for shape in (image, filters)]
        backend = torch._C._select_conv_backend(*tensors, None, *window)
    return bool(backend == torch._C._ConvBackend.Mkldnn)


def _example_shape(graph: Graph, value: Value) -> list[int]:
    """Dynamic sizes count as they are in the call that is being compiled."""
    examples = {x: graph.examples.get(x, 1) for x in symbols_of(value.shape)}
    return [x if type(x) is int else int(x.subs(examples)) for x in value.shape]


def _is_channels_last(image: Value) -> bool:
    strides = image.strides or (inferred_strides(image) if isinstance(image, View) else None)
    return image.shape[1] == 1 or image.shape[2:] == (1, 1) or bool(strides and strides[1] == 1)


def _movable(graph: Graph) -> set[Call]:
    return {x for x in graph.values if isinstance(x, Call) and _can_move(graph, x)}


def _pinned(graph: Graph, visible_outputs: int | None, convolutions: set[Call]) -> set[Value]:
    """Outputs after the visible ones go to a backward graph, which takes either layout."""
    seen = [
        output
        for place, output in enumerate(graph.outputs)
        if visible_outputs is None or place < visible_outputs or isinstance(output, View)
    ]
    for value in graph.values:
        if isinstance(value, Call) and value not in convolutions:
            seen += value.operands
    pinned: set[Value] = set()
    for value in seen:
        while isinstance(value, View):
            pinned.add(value)
            value = value.source
        if isinstance(value, Value):
            pinned.add(value)
    return pinned


def choose_layouts(
    graph: Graph, visible_outputs: int | None, is_channels_last: bool, is_backward: bool
) -> None:
    calls = [value for value in graph.values if isinstance(value, Call)]
    convolutions = _movable(graph) if is_channels_last else set()
    for value in _pinned(graph, visible_outputs, convolutions):
        value.is_pinned = True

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
