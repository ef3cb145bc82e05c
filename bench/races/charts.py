"""The charts of docs/performance.md. They are written to build/pictures."""

from pathlib import Path

from matplotlib import pyplot

pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "nadaraya", "font.size": 9})
BLUE, ORANGE = "#0072b2", "#d55e00"


def _save(name: str) -> None:
    folder = Path(__file__).parents[2] / "build/pictures"
    folder.mkdir(parents=True, exist_ok=True)
    pyplot.savefig(folder / name, metadata={"Date": None, "Creator": None})
    pyplot.close()


def save_ratios(names: list[str], ratios: dict[tuple[str, int], float]) -> None:
    _, axes = pyplot.subplots(figsize=(8, 3), layout="constrained")
    for threads, colour, label in ((1, BLUE, "1 thread"), (2, ORANGE, "2 threads")):
        places = [i + 0.4 * threads - 0.6 for i in range(len(names))]
        axes.bar(places, [ratios[name, threads] for name in names], 0.4, color=colour, label=label)
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_xticks(range(len(names)), names)
    axes.set_ylabel("The fastest peer's time over ours")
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
