"""Log weights and gradients of distance kernels, and Sinkhorn's algorithm against GeomLoss."""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from bench.race import Call, best_times, check_agreement, print_header, print_row, time_once
from bench.shims import library

# What is timed and its seconds, and what it is set against and its seconds.
Row = tuple[str, float, str, float]


def in_turns(first: str, ours: Call, second: str, other: Call, seconds: float) -> Row:
    times = best_times({first: ours, second: other}, seconds)
    return first, times[first], second, times[second]


def narrow(seconds: float) -> Iterator[Row]:
    n, h = 20000, 0.1
    x, y, v = torch.randn(n, 3), torch.randn(n, 3), torch.randn(n)

    def means(logs: Tensor | None) -> Call:
        given = (0, n, 3, h, x, y, v, v) if logs is None else (1, n, 3, h, x, y, v, logs)
        return library.writing_to(torch.empty(n), "weighted_means", *given)

    back = library.writing_to(torch.empty(n, 3), "query_gradients", n, 3, 1, h, x, y, v)
    for title, call in (
        ("20,000 points of 3 columns, with normal log weights", means(torch.randn(n))),
        ("With logs that rise by 2,000 across them", means(250 * y[:, 0])),
        ("The backward pass with no weights", back),
    ):
        yield in_turns(title, call, "The plain forward pass", means(None), seconds)


def approximate(seconds: float) -> Iterator[Row]:
    n = 40000
    x, v = torch.randn(n, 2).double(), torch.randn(n).double()
    fast, exact = (
        library.writing_to(torch.empty_like(x), "plane_gradients", n, n ** (-1 / 6), e, x, v)
        for e in (1e-6, 0.0)
    )
    check_agreement(fast, {"the exact route": exact}, 1e-6)
    title = "Backward on 40,000 points of 2 columns, with `Tolerance{1e-6}`"
    yield in_turns(title, fast, "Exact", exact, seconds)


def wide(seconds: float) -> Iterator[Row]:
    n, width = 3000, 128
    x, y, v = torch.randn(3, n, width)
    gaussian, dot = (
        library.writing_to(torch.empty_like(x), "query_gradients", n, width, width, h, x, y, v)
        for h in (4.0, 0.0)
    )
    title = "Backward of a Gaussian on 3,000 points of 128 columns"
    yield in_turns(title, gaussian, "That of a dot product", dot, seconds)


def transport(_: float) -> Iterator[Row]:
    """Two clouds in the unit cube, with GeomLoss's default blur and schedule."""
    from geomloss import SamplesLoss  # KeOps looks for a compiler as it is imported

    n, blur, diameter = 20000, 0.05, math.sqrt(3)
    x, y = torch.rand(n, 3), torch.rand(n, 3).square()
    halved = [diameter / 2**i for i in range(math.ceil(math.log2(diameter / blur)))]
    blurs = torch.tensor([diameter, *halved, blur], dtype=torch.float64)

    def peer(points: int) -> Tensor:
        loss = SamplesLoss(blur=blur, diameter=diameter, debias=False, backend="online")
        moving = x[:points].clone().requires_grad_()
        return torch.autograd.grad(loss(moving, y[:points]), moving)[0]

    peer(100)  # compiles its formulas
    theirs, wanted = time_once(lambda: peer(n))
    for title, e in (
        ("Sinkhorn on 20,000 points of 3 columns, with its gradient", 0.0),
        ("The same with `Tolerance{1e-4}`", 1e-4),
    ):
        call = library.writing_to(torch.empty_like(x), "sinkhorn", n, len(blurs), e, blurs, x, y)
        ours, found = time_once(call)
        check_agreement(found.detach, {"GeomLoss": wanted.detach}, 1e-3)
        yield title, ours, "GeomLoss on KeOps", theirs


SHAPES: dict[str, Callable[[float], Iterator[Row]]] = {
    "N1": narrow,
    "N2": approximate,
    "N3": wide,
    "N4": transport,
}


def run(names: list[str], seconds: float) -> None:
    library.set_threads(1)
    print_header("First", "ms", "Second", "ms", "First / second")
    for name in names:
        torch.manual_seed(0)
        for first, ours, second, theirs in SHAPES[name](seconds):
            print_row(first, ours * 1e3, second, theirs * 1e3, ours / theirs)
