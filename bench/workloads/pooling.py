"""Max pooling with its index, and its gradient."""

from typing import Any

import torch
import torch.nn.functional as F

import tiledag as td
from arrays import Array, from_torch
from workload import NODES, Formula, Operand, Workload

IMAGES = (32, 64, 56, 56)
POOLED = (32, 64, 28, 28)
CHANNELS_LAST = (0, 2, 3, 1)
WINDOW = (3, 2, 1)


def _indices(_dout: Array) -> Array:
    x = torch.rand(IMAGES, generator=torch.Generator().manual_seed(0))
    return from_torch(F.max_pool2d(x, *WINDOW, return_indices=True)[1])


def _torch_gradient(dout: Any, index: Any) -> Any:
    # PyTorch takes only the shape and the layout of x.
    layout = torch.contiguous_format if dout.is_contiguous() else torch.channels_last
    x = torch.empty(IMAGES, dtype=dout.dtype, memory_format=layout)
    size, stride, padding = ([n, n] for n in WINDOW)
    return torch.ops.aten.max_pool2d_with_indices_backward(
        dout, x, size, stride, padding, [1, 1], False, index
    )


POOL_2D = Formula(
    "max_pool2d_with_index",
    lambda x: td.max_pool2d_with_index(x, *WINDOW),
    lambda x: F.max_pool2d(x, *WINDOW, return_indices=True),
)
POOL_2D_GRAD = Formula(
    "max_pool2d_with_index_grad",
    lambda dout, index: td.max_pool2d_with_index_grad(dout, index, IMAGES, *WINDOW),
    _torch_gradient,
    ulps=2,
    absolute=1e-6,
)
POOL_3D = Formula(
    "max_pool3d_with_index",
    lambda x: td.max_pool3d_with_index(x, 2),
    lambda x: F.max_pool3d(x, 2, return_indices=True),
)


def _gradient(key: str, order: tuple[int, ...] | None, remark: str) -> Workload:
    operands = [
        Operand("f32", POOLED, order),
        Operand("i64", POOLED, order, derive=_indices),
    ]
    return Workload(key, POOL_2D_GRAD, operands, remark, NODES)


WORKLOADS = [
    Workload("19a", POOL_2D, [Operand("f32", IMAGES)], "k3 s2 p1", NODES),
    Workload("19b", POOL_2D, [Operand("f32", IMAGES, CHANNELS_LAST)], "channels-last", NODES),
    Workload("19c", POOL_2D, [Operand("f16", IMAGES)], "k3 s2 p1", NODES),
    _gradient("19d", None, "k3 s2 p1"),
    _gradient("19e", CHANNELS_LAST, "channels-last"),
    Workload("20", POOL_3D, [Operand("bf16", (4, 32, 16, 56, 56))], "k2", NODES),
]
