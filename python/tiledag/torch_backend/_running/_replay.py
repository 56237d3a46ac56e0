"""mode="reduce-overhead": a graph's launches are recorded once, and replayed as a CUDA graph.

PyTorch's own trees of CUDA graphs do that, so the memory and the rules are those that Inductor's
users know. They are imported late, as Inductor takes over half a second.
"""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch

Run = Callable[[list[Any]], Any]
#: Those in which Inductor replays.
MODES = ("reduce-overhead", "max-autotune")


def reset() -> None:
    """Frees the recordings."""
    if trees := sys.modules.get("torch._inductor.cudagraph_trees"):
        trees.reset_cudagraph_trees()


def _gpu_of(module: Any) -> int | None:
    examples = (node.meta.get("val") for node in module.graph.nodes)
    gpus = (x.device.index for x in examples if isinstance(x, torch.Tensor) and x.is_cuda)
    return next(gpus, None)


def _can_record(module: Any) -> bool:
    """Not where a tensor is on the CPU, or an operator waits for the GPU."""
    from torch._dynamo.backends.cudagraphs import check_for_skip
    from torch._inductor.cudagraph_utils import log_cudagraph_skip_and_bump_counter

    reason = check_for_skip(module, 0)
    if reason:
        log_cudagraph_skip_and_bump_counter(reason)
    return not reason


def _recorded(run: Run, kind: str, module: Any, gpu: int, static: Sequence[int]) -> Run:
    """The inputs at the `static` places keep their addresses, and the others are copied in."""
    from torch._dynamo.backends.cudagraphs import get_stack_traces
    from torch._inductor import cudagraph_trees
    from torch._inductor.cudagraph_utils import get_placeholder_info

    record = functools.partial(
        cudagraph_trees.cudagraphify_impl,
        device_index=gpu,
        is_backward=kind == "backward",
        is_inference=kind == "inference",
        stack_traces=get_stack_traces(module),
        placeholders=tuple(get_placeholder_info(module.graph)),
    )
    replay: Run | None = None

    def entry(inputs: list[Any]) -> Any:
        nonlocal replay
        # It finds the dynamic sizes among real inputs, and records once for each set of them.
        replay = replay or record(run, inputs, static)
        return replay(inputs)

    return entry


def _as_backward(run: Run, gpu: int) -> Run:
    """A recorded forward pass holds its memory until the trees are told of its backward pass."""
    from torch._inductor import cudagraph_trees

    def entry(inputs: list[Any]) -> Any:
        if manager := cudagraph_trees.get_manager(gpu, create_if_none_exists=False):
            manager.set_to_running_backward()
        return run(inputs)

    return entry


class Replayer:
    """For the graphs that come from one of Dynamo's."""

    def __init__(self) -> None:
        self._forward_gpu: int | None = None

    def replayed(self, run: Run, kind: str, module: Any) -> Run:
        if kind == "backward":
            return self._backward(run, module)
        gpu = _gpu_of(module)
        if gpu is None or not _can_record(module):
            return run
        self._forward_gpu = gpu
        weights = torch._guards.TracingContext.get().fw_metadata.static_input_indices
        return _recorded(run, kind, module, gpu, tuple(weights))

    def _backward(self, run: Run, module: Any) -> Run:
        if self._forward_gpu is None:
            return run
        if _gpu_of(module) != self._forward_gpu or not _can_record(module):
            return _as_backward(run, self._forward_gpu)
        from torch._inductor.utils import count_tangents

        # Despite its name, it counts the saved tensors, which lie in the forward recording.
        saved = range(count_tangents(module))
        return _recorded(run, "backward", module, self._forward_gpu, saved)
