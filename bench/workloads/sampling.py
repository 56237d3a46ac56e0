"""gumbel_softmax and accuracy."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import torch
from torch.nn import functional

import tiledag as td
from arrays import Array
from workload import NODES, Formula, M, Operand, Workload

TOP = 5


def _gumbel(axis: int, hard: bool = False) -> Formula:
    def in_jax(x: Any) -> Any:
        # The key depends on x, or XLA could fold the noise into a constant.
        key = jax.random.key(jax.numpy.abs(x.ravel()[0] * 1000).astype("uint32"))
        scores = x + jax.random.gumbel(key, x.shape, "float32")
        if hard:
            return jax.nn.one_hot(scores.argmax(axis), x.shape[axis], dtype=x.dtype, axis=axis)
        return jax.nn.softmax(scores, axis).astype(x.dtype)

    def accepts(inputs: Sequence[Array], results: Sequence[Array]) -> bool:
        """Rows sum to 1, and their winners have the mean logit that softmax(x) gives them."""
        x, y = (np.moveaxis(a.astype(np.float32), axis, -1) for a in (inputs[0], results[0]))
        # PyTorch draws in the input's dtype, where a row's noise can be infinite.
        is_finite = np.isfinite(y).all(-1)
        x, y = x[is_finite], y[is_finite]
        if x.size == 0 or (hard and not np.allclose(y.max(-1), 1, atol=1e-3)):
            return False
        weights = np.exp(x - x.max(-1, keepdims=True))
        expected = (weights * x).sum(-1) / weights.sum(-1)
        misses = np.take_along_axis(x, y.argmax(-1)[:, None], -1)[:, 0] - expected
        allowed = 0.1 + 6 * misses.std() / math.sqrt(misses.size)
        return bool(np.allclose(y.sum(-1), 1, atol=0.01) and abs(misses.mean()) < allowed)

    return Formula(
        "gumbel_softmax",
        lambda x: td.gumbel_softmax(x, hard=hard, axis=axis),
        lambda x: functional.gumbel_softmax(x, hard=hard, dim=axis),
        in_jax,
        accepts=accepts,
        is_memory_bound=False,
    )


def _torch_accuracy(scores: Any, label: Any) -> Any:
    best = torch.topk(scores, TOP, sorted=False).indices
    return (best == label[:, None]).any(1).sum(dtype=torch.int32)


def _jax_accuracy(scores: Any, label: Any) -> Any:
    return (jax.lax.top_k(scores, TOP)[1] == label[:, None]).any(1).sum()


def _counts_rightly(inputs: Sequence[Array], results: Sequence[Array]) -> bool:
    """topk may break a tie either way."""
    scores, label = inputs[0].astype(np.float32), inputs[1]
    target = np.take_along_axis(scores, label[:, None], 1)
    surely, perhaps = (scores >= target).sum(1) <= TOP, (scores > target).sum(1) < TOP
    return bool(surely.sum() <= results[0] <= perhaps.sum())


ACCURACY = Formula(
    "accuracy",
    lambda scores, label: td.accuracy(scores, label, TOP)[1],
    _torch_accuracy,
    _jax_accuracy,
    accepts=_counts_rightly,
)

_LOGITS = Operand("f32", (4096, 1024))
WORKLOADS = [
    Workload("21a", _gumbel(-1), [_LOGITS], target=NODES),
    Workload("21b", _gumbel(-1), [Operand("f16", (4096, 1024))], target=NODES),
    Workload("21c", _gumbel(-1, hard=True), [_LOGITS], "hard", NODES),
    Workload("21d", _gumbel(-1), [Operand("f32", (M, 8))], target=NODES),
    Workload("21e", _gumbel(0), [_LOGITS], "axis 0", NODES),
    Workload(
        "22",
        ACCURACY,
        [Operand("f16", (8192, 1000)), Operand("i64", (8192,), between=(0, 999))],
        f"k = {TOP}",
        NODES,
    ),
]
