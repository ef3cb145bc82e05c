"""Prints what the tests of the gradients expect, from PyTorch's autograd on the plain formulas.

Each number sums all gradients of one case, each weighted by a wave.
"""

from itertools import product

import torch
from torch import Tensor
from torch.nn.functional import elu

from bench.checks.autograd_values import waves

TOKENS, WIDTH = 37, 3


def inputs(*shapes: tuple[int, int]) -> list[Tensor]:
    return [waves(*shape, 1.3 + i).requires_grad_() for i, shape in enumerate(shapes)]


def digest(results: list[Tensor], given: list[Tensor]) -> str:
    loss = sum((x * waves(len(x), x.shape[1], 0.7)).sum() for x in results)
    gradients = torch.autograd.grad(loss, given, allow_unused=True)
    total = sum((g * waves(len(g), g.shape[1], 0.9)).sum() for g in gradients if g is not None)
    return f"{total:.12g}"


def memory(forget: str, write: str, has_momentum: bool) -> str:
    rows, square = (TOKENS, WIDTH), (WIDTH, WIDTH)
    q, k, v, state, carried = inputs(rows, rows, rows, square, square)
    shape = {"fixed": (1, 1), "channel": rows}.get(forget, (TOKENS, 1))
    gate = ((-1 if forget in ("token", "channel") else 1) * waves(*shape, 2) ** 2).requires_grad_()
    rate, eta = ((waves(TOKENS, 1, r) ** 2 / 2).requires_grad_() for r in (3, 4))
    given = [q, k, v, state, carried, gate, rate, eta]
    outs = []
    for t in range(TOKENS):
        g = gate[t % len(gate)][:, None]
        kept = state * {"none": 1, "fixed": g, "decay": 1 - g}.get(forget, g.exp())
        carried = carried * eta[t] if has_momentum else torch.zeros_like(state)
        error = rate[t] * (v[t] - k[t] @ (kept + carried if write == "delta" else state))
        carried = carried + torch.outer(k[t], v[t] if write == "outer" else error)
        state = kept + carried
        outs.append(q[t] @ state)
    return digest([torch.stack(outs), state, *([carried] if has_momentum else [])], given)


def partial(has_features: bool) -> str:
    """Causal. The softmax has a bias, and the dropout of `kept`."""
    q, k, v, bias = given = inputs((6, WIDTH), (6, WIDTH), (6, WIDTH), (6, 6))
    # What nw::weights shows of Dropout{.rate = 0.5, .seed = 1}, row by row.
    kept = torch.tensor([int(bit) for bit in "100000110000110000110100111100100110"]).view(6, 6)
    weights = ((elu(q) + 1) @ (elu(k) + 1).T if has_features else (q @ k.T + bias).exp()).tril()
    total = weights.sum(1, keepdim=True)
    return digest([(weights / total * (1 if has_features else 2 * kept)) @ v, total.log()], given)


if __name__ == "__main__":
    forgets, writes = ("none", "fixed", "token", "channel", "decay"), ("outer", "delta", "step")
    print(", ".join(memory(*rule) for rule in product(forgets, writes, (False, True))))
    print(partial(has_features=False), partial(has_features=True))
