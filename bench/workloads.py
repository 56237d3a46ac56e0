"""What is measured: each workload's operands, its data, and its right result."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]

K = 1 << 10
M = 1 << 20
ALIGNMENT = 64
RMS_EPSILON = 1e-6
DTYPES: dict[str, np.dtype[Any]] = {
    "f32": np.dtype(np.float32),
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "i8": np.dtype(np.int8),
}


def aligned_zeros(shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
    """An array that starts on a cache line, and owns all of its last one."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.zeros(size + 2 * ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)


def _rms_norm(x: Array, weight: Array) -> Any:
    return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + RMS_EPSILON) * weight


def _softmax(x: Array) -> Any:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


@dataclass(frozen=True)
class Formula:
    """A result is right within `absolute`, plus `ulps` of its dtype. The peers must pass too."""

    name: str
    reference: Callable[..., Any]
    ulps: float = 0
    absolute: float = 0
    inputs_from: tuple[float, float] = (-4, 4)
    elementwise: bool = True


THRESHOLD_GRAD = Formula("threshold_grad", lambda grad, x: np.where(x <= 1, 0, grad))
MATH = [
    Formula("exp", np.exp, ulps=8),
    Formula("log", np.log, ulps=8, inputs_from=(0.01, 100)),
    Formula("tanh", np.tanh, ulps=8),
    Formula("erf", np.vectorize(math.erf), ulps=8, absolute=1e-6),
    Formula("sin", np.sin, ulps=8),
]
SUM_AXIS_0 = Formula("sum_axis_0", lambda x: x.sum(0), 8, absolute=4e-3, elementwise=False)
SUM_AXIS_1 = Formula("sum_axis_1", lambda x: x.sum(1), 8, absolute=4e-3, elementwise=False)
RMS_NORM = Formula("rms_norm", _rms_norm, ulps=1, elementwise=False)
SOFTMAX = Formula("softmax", _softmax, ulps=16, elementwise=False)


def _format_extent(extent: int) -> str:
    if extent % M == 0:
        return f"{extent // M}M"
    return f"{extent // K}K" if extent >= 64 * K and extent % K == 0 else str(extent)


@dataclass(frozen=True)
class Workload:
    key: str
    formula: Formula
    dtype: str
    shapes: Sequence[tuple[int, ...]]
    last_is_transposed: bool = False

    def __str__(self) -> str:
        shapes = dict.fromkeys(f"[{','.join(map(_format_extent, s))}]" for s in self.shapes)
        transposed = " one transposed" if self.last_is_transposed else ""
        return f"{self.formula.name} {self.dtype} {' '.join(shapes)}{transposed}"

    def make_inputs(self) -> list[Array]:
        random = np.random.default_rng(0)
        low, high = self.formula.inputs_from
        inputs = [aligned_zeros(shape, DTYPES[self.dtype]) for shape in self.shapes]
        for array in inputs:
            array[...] = random.random(array.shape, np.float32) * (high - low) + low
        if self.last_is_transposed:
            inputs[-1] = inputs[-1].T
        return inputs

    def expected(self, inputs: Sequence[Array]) -> Array:
        wide = np.float64 if self.formula.ulps else np.float32
        return np.asarray(self.formula.reference(*(array.astype(wide) for array in inputs)))

    def check(self, who: str, result: Array, expected: Array) -> None:
        if result.dtype != DTYPES[self.dtype] or result.shape != expected.shape:
            raise SystemExit(f"{self}: {who} gave {result.dtype}{list(result.shape)}")
        result = result.astype(expected.dtype)
        if self.formula.ulps:
            relative = self.formula.ulps * float(ml_dtypes.finfo(DTYPES[self.dtype]).eps)
            right = abs(result - expected) <= self.formula.absolute + relative * abs(expected)
        else:
            right = result == expected
        if not right.all():
            at = np.unravel_index(right.argmin(), right.shape)
            index = [int(i) for i in at]
            raise SystemExit(f"{self}: {who} gave {result[at]} at {index}, not {expected[at]}")

    def shrunk(self) -> "Workload":
        """The same layout, so small that a first call is nearly all compilation."""
        outer = self.shapes[0][0]
        limit = 128 if self.last_is_transposed else max(2, 16 * K // math.prod(self.shapes[0][1:]))
        shapes = [tuple(min(n, limit) if n == outer else n for n in s) for s in self.shapes]
        return dataclasses.replace(self, shapes=shapes)


WORKLOADS = [
    Workload("1", THRESHOLD_GRAD, "f32", [(16 * M,)] * 2),
    Workload("2", THRESHOLD_GRAD, "bf16", [(16 * M,)] * 2),
    Workload("3", THRESHOLD_GRAD, "f16", [(M,)] * 2),
    Workload("4", THRESHOLD_GRAD, "i8", [(16 * M,)] * 2),
    Workload("5", THRESHOLD_GRAD, "f32", [(64 * K,)] * 2),
    Workload("6", THRESHOLD_GRAD, "f32", [(256,)] * 2),
    Workload("7", THRESHOLD_GRAD, "f32", [(4096, 1024), (1024,)]),
    Workload("8", THRESHOLD_GRAD, "f32", [(M, 3), (3,)]),
    Workload("9", THRESHOLD_GRAD, "f32", [(M, 3), (M, 1)]),
    Workload("10", THRESHOLD_GRAD, "f32", [(64, 256, 7, 7), (256, 1, 1)]),
    Workload("11", THRESHOLD_GRAD, "f32", [(2048, 2048)] * 2, last_is_transposed=True),
    Workload("18a", SUM_AXIS_0, "f32", [(4096, 4096)]),
    Workload("18b", SUM_AXIS_1, "f32", [(4096, 4096)]),
    Workload("18c", RMS_NORM, "bf16", [(4096, 1024), (1024,)]),
    Workload("18d", SOFTMAX, "f32", [(32768, 128)]),
    *(Workload(formula.name, formula, "f32", [(64 * K,)]) for formula in MATH),
]
WARM_CALL = next(workload for workload in WORKLOADS if workload.key == "6")


def select(words: Sequence[str]) -> list[Workload]:
    """Each word is a key, a key without its letter, or a formula's name."""

    def names(workload: Workload) -> set[str]:
        return {workload.key, workload.key.rstrip("abcd"), workload.formula.name}

    for word in words:
        if not any(word in names(workload) for workload in WORKLOADS):
            keys = " ".join(workload.key for workload in WORKLOADS)
            raise SystemExit(f"there is no workload {word}; they are {keys}")
    return [workload for workload in WORKLOADS if names(workload).intersection(words)]
