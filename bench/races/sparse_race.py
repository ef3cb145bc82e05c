"""Top keys against FAISS, PyTorch and ggml, and selected blocks against our dense call."""

from collections.abc import Callable

import faiss
import torch
from torch import Tensor

from bench.peers import ggml_peers
from bench.race import Call, best_times, check_agreement, print_header, print_row
from bench.races.attention_race import inputs
from bench.shims import library
from bench.shims.library import Workload

Rows = dict[str, tuple[Call, dict[str, Call]]]


def check_same_keys(ours: Call, peer: Call) -> None:
    """Rounding may swap the last key of a list."""
    pairs = zip(ours().tolist(), peer().tolist(), strict=True)
    shares = [len(set(a) & set(b)) / len(a) for a, b in pairs]
    if sum(shares) < 0.999 * len(shares):
        raise SystemExit("a peer finds other keys")


def search(by_distance: bool) -> Rows:
    work = Workload(1, 1, 1000, 50000, 128)
    q, k, v = (x[0, 0] for x in inputs(work))
    out = torch.empty(work.queries, 10, dtype=torch.int64)
    ours = library.writing_to(out, "top_keys", work, int(by_distance), 10, q, k)
    index = (faiss.IndexFlatL2 if by_distance else faiss.IndexFlatIP)(work.width)
    index.add(k.numpy())
    offsets = k.square().sum(1) * (-0.5 if by_distance else 0)

    def in_pytorch() -> Tensor:
        scores = torch.addmm(offsets, q, k.T) if by_distance else q @ k.T
        return scores.topk(10).indices

    peers: dict[str, Call] = {
        "FAISS's flat index": lambda: torch.from_numpy(index.search(q.numpy(), 10)[1]),
        "PyTorch's product and `topk`": in_pytorch,
    }
    for peer in peers.values():
        check_same_keys(ours, peer)
    if by_distance:
        return {"The same by distance": (ours, peers)}
    peers["Our attention"] = library.attention(work, q, k, v)
    return {"Top 10 of 50,000 keys of 128, 1,000 queries": (ours, peers)}


def indexer() -> Rows:
    work, count = Workload(64, 1, 512, 32768, 128, causal=True), 2048
    torch.manual_seed(0)
    q = torch.randn(work.queries, work.heads, work.width)
    k, weights = torch.randn(work.keys, work.width).half(), torch.randn(q.shape[:2])
    out = torch.empty(work.queries, count, dtype=torch.int64)
    ours = library.writing_to(out, "indexer", work, count, q, k, weights)
    peer = ggml_peers.indexer(work, count, q, k, weights)
    check_same_keys(ours, peer)
    return {"Indexer of 64 heads, top 2,048 of 32,768, 512 queries": (ours, {"ggml": peer})}


def blocks() -> Rows:
    """Each query has its own block and seven random earlier ones."""
    work, block, length = Workload(8, 2, 16384, 16384, 128, causal=True), 128, 8
    q, k, v = inputs(work)
    own = (torch.arange(work.queries) // block)[:, None, None]
    order = torch.arange(work.keys // block)
    ranks = torch.rand(work.queries, work.kv_heads, len(order)) + (order == own) - 9 * (order > own)
    best, lists = ranks.topk(length)
    lists = lists.masked_fill(best < 0, -1)

    def call(step: int, entries: int) -> Call:
        out = torch.empty(work.heads * work.width)
        return library.writing_to(out, "on_blocks", work, step, block, entries, lists, q, k, v)

    last = q[:, :, -1:].clone().requires_grad_()
    shown = (torch.arange(work.keys)[:, None] // block == lists[-1, :, None]).any(-1)
    mask = shown.repeat_interleave(work.heads // work.kv_heads, 0)[None, :, None]
    out = torch.nn.functional.scaled_dot_product_attention(last, k, v, mask, enable_gqa=True)
    (gradient,) = torch.autograd.grad(out, last, last)
    check_agreement(call(0, length), {"PyTorch": out.detach}, 1e-4)
    check_agreement(call(1, length), {"PyTorch": gradient.detach}, 1e-4)
    titles = "8 blocks of 128 on 16,384 causal tokens, 8 / 2 heads of 128", "Its backward pass"
    return {
        title: (call(step, length), {"Our dense call": call(step, 0)})
        for step, title in enumerate(titles)
    }


SHAPES: dict[str, Callable[[], Rows]] = {
    "T1": lambda: search(False),
    "T2": lambda: search(True),
    "T3": indexer,
    "T4": blocks,
}


def run(names: list[str], seconds: float) -> None:
    print_header(
        "Work", "Against", "One thread, ms", "Its time over ours", "Two, ms", "Its time over ours"
    )
    for name in names:
        for title, (ours, peers) in SHAPES[name]().items():
            times = []
            for threads in (1, 2):
                library.set_threads(threads)
                faiss.omp_set_num_threads(threads)
                times.append(best_times({"ours": ours, **peers}, seconds))
            for i, peer in enumerate(peers):
                cells = [x for t in times for x in (t["ours"] * 1e3, t[peer] / t["ours"])]
                print_row("" if i else title, peer, *cells)
