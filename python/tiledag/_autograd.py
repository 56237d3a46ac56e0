"""A program as a function of PyTorch's autograd. It is imported only once a call needs it."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import torch

from . import _arrays, _core
from ._conversion import each_of
from ._core import Error
from ._tensor import copy_of
from ._vjp import backward_of


def _requires_grad(array: object) -> bool:
    return isinstance(array, torch.Tensor) and array.requires_grad


def run_tracked(
    program: _core.Program,
    arrays: Sequence[Any],
    numbers: Sequence[Any],
    out: Any,
    written: Sequence[Any],
) -> Any:
    """_core hands over each call that autograd may have to see."""
    name = program.graph.name
    if torch.jit.is_tracing():
        raise Error(f"{name}: torch.jit.trace cannot record it; use torch.compile")
    if torch._C._are_functorch_transforms_active():
        from . import _torch_operator

        return _torch_operator.run(program, arrays, numbers, out)
    for array in (*arrays, *written):
        refuse_tangent(array, name)
    tracked = _tracked_outputs(program, arrays) if torch.is_grad_enabled() else set()
    seen = [
        (output, arrays[number])
        for output, number in enumerate(program.writes)
        if number >= 0 and output not in program.hidden_writes
    ]
    seen += [
        pair for pair in zip(program.results, each_of(out), strict=False) if pair[1] is not None
    ]
    if torch.is_grad_enabled() and any(i in tracked or _requires_grad(x) for i, x in seen):
        raise Error(
            f"{name}: autograd cannot follow a write in place, and a tensor here requires grad; "
            "write under torch.no_grad(), or return the new value"
        )
    new = [i for i in program.results if program.writes[i] < 0]
    if tracked.isdisjoint(new):
        return program.run(arrays, numbers, out, tracked=False)
    if out is not None:
        raise Error(f"{name}: autograd cannot follow a call with out=; leave that out")
    if not isinstance(arrays[0], torch.Tensor):
        raise Error(
            f"{name}: a tensor requires grad, but the result would be a "
            f"{type(arrays[0]).__name__}, as the first array is; pass that as a PyTorch tensor"
        )
    pairs = zip(program.results, Tiledag.apply(program, numbers, *arrays), strict=True)
    results = tuple(arrays[program.writes[i]] if x is None else x for i, x in pairs)
    return results if program.returns_tuple else results[0]


def _tracked_outputs(program: _core.Program, arrays: Sequence[Any]) -> set[int]:
    """Those that have a gradient with respect to a tensor that requires one."""
    wanted = sum(1 << number for number, array in enumerate(arrays) if _requires_grad(array))
    return {output for output, paths in enumerate(program.graph.gradient_paths()) if paths & wanted}


def refuse_tangent(value: object, who: str) -> None:
    unpack = torch.autograd.forward_ad.unpack_dual
    if isinstance(value, torch.Tensor) and unpack(value).tangent is not None:
        raise Error(f"{who}: has no forward-mode derivative; use the backward mode")


class Tiledag(torch.autograd.Function):  # type: ignore[misc]
    """Saves the inputs alone. The backward program is differentiated in its turn."""

    @staticmethod
    def forward(ctx: Any, program: _core.Program, numbers: Sequence[Any], *arrays: Any) -> Any:
        # The backward pass needs the old contents of what is written. Autograd would not see a
        # later write to another library's array.
        written = [arrays[number] for number in program.writes if number >= 0]
        kept = [
            _copy_of(x)
            if not isinstance(x, torch.Tensor) or any(_core.shared_by(x, y) for y in written)
            else x
            for x in arrays
        ]
        pairs = zip(
            program.results, each_of(program.run(arrays, numbers, tracked=False)), strict=True
        )
        results = tuple(x if program.writes[output] < 0 else None for output, x in pairs)
        ctx.program, ctx.numbers = program, numbers
        ctx.others = [None if isinstance(x, torch.Tensor) else x for x in kept]
        ctx.save_for_backward(*(x if isinstance(x, torch.Tensor) else None for x in kept))
        ctx.set_materialize_grads(False)
        tracked = _tracked_outputs(program, arrays)
        pairs = zip(program.results, results, strict=True)
        ctx.mark_non_differentiable(*(x for i, x in pairs if x is not None and i not in tracked))
        return results

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        given = [place for place, gradient in enumerate(gradients) if gradient is not None]
        wanted = [number for number, needs in enumerate(ctx.needs_input_grad[2:]) if needs]
        found = {}
        if given:
            pairs = zip(ctx.saved_tensors, ctx.others, strict=True)
            arrays = [other if saved is None else saved for saved, other in pairs]
            paths = ctx.program.graph.gradient_paths()
            reached = functools.reduce(operator.or_, (paths[ctx.program.results[i]] for i in given))
            wanted = [number for number in wanted if reached >> number & 1]
            program = backward_of(ctx.program, given, wanted)
            dense = [_arrays.readable(_dense(gradients[place]), "backward") for place in given]
            found = dict(zip(wanted, program.run(dense + arrays, ctx.numbers), strict=True))
        return None, None, *(found.get(number) for number in range(len(ctx.others)))


def _dense(gradient: Any) -> Any:
    return gradient if gradient.layout == torch.strided else gradient.to_dense()


def _copy_of(array: Any) -> Any:
    if isinstance(array, torch.Tensor):
        return array.clone()
    return copy_of(array) if isinstance(array, _core.Tensor) else array.copy()
