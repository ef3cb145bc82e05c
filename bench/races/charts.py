"""The charts of docs/performance.md. They are written to build/pictures."""

import sys
from pathlib import Path

from matplotlib import pyplot
from matplotlib.ticker import LogLocator
from torch import Tensor

pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "nadaraya", "font.size": 9})
BLUE, ORANGE, GREEN = "#0072b2", "#d55e00", "#009e73"


def _save(name: str) -> None:
    folder = Path(__file__).parents[2] / "build/pictures"
    folder.mkdir(parents=True, exist_ok=True)
    pyplot.savefig(folder / name, metadata={"Date": None, "Creator": None})
    pyplot.close()


def save_ratios(titles: dict[str, str], ratios: dict[tuple[str, int], float]) -> None:
    _, axes = pyplot.subplots(figsize=(8, 4), layout="constrained")
    for threads, colour, label in ((1, BLUE, "1 thread"), (2, ORANGE, "2 threads")):
        places = [i + 0.4 * threads - 0.6 for i in range(len(titles))]
        own = [ratios[name, threads] for name in titles]
        axes.barh(places, own, 0.4, color=colour, label=label)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(titles)), list(titles.values()))
    axes.invert_yaxis()
    axes.set_xlabel("The fastest peer's time over ours")
    axes.legend()
    _save("ratios.svg")


def save_sweeps(sweeps: dict[str, dict[str, tuple[float, float]]]) -> None:
    """For each sweep and each of its points, our GFLOP/s and PyTorch's."""
    _, grid = pyplot.subplots(len(sweeps), figsize=(8, 2.4 * len(sweeps)), layout="constrained")
    for axes, (title, points) in zip(grid, sweeps.items(), strict=True):
        for i, (colour, label) in enumerate(((BLUE, "nadaraya"), (ORANGE, "PyTorch"))):
            rates = [both[i] for both in points.values()]
            axes.plot(
                [name.replace(" ", "\n") for name in points], rates, "o", color=colour, label=label
            )
        axes.set(title=title, ylabel="GFLOP/s", ylim=0)
        axes.grid(color="#e6e6e6")
    grid[0].legend()
    _save("sweeps.svg")


def save_errors(results: dict[str, dict[str, dict[str, tuple[float, float]]]]) -> None:
    """For each data set, contender and setting, the seconds and the error."""
    _, grid = pyplot.subplots(2, 2, figsize=(8, 5.5), layout="constrained")
    for axes, (title, curves) in zip(grid.flat, results.items(), strict=False):
        for colour, (label, points) in zip((BLUE, ORANGE, GREEN), curves.items(), strict=False):
            times, errors = zip(*points.values(), strict=True)
            axes.loglog([t * 1e3 for t in times], errors, "o-", color=colour, label=label)
        axes.set(title=title, xlabel="Milliseconds", ylabel="Largest relative error")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
        axes.grid(color="#e6e6e6")
    grid[0, 0].legend()
    _save("summation.svg")


def save_band(hours: Tensor, mean: Tensor, half: Tensor, x: Tensor, y: Tensor) -> None:
    """A process with its band, over the means of the rows in each ten minutes."""
    _, axes = pyplot.subplots(figsize=(8, 3.2), layout="constrained")
    bins = (x * 6 + 1e-9).floor()
    groups = [bins == own for own in bins.unique() if (bins == own).sum() >= 30]
    points = [[values[group].mean() for group in groups] for values in (x, y)]
    axes.plot(*points, ".", color=ORANGE, label="means of ten minutes")
    axes.fill_between(hours, mean - half, mean + half, color=BLUE, alpha=0.25, label="95% band")
    axes.plot(hours, mean, color=BLUE, linewidth=1, label="the process")
    axes.set(xlabel="Scheduled hour of departure", ylabel="Delay on arrival, in minutes")
    axes.grid(color="#e6e6e6")
    axes.legend()
    _save("flights.svg")


def save_depths(table: str) -> None:
    """From the table that race_model prints, its rows with the default bits."""
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()[2:]]
    _, grid = pyplot.subplots(1, 2, figsize=(8, 3), layout="constrained")
    for axes, (title, column) in zip(grid, (("Prompt", 3), ("Generation", 6)), strict=True):
        for offset, name, colour in ((0, "with nadaraya", BLUE), (1, "stock", ORANGE)):
            for cache, style in (("f16", "o-"), ("q8_0", "s--")):
                own = [row for row in rows if row[:2] == [cache, "default"]]
                depths, rates = ([float(row[i]) for row in own] for i in (2, column + offset))
                axes.plot(depths, rates, style, color=colour, label=f"{name}, {cache} cache")
        axes.set(title=title, xlabel="Tokens in the context", ylabel="Tokens a second", ylim=0)
        axes.grid(color="#e6e6e6")
    grid[1].legend()
    _save("llama.svg")


if __name__ == "__main__":
    save_depths(Path(sys.argv[1]).read_text())
