"""Chooses what a forward graph saves for its backward graph."""

from typing import Any

import torch
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves

from ._rules._table import aten


def partition(joint: Any, inputs: Any, *, num_fwd_outputs: int, **more: Any) -> tuple[Any, Any]:
    """Saves as few bytes as it can, since recomputing is nearly free in a fused kernel."""
    written = _written_storages(joint.graph)
    # Its search for common expressions would import Inductor, which takes over half a second.
    with torch._functorch.config.patch(cse=False):
        forward, backward = min_cut_rematerialization_partition(
            joint, inputs, num_fwd_outputs=num_fwd_outputs, **more
        )
    if written:
        _save_copies(forward.graph, num_fwd_outputs, written)
        forward.recompile()
    return forward, backward


def _storage_of(node: Any) -> StorageWeakRef | None:
    example: Any = node.meta.get("val") if node else None
    is_plain = isinstance(example, torch.Tensor) and example.layout == torch.strided
    return StorageWeakRef(example.untyped_storage()) if is_plain else None


def _whole(description: Any) -> Any:
    """A tensor subclass comes as its parts."""
    return _whole(description.base) if hasattr(description, "base") else description


def _written_storages(graph: Any) -> set[StorageWeakRef | None]:
    """Of the inputs that AOTAutograd overwrites once the forward graph has run."""
    outputs = map(_whole, tree_leaves(graph.output_node().meta["desc"]))
    written = {each.mutated_input for each in outputs if hasattr(each, "mutated_input")}
    inputs = graph.find_nodes(op="placeholder")
    return {_storage_of(x) for x in inputs if _whole(x.meta["desc"]) in written} - {None}


def _save_copies(graph: Any, first_saved: int, written: set[StorageWeakRef | None]) -> None:
    """The partitioner may recompute from an input that the backward pass would find changed."""
    output = graph.output_node()
    results = list(output.args[0])
    for place, saved in enumerate(results[first_saved:], first_saved):
        if _storage_of(saved) in written:
            with graph.inserting_before(output):
                results[place] = graph.call_function(aten.clone.default, (saved,))
            results[place].meta = saved.meta | {"val": saved.meta["val"].clone()}
    output.args = (tuple(results),)
