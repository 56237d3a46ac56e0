"""Sums, and rows that are reduced and then scaled."""

from typing import Any

import jax
import torch

import tiledag as td
from workload import Formula, Operand, Workload

RMS_EPSILON = 1e-6


def _sum(axis: int) -> Formula:
    return Formula(
        f"sum_axis_{axis}",
        lambda x: td.sum(x, axis),
        lambda x: x.sum(axis),
        lambda x: x.sum(axis),
        ulps=8,
        absolute=1e-3,
    )


def _jax_rms_norm(x: Any, weight: Any) -> Any:
    wide = x.astype("float32")
    scale = jax.lax.rsqrt((wide * wide).mean(-1, keepdims=True) + RMS_EPSILON)
    return (wide * scale * weight).astype(x.dtype)


RMS_NORM = Formula(
    "rms_norm",
    lambda x, weight: td.rms_norm(x, weight.shape, weight, RMS_EPSILON),
    lambda x, weight: torch.rms_norm(x, weight.shape, weight, RMS_EPSILON),
    _jax_rms_norm,
    ulps=1,
    is_memory_bound=False,
)
SOFTMAX = Formula(
    "softmax",
    lambda x: td.softmax(x, -1),
    lambda x: x.softmax(-1),
    jax.nn.softmax,
    ulps=16,
    is_memory_bound=False,
)

WORKLOADS = [
    Workload("18a", _sum(0), [Operand("f32", (4096, 4096))]),
    Workload("18b", _sum(1), [Operand("f32", (4096, 4096))]),
    Workload("18c", RMS_NORM, [Operand("bf16", (4096, 1024)), Operand("bf16", (1024,))]),
    Workload("18d", SOFTMAX, [Operand("f32", (32768, 128))]),
]
