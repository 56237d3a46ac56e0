"""Keeps whole the operators that tracing would take apart, so that eager's kernels run them.

While it traces, PyTorch replaces some operators by decompositions in Python, which are meant for a
compiler that fuses indexing. `F.interpolate` would be a gather for each corner of each pixel.
"""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from torch._C import DispatchKey
from torch._decomp.decompositions import upsample_compute_output_size
from torch._prims_common import suggest_memory_format

from ._rules._table import aten
from ._sizes import size_of

UPSAMPLINGS = """
    upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d
    _upsample_nearest_exact2d _upsample_nearest_exact3d upsample_linear1d upsample_bilinear2d
    upsample_trilinear3d upsample_bicubic2d
"""
#: The keys under which a decomposition runs before autograd sees the operator.
_EARLY = (DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd)
#: For each key, a kernel in Python, or None for eager's.
Kernels = dict[Any, Callable[..., Any] | None]


def _upsampled(overload: Any, x: Any, size: Any, *more: Any) -> Any:
    """What eager's overload `vec` does, but for dynamic sizes too."""
    *options, factors = more
    size = upsample_compute_output_size(x.shape, size, factors)
    return overload(x, size, *options, *(factors or [None] * len(size)))


def _upsampling_gradient(g: Any, size: Any, input_shape: Any, *_: Any) -> Any:
    return g.new_empty(input_shape).to(memory_format=suggest_memory_format(g))


def _dropout(x: Any, p: float, is_training: bool | None) -> Any:
    """The decomposition copies what eager passes on."""
    return aten.native_dropout(x, p, is_training)[0] if is_training and p != 0 else x


@functools.cache
def _replacements() -> dict[Any, Kernels]:
    table: dict[Any, Kernels] = {
        aten.dropout.default: dict.fromkeys(_EARLY, _dropout),
        aten.hardshrink.default: dict.fromkeys(_EARLY),
        aten.softshrink.default: dict.fromkeys(_EARLY),
        aten.multilabel_margin_loss_forward.default: dict.fromkeys(_EARLY),
        aten.multilabel_margin_loss_backward.default: {
            DispatchKey.Meta: lambda g, x, *_: x.new_empty(x.shape)
        },
    }
    for name in UPSAMPLINGS.split():
        packet = getattr(aten, name)
        table[packet.default] = dict.fromkeys(_EARLY)
        table[packet.vec] = dict.fromkeys(_EARLY, functools.partial(_upsampled, packet.default))
        # Eager's own inference of the shape takes no dynamic sizes.
        table[getattr(aten, f"{name}_backward").default] = {DispatchKey.Meta: _upsampling_gradient}
    return table


@contextlib.contextmanager
def eager_kernels() -> Iterator[None]:
    """Only tracing reads the tables that this changes, and Dynamo traces one graph at a time."""
    before = {overload: overload.py_kernels.copy() for overload in _replacements()}
    try:
        for overload, kernels in _replacements().items():
            merged = before[overload] | kernels
            _install(overload, {key: kernel for key, kernel in merged.items() if kernel})
        yield
    finally:
        for overload, kernels in before.items():
            _install(overload, kernels)


def _install(overload: Any, kernels: Kernels) -> None:
    overload.py_kernels.clear()
    overload.py_kernels.update(kernels)
    overload._dispatch_cache.clear()


def restore_max_pool1d(graph: Any) -> None:
    """Where no index is needed, eager has a kernel for contiguous rows that is often faster than
    ours. A trace shows `max_pool2d_with_indices(x.unsqueeze(-2))[0].squeeze(-2)` in its place."""
    for squeeze in graph.find_nodes(op="call_function", target=aten.squeeze.dim):
        values = squeeze.args[0]
        pool = values.args[0] if values.target is operator.getitem and values.args[1] == 0 else None
        if pool is None or pool.target is not aten.max_pool2d_with_indices.default:
            continue
        rows, *window = pool.args
        window += [[], [0, 0], [1, 1], False][len(window) - 1 :]
        size, stride, padding, dilation, ceils = window
        pairs = [size, stride or size, padding, dilation]
        if (
            (rows.target, rows.args[1:], squeeze.args[1]) != (aten.unsqueeze.default, (-2,), -2)
            or [list(pair[:-1]) for pair in pairs] != [[1], [1], [0], [1]]
            or len(pool.users) + len(values.users) > 2
        ):
            continue
        x = rows.args[0].meta["val"]
        # Ours is far faster on other strides, but takes no window that is padded and dilated.
        is_ours = size_of(x.stride(-1)) != 1 and (padding[1] == 0 or dilation[1] == 1)
        if x.device.type == "cpu" and not is_ours:
            squeeze.target = aten.max_pool1d.default
            squeeze.args = (rows.args[0], *([pair[1]] for pair in pairs), ceils)
            graph.erase_node(values)
            graph.erase_node(pool)
