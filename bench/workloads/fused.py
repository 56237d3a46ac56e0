"""Formulas of several steps, as models and optimisers have them."""

from typing import Any

import jax
import torch
from torch.nn import functional

import tiledag as td
from workload import Formula, M, Operand, Workload

STEP, LR, BETAS, EPS, DECAY = 10, 1e-3, (0.9, 0.999), 1e-8, 1e-2


@td.fuse
def _bias_gelu(x: Any, bias: Any) -> Any:
    return td.gelu(x + bias)


def _jax_bias_gelu(x: Any, bias: Any) -> Any:
    return jax.nn.gelu(x + bias, approximate=False)


def _torch_bias_gelu_grad(dy: Any, x: Any, bias: Any) -> Any:
    dx = torch.ops.aten.gelu_backward.default(dy, x + bias)
    return dx, dx.sum(0)


def _jax_bias_gelu_grad(dy: Any, x: Any, bias: Any) -> Any:
    # JAX would sum the bias's gradient in bf16.
    wide = (x + bias).astype("float32")
    (dx,) = jax.vjp(lambda h: jax.nn.gelu(h, approximate=False), wide)[1](dy.astype("float32"))
    return dx.astype(x.dtype), dx.sum(0).astype(x.dtype)


def _adamw(p: Any, grad: Any, m: Any, v: Any) -> Any:
    m = m + (grad - m) * (1 - BETAS[0])
    v = v * BETAS[1] + grad * grad * (1 - BETAS[1])
    scale = v**0.5 / (1 - BETAS[1] ** STEP) ** 0.5 + EPS
    return p * (1 - LR * DECAY) - LR / (1 - BETAS[0] ** STEP) * m / scale, m, v


def _torch_adamw(p: Any, grad: Any, m: Any, v: Any) -> Any:
    new_p, new_m, new_v = _adamw(p, grad, m, v)
    return p.copy_(new_p), m.copy_(new_m), v.copy_(new_v)


_STEPS = [torch.tensor(float(STEP))]


def _eager_adamw(p: Any, grad: Any, m: Any, v: Any) -> Any:
    """What torch.optim.AdamW(fused=True) calls."""
    torch._fused_adamw_(
        *([p], [grad], [m], [v], [], _STEPS),
        **{"lr": LR, "beta1": BETAS[0], "beta2": BETAS[1], "weight_decay": DECAY, "eps": EPS},
        **{"amsgrad": False, "maximize": False},
    )
    return p, m, v


def _tiledag_adamw(p: Any, grad: Any, m: Any, v: Any) -> Any:
    td.adamw_step(p, grad, m, v, STEP, lr=LR, betas=BETAS, eps=EPS, weight_decay=DECAY)
    return p, m, v


BIAS_GELU = Formula(
    "gelu(x + bias)",
    _bias_gelu,
    lambda x, bias: functional.gelu(x + bias),
    _jax_bias_gelu,
    ulps=1,
    is_memory_bound=False,
)
BIAS_GELU_GRAD = Formula(
    "gradient of gelu(x + bias)",
    td.vjp(_bias_gelu),
    _torch_bias_gelu_grad,
    _jax_bias_gelu_grad,
    ulps=1,
    absolute=1e-4,
    is_memory_bound=False,
)
SWIGLU = Formula(
    "silu(a) * b",
    td.fuse(lambda a, b: td.silu(a) * b),
    lambda a, b: functional.silu(a) * b,
    lambda a, b: jax.nn.silu(a) * b,
    ulps=1,
    is_memory_bound=False,
)
LOGADDEXP = Formula(
    "logaddexp",
    td.logaddexp,
    torch.logaddexp,
    jax.numpy.logaddexp,
    ulps=8,
    absolute=2**-22,
    is_memory_bound=False,
)
ADAMW = Formula(
    "adamw_step",
    _tiledag_adamw,
    _torch_adamw,
    _adamw,
    eager=_eager_adamw,
    ulps=4,
    absolute=1e-6,
    updates=(0, 2, 3),
)
DEQUANTIZE = Formula(
    "dequantize",
    lambda q, scale: td.dequantize(q, scale, dtype="bf16"),
    lambda q, scale: q * scale,
    lambda q, scale: q * scale,
    ulps=1,
)

_ROWS, _BIAS = Operand("bf16", (4096, 1024)), Operand("bf16", (1024,), between=(-1, 1))
_STATE = Operand("f32", (4 * M,))
WORKLOADS = [
    Workload("12", BIAS_GELU, [_ROWS, _BIAS]),
    Workload("13", SWIGLU, [Operand("f16", (4 * M,))] * 2),
    Workload("14", LOGADDEXP, [Operand("f32", (M,))] * 2),
    Workload("15", ADAMW, [_STATE, _STATE, _STATE, Operand("f32", (4 * M,), between=(0.1, 4))]),
    Workload("16", BIAS_GELU_GRAD, [_ROWS, _ROWS, _BIAS]),
    Workload(
        "17",
        DEQUANTIZE,
        [Operand("i8", (4096, 4096), between=(-127, 127)), Operand("bf16", (4096, 1))],
        "to bf16",
    ),
]
