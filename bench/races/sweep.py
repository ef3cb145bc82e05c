"""Looks for cliffs: awkward shapes, types and layouts against PyTorch, on one thread."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention as sdpa

from bench.race import best_times, check_agreement, print_header, print_row
from bench.races.charts import save_sweeps
from bench.shims import library

SHAPES = ["W"]


@dataclass(frozen=True)
class Point:
    queries: int = 256
    keys: int = 1024
    width: int = 64
    heads: int = 8
    batch: int = 1
    dtype: torch.dtype = torch.float32
    layout: Callable[[Tensor], Tensor] = Tensor.contiguous
    spread: float = 1  # multiplies the scores


def column_major(x: Tensor) -> Tensor:
    return x.mT.contiguous().mT


def token_major(x: Tensor) -> Tensor:
    return x.transpose(1, 2).contiguous().transpose(1, 2)


SWEEPS = {
    "Queries, on 8 heads of 2,048 keys of width 128": {
        str(n): Point(n, 2048, 128) for n in (1, 2, 3, 4, 6, 8, 9, 12, 16, 17, 25, 32, 64, 128, 256)
    },
    "Queries and keys, just past a tile": {
        str(n): Point(n, n) for n in (17, 25, 33, 65, 97, 129, 257, 513, 529)
    },
    "Width, for 256 queries and for 1": {
        f"{width} q={queries}": Point(queries, width=width, heads=4)
        for queries in (256, 1)
        for width in (40, 72, 80, 96, 256, 576)
    },
    "Types and layouts, for 256 queries and for 1": {
        f"{name} q={queries}": Point(queries, **settings)
        for queries in (256, 1)
        for name, settings in {
            "double": {"dtype": torch.float64},
            "half": {"dtype": torch.float16},
            "column major": {"layout": column_major},
            "token major": {"layout": token_major, "heads": 16},
            "spread scores": {"spread": 30},
            "small items": {"batch": 64, "heads": 4, "keys": 16},
        }.items()
    },
}


def gigaflops(p: Point, seconds: float) -> tuple[float, float]:
    q, k, v = (
        p.layout(torch.randn(p.batch, p.heads, tokens, p.width).to(p.dtype))
        for tokens in (p.queries, p.keys, p.keys)
    )
    scale = p.spread * p.width**-0.5
    axes = torch.tensor([q.shape, k.shape, q.stride(), k.stride()])
    out = torch.empty(q.shape, dtype=p.dtype)
    ours = library.writing_to(out, "strided_attention", q.element_size(), axes, scale, q, k, v)
    calls = {"ours": ours, "peer": lambda: sdpa(q, k, v, scale=scale)}
    check_agreement(ours, {"PyTorch": calls["peer"]}, 2e-3 if p.dtype == torch.float16 else 1e-4)
    times = best_times(calls, seconds)
    work = 4e-9 * q.numel() * p.keys
    return work / times["ours"], work / times["peer"]


def run(_names: list[str], seconds: float) -> None:
    library.set_threads(1)
    print_header("Sweep", "Lowest ratio", "At", "Highest ratio")
    results = {}
    for title, points in SWEEPS.items():
        results[title] = {name: gigaflops(point, seconds / 4) for name, point in points.items()}
        ratios = {name: ours / peer for name, (ours, peer) in results[title].items()}
        worst = min(ratios, key=ratios.__getitem__)
        print_row(title, ratios[worst], worst, max(ratios.values()))
    save_sweeps(results)
