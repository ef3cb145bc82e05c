"""Prefill and decode against the fastest peer."""

from statistics import geometric_mean

import torch

from bench.peers.attention_peers import peers
from bench.race import best_times, check_agreement, print_header, print_row
from bench.races.charts import save_ratios
from bench.shims import library
from bench.shims.library import Workload

SHAPES = {
    "P1": Workload(12, 12, 512, 512, 64),
    "P2": Workload(12, 12, 1024, 1024, 64, causal=True),
    "P3": Workload(32, 8, 2048, 2048, 128, causal=True),
    "P4": Workload(8, 2, 8192, 8192, 64, causal=True),
    "P5": Workload(8, 2, 8192, 8192, 64, causal=True, window=512),
    "P6": Workload(12, 12, 64, 64, 32),
    "P7": Workload(8, 4, 2048, 2048, 128, causal=True, softcap=50),
    "P8": Workload(12, 12, 1024, 1024, 64, causal=True, alibi=True),
    "D1": Workload(32, 8, 1, 4096, 128),
    "D2": Workload(32, 8, 1, 32768, 128),
    "D3": Workload(12, 12, 1, 1024, 64),
    "D4": Workload(8, 1, 1, 16384, 128),
}
# A mean holds only shapes that race the same peers.
MEANS = {
    "plain prefill": ("P1", "P2", "P3", "P4", "P6"),
    "prefill with a window, softcap or ALiBi": ("P5", "P7", "P8"),
    "decoding": ("D1", "D2", "D3", "D4"),
}


def inputs(work: Workload) -> list[torch.Tensor]:
    torch.manual_seed(0)
    key_shape = (1, work.kv_heads, work.keys, work.width)
    shapes = [(1, work.heads, work.queries, work.width), key_shape, key_shape]
    return [torch.randn(shape) for shape in shapes]


def race_shape(name: str, threads: int, seconds: float) -> float:
    """Prints a row, and returns the fastest peer's time over ours."""
    work = SHAPES[name]
    q, k, v = inputs(work)
    ours, others = library.attention(work, q, k, v), peers(work, q, k, v)
    check_agreement(ours, others, 1e-4)
    decodes = work.queries == 1
    limit = (
        library.bind("read_both", k, v, k.numel()) if decodes else library.bind("spin_fma", 10**6)
    )
    times = best_times({"ours": ours, "limit": limit, **others}, seconds)
    least_time = times["limit"] * (1 if decodes else library.bind("flops", work)() / limit())
    fastest = min(others, key=times.__getitem__)
    ratio = times[fastest] / times["ours"]
    share = f"{least_time / times['ours']:.0%}"
    cells = times["ours"] * 1e3, fastest, times[fastest] * 1e3, ratio, share
    print_row(f"{name}: {work}" if threads == 1 else "", threads, *cells)
    return ratio


def run(names: list[str], seconds: float) -> None:
    print_header("Shape", "Threads", "ms", "Fastest peer", "Its ms", "Ratio", "Share of the limit")
    ratios: dict[tuple[str, int], float] = {}
    for name in names:
        for threads in (1, 2):
            library.set_threads(threads)
            ratios[name, threads] = race_shape(name, threads, seconds)
    for title, group in MEANS.items():
        for threads in (1, 2) if set(group) <= set(names) else ():
            mean = geometric_mean(ratios[name, threads] for name in group)
            print_row(f"Geometric mean of {title}", threads, "", "", "", mean, "")
    save_ratios({name: f"{name}: {SHAPES[name]}" for name in names}, ratios)
