"""One cheap formula in many sizes and layouts, so that the schedule is what is measured."""

import jax
import torch

import tiledag as td
from workload import Formula, K, M, Operand, Workload

_threshold_backward = torch.ops.aten.threshold_backward.default

THRESHOLD_GRAD = Formula(
    "threshold_grad",
    td.threshold_grad_v2_d,
    lambda grad, x: _threshold_backward(grad, x, 1),
    lambda grad, x: jax.numpy.where(x <= 1, 0, grad),
)


def _workload(
    key: str, dtype: str, shape: tuple[int, ...], x_shape: tuple[int, ...] = ()
) -> Workload:
    return Workload(key, THRESHOLD_GRAD, [Operand(dtype, shape), Operand(dtype, x_shape or shape)])


WARM_CALL = _workload("6", "f32", (256,))
WORKLOADS = [
    _workload("1", "f32", (16 * M,)),
    _workload("2", "bf16", (16 * M,)),
    _workload("3", "f16", (M,)),
    _workload("4", "i8", (16 * M,)),
    _workload("5", "f32", (64 * K,)),
    WARM_CALL,
    _workload("7", "f32", (4096, 1024), (1024,)),
    _workload("8", "f32", (M, 3), (3,)),
    _workload("9", "f32", (M, 3), (M, 1)),
    _workload("10", "f32", (64, 256, 7, 7), (256, 1, 1)),
    Workload(
        "11",
        THRESHOLD_GRAD,
        [Operand("f32", (2048, 2048)), Operand("f32", (2048, 2048), order=(1, 0))],
        "one transposed",
    ),
]
