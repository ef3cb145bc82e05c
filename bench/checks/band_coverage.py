"""How often the 95% bands of a Gaussian local line hold the true curve, in a seeded simulation."""

from itertools import product

import torch
from torch import Tensor

from bench.race import print_header, print_row
from bench.shims import library

TRIALS = 1000


def design(name: str, shares: Tensor) -> tuple[Tensor, Tensor]:
    """The quantiles of x, and the curve there."""
    if name == "uniform":
        return shares, (2 * torch.pi * shares).sin()
    x = torch.special.ndtri(shares).exp()
    return x, x.sin()


def coverage(name: str, n: int, noise_varies: bool) -> list[float]:
    """At 100 even steps over the middle 95% of the design, with a cross-validated bandwidth."""
    ends, _ = design(name, torch.tensor([0.025, 0.975], dtype=torch.float64))
    at = torch.linspace(*ends, 100, dtype=torch.float64)
    truth = (at * (2 * torch.pi if name == "uniform" else 1)).sin()
    hits = torch.zeros(3)
    for _ in range(TRIALS):
        shares = torch.rand(n, dtype=torch.float64)
        x, curve = design(name, shares)
        y = curve + (0.15 + 0.3 * shares if noise_varies else 0.3) * torch.randn_like(x)
        h = library.writing_to(x.new_empty(1), "search", 1, n, x, y)().item()
        for kind in range(3):
            arguments = kind, h, n, len(at), x, y, at
            band = library.writing_to(x.new_empty(len(at), 3), "local_band", *arguments)()
            inside = (band[:, 1] <= truth) & (truth <= band[:, 2])
            hits[kind] += inside.all() if kind == 2 else inside.double().mean()
    return (hits / TRIALS).tolist()


def run() -> None:
    print_header("Design", "Rows", "Noise", "`pointwise`", "`bias_corrected`", "`simultaneous`")
    for name, n, varies in product(("uniform", "log-normal"), (100, 400), (False, True)):
        torch.manual_seed(0)
        shares = (f"{share:.1%}" for share in coverage(name, n, varies))
        print_row(name, n, "rising" if varies else "even", *shares)
