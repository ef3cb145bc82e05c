"""Gaussian processes that fit themselves to the CO2 series, against scikit-learn's."""

import warnings

import numpy
import torch
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ExpSineSquared, RationalQuadratic, WhiteKernel
from statsmodels.datasets import co2
from threadpoolctl import threadpool_limits

from bench.race import best_times, print_header, print_row
from bench.shims import library

# Both sides start from these values, which fit_process of the shim repeats.
SINGLE = 1.0 * RBF(1) + WhiteKernel(1)
SEASONAL = (
    2500 * RBF(50)
    + 4 * RBF(100) * ExpSineSquared(1, 1, periodicity_bounds="fixed")
    + 0.25 * RationalQuadratic(1, 1)
    + 0.01 * RBF(0.1)
    + WhiteKernel(0.01)
)
# Whether the model is seasonal, and whether the rows are monthly means or weeks.
SHAPES = {"K1": (True, True), "K2": (False, True), "K3": (False, False)}


def series(is_monthly: bool) -> tuple[torch.Tensor, torch.Tensor]:
    ppm = co2.load_pandas().data["co2"]
    ppm = (ppm.resample("MS").mean() if is_monthly else ppm).dropna()
    years = ppm.index.year + (ppm.index.month - 1) / 12 + (ppm.index.day - 1) / 365.25
    return torch.tensor(numpy.asarray(years)), torch.tensor((ppm - ppm.mean()).to_numpy())


def race(name: str, threads: int, seconds: float) -> None:
    is_seasonal, is_monthly = SHAPES[name]
    x, y = series(is_monthly)
    ours = library.writing_to(x.new_empty(2), "fit_process", int(is_seasonal), len(x), x, y)
    peer = GaussianProcessRegressor(SEASONAL if is_seasonal else SINGLE)
    library.set_threads(threads)
    with threadpool_limits(threads), warnings.catch_warnings(action="ignore"):
        times = best_times(
            {"ours": ours, "peer": lambda: peer.fit(x[:, None].numpy(), y.numpy())}, seconds
        )
    cells = (
        times["ours"] * 1e3,
        f"{ours()[0]:.3f}",
        times["peer"] * 1e3,
        f"{peer.log_marginal_likelihood_value_:.3f}",
    )
    print_row(name, f"{len(x):,}", threads, *cells, times["peer"] / times["ours"])


def run(names: list[str], seconds: float) -> None:
    print_header(
        "Shape",
        "Rows",
        "Threads",
        "ms",
        "Log likelihood",
        "scikit-learn, ms",
        "Its log likelihood",
        "Ratio",
    )
    for name in names:
        for threads in (1, 2):
            race(name, threads, seconds)
