"""Mends the strides that PyTorch infers wrongly, while AOTAutograd traces.

It must be done then, since a trace turns `reshape` into `view` and drops `contiguous()` wherever
the inferred strides allow. For the operators below, inference follows other rules than eager's
kernels, which differ by device and release. So eager is asked, on tensors of the same layout.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_flatten, tree_unflatten

from ._eager_kernels import UPSAMPLINGS
from ._rules._table import aten
from ._sizes import dense_order, dense_strides, lie_alike

_NAMES = """
    copysign div floor_divide heaviside ldexp logaddexp logical_and logical_or logical_xor pow xlogy
    roll channel_shuffle max_unpool2d reflection_pad3d log_sigmoid_forward nll_loss2d_forward
    native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training
    _native_batch_norm_legit_functional native_batch_norm_backward batch_norm_backward
    native_layer_norm_backward _log_softmax_backward_data glu_backward hardswish_backward
    logit_backward native_dropout_backward mse_loss_backward huber_loss_backward
    smooth_l1_loss_backward reflection_pad2d_backward reflection_pad3d_backward
    replication_pad2d_backward
"""
_MISINFERRED = {getattr(aten, name) for name in _NAMES.split()}
_MISINFERRED |= {getattr(aten, x + end) for x in UPSAMPLINGS.split() for end in ("", "_backward")}
# These are right, and far more common than their other overloads.
_WELL_INFERRED = {aten.div.Tensor, aten.div.Scalar, aten.pow.Tensor_Scalar}
_WITHOUT_WRITE = {
    aten.copysign_.Tensor: aten.copysign.Tensor,
    aten.div_.Tensor_mode: aten.div.Tensor_mode,
    aten.floor_divide_.Tensor: aten.floor_divide.default,
    aten.heaviside_.default: aten.heaviside.default,
    aten.ldexp_.default: aten.ldexp.Tensor,
    aten.logical_and_.default: aten.logical_and.default,
    aten.logical_or_.default: aten.logical_or.default,
    aten.logical_xor_.default: aten.logical_xor.default,
    aten.xlogy_.Tensor: aten.xlogy.Tensor,
}


class _Layout(tuple[Any, ...]):
    """A tensor's shape, strides, dtype and device."""


def _example_of(thing: Any) -> Any:
    """What it is in the call that is being compiled. Reading that adds no guard."""
    if isinstance(thing, torch.Tensor):
        shape, strides = (tuple(map(_example_of, x)) for x in (thing.shape, thing.stride()))
        return _Layout((shape, strides, thing.dtype, thing.device))
    return thing.node.hint if isinstance(thing, torch.SymInt | torch.SymFloat) else thing


def _is_row_major(shape: Sequence[int], strides: Sequence[int]) -> bool:
    return lie_alike(shape, strides, dense_strides(tuple(shape)))


def _is_plain(layout: _Layout) -> bool:
    return None not in layout[0] + layout[1] and 0 not in layout[0]


def _filled(
    value: int, shape: Sequence[int], strides: Sequence[int], dtype: Any, device: Any
) -> Any:
    span = 1 + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
    return torch.full((span,), value, dtype=dtype, device=device).as_strided(shape, strides)


@functools.lru_cache(1024)
def _eager_strides(operator: Any, examples: tuple[Any, ...], tree: Any) -> tuple[int, ...] | None:
    """Those of the first result, or None if eager gives none."""
    # 0 is a valid index, and 1 a valid divisor.
    value = int(operator.overloadpacket not in (aten.max_unpool2d, aten.nll_loss2d_forward))
    try:
        with _disable_current_modes(), torch.no_grad():
            leaves = [_filled(value, *x) if isinstance(x, _Layout) else x for x in examples]
            args, kwargs = tree_unflatten(leaves, tree)
            result = operator(*args, **kwargs)
    except Exception:  # the real call will raise it, if its own data is as bad
        return None
    first = result[0] if isinstance(result, tuple) else result
    return None if first is None else tuple(first.stride())


def _as_eager(result: Any, operator: Any, arguments: Any) -> Any:
    leaves, tree = tree_flatten(arguments)
    if not all(x.layout == torch.strided for x in leaves if isinstance(x, torch.Tensor)):
        return result
    examples, inferred = tuple(map(_example_of, leaves)), _example_of(result)
    layouts = [x for x in (*examples, inferred) if isinstance(x, _Layout)]
    if not all(map(_is_plain, layouts)) or all(_is_row_major(*x[:2]) for x in layouts):
        return result
    strides = _eager_strides(operator, examples, tree)
    if strides is None or lie_alike(inferred[0], inferred[1], strides):
        return result
    order = dense_order(inferred[0], strides)
    return torch.ops.prims.copy_strided(result, dense_strides(tuple(result.shape), order))


class EagerStrides(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if functional := _WITHOUT_WRITE.get(operator):
            # Functionalisation would give the tensor the strides that are inferred, not its own.
            return args[0].copy_(functional(*args, **kwargs))
        results = operator(*args, **kwargs)
        packet = getattr(operator, "overloadpacket", None)
        if packet not in _MISINFERRED or operator in _WELL_INFERRED or "out" in kwargs:
            return results
        first = results[0] if isinstance(results, tuple) else results
        # A subclass's own rules decide its strides.
        if type(first) is not torch._subclasses.functional_tensor.FunctionalTensor:
            return results
        first = _as_eager(first, operator, (args, kwargs))
        return (first, *results[1:]) if isinstance(results, tuple) else first
