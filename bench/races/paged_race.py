"""An engine's own memory against contiguous memory: pages, shared prefixes, lists and appending."""

from collections.abc import Iterator

import torch

from bench.race import best_times, check_agreement, print_header, print_row
from bench.shims import library
from bench.shims.library import Call

SHAPES = ["V1", "V2", "V3", "V4", "V5"]
STORAGES = ["float", "half", "bfloat16", "int8", "Int4"]

Pair = tuple[str, Call, Call]


class Batch:
    """Random queries, keys and values, with 32 and 8 heads of width 128."""

    def __init__(self, batch: int, keys: int, queries: int = 1) -> None:
        self.sizes = batch, keys, queries
        self.q = torch.randn(batch * queries, 32 * 128)
        self.k, self.v = torch.randn(2, batch, 8, keys, 128, dtype=torch.bfloat16)

    def call(self, name: str, *arguments: object) -> Call:
        return library.writing_to(torch.empty_like(self.q), name, *arguments)

    def contiguous(self) -> Call:
        return self.call("attend_contiguous", *self.sizes, self.q, self.k, self.v)

    def paged(self, page_tokens: int, token_major: bool = False, shared_keys: int = 0) -> Call:
        """From pages in random order. All sequences may read the first keys of the first one."""
        batch, keys, _ = self.sizes
        table = torch.randperm(batch * keys // page_tokens)
        pools = []
        for rows in (self.k, self.v):
            pages = rows.unflatten(2, (-1, page_tokens)).transpose(1, 2).flatten(0, 1)
            pool = pages[table.argsort()].contiguous()
            pools.append(pool.transpose(1, 2).contiguous().transpose(1, 2) if token_major else pool)
        table = table.view(batch, -1).int()
        table[1:, : shared_keys // page_tokens] = table[0, : shared_keys // page_tokens]
        layout = torch.tensor([*pools[0].shape, *pools[0].stride()])
        return self.call("attend_paged", *self.sizes, self.q, *pools, layout, table)


def pairs(name: str) -> Iterator[Pair]:
    if name == "V1":
        data = Batch(8, 4096)
        yield "Decode: pages of 16, contiguous", data.paged(16), data.contiguous()
        yield "The same, token-major", data.paged(16, token_major=True), data.contiguous()
        yield "The same, pages of 1", data.paged(1), data.contiguous()
    elif name == "V2":
        data = Batch(1, 2048, 2048)
        yield "Prefill: pages of 16, contiguous", data.paged(16), data.contiguous()
    elif name == "V3":
        data = Batch(32, 4224)
        for rows in (data.k, data.v):
            rows[1:, :, :4096] = rows[0, :, :4096]
        yield "Own pages, a shared prefix", data.paged(16), data.paged(16, shared_keys=4096)
    else:
        whole, chosen = Batch(1, 32768), Batch(1, 2048)
        indices = torch.randperm(32768)[:2048]
        chosen.k, chosen.v = whole.k[:, :, indices], whole.v[:, :, indices]
        arguments = chosen.q, whole.k, whole.v, indices.int()
        selected = whole.call("attend_selected", 32768, 2048, *arguments)
        yield "Selected keys, as many contiguous", selected, chosen.contiguous()


def race_appends(seconds: float) -> None:
    print_header("V5, appending 4,096 tokens", "float, ms", *(f"{s} / float" for s in STORAGES[1:]))
    k, v = torch.randn(2, 4096, 1024)
    for is_fresh, title in enumerate(("Into reserved pages", "Into a new cache")):
        calls = {
            name: library.bind("append_tokens", i, is_fresh, 4096, k, v)
            for i, name in enumerate(STORAGES)
        }
        times = best_times(calls, seconds)
        print_row(title, times["float"] * 1e3, *(times[s] / times["float"] for s in STORAGES[1:]))


def run(names: list[str], seconds: float) -> None:
    if names != ["V5"]:
        print_header(
            "Shape", "First, second", "Threads", "First, ms", "Second, ms", "First / second"
        )
    for name in names:
        if name == "V5":
            race_appends(seconds)
            continue
        for title, first, second in pairs(name):
            for threads in (1, 2):
                library.set_threads(threads)
                check_agreement(first, {title: second}, 1e-4)
                a, b = best_times({"first": first, "second": second}, seconds).values()
                print_row(name, title, threads, a * 1e3, b * 1e3, a / b)
