"""Linear attention and the gated delta rule against their chunked forms in PyTorch."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import elu, logsigmoid
from transformers.models.qwen3_next.modeling_qwen3_next import torch_chunk_gated_delta_rule

from bench.race import best_times, check_agreement, print_header, print_row
from bench.shims import library
from bench.shims.library import Call, Workload

SHAPES = {"L1": Workload(8, 8, 8192, 8192, 64), "L2": Workload(16, 16, 4096, 4096, 128)}


def in_chunks(q: Tensor, k: Tensor, v: Tensor, size: int) -> Tensor:
    """Causal and normalised, on elu + 1. A loop keeps each chunk in the cache."""
    state = torch.zeros(len(q), q.shape[-1], v.shape[-1])
    key_sum = torch.zeros(len(q), q.shape[-1], 1)
    out = torch.empty_like(v)
    for first in range(0, q.shape[1], size):
        rows = slice(first, first + size)
        queries, keys = elu(q[:, rows]).add_(1), elu(k[:, rows]).add_(1).mT
        scores = (queries @ keys).tril_()
        totals = scores.sum(-1, keepdim=True).baddbmm_(queries, key_sum)
        torch.div((scores @ v[:, rows]).baddbmm_(queries, state), totals, out=out[:, rows])
        state.baddbmm_(keys, v[:, rows])
        key_sum += keys.sum(-1, keepdim=True)
    return out


def contenders(name: str, work: Workload) -> tuple[Call, dict[str, Call]]:
    torch.manual_seed(0)
    if name == "L1":
        q, k, v = torch.randn(3, work.heads, work.keys, work.width)
        ours = library.writing_to(torch.empty_like(v), "linear_attention", work, q, k, v)
        return ours, {f"PyTorch, chunks of {n}": partial(in_chunks, q, k, v, n) for n in (64, 128)}
    q, k, v = torch.randn(3, 1, work.keys, work.heads, work.width)
    gates, beta = logsigmoid(torch.randn(q.shape[:3]) + 3), torch.rand(q.shape[:3])
    ours = library.writing_to(torch.empty_like(v), "gated_delta", work, q, k, v, gates, beta)
    peer = partial(torch_chunk_gated_delta_rule, use_qk_l2norm_in_kernel=True)
    return ours, {"transformers": lambda: peer(q, k, v, gates, beta)[0]}


def run(names: list[str], seconds: float) -> None:
    print_header(
        "Shape", "Threads", "ms", "Fastest peer", "Its ms", "Ratio", "Ten times the tokens"
    )
    for name in names:
        work = SHAPES[name]
        ours, others = contenders(name, work)
        longer, _ = contenders(name, replace(work, queries=10 * work.keys, keys=10 * work.keys))
        for threads in (1, 2):
            library.set_threads(threads)
            check_agreement(ours, others, 1e-4)
            times = best_times({"ours": ours, "longer": longer, **others}, seconds)
            peer = min(others, key=times.__getitem__)
            ms, its_ms = times["ours"] * 1e3, times[peer] * 1e3
            print_row(name, threads, ms, peer, its_ms, its_ms / ms, times["longer"] / times["ours"])
