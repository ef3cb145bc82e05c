"""Decoding from a cache of each storage type, against the fastest peer in float."""

import attention_race
import library
import torch
from attention_peers import peers
from race import best_times, check_agreement, print_header, print_row

SHAPES = {"C2": attention_race.SHAPES["D2"]}
# The bytes of an element, and the error that its rounding allows.
STORAGE = {"float": (4, 1e-4), "half": (2, 2e-3), "int8": (1, 3e-2)}


def run(names: list[str], seconds: float) -> None:
    print_header("Shape", "Cache", "Threads", "ms", "Fastest peer", "Its ms", "Ratio")
    for name in names:
        work = SHAPES[name]
        q, k, v = attention_race.inputs(work)
        library.bind("fill_caches", work, k, v)()
        ours = {
            storage: library.writing_to(torch.empty_like(q), "cached_attention", work, size, q)
            for storage, (size, _) in STORAGE.items()
        }
        for threads in (1, 2):
            library.set_threads(threads)
            others = peers(work, q, k, v)
            for storage, (_, tolerance) in STORAGE.items():
                check_agreement(ours[storage], others, tolerance)
            times = best_times(ours | others, seconds)
            peer = min(others, key=times.__getitem__)
            for storage in STORAGE:
                ms = times[storage] * 1e3, times[peer] * 1e3
                print_row(name, storage, threads, ms[0], peer, ms[1], ms[1] / ms[0])
