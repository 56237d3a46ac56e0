"""What is timed through the Python package: the cost of a warm call, and a compiled model."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Call = Callable[[], object]


def swiglu(a: Tensor, b: Tensor) -> Tensor:
    return F.silu(a) * b


def small_calls(name: str, device: str) -> dict[str, Call]:
    """tiledag's call and eager's, on tensors so small that only the launch counts."""
    import tiledag as td

    a, b, out = (torch.randn(256, device=device) for _ in range(3))
    fused = td.fuse(lambda a, b: td.silu(a) * b)
    ours, eager = {
        "add": (lambda: td.add(a, b), lambda: torch.add(a, b)),
        "add with out=": (lambda: td.add(a, b, out=out), lambda: torch.add(a, b, out=out)),
        "fused swiglu": (lambda: fused(a, b), lambda: swiglu(a, b)),
    }[name]
    torch.testing.assert_close(ours().clone(), eager())
    return {"tiledag": ours, "eager": eager}


SMALL_CALLS = ("add", "add with out=", "fused swiglu")


class Transformer(nn.Module):
    """A block as Llama has it, less the rotary positions, and a loss over a large vocabulary."""

    def __init__(self, width: int, words: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.RMSNorm(width, eps=1e-6) for _ in range(3))
        self.qkv, self.mix, self.gate, self.up, self.down, self.head = (
            nn.Linear(inputs * width, outputs, bias=False)
            for inputs, outputs in zip(
                (1, 1, 1, 1, 4, 1),
                (3 * width, width, 4 * width, 4 * width, width, words),
                strict=True,
            )
        )

    def forward(self, x: Tensor, labels: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norms[0](x)).unflatten(-1, (3, 8, -1)).permute(2, 0, 3, 1, 4)
        heads = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.mix(heads.transpose(1, 2).flatten(2))
        h = self.norms[1](x)
        x = x + self.down(swiglu(self.gate(h), self.up(h)))
        return F.cross_entropy(self.head(self.norms[2](x)).flatten(0, 1).float(), labels)


def training_step(backend: str | None, device: str, is_f32: bool = False) -> Callable[[], Tensor]:
    """The forward and backward pass, in bf16; with no back end, eager's. It gives the gradient of
    the first norm, which has come through all the rest."""
    torch.manual_seed(0)
    batch, length, width, words = (8, 1024, 1024, 32000) if device == "cuda" else (2, 8, 32, 50)
    dtype = torch.float32 if is_f32 else torch.bfloat16
    with torch.device(device):
        model = Transformer(width, words).bfloat16().to(dtype)
        x = torch.randn(batch, length, width).bfloat16().to(dtype)
        labels = torch.randint(words, (batch * length,))
    run = torch.compile(model, backend=backend, dynamic=False) if backend else model
    weights = list(model.parameters())
    return lambda: torch.autograd.grad(run(x, labels), weights)[0]


def model_calls(device: str) -> dict[str, Call]:
    """Ours must be about as near to f32's gradient as eager's is."""
    ours, eager = training_step("tiledag", device), training_step(None, device)
    reference = training_step(None, device, is_f32=True)()
    error, allowed = (float(torch.dist(step().float(), reference)) for step in (ours, eager))
    if not error <= 2 * allowed:
        raise RuntimeError(f"the gradient is off by {error:.2g}, and eager's by {allowed:.2g}")
    return {"tiledag": ours, "eager": eager}
