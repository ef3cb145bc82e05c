"""`ProductBits` against our own float, and against the peers in any precision."""

import torch

from bench.peers.attention_peers import fast_peers, peers
from bench.race import best_times, print_header, print_row, rms_error
from bench.races import attention_race
from bench.shims import library

SHAPES = {f"B{i}": attention_race.SHAPES[f"P{i}"] for i in range(1, 5)}


def race_shape(name: str, threads: int, seconds: float) -> None:
    work = SHAPES[name]
    q, k, v = attention_race.inputs(work)
    exact = library.attention(work, q, k, v)
    ours = {
        f"{bits}": library.writing_to(torch.empty_like(q), "attention_in_bits", bits, work, q, k, v)
        for bits in (16, 8)
    }
    others = peers(work, q, k, v) | fast_peers(work, q, k, v)
    times = best_times({"float": exact, **ours, **others}, seconds)
    peer = min(others, key=times.__getitem__)
    wanted = exact()
    for bits, call in ours.items():
        error, theirs = (f"{rms_error(own(), wanted):.2%}" for own in (call, others[peer]))
        ratios = times["float"] / times[bits], times[peer] / times[bits]
        cells = times[bits] * 1e3, error, ratios[0], peer, theirs, ratios[1]
        print_row(f"{name}: {work}" if (bits, threads) == ("16", 1) else "", bits, threads, *cells)


def run(names: list[str], seconds: float) -> None:
    library.set_threads(1)
    loops = {name: library.bind(name, 10**6) for name in ("spin_fma", "spin_dots")}
    rates = [loops[name]() / time for name, time in best_times(loops, 1).items()]
    print(f"\nA bare loop of 16-bit products is {rates[1] / rates[0]:.2f} times one of float.")
    titles = "Bits", "Threads", "ms", "Error", "Over our float", "Fastest peer", "Its error"
    print_header("Shape", *titles, "Over that")
    for name in names:
        for threads in (1, 2):
            library.set_threads(threads)
            race_shape(name, threads, seconds)
