"""From Dynamo's graph to functions that run its forward and backward passes."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd

from ._eager_kernels import eager_kernels, restore_max_pool1d
from ._eager_strides import EagerStrides
from ._fuser._kernel import UnfitOperators
from ._fuser._regions import cut_into_regions
from ._layouts import choose_layouts, takes_channels_last
from ._lowering import lower, name_of
from ._options import GraphReport, Options
from ._rules._hand_written import Attention
from ._running import _replay
from ._saving import partition
from ._source import Writer
from ._writes import write_in_place, written_inputs


def backend(
    module: Any,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, object] | None = None,
) -> Any:
    """Dynamo calls this for each graph that it captures. `mode` is one of Inductor's."""
    compiler = Compiler(Options.parse(options or {}), replays=mode in _replay.MODES)
    with eager_kernels(), EagerStrides():
        return aot_autograd(
            inference_compiler=functools.partial(compiler.compile, "inference"),
            fw_compiler=functools.partial(compiler.compile, "forward"),
            bw_compiler=functools.partial(compiler.compile, "backward"),
            partition_fn=compiler.partition,
        )(module, example_inputs)


backend.reset = _replay.reset  # type: ignore[attr-defined]  # for torch.compiler.reset


class Compiler:
    """Compiles the graphs that come from one of Dynamo's."""

    def __init__(self, options: Options, replays: bool = False) -> None:
        self._options = options
        self._replayer = _replay.Replayer() if replays else None
        #: The first graph decides, since its backward graph gets what it saves.
        self._is_channels_last = options.channels_last
        #: The forward graph's later outputs are seen by the backward graph alone.
        self._visible_outputs: int | None = None

    def partition(self, joint: Any, inputs: Any, *, num_fwd_outputs: int, **more: Any) -> Any:
        self._visible_outputs = num_fwd_outputs
        return partition(joint, inputs, num_fwd_outputs=num_fwd_outputs, **more)

    def compile(self, kind: str, module: Any, example_inputs: Any) -> Callable[[list[Any]], Any]:
        restore_max_pool1d(module.graph)
        # A CUDA graph works on copies of the inputs.
        writes_inputs = kind != "backward" and not self._replayer
        written = written_inputs(module, kind == "forward") if writes_inputs else {}
        refused: dict[torch.fx.Node, str] = {}
        while True:
            graph = lower(module, self._options, refused)
            visible = self._visible_outputs if kind == "forward" else None
            if self._is_channels_last is None:
                self._is_channels_last = takes_channels_last(graph, visible, kind == "forward")
            choose_layouts(graph, visible, self._is_channels_last, kind == "backward")
            regions = cut_into_regions(graph)
            write_in_place(graph, regions, written, visible)
            try:
                writer = Writer(graph, regions)
                break
            except UnfitOperators as unfit:
                refused |= dict.fromkeys(unfit.nodes, str(unfit))

        if self._options.report is not None:
            fused = [tuple(map(name_of, region.nodes())) for region in writer.regions]
            fused += [(name_of(x.origin),) for x in graph.values if isinstance(x, Attention)]
            self._options.report.graphs.append(GraphReport(kind, fused, graph.left, writer.source))
        run = writer.function(kind)
        if self._replayer:
            run = self._replayer.replayed(run, kind, module)
        run._boxed_call = True  # type: ignore[attr-defined]  # It takes its inputs as one list.
        return run
