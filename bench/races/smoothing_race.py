"""Regression, bandwidth search and density against their peers, and how smoothing scales."""

import math
import warnings
from collections.abc import Callable
from functools import partial

import torch
from sklearn.neighbors import KernelDensity
from statsmodels.nonparametric.kernel_regression import KernelReg
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention as sdpa

from bench.race import best_times, check_agreement, print_header, print_row
from bench.shims import library
from bench.shims.library import Call

GAUSSIAN, EPANECHNIKOV, USER_GAUSSIAN, USER_EPANECHNIKOV = range(4)
DEGREES = {"constant": (0, "lc"), "linear": (1, "ll")}
# A title, our call, the name and the call of the other, and how closely they agree.
Row = tuple[str, Call, str, Call, float | None]


def sample(n: int, width: int, dtype: torch.dtype = torch.float32) -> tuple[Tensor, Tensor]:
    x = torch.rand(n, width, dtype=dtype)
    return x, (6 * x).sin().sum(1) + 0.3 * torch.randn(n, dtype=dtype)


def smooth(kernel: int, h: float, queries: Tensor, x: Tensor, y: Tensor) -> Call:
    return library.writing_to(torch.empty_like(y), "smooth", kernel, *x.shape, h, queries, x, y)


def wide_gaussian() -> list[Row]:
    x, y = sample(20_000, 3)
    h = 0.5

    def peer() -> Tensor:
        # q . k - |k|^2 / 2 as one product, with the values as wide as the flash kernel needs.
        q = torch.cat([x, torch.ones(len(x), 1)], 1)[None, None]
        k = torch.cat([x, -x.square().sum(1, keepdim=True) / 2], 1)[None, None]
        return sdpa(q, k, y[:, None].repeat(1, 4)[None, None], scale=h**-2)[..., 0]

    return [("20,000 x 20,000, 3 columns", smooth(GAUSSIAN, h, x, x, y), "PyTorch", peer, 1e-4)]


def regression() -> list[Row]:
    x, y = sample(10_000, 1, torch.float64)
    h = 0.2

    def peer(kind: str) -> Tensor:
        return KernelReg(y.numpy(), x.numpy(), "c", kind, bw=[h]).fit()[0]

    def ours(degree: int) -> Call:
        return library.writing_to(torch.empty_like(y), "regression", degree, len(y), h, x, y)

    return [
        (f"Local {name}, 10,000 points", ours(degree), "statsmodels", partial(peer, kind), 1e-10)
        for name, (degree, kind) in DEGREES.items()
    ]


def search() -> list[Row]:
    x, y = sample(1000, 1, torch.float64)

    def peer(kind: str) -> Tensor:
        return abs(KernelReg(y.numpy(), x.numpy(), "c", kind, bw="cv_ls").bw)

    def ours(degree: int) -> Call:
        return library.writing_to(torch.empty_like(y[:1]), "search", degree, len(y), x, y)

    return [
        (f"Search, local {name}, 1,000 points", ours(n), "statsmodels", partial(peer, kind), 0.03)
        for name, (n, kind) in DEGREES.items()
    ]


def density() -> list[Row]:
    x, y = sample(10_000, 2, torch.float64)
    h = 0.02

    def peer(rtol: float) -> Tensor:
        tree = KernelDensity(bandwidth=h, rtol=rtol, breadth_first=False).fit(x.numpy())
        return torch.from_numpy(tree.score_samples(x.numpy())).exp()

    ours = library.writing_to(torch.empty_like(y), "density", *x.shape, h, x)
    return [
        ("Density, 10,000 points, 2 columns", ours, f"scikit-learn, rtol {e}", partial(peer, e), e)
        for e in (1e-12, 1e-4)
    ]


def scaling() -> list[Row]:
    def call(kernel: int, n: int, width: int) -> Call:
        radius = 500 / n if width == 1 else math.sqrt(1000 / math.pi / n)
        # A Gaussian reaches about 8 bandwidths before it is below rounding.
        h = radius / 8 if kernel == GAUSSIAN else radius
        return smooth(kernel, h, torch.rand(n, width), *sample(n, width))

    return [
        (f"{name}, 100,000 x 100,000, width {width}", call(kernel, 10**5, width))
        + ("Ten times both", call(kernel, 10**6, width), None)
        for name, kernel in (("Epanechnikov", EPANECHNIKOV), ("Gaussian", GAUSSIAN))
        for width in (1, 2)
    ]


def lambdas() -> list[Row]:
    x, y = sample(10_000, 3)
    call = partial(smooth, h=2.0, queries=x, x=x, y=y)
    return [
        ("A user's `log_radial`", call(USER_GAUSSIAN), "`Gaussian`", call(GAUSSIAN), 1e-4),
        ("A user's `radial`", call(USER_EPANECHNIKOV), "`Epanechnikov`", call(EPANECHNIKOV), 1e-4),
    ]


SHAPES: dict[str, Callable[[], list[Row]]] = {
    "S1": wide_gaussian,
    "S2": regression,
    "S3": search,
    "S4": density,
    "S5": scaling,
    "S6": lambdas,
}


def run(names: list[str], seconds: float) -> None:
    warnings.simplefilter("ignore", FutureWarning)
    library.set_threads(1)
    print_header("Shape", "Work, on one thread", "ms", "Against", "Its ms", "Ratio")
    for name in names:
        torch.manual_seed(0)
        for title, ours, other_name, other, tolerance in SHAPES[name]():
            if tolerance is not None:
                check_agreement(ours, {other_name: other}, tolerance)
            times = best_times({"ours": ours, "other": other}, seconds)
            ms = times["ours"] * 1e3, times["other"] * 1e3
            print_row(name, title, ms[0], other_name, ms[1], ms[1] / ms[0])
