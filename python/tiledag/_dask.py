"""A call on Dask arrays, as one task for each block. It is imported only once one has been seen.

Each axis of each array gets a label, and the graph is followed to see which axes meet, and so must
be cut alike, and which a reduction or an index needs whole.
"""

import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph

from . import _arrays, _core
from ._core import Error
from ._dtypes import numpy_dtype
from ._function import Args, Function, Kwargs, mapped
from ._load import Loaded
from ._tensor import asarray

Shape = tuple[int, ...]
Labels = list[int]


class _Axes:
    """The labels of a program's inputs and outputs. Axes that meet have one label."""

    def __init__(self, program: _core.Program, shapes: Sequence[Shape]) -> None:
        self._parents: list[int] = []
        self._needed_whole: dict[int, str] = {}
        self.extents: list[int] = []
        inputs = [self._fresh(shape) for shape in shapes]
        nodes, output_nodes = program.shaped_nodes(shapes)
        values: list[Labels] = []
        for primitive, operands, immediate, shape in nodes:
            if primitive != "input":
                values.append(
                    self._follow(primitive, [values[i] for i in operands], immediate, shape)
                )
            elif shape == shapes[immediate]:
                values.append(inputs[immediate])
            else:
                values.append(self._follow("a packed mask", [inputs[immediate]], 0, shape))
        if min(output_nodes) < 0:
            raise Error(f"{program.graph.name}: a packed output cannot be a Dask array")

        for labels in values:
            roots = self._roots(labels)
            self._need_whole((x for x in roots if roots.count(x) > 1), "an axis that meets itself")
        self.inputs = [self._roots(labels) for labels in inputs]
        self.outputs = [self._roots(values[node]) for node in output_nodes]
        #: Why an axis cannot be cut.
        self.needed_whole = {self._root(label): why for label, why in self._needed_whole.items()}

    def _fresh(self, shape: Shape) -> Labels:
        labels = list(range(len(self._parents), len(self._parents) + len(shape)))
        self._parents += labels
        self.extents += shape
        return labels

    def _root(self, label: int) -> int:
        while self._parents[label] != label:
            label = self._parents[label]
        return label

    def _roots(self, labels: Labels) -> Labels:
        return [self._root(label) for label in labels]

    def _need_whole(self, labels: Iterable[int], why: str) -> None:
        self._needed_whole |= dict.fromkeys(labels, why)

    def _follow(self, primitive: str, operands: list[Labels], axes: int, shape: Shape) -> Labels:
        result = self._fresh(shape)
        if primitive in ("elementwise", "broadcast"):
            for labels in operands:
                self._join(labels, result[len(result) - len(labels) :])
        elif primitive == "unsqueeze":
            self._join(operands[0], [x for axis, x in enumerate(result) if not axes >> axis & 1])
        elif primitive.startswith("reduce_") or primitive in ("extent", "iota"):
            along = [x for axis, x in enumerate(operands[0]) if axes >> axis & 1]
            why = "an index or a random number" if primitive == "iota" else "a reduction"
            self._need_whole(along, why)
            kept = [x for x in operands[0] if len(result) == len(operands[0]) or x not in along]
            if primitive != "extent":
                self._join(kept, result)
        else:
            why = "a node that is not elementwise" if primitive == "node" else primitive
            self._need_whole(itertools.chain(result, *operands), why)
        return result

    def _join(self, operand: Labels, result: Labels) -> None:
        for a, b in zip(operand, result, strict=True):
            if self.extents[a] == self.extents[b] != 1:
                self._parents[self._root(b)] = self._root(a)


class _Block:
    """The task. It carries the graph, so a worker needs none of the caller's code."""

    def __init__(self, program: _core.Program, numbers: Sequence[Any]) -> None:
        self._function = Loaded(program.graph)
        self._numbers = tuple(numbers)
        self._options = {"axes": program.axes, "keepdim": program.keepdim}

    def __call__(self, *blocks: Any) -> Any:
        arrays = (block[...] if _arrays.is_numpy_scalar(block) else block for block in blocks)
        return self._function(*arrays, *self._numbers, **self._options)


def apply(function: Function, args: Args, kwargs: Kwargs, out: Any) -> Any:
    name = function.__name__
    originals = {}

    def stand_in(value: Any) -> Any:
        if not _arrays.is_dask(value):
            return value
        if not isinstance(value, da.Array):
            raise Error(f"{name}: a Dask {type(value).__name__} is not an array")
        if np.isnan(value.shape).any():
            raise Error(f"{name}: a Dask array's sizes are unknown; call compute_chunk_sizes()")
        empty = np.broadcast_to(np.empty((), value.dtype.newbyteorder("=")), value.shape)
        originals[id(empty)] = value
        return empty

    args, kwargs = mapped(stand_in, args, kwargs)
    program, arrays, numbers, *_ = function._resolve_any(args, kwargs)
    if out is not None or max(program.writes) >= 0:
        raise Error(f"{name}: a Dask array cannot be written in place; return the result")
    if len(program.results) != len(program.writes):
        raise Error(f"{name}: takes no Dask array; pass its .compute()")

    axes = _Axes(program, [tuple(array.shape) for array in arrays])
    arrays = [originals[id(x)] if id(x) in originals else _one_block(x) for x in arrays]
    for (input_name, _), array, labels in zip(
        program.graph.inputs, arrays, axes.inputs, strict=True
    ):
        for axis, label in enumerate(labels):
            if array.numblocks[axis] > 1 and label in axes.needed_whole:
                raise Error(
                    f"{name}: axis {axis} of {input_name} is cut into {array.numblocks[axis]} "
                    f"blocks, but {axes.needed_whole[label]} needs it whole; use "
                    f".rechunk({{{axis}: -1}}), or reduce the result with Dask"
                )
    # Drawn now, so that each call differs, and a task that runs again gives what it gave before.
    missing = min(program.graph.seed_count, len(program.graph.vars) - len(numbers))
    numbers = (*numbers, *(_core.fresh_seed() for _ in range(missing)))
    results = _results(program, _Block(program, numbers), arrays, axes)
    return tuple(results) if program.returns_tuple else results[0]


def _one_block(array: Any) -> Any:
    return da.from_array(asarray(array).numpy(), chunks=-1)


def _results(program: _core.Program, block: _Block, arrays: list[Any], axes: _Axes) -> list[Any]:
    chunks, arrays = da.unify_chunks(*itertools.chain(*zip(arrays, axes.inputs, strict=True)))
    pairs = list(itertools.chain(*zip(arrays, axes.inputs, strict=True)))
    cut = [label for label, sizes in chunks.items() if len(sizes) > 1]
    options = {"token": program.graph.name, "concatenate": True, "align_arrays": False}
    metas = [
        da.utils.meta_from_array(arrays[0], len(labels), numpy_dtype(dtype))
        for labels, (_, dtype) in zip(axes.outputs, program.graph.outputs, strict=True)
    ]
    if len(metas) == 1 and set(cut) <= set(axes.outputs[0]):
        new_axes = {x: axes.extents[x] for x in axes.outputs[0] if x not in chunks}
        return [
            da.blockwise(
                block, axes.outputs[0], *pairs, meta=metas[0], new_axes=new_axes, **options
            )
        ]

    # A block's task gives all its results, and each array picks its own.
    joint = da.blockwise(block, cut, *pairs, meta=np.empty((0,) * len(cut), object), **options)
    results = []
    for number, (labels, meta) in enumerate(zip(axes.outputs, metas, strict=True)):
        name = f"getitem-{tokenize(joint.name, number)}"
        sizes = [chunks.get(label, (axes.extents[label],)) for label in labels]
        tasks: dict[Any, Any] = {}
        for index in np.ndindex(*map(len, sizes)):
            place = dict(zip(labels, index, strict=True))
            key = (joint.name, *(place.get(label, 0) for label in cut))
            tasks[name, *index] = (operator.getitem, key, number) if len(metas) > 1 else key
        graph = HighLevelGraph.from_collections(name, tasks, dependencies=[joint])
        results.append(da.Array(graph, name, sizes, meta=meta))
    return results
