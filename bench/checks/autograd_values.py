"""Prints what the test of NeuralMemory expects, from PyTorch's autograd."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import huber_loss, silu, softshrink

ALPHA, ETA, THETA = 0.05, 0.6, 0.1


def waves(rows: int, columns: int, rate: float) -> Tensor:
    return (rate * torch.arange(1, rows * columns + 1).double()).sin().view(rows, columns)


def train(loss: Callable[[Tensor], Tensor], shrink: float, window: int, decay: float) -> Tensor:
    weights = [waves(3, 5, 1), waves(5, 2, 2)]
    momenta = [torch.zeros_like(w) for w in weights]
    keys, values = waves(6, 3, 3.7), waves(6, 2, 4.3)
    for t in range(len(keys)):
        first, second = (w.requires_grad_() for w in weights)
        errors = silu(keys @ first) @ second - values
        total = sum(decay**age * loss(errors[t - age]).sum() for age in range(min(window, t + 1)))
        for i, gradient in enumerate(torch.autograd.grad(total, weights)):
            momenta[i] = ETA * momenta[i] - THETA * gradient
            weights[i] = softshrink((1 - ALPHA) * weights[i].detach() + momenta[i], shrink)
    return silu(waves(1, 3, 5.1) @ weights[0]) @ weights[1]


if __name__ == "__main__":
    for recalled in (
        train(lambda e: e**2 / 2, 0, 1, 1),
        train(lambda e: huber_loss(e, 0 * e.detach(), "none", delta=0.5), 0, 3, 0.8),
        train(lambda e: e.abs() ** 3 / 3, 0.02, 2, 1),
    ):
        print(", ".join(f"{x:.12g}" for x in recalled[0]))
