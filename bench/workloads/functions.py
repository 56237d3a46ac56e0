"""Math functions on data that stays in the cache."""

import jax
import torch

import tiledag as td
from workload import MATH, Formula, K, Operand, Workload


def _workload(name: str, between: tuple[float, float] = (-4, 4)) -> Workload:
    ours, of_torch, of_jax = (getattr(module, name) for module in (td, torch, jax.lax))
    formula = Formula(name, ours, of_torch, of_jax, ulps=2, is_memory_bound=False)
    return Workload(name, formula, [Operand("f32", (64 * K,), between=between)], target=MATH)


WORKLOADS = [*map(_workload, ("exp", "tanh", "erf", "sin")), _workload("log", (0.01, 100))]
