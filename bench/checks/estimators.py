"""Compares the estimators with those of R and Python, on R's own data sets."""

import argparse
from collections.abc import Iterator

import numpy
import torch
from scipy.stats import gaussian_kde
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from statsmodels.api import nonparametric

from bench.checks import band_coverage
from bench.peers.r_peers import Array, evaluate
from bench.race import print_header, print_row
from bench.shims import library

# The name of what is compared, our numbers, and theirs.
Pairs = Iterator[tuple[str, Array, Array]]
CURVES = ("cars", "faithful", "MASS::mcycle", "log(MASS::mammals)", "MASS::Boston[13:14]")
COLUMNS = ("precip", "islands", "rivers", "MASS::galaxies", "faithful$eruptions")


def ours(name: str, shape: tuple[int, ...], *arguments: object) -> Array:
    given = (torch.tensor(a).contiguous() if isinstance(a, numpy.ndarray) else a for a in arguments)
    return library.writing_to(torch.zeros(shape, dtype=torch.float64), name, *given)().numpy()


def curve(name: str) -> tuple[Array, Array]:
    x, y = evaluate(name).reshape(2, -1)
    order = numpy.lexsort((y, x))  # dpill deals tied rows into its blocks in the order given
    return x[order], y[order]


def regressions(x: Array, y: Array) -> Pairs:
    n = len(x)

    def fit(degree: int, span: float = 0, passes: int = -1, h: float = 1.0) -> Array:
        return ours("local_fit", (n, 4), degree, int(span * n + 1e-7), passes, h, n, x, y)

    for span in (0.1, 0.3, 2 / 3):
        for passes in (0, 3):
            wanted = evaluate(f"lowess(x, y, {span}, {passes}, delta = 0)$y", x=x, y=y)
            yield "lowess", fit(1, span, passes)[:, 0], wanted
    yield "statsmodels' lowess", fit(1, 0.5, 3)[:, 0], nonparametric.lowess(y, x, 0.5, 3)[:, 1]
    loess = "loess(y ~ x, span = 0.5, surface = 'direct', statistics = 'exact')"
    yield "loess", fit(2, 0.5)[:, 0], evaluate(f"fitted({loess})", x=x, y=y)
    yield "loess' trace.hat", fit(2, 0.5)[:, 1].sum(), evaluate(f"{loess}$trace.hat", x=x, y=y)

    # The Gaussian of locfit has a standard deviation of its h over 2.5.
    h = x.std() / 2
    locfit = "library(locfit); fitted(locfit(y ~ lp(x, h = 2.5 * h), kern = 'gauss', ev = dat()"
    for column, rest in enumerate(
        ("))", "), what = 'infl')", ", deriv = 1))", ", deriv = c(1, 1)))")
    ):
        name = "locfit's " + ("fit", "leverages", "slopes", "second derivatives")[column]
        yield name, fit(2, h=h)[:, column], evaluate(locfit + rest, x=x, y=y, h=h)
    wanted = evaluate("KernSmooth::dpill(x, y, gridsize = 4001)", x=x, y=y)
    if numpy.isfinite(wanted).all():
        yield "dpill", ours("plug_in", (1,), n, x, y), wanted


def bandwidths(x: Array) -> Pairs:
    found = ours("density_bandwidths", (3,), len(x), x)
    yield "bw.nrd0", found[0], evaluate("bw.nrd0(x)", x=x)
    yield "bw.SJ", found[1], evaluate("bw.SJ(x, nb = 2e7, tol = 1e-9)", x=x)
    peer = nonparametric.KDEMultivariate(x / x.std(), "c", bw="cv_ml")
    yield "statsmodels' cv_ml", found[2], abs(peer.bw) * x.std()


def densities(x: Array, y: Array) -> Pairs:
    n, weights = len(x), 1.0 + numpy.arange(len(x)) % 3
    both = numpy.stack([x, y])
    found = ours("weighted_density", (n, 2), n, 2, -numpy.inf, both.T, weights)
    yield "gaussian_kde", found[:, 0], gaussian_kde(both, weights=weights)(both)
    peer, lower = gaussian_kde(x, weights=weights), x.min()
    found = ours("weighted_density", (n, 2), n, 1, -numpy.inf, x, weights)
    integrals = numpy.array([peer.integrate_box_1d(-numpy.inf, end) for end in x])
    yield "integrate_box_1d", found[:, 1], integrals
    found = ours("weighted_density", (n, 2), n, 1, lower, x, weights)
    yield "gaussian_kde, mirrored", found[:, 0], peer(x) + peer(2 * lower - x)


def processes(x: Array, y: Array) -> Pairs:
    at, h = numpy.linspace(x.min(), x.max(), 70), x.std() / 2
    noise = y.var() * numpy.linspace(0.05, 0.5, len(x))
    peer = GaussianProcessRegressor(y.var() * RBF(h), alpha=noise, optimizer=None)
    mean, covariance = peer.fit(x[:, None], y).predict(at[:, None], return_cov=True)
    found = ours("posterior", (70, 71), h, y.var(), len(x), 70, x, y, noise, at)
    yield "scikit-learn's posterior mean", found[:, 0], mean
    yield "scikit-learn's posterior covariance", found[:, 1:], covariance


def all_pairs() -> Iterator[tuple[str, Pairs]]:
    for name in CURVES:
        for check in (regressions, densities, processes):
            yield name, check(*curve(name))
    for name in COLUMNS:
        yield name, bandwidths(evaluate(name))


def agreement() -> None:
    """The largest difference over the largest value, on the data set where that is worst."""
    differences: dict[str, list[tuple[float, str]]] = {}
    for data, pairs in all_pairs():
        for name, got, wanted in pairs:
            gap = numpy.nan_to_num(abs(got - wanted).max() / abs(wanted).max(), nan=numpy.inf)
            differences.setdefault(name, []).append((gap, data))
    print_header("Against", "Cases", "Largest difference", "On")
    for name, found in differences.items():
        print_row(name, len(found), *max(found))


def main() -> None:
    checks = {"agreement": agreement, "coverage": band_coverage.run}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", nargs="?", choices=checks)
    wanted = parser.parse_args().check
    for name, check in checks.items():
        if wanted in (None, name):
            check()


if __name__ == "__main__":
    main()
