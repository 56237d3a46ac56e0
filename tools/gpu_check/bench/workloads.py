"""What is measured on a GPU. formulas.cpp has tiledag's side of each formula."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

Tensors = tuple[Tensor, ...]


def threshold_grad(grad: Tensor, x: Tensor) -> Tensors:
    return (torch.ops.aten.threshold_backward(grad, x, 1),)


def bias_gelu(x: Tensor, bias: Tensor) -> Tensors:
    return (F.gelu(x + bias),)


def swiglu(a: Tensor, b: Tensor) -> Tensors:
    return (F.silu(a) * b,)


def logaddexp(a: Tensor, b: Tensor) -> Tensors:
    return (torch.logaddexp(a, b),)


def adamw(weight: Tensor, grad: Tensor, mean: Tensor, square: Tensor) -> Tensors:
    mean = 0.9 * mean + 0.1 * grad
    square = 0.999 * square + 0.001 * grad * grad
    return weight * 0.99999 - 0.001 * mean / (square.sqrt() + 1e-8), mean, square


def bias_gelu_grad(dy: Tensor, x: Tensor, bias: Tensor) -> Tensors:
    dx = torch.ops.aten.gelu_backward(dy, x + bias)
    return dx, dx.sum(0)


def dequantize(x: Tensor, scale: Tensor) -> Tensors:
    return (x * scale,)


def matmul(x: Tensor, y: Tensor) -> Tensors:
    return (x @ y,)


def matmul_gelu(x: Tensor, y: Tensor, bias: Tensor) -> Tensors:
    return (F.gelu(torch.addmm(bias, x, y)),)


def sum_rows(x: Tensor) -> Tensors:
    return (x.sum(1),)


def sum_columns(x: Tensor) -> Tensors:
    return (x.sum(0),)


def rms_norm(x: Tensor, weight: Tensor) -> Tensors:
    return (F.rms_norm(x, x.shape[-1:], weight, 1e-6),)


def softmax(x: Tensor) -> Tensors:
    return (x.softmax(-1),)


def logsumexp(x: Tensor) -> Tensors:
    return (x.logsumexp(-1),)


def max_pool2d(x: Tensor) -> Tensors:
    return tuple(F.max_pool2d(x, 3, 2, 1, return_indices=True))


def max_pool3d(x: Tensor) -> Tensors:
    return tuple(F.max_pool3d(x, 2, return_indices=True))


def max_pool2d_grad(dout: Tensor, x: Tensor) -> Tensors:
    """With the forward pass that gives its index."""
    index = max_pool2d(x)[1]
    backward = torch.ops.aten.max_pool2d_with_indices_backward
    return (backward(dout, x, [3, 3], [2, 2], [1, 1], [1, 1], False, index),)


def gumbel_softmax(x: Tensor) -> Tensors:
    return (F.gumbel_softmax(x),)


def gumbel_hard(x: Tensor) -> Tensors:
    return (F.gumbel_softmax(x, hard=True),)


def gumbel_columns(x: Tensor) -> Tensors:
    return (F.gumbel_softmax(x, dim=0),)


def samples_rightly(axis: int) -> Callable[[Tensors, Tensors], bool]:
    def accepts(inputs: Tensors, outputs: Tensors) -> bool:
        """Rows sum to 1, and their winners have the mean logit that softmax(x) gives them."""
        x, y = inputs[0].float(), outputs[0].float()
        winners = x.gather(axis, y.argmax(axis, keepdim=True)).squeeze(axis)
        misses = winners - (x.softmax(axis) * x).sum(axis)
        allowed = 0.01 + 6 * misses.std() / misses.numel() ** 0.5
        return bool((y.sum(axis) - 1).abs().max() < 0.01 and misses.mean().abs() < allowed)

    return accepts


def accuracy(scores: Tensor, label: Tensor) -> Tensors:
    best = scores.topk(5, sorted=False).indices
    return ((best == label[:, None]).any(1).sum(dtype=torch.int32),)


def counts_rightly(inputs: Tensors, outputs: Tensors) -> bool:
    """The lower index wins a tie, which topk does not promise."""
    scores, label = inputs[0], inputs[1][:, None]
    own = scores.gather(1, label)
    is_earlier = torch.arange(scores.shape[1], device=scores.device) < label
    beaten = ((scores > own) | ((scores == own) & is_earlier)).sum(1)
    return bool((beaten < 5).sum() == outputs[0])


@dataclass(frozen=True)
class Input:
    dtype: torch.dtype
    shape: tuple[int, ...]
    transposed: bool = False
    positive: bool = False
    channels_last: bool = False
    classes: int = 0  # of labels

    def random(self, device: str) -> Tensor:
        if self.classes:
            return torch.randint(self.classes, self.shape, device=device, dtype=self.dtype)
        shape = self.shape[::-1] if self.transposed else self.shape
        if self.dtype.is_floating_point:
            values = (2 * torch.randn(shape, device=device)).to(self.dtype)
        else:
            values = torch.randint(-128, 128, shape, device=device, dtype=self.dtype)
        # Even three elements lie on both sides of the threshold, so no result is all zeros.
        values.view(-1)[0], values.view(-1)[-1] = -2, 3
        values = values.abs() if self.positive else values
        if self.channels_last:
            return values.contiguous(memory_format=torch.channels_last)
        return values.T if self.transposed else values


@dataclass(frozen=True)
class Workload:
    formula: Callable[..., Tensors]
    inputs: list[Input]
    # A matrix product's target, as a share of the speed of eager, which calls cuBLAS.
    share_of_cublas: float | None = None
    # The target of the other hand-written nodes.
    times_eager: float | None = None
    # Judges the outputs for the inputs, where the formula has no one right result.
    accepts: Callable[[Tensors, Tensors], bool] | None = None

    @property
    def name(self) -> str:
        shapes = (
            f"[{','.join(map(str, each.shape))}]{'.T' if each.transposed else ''}"
            + (" channels-last" if each.channels_last else "")
            for each in self.inputs
        )
        dtype = DTYPE_NAMES[self.inputs[0].dtype]
        return f"{self.formula.__name__} {dtype} {' '.join(dict.fromkeys(shapes))}"

    @property
    def share_of_copy(self) -> float:
        """The target, as a share of a device copy's bandwidth."""
        if any(each.transposed for each in self.inputs):
            return 0.85
        return 0.9 if self.formula in REDUCING else 0.95


REDUCING = (bias_gelu_grad, sum_rows, sum_columns, rms_norm, softmax, logsumexp)
DTYPE_NAMES = {
    torch.float32: "f32",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.int8: "i8",
    torch.int64: "i64",
    torch.int32: "i32",
}


def workloads(small: bool) -> list[Workload]:
    """Each is far beyond any cache, or bound by arithmetic, unless it is small for a rehearsal."""
    f32, f16, bf16, i8, i64, _ = DTYPE_NAMES

    def long(extent: int) -> int:
        return max(extent >> 12, 8) if small else extent

    flat = (long(1 << 26),)
    rows = long(1 << 16)
    triples = long(1 << 24)
    side = 128 if small else 8192
    matrix = Input(bf16, (rows, 1024))
    bias = Input(bf16, (1024,))
    wide_rows = Input(bf16, (2 if small else 1024, 131072))
    odd_rows = Input(bf16, (2 if small else 4096, 50257))
    cube = (side // 2, side // 2)
    weights = (2 * side, 2 * side)
    images = (1 if small else 512, 8 if small else 64, 56, 56)
    volumes = (1 if small else 96, 2 if small else 32, 16, 56, 56)
    return [
        Workload(max_pool2d, [Input(f32, images)], times_eager=3),
        Workload(max_pool2d, [Input(f32, images, channels_last=True)], times_eager=3),
        Workload(max_pool2d, [Input(f16, images)], times_eager=3),
        Workload(
            max_pool2d_grad, [Input(f32, (*images[:2], 28, 28)), Input(f32, images)], times_eager=3
        ),
        Workload(max_pool3d, [Input(bf16, volumes)], times_eager=3),
        *(
            Workload(formula, [logits], times_eager=3, accepts=samples_rightly(axis))
            for formula, logits, axis in (
                (gumbel_softmax, Input(f32, (rows, 1024)), -1),
                (gumbel_softmax, Input(f16, (rows, 1024)), -1),
                (gumbel_hard, Input(f32, (rows, 1024)), -1),
                (gumbel_softmax, Input(f32, (long(1 << 23), 8)), -1),
                (gumbel_columns, Input(f32, (64 if small else 4096, 32 if small else 16384)), 0),
            )
        ),
        Workload(
            accuracy,
            [Input(f16, (2 * rows, 1000)), Input(i64, (2 * rows,), classes=1000)],
            times_eager=3,
            accepts=counts_rightly,
        ),
        Workload(matmul, [Input(bf16, cube)] * 2, 0.9),
        Workload(matmul, [Input(f16, cube), Input(f16, cube, True)], 0.9),
        Workload(matmul, [Input(f32, cube)] * 2, 0.9),
        Workload(matmul, [Input(bf16, (1, 2 * side)), Input(bf16, weights, True)], 0.9),
        Workload(matmul, [Input(bf16, (16, 2 * side)), Input(bf16, weights, True)], 0.9),
        Workload(matmul_gelu, [Input(bf16, cube), Input(bf16, cube), Input(bf16, cube[1:])], 1.0),
        Workload(threshold_grad, [Input(f32, flat)] * 2),
        Workload(threshold_grad, [Input(bf16, flat)] * 2),
        Workload(threshold_grad, [Input(f16, flat)] * 2),
        Workload(threshold_grad, [Input(i8, (long(1 << 27),))] * 2),
        Workload(threshold_grad, [Input(f32, (rows, 1024)), Input(f32, (1024,))]),
        Workload(threshold_grad, [Input(f32, (triples, 3)), Input(f32, (3,))]),
        Workload(threshold_grad, [Input(f32, (triples, 3)), Input(f32, (triples, 1))]),
        Workload(threshold_grad, [Input(f32, (long(4096), 256, 7, 7)), Input(f32, (256, 1, 1))]),
        Workload(threshold_grad, [Input(f32, (side, side)), Input(f32, (side, side), True)]),
        Workload(bias_gelu, [matrix, bias]),
        Workload(swiglu, [Input(f16, flat)] * 2),
        Workload(logaddexp, [Input(f32, flat)] * 2),
        Workload(adamw, [Input(f32, flat)] * 3 + [Input(f32, flat, positive=True)]),
        Workload(bias_gelu_grad, [matrix, matrix, bias]),
        Workload(dequantize, [Input(i8, (long(32768), 4096)), Input(bf16, (long(32768), 1))]),
        Workload(sum_rows, [Input(f32, (long(16384), 4096))]),
        Workload(sum_columns, [Input(f32, (long(16384), 4096))]),
        Workload(sum_columns, [Input(f32, (rows, 1000))]),
        Workload(sum_columns, [Input(bf16, (2 * rows, 1024))]),
        Workload(rms_norm, [matrix, bias]),
        Workload(softmax, [Input(f32, (long(1 << 19), 128))]),
        Workload(softmax, [Input(bf16, (long(16384), 4096))]),
        Workload(softmax, [wide_rows]),
        Workload(softmax, [odd_rows]),
        Workload(softmax, [Input(bf16, (long(384_000), 197))]),
        Workload(logsumexp, [wide_rows]),
        Workload(logsumexp, [odd_rows]),
    ]
