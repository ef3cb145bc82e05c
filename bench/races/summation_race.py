"""Fast summation against our exact route and the binned smoothers, in double on one thread."""

import time
from collections.abc import Callable, Iterator
from functools import partial

import torch
from KDEpy import FFTKDE
from scipy.ndimage import map_coordinates
from torch import Tensor

from bench.peers import r_peers
from bench.race import best_times, peak_megabytes, print_header, print_row, take_turn
from bench.races import charts
from bench.shims import library
from bench.shims.library import Call

EXACT = 0.0
MILLION = 10**6
# For each contender, the seconds and the largest relative error of each of its settings.
Curves = dict[str, dict[str, tuple[float, float]]]


def sample(n: int, width: int) -> tuple[Tensor, Tensor]:
    x = torch.randn(n, width, dtype=torch.float64)
    return x, (2 * x).sin().sum(1) + 0.3 * torch.randn(n, dtype=torch.float64)


def scott(x: Tensor) -> float:
    """For columns with a standard deviation of 1."""
    return len(x) ** (-1 / (x.shape[1] + 4))


def smooth(x: Tensor, y: Tensor, tolerance: float, cauchy: bool = False) -> Call:
    arguments = int(cauchy), *x.shape, scott(x), tolerance, x, y
    return library.writing_to(torch.empty_like(y), "large_smooth", *arguments)


def density(x: Tensor, at: Tensor, tolerance: float) -> Call:
    arguments = len(x), *at.shape, scott(x), tolerance, x, at
    return library.writing_to(at.new_empty(len(at)), "large_density", *arguments)


def line(x: Tensor, y: Tensor, at: Tensor, h: float, tolerance: float) -> Call:
    arguments = len(x), len(at), h, tolerance, x, y, at
    return library.writing_to(at.new_empty(len(at)), "large_line", *arguments)


def once(call: Call) -> tuple[float, Tensor]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def best(call: Callable[[], object], seconds: float) -> float:
    return best_times({"": call}, seconds)[""]


def against_exact(name: str, n: int, width: int, cauchy: bool, seconds: float) -> None:
    """The exact route takes so long that it is timed once."""
    x, y = sample(n, width)
    fast = smooth(x, y, 1e-6, cauchy)
    ours, (exact, wanted) = best(fast, seconds), once(smooth(x, y, EXACT, cauchy))
    error = ((fast() - wanted).abs().max() / y.abs().max()).item()
    print_header("Shape", "Points", "Columns", "ms", "Exact, ms", "Ratio", "Largest error")
    print_row(name, f"{n:,}", width, ours * 1e3, exact * 1e3, exact / ours, error)


def scaling(seconds: float) -> None:
    print_header("Shape", "Points", "Columns", "ms", "Growth", "MiB", "Growth")
    for width in (1, 2, 3):
        previous: tuple[float, float] | None = None
        for n in (MILLION // 10, MILLION, 10 * MILLION):
            call = smooth(*sample(n, width), 1e-6)
            ms = (best(call, seconds) if width < 3 else take_turn(call)) * 1e3
            memory = peak_megabytes(call)
            growth = (ms / previous[0], memory / previous[1]) if previous else ("", "")
            print_row("F4", f"{n:,}", width, ms, growth[0], memory, growth[1])
            previous = ms, memory


def kdepy(x: Tensor, nodes: int) -> Tensor:
    """On a grid, and from there to the points. On a regular grid, SciPy's is the fastest way."""
    points, width = x.numpy(), x.shape[1]
    grid, values = FFTKDE(bw=scott(x)).fit(points).evaluate((nodes,) * width)
    places = (points - grid[0]) * ((nodes - 1) / (grid[-1] - grid[0]))
    return torch.from_numpy(map_coordinates(values.reshape((nodes,) * width), places.T, order=1))


def error_curves(x: Tensor, seconds: float) -> Curves:
    """Errors are taken at the thousand points of least density, and at a thousand others."""
    checked = torch.cat([density(x, x, 1e-3)().argsort()[:1000], torch.randperm(len(x))[:1000]])
    wanted = density(x, x[checked], EXACT)()

    def error(found: Tensor) -> float:
        return (found[checked] / wanted - 1).abs().max().item()

    def measure(call: Call) -> tuple[float, float]:
        return best(call, seconds / 3), error(call())

    grids = [2**p for p in (range(10, 23, 2) if x.shape[1] == 1 else range(8, 13))]
    curves = {
        "nadaraya": {f"{e:g}": measure(density(x, x, e)) for e in (1e-1, 1e-3, 1e-6, 1e-9)},
        "KDEpy": {str(nodes): measure(partial(kdepy, x, nodes)) for nodes in grids},
    }
    if x.shape[1] == 1 and r_peers.is_installed():
        script = "timed(function() approx(density(x, h, n = n), xout = x, ties = 'ordered')$y)"
        found = {n: r_peers.evaluate(script, x=x, h=scott(x), n=n) for n in grids[:-1]}
        curves["R's density"] = {
            str(n): (result[0], error(torch.from_numpy(result[1:]))) for n, result in found.items()
        }
    return curves


def data_sets() -> Iterator[tuple[str, Tensor]]:
    for width in (1, 2):
        yield f"A million normal points, {width}-D", sample(MILLION, width)[0]
    if not r_peers.is_installed():
        print("The flights data need R.")
        return
    script = "na.omit(nycflights13::flights[c('arr_delay', 'air_time')])"
    x = torch.from_numpy(r_peers.evaluate(script)).view(2, -1).T
    x = (x / x.std(0)).contiguous()
    yield f"{len(x):,} flights: delay", x[:, :1].contiguous()
    yield f"{len(x):,} flights: delay and air time", x


def against_binning(seconds: float) -> None:
    results = {title: error_curves(x, seconds) for title, x in data_sets()}
    charts.save_errors(results)
    print_header("Shape", "Data", "e", "ms", "Error", "KDEpy's grid", "ms", "Error", "Ratio")
    for title, curves in results.items():
        for e in (1e-3, 1e-6):
            ours, grids = curves["nadaraya"][f"{e:g}"], curves["KDEpy"]
            enough = [nodes for nodes, (_, error) in grids.items() if error <= e]
            nodes = min(enough or grids, key=lambda nodes: grids[nodes][0 if enough else 1])
            theirs = grids[nodes]
            ratio = theirs[0] / ours[0] if enough else "out of its reach"
            cells = ours[0] * 1e3, ours[1], nodes, theirs[0] * 1e3, theirs[1], ratio
            print_row("F5", title, e, *cells)


def against_locpoly(seconds: float) -> None:
    if not r_peers.is_installed():
        print("F6 needs R.")
        return
    x, y = sample(MILLION, 1)
    grid = torch.linspace(x.min().item(), x.max().item(), 401, dtype=torch.float64)
    wanted, call = line(x, y, grid, scott(x), EXACT)(), line(x, y, grid, scott(x), 1e-3)
    script = "timed(function() KernSmooth::locpoly(x, y, degree = 1, bandwidth = h)$y)"
    ours, found = best(call, seconds), r_peers.evaluate(script, x=x, y=y, h=scott(x))
    errors = [
        (fit - wanted).abs().nan_to_num().max().item()
        for fit in (call(), torch.from_numpy(found[1:]))
    ]
    print_header("Shape", "ms", "Error", "locpoly, ms", "Error", "Our time over its")
    print_row("F6", ours * 1e3, errors[0], found[0] * 1e3, errors[1], ours / found[0])


def search(seconds: float) -> None:
    x, y = sample(100_000, 1)
    call = library.writing_to(y.new_empty(1), "large_search", len(x), 1e-6, x, y)
    ours, h = best(call, seconds), call().item()
    exact, _ = once(line(x, y, x, h, EXACT))
    print_header("Shape", "Search, ms", "Bandwidth", "One exact fit with it, ms", "Search over fit")
    print_row("F8", ours * 1e3, h, exact * 1e3, ours / exact)


SHAPES: dict[str, Callable[[float], None]] = {
    "F1": partial(against_exact, "F1", 100_000, 1, False),
    "F2": partial(against_exact, "F2", 100_000, 2, False),
    "F3": partial(against_exact, "F3", MILLION, 3, False),
    "F4": scaling,
    "F5": against_binning,
    "F6": against_locpoly,
    "F7": partial(against_exact, "F7", 100_000, 1, True),
    "F8": search,
}


def run(names: list[str], seconds: float) -> None:
    library.set_threads(1)
    for name in names:
        torch.manual_seed(0)
        SHAPES[name](seconds)
