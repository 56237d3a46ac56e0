"""Matrix products: squares, layers with gelu, and the shapes of a small and a large transformer."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch
from scipy.linalg import blas
from torch.nn import functional

import tiledag as td
from arrays import Array, from_torch, to_torch
from workload import PRODUCTS, Formula, Operand, Target, Workload

MODELS = Target("products of transformers", PRODUCTS.lowest)


def _widened(array: Array) -> Array:
    return array if array.dtype == np.float32 else from_torch(to_torch(array).float())


def _blas_addmm(bias: Array, x: Array, y: Array) -> Array:
    """In f32, which is all that OpenBLAS has here. It is given the transposes, and copies none."""
    bias, x, y = _widened(bias), _widened(x), _widened(y)
    sums = np.empty((x.shape[0], y.shape[1]), np.float32)
    sums[...] = bias
    if len(x) == 1:
        blas.sgemv(1, y.T, x[0], 1, sums[0], overwrite_y=True)
    else:
        blas.sgemm(1, y.T, x.T, 1, sums.T, overwrite_c=True)
    return sums


def _through_blas(then: Callable[[torch.Tensor], torch.Tensor]) -> Callable[..., Array]:
    def call(bias: Array, x: Array, y: Array) -> Array:
        return from_torch(then(to_torch(_blas_addmm(bias, x, y))).to(to_torch(x).dtype))

    return call


def _linear_grad(dz: Any, x: Any, weight: Any) -> Any:
    return dz @ weight, dz.T @ x


_formula = functools.partial(Formula, ulps=1, absolute=1e-4, is_memory_bound=False)

ADDMM = _formula(
    "addmm", td.addmm, torch.addmm, lambda bias, x, y: bias + x @ y, _through_blas(lambda h: h)
)
GELU_ADDMM = _formula(
    "gelu(addmm)",
    td.fuse(lambda bias, x, y: td.gelu(td.addmm(bias, x, y))),
    lambda bias, x, y: functional.gelu(torch.addmm(bias, x, y)),
    lambda bias, x, y: jax.nn.gelu(bias + x @ y, approximate=False),
    _through_blas(functional.gelu),
)
LINEAR = _formula("linear", td.linear, functional.linear, lambda x, weight: x @ weight.T)
LINEAR_GRAD = _formula(
    "gradient of linear",
    td.vjp(td.fuse(lambda x, weight: td.linear(x, weight))),
    _linear_grad,
    _linear_grad,
)
MATMUL = _formula("matmul", td.matmul, torch.matmul, jax.numpy.matmul)


def _data(dtype: str, *shape: int) -> Operand:
    return Operand(dtype, shape, between=(-1, 1))


def _weights(dtype: str, depth: int, *shape: int) -> Operand:
    """Scaled as a layer's are, so that sums of `depth` terms stay near 1."""
    return Operand(dtype, shape, between=(-3 / depth**0.5, 3 / depth**0.5))


def _addmm(key: str, formula: Formula, dtype: str, m: int, k: int, n: int) -> Workload:
    operands = [_data(dtype, n), _data(dtype, m, k), _weights(dtype, k, k, n)]
    return Workload(key, formula, operands, target=PRODUCTS, multiply_adds=m * k * n)


def _linear(key: str, dtype: str, m: int, k: int, n: int, backward: bool = False) -> Workload:
    operands = [_data(dtype, m, k), _weights(dtype, k, n, k)]
    if backward:
        operands = [_weights(dtype, m, m, n), *operands]
        return Workload(key, LINEAR_GRAD, operands, target=MODELS, multiply_adds=2 * m * k * n)
    return Workload(key, LINEAR, operands, target=MODELS, multiply_adds=m * k * n)


def _attention(key: str, heads: int, m: int, k: int, n: int, keys: bool) -> Workload:
    y = Operand("f32", (heads, k, n), (0, 2, 1) if keys else None, between=(-0.3, 0.3))
    operands = [_data("f32", heads, m, k), y]
    return Workload(key, MATMUL, operands, target=MODELS, multiply_adds=heads * m * k * n)


WORKLOADS = [
    _addmm("23", ADDMM, "f32", 1024, 1024, 1024),
    _addmm("24", ADDMM, "bf16", 1024, 1024, 1024),
    _addmm("25", ADDMM, "f16", 512, 512, 512),
    _addmm("26a", GELU_ADDMM, "f32", 128, 768, 3072),
    _addmm("26b", GELU_ADDMM, "bf16", 128, 768, 3072),
    _addmm("26c", GELU_ADDMM, "f32", 1, 4096, 4096),
    _addmm("26d", GELU_ADDMM, "bf16", 1, 4096, 4096),
    _addmm("26e", GELU_ADDMM, "f32", 4096, 64, 64),
    _addmm("26f", GELU_ADDMM, "bf16", 4096, 64, 64),
    _linear("linear-decode", "bf16", 1, 4096, 11008),
    _linear("linear-decode8", "f32", 8, 2048, 5632),
    _linear("linear-prefill", "f32", 128, 2048, 2048),
    _linear("linear-backward", "f32", 256, 768, 3072, backward=True),
    _attention("attention-scores", 12, 256, 64, 256, keys=True),
    _attention("attention-values", 12, 256, 256, 64, keys=False),
]
