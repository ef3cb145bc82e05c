"""Decoding from a cache of each storage type, against one of float."""

from bench.races import attention_race
from bench.shims import library
import torch
from bench.race import best_times, check_agreement, print_header, print_row, rms_error

SHAPES = {"C2": attention_race.SHAPES["D2"]}
# The bits of an element, those of the products, and the largest error that their rounding allows.
STORAGE = {
    "float": (32, 0, 1e-4),
    "half": (16, 0, 2e-3),
    "int8": (8, 0, 3e-2),
    "int8, `ProductBits{8}`": (8, 8, 3e-2),
    "Int4": (4, 0, 0.3),
    "Int4, `ProductBits{8}`": (4, 8, 0.3),
}


def run(names: list[str], seconds: float) -> None:
    print_header("Shape", "Cache", "Threads", "ms", "Times as fast as float", "Error")
    for name in names:
        work = SHAPES[name]
        q, k, v = attention_race.inputs(work)
        library.bind("fill_caches", work, k, v)()
        exact = library.attention(work, q, k, v)
        calls = {
            storage: library.writing_to(torch.empty_like(q), "cached_attention", work, *row[:2], q)
            for storage, row in STORAGE.items()
        }
        for threads in (1, 2):
            library.set_threads(threads)
            for storage, (_, _, tolerance) in STORAGE.items():
                check_agreement(calls[storage], {"the views": exact}, tolerance)
            times = best_times(calls, seconds)
            for storage, time in times.items():
                error = f"{rms_error(calls[storage](), exact()):.2%}"
                print_row(name, storage, threads, time * 1e3, times["float"] / time, error)
