"""Trains a small network in bf16 on tiledag's operators, with PyTorch's autograd between them.

Each image has a faint bar in noise, and its class is the bar's direction. The network must say
which through a few discrete symbols, which gumbel_softmax draws.
"""

from typing import Any

import torch

import tiledag as td

SIDE, FILTERS, SYMBOLS, ALPHABET = 10, 16, 4, 8
DIRECTIONS = torch.tensor([[0, 1], [1, 0], [1, 1], [1, -1]])


def draw_images(count: int) -> tuple[Any, Any]:
    labels = torch.randint(len(DIRECTIONS), (count,))
    centres = torch.randint(2, SIDE - 2, (count, 1, 2))
    rows, columns = (centres + torch.arange(-2, 3)[:, None] * DIRECTIONS[labels, None]).unbind(-1)
    images = 0.2 * torch.randn(count, SIDE, SIDE)
    images[torch.arange(count)[:, None], rows, columns] += 1
    return images.bfloat16(), labels


class Network:
    def __init__(self) -> None:
        self.filters = self.layer(9, FILTERS)
        self.encoder = self.layer(FILTERS, SYMBOLS * ALPHABET)
        self.decoder = self.layer(SYMBOLS * ALPHABET, len(DIRECTIONS))
        self.parameters = [*self.filters, *self.encoder, *self.decoder]

    @staticmethod
    def layer(inputs: int, outputs: int) -> list[Any]:
        bias, weight = torch.zeros(outputs), torch.randn(inputs, outputs) / inputs**0.5
        return [each.bfloat16().requires_grad_() for each in (bias, weight)]

    def __call__(self, images: Any, tau: float, seed: int) -> Any:
        count = len(images)
        patches = images.unfold(1, 3, 1).unfold(2, 3, 1).reshape(-1, 9)
        maps = dense_relu(patches, *self.filters).view(count, SIDE - 2, SIDE - 2, FILTERS)
        peaks, _ = td.max_pool2d_with_index(maps.permute(0, 3, 1, 2), SIDE - 2)
        logits = dense(peaks.flatten(1), *self.encoder).view(count, SYMBOLS, ALPHABET)
        symbols = td.gumbel_softmax(logits, tau, hard=True, seed=seed)
        return dense(symbols.flatten(1), *self.decoder)


def dense(x: Any, bias: Any, weight: Any) -> Any:
    return td.addmm(bias, x, weight)


@td.fuse
def dense_relu(x: Any, bias: Any, weight: Any) -> Any:
    return td.relu(dense(x, bias, weight))


@td.fuse
def cross_entropy(scores: Any, one_hot: Any) -> Any:
    return -td.mean(td.sum(td.log_softmax(scores.float()) * one_hot, -1))


def main() -> None:
    torch.manual_seed(0)
    network = Network()
    moments = [(torch.zeros(p.shape), torch.zeros(p.shape)) for p in network.parameters]
    for step in range(1, 301):
        images, labels = draw_images(64)
        # A new tau or seed compiles nothing.
        scores = network(images, tau=max(0.5, 2 * 0.99**step), seed=step)
        loss = cross_entropy(scores, torch.nn.functional.one_hot(labels, len(DIRECTIONS)))
        gradients = torch.autograd.grad(loss, network.parameters)
        with torch.no_grad():
            for p, gradient, (m, v) in zip(network.parameters, gradients, moments, strict=True):
                td.adamw_step(p, gradient, m, v, step, lr=0.02)
        if step % 50 == 0:
            print(f"step {step}: loss {loss.item():.3f}")

    images, labels = draw_images(2000)
    with torch.no_grad():
        _, correct, total = td.accuracy(network(images, tau=0.5, seed=0), labels)
    print(f"accuracy on {total.item()} new images: {correct.item() / total.item():.3f}")


if __name__ == "__main__":
    main()
