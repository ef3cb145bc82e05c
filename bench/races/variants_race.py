"""What it costs to be general: lambdas, a plain build, a tiny call, threads, and a table."""

import torch

from bench.race import best_times, check_agreement, print_header, print_row
from bench.races import attention_race
from bench.shims import library
from bench.shims.library import Call

SHAPES = ["O1", "O2", "O3", "O4", "O5"]


def compare(title: str, first: Call, second: Call, seconds: float) -> None:
    check_agreement(first, {title: second}, 1e-4)
    times = best_times({"first": first, "second": second}, seconds)
    print_row(title, times["first"] * 1e3, times["second"] * 1e3, times["first"] / times["second"])


def attention(shape: str, function: str = "attention", native: bool = False) -> Call:
    work = attention_race.SHAPES[shape]
    q, k, v = attention_race.inputs(work)
    return library.writing_to(torch.empty_like(q), function, work, q, k, v, native=native)


def compare_tables(seconds: float) -> None:
    """An engine's additive mask of half, against the option that it spells out."""
    for title, work in {
        "Causal prefill": attention_race.SHAPES["P2"],
        "A window in prefill": attention_race.SHAPES["P5"],
        "Causal decoding": library.Workload(32, 8, 1, 4096, 128, causal=True),
        "A window in decoding": library.Workload(32, 8, 1, 32768, 128, causal=True, window=512),
    }.items():
        q, k, v = attention_race.inputs(work)
        gaps = torch.arange(work.keys - work.queries, work.keys)[:, None] - torch.arange(work.keys)
        table = torch.where((gaps >= 0) & (gaps < (work.window or work.keys)), 0, -torch.inf).half()
        by_table = library.writing_to(
            torch.empty_like(q), "attention_by_table", work, q, k, v, table
        )
        compare(f"{title}: a `Bias`, built in", by_table, library.attention(work, q, k, v), seconds)


def spin(rounds: int) -> Call:
    return lambda: torch.tensor(library.bind("spin_fma", rounds)())


def on_threads(count: int, call: Call) -> Call:
    def run_it() -> torch.Tensor:
        library.set_threads(count)
        return call()

    return run_it


def run(names: list[str], seconds: float) -> None:
    library.set_threads(1)
    print_header("First against second", "First, ms", "Second, ms", "First / second")
    for shape in ("P5", "P7", "P8") if "O1" in names else ():
        by_lambda = attention(shape, "attention_by_lambdas")
        title = f"{attention_race.SHAPES[shape]}: a user's lambda, built in"
        compare(title, by_lambda, attention(shape), seconds)
    for shape in ("P1", "P2", "P6", "D3") if "O2" in names else ():
        native = attention(shape, native=True)
        title = f"{attention_race.SHAPES[shape]}: `-O2`, `-march=native`"
        compare(title, attention(shape), native, seconds)
    if "O3" in names:
        data = torch.randn(3, 64)
        ours, eigen = (library.writing_to(torch.empty(64), "tiny", i, data) for i in (0, 1))
        compare("1,000 calls of 8 x 8: ours, Eigen", ours, eigen, seconds)
    if "O4" in names:
        one, two = on_threads(1, spin(10**8)), on_threads(2, spin(10**8 // 2))
        compare("A bare FMA loop: one thread, two", one, two, 2 * seconds)
        p3 = attention("P3")
        title = f"{attention_race.SHAPES['P3']}: one thread, two"
        compare(title, on_threads(1, p3), on_threads(2, p3), 2 * seconds)
    if "O5" in names:
        library.set_threads(1)
        compare_tables(seconds)
