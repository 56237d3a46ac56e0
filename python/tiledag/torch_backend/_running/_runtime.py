"""What runs at each call of a graph, beside its generated function."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from ... import _core
from ..._arrays._conversion import readable
from ..._core import Error
from ..._frameworks._autograd import refuse_tangent
from ..._functions._operator import OPERATORS
from .._sizes import dense_strides, lie_alike

_cast = OPERATORS["cast"]
#: Of (shape, strides, dtype). It skips the dispatcher.
empty_on_cpu = torch._C._dynamo.guards._empty_strided_cpu


def entry_to(run: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
    """A generated function, as AOTAutograd calls it."""

    def entry(inputs: list[Any]) -> Any:
        if forward_ad._current_level >= 0:
            for x in inputs:
                refuse_tangent(x, "torch.compile")
        before = _core.borrow_torch_threads(torch.get_num_threads())
        try:
            return run(inputs)
        finally:
            _core.borrow_torch_threads(before)

    return entry


def empty(shape: Sequence[int], strides: Sequence[int], dtype: Any, device: Any) -> Any:
    return torch.empty_strided(shape, strides, dtype=dtype, device=device)


def writable(x: Any) -> Any:
    """x, or new memory like it if a kernel cannot write there."""
    is_plain = _core.describe(x) and x.data_ptr() % x.element_size() == 0
    return x if is_plain else empty(x.shape, x.stride(), x.dtype, x.device)


def written_through(view: Any, x: Any, source: Any, *args: Any, **kwargs: Any) -> Any:
    view(x, *args, **kwargs).copy_(source)
    return x


def expanded_true(shape: Sequence[int], device: Any) -> Any:
    return torch.ones((), dtype=torch.bool, device=device).expand(shape)


def draw_mask(shape: Sequence[int], strides: Sequence[int], probability: float) -> Any:
    return empty_on_cpu(shape, strides, torch.bool).bernoulli_(probability)


def draw_mask_on_gpu(like: Any, probability: float) -> Any:
    """There, which number an element takes depends on the dtype and the layout."""
    return torch.native_dropout(like, probability, True)[1]


def launch(program: _core.Program, inputs: Any, numbers: Any, outputs: Any) -> None:
    try:
        # Weights that are mapped from a safetensors file may be unaligned.
        program.run(inputs, numbers, outputs, tracked=False, takes_unaligned=True)
    except Error:
        # No guard tells autograd's zeros, which have no memory, from a plain tensor.
        copies = (x if _core.describe(x) else x.clone() for x in inputs)
        plain = [readable(x, "torch.compile") for x in copies]
        program.run(plain, numbers, outputs, tracked=False)


def with_strides(x: Any, strides: Sequence[int]) -> Any:
    """x, or else a copy of it."""
    shape = x.shape
    if x.stride() == tuple(strides):
        return x
    if lie_alike(shape, x.stride(), strides):
        return x.as_strided(shape, strides).detach()
    if x.device.type != "cpu" or not _core.describe(x):
        return empty(shape, strides, x.dtype, x.device).copy_(x)
    return _cast(x.detach(), x.dtype, out=empty(shape, strides, x.dtype, x.device))


def with_order(x: Any, order: Sequence[int]) -> Any:
    """As with_strides, where the sizes depend on the data."""
    return with_strides(x, dense_strides(x.shape, order))


def channels_last(x: Any) -> Any:
    if x.is_contiguous(memory_format=torch.channels_last):
        return x
    return with_strides(x, dense_strides(x.shape, (0, 2, 3, 1)))
