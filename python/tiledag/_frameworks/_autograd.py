"""A program as a function of PyTorch's autograd. It is imported only once a call needs it."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import torch

from .. import _core
from .._arrays import _kinds
from .._arrays._conversion import readable
from .._arrays._torch import no_forward_mode
from .._base._calls import each_of
from .._base._programs import as_returned, backward_of, copy_of, written_by
from .._core import Error


class InputModifiedError(Error, RuntimeError):
    """Where eager refuses the write too, it raises a RuntimeError."""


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
    if not torch.is_grad_enabled():
        return program.run(arrays, numbers, out, tracked=False)
    # For each output, a bit for each tensor that requires grad, and that its gradient reaches.
    wanted = sum([1 << number for number, array in enumerate(arrays) if _requires_grad(array)])
    paths = [inputs & wanted for inputs in program.graph.gradient_paths()]
    if written:
        _refuse_writes_in_sight(program, arrays, out, paths)
        paths = [0 if i >= 0 else inputs for i, inputs in zip(program.writes, paths, strict=True)]
    reached = [paths[output] for output in program.results]
    if not any(reached):
        return program.run(arrays, numbers, out, tracked=False)
    if out is not None:
        raise Error(f"{name}: autograd cannot follow a call with out=; leave that out")
    if not isinstance(arrays[0], torch.Tensor):
        raise Error(
            f"{name}: a tensor requires grad, but the result would be a "
            f"{type(arrays[0]).__name__}, as the first array is; pass that as a PyTorch tensor"
        )
    results = Tiledag.apply((program, numbers, reached, written), *arrays)
    if written:
        pairs = zip(program.results, results, strict=True)
        results = tuple(arrays[program.writes[i]] if x is None else x for i, x in pairs)
    return as_returned(program, results)


def _refuse_writes_in_sight(
    program: _core.Program, arrays: Sequence[Any], out: Any, paths: Sequence[int]
) -> None:
    destinations = written_by(program, arrays)
    for output in program.hidden_writes:
        del destinations[output]
    destinations |= {
        i: x for i, x in zip(program.results, each_of(out), strict=False) if x is not None
    }
    if any(paths[output] or _requires_grad(array) for output, array in destinations.items()):
        raise Error(
            f"{program.graph.name}: autograd cannot follow a write in place, and a tensor here "
            "requires grad; write under torch.no_grad(), or return the new value"
        )


def refuse_tangent(value: object, who: str) -> None:
    mode = torch.autograd.forward_ad
    is_possible = mode._current_level >= 0 and isinstance(value, torch.Tensor)
    if is_possible and mode.unpack_dual(value).tangent is not None:
        raise no_forward_mode(who)


class Tiledag(torch.autograd.Function):  # type: ignore[misc]
    """Saves the inputs alone. The backward program is differentiated in its turn."""

    @staticmethod
    def forward(ctx: Any, call: Any, *arrays: Any) -> Any:
        ctx.program, ctx.numbers, ctx.reached, written = call
        # The backward pass needs the old contents of what is written. Autograd would not see a
        # later write to another library's array, or to an inference tensor.
        ctx.others = [None if isinstance(x, torch.Tensor) else _copy_of(x) for x in arrays]
        saved = [x if other is None else None for x, other in zip(arrays, ctx.others, strict=True)]
        for number, x in enumerate(saved):
            if x is not None and (x.is_inference() or (written and _kinds.overlaps(x, written))):
                saved[number] = x.clone()
        results = each_of(ctx.program.run(arrays, ctx.numbers, tracked=False))
        ctx.save_for_backward(*saved)
        ctx.set_materialize_grads(False)
        if not all(ctx.reached):
            # An argument that is returned stays out of autograd's hands.
            results = tuple(None if any(x is each for each in written) else x for x in results)
            pairs = zip(results, ctx.reached, strict=True)
            ctx.mark_non_differentiable(*(x for x, inputs in pairs if x is not None and not inputs))
        return results

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        given = [place for place, gradient in enumerate(gradients) if gradient is not None]
        found = {}
        if given:
            pairs = zip(_saved_inputs(ctx), ctx.others, strict=True)
            arrays = [other if saved is None else saved for saved, other in pairs]
            reached = functools.reduce(operator.or_, [ctx.reached[place] for place in given])
            wanted = [number for number in range(len(arrays)) if reached >> number & 1]
            program = backward_of(ctx.program, given, wanted)
            dense = [readable(_dense(gradients[place]), "backward") for place in given]
            found = dict(zip(wanted, program.run(dense + arrays, ctx.numbers), strict=True))
        return None, *map(found.get, range(len(ctx.others)))


def _saved_inputs(ctx: Any) -> Any:
    """Eager may have saved a result in their place, and so have let the write pass."""
    try:
        return ctx.saved_tensors
    except RuntimeError as error:
        if "modified by an inplace operation" not in str(error):
            raise
        raise InputModifiedError(
            f"{ctx.program.graph.name}: its gradient needs its inputs, but one was modified by an "
            "inplace operation after the call; write x = x + f(x) for x += f(x), or pass x.clone()"
        ) from error


def _dense(gradient: Any) -> Any:
    return gradient if gradient.layout == torch.strided else gradient.to_dense()


def _copy_of(array: Any) -> Any:
    return copy_of(array) if isinstance(array, _core.Tensor) else array.copy()
