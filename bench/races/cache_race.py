"""Decoding from each format, against the limit of the machine.

The limit is the longer of two times: a bare read of as many bytes, and the call's multiply-adds at
the rate of our own exact prefill.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from bench.race import Call, best_times, check_agreement, print_header, print_row, rms_error
from bench.races import attention_race
from bench.shims import library
from bench.shims.library import Workload

CACHES = ["float", "half", "int8", "Int4"]
VIEWS = ["half", "fp8", "q8_0", "q4_0"]
# The largest error that a storage's rounding allows.
TOLERANCES = {"float": 1e-4, "half": 2e-3, "int8": 3e-2, "q8_0": 3e-2, "fp8": 0.15}


@dataclass(frozen=True)
class Row:
    storage: str
    is_cache: bool = False
    bits: int = 0

    def __str__(self) -> str:
        layout = "`KvCache`" if self.is_cache else "token-major"
        return f"{self.storage}, {layout}" + (", `ProductBits{8}`" if self.bits else "")


BLOCKS = [Row("q8_0", bits=8), Row("q4_0", bits=8)]
ALL = [
    *(Row(storage, is_cache=True) for storage in CACHES),
    *(Row(storage) for storage in VIEWS),
    Row("int8", is_cache=True, bits=8),
    Row("Int4", is_cache=True, bits=8),
    *BLOCKS,
]
SHAPES = {
    "C1": (Workload(32, 8, 1, 32768, 128), ALL),
    "C2": (Workload(32, 32, 1, 32768, 128), [Row("half")]),
    "C3": (Workload(9, 3, 1, 32768, 64), [Row("half"), *BLOCKS]),
    "C4": (Workload(8, 4, 1, 32768, 256), BLOCKS),
    "C5": (Workload(16, 1, 1, 32768, 576), BLOCKS),
}


def token_major(x: torch.Tensor, storage: str) -> torch.Tensor:
    """The bytes of [1, heads, tokens, width] as [tokens, heads, width] in a storage."""
    x = x[0].transpose(0, 1).contiguous()
    if storage in ("half", "fp8"):
        return x.to(torch.half if storage == "half" else torch.float8_e4m3fn).view(torch.uint8)
    blocks = x.reshape(-1, 32)
    scales = (blocks.abs().amax(1, keepdim=True) / (127 if storage == "q8_0" else 7)).half()
    integers = (blocks / scales).round().to(torch.int8)
    if storage == "q4_0":
        integers = (integers[:, :16] + 8) | (integers[:, 16:] + 8) << 4
    return torch.cat([scales.view(torch.uint8), integers.view(torch.uint8)], 1)


def contender(work: Workload, row: Row, data: list[torch.Tensor]) -> tuple[Call, int]:
    """The call, and the bytes that it reads."""
    q, k, v = data
    out = torch.empty_like(q)
    if row.is_cache:
        storage = CACHES.index(row.storage)
        size = int(library.bind("fill_cache", work, storage, k, v)())
        return library.writing_to(out, "cached_attention", work, storage, row.bits, q), size
    k, v = (token_major(x, row.storage) for x in (k, v))
    arguments = work, VIEWS.index(row.storage), row.bits, q, k, v
    return library.writing_to(out, "token_major_attention", *arguments), 2 * k.numel()


def race_shape(name: str, seconds: float) -> None:
    work, rows = SHAPES[name]
    data = attention_race.inputs(work)
    exact = library.attention(work, *data)
    prefill = attention_race.SHAPES["P3"]
    calls: dict[str, Callable[[], object]] = {
        "prefill": library.attention(prefill, *attention_race.inputs(prefill))
    }
    sizes, errors = {}, {}
    for row in rows:
        call, sizes[row] = contender(work, row, data)
        check_agreement(call, {"float": exact}, TOLERANCES.get(row.storage, 0.4))
        errors[row] = f"{rms_error(call(), exact()):.2%}"
        calls[str(row)] = call
        calls[f"read {sizes[row]}"] = library.bind("read_both", data[1], data[2], sizes[row] // 8)
    share = library.bind("flops", work)() / library.bind("flops", prefill)()
    cells: dict[Row, list[float]] = {row: [] for row in rows}
    for threads in (1, 2):
        library.set_threads(threads)
        times = best_times(calls, seconds)
        for row in rows:
            time, read = times[str(row)], times[f"read {sizes[row]}"]
            cells[row] += [time * 1e3, time / max(read, share * times["prefill"]), time / read]
    for row in rows:
        heads = f"{work.heads} / {work.kv_heads} of {work.width}"
        print_row(heads, row, *cells[row], errors[row])


def run(names: list[str], seconds: float) -> None:
    titles = "Over the limit", "Over a bare read"
    print_header("Heads", "Storage", "One thread, ms", *titles, "Two, ms", *titles, "Error")
    for name in names:
        race_shape(name, seconds)
