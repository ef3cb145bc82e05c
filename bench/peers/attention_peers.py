"""The fastest known ways to run each attention workload in PyTorch and the other peers."""

import math

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention as sdpa

from bench.peers import ggml_peers, onnx_peers, openvino_peers
from bench.peers.peer_inputs import fold_groups
from bench.race import Peer
from bench.shims.library import Call, Workload

QUERY_BLOCK = 128


def alibi_slopes(heads: int) -> Tensor:
    n = 1 << (heads.bit_length() - 1)
    exponents = [8 * (h + 1) if h < n else 4 * (2 * (h - n) + 1) for h in range(heads)]
    return 2 ** (-torch.tensor(exponents) / n)


def in_blocks(work: Workload, q: Tensor, k: Tensor, v: Tensor) -> Call:
    """Each block of queries meets only the keys in its reach, under a mask made beforehand.

    This is faster than both FlexAttention and a dense mask.
    """
    window = work.window or work.keys
    blocks = []
    for first in range(0, work.queries, QUERY_BLOCK):
        rows = slice(first, first + QUERY_BLOCK)
        keys = slice(max(0, first - window + 1), rows.stop)
        age = torch.arange(rows.start, rows.stop)[:, None] - torch.arange(keys.start, keys.stop)
        bias = torch.where((age >= 0) & (age < window), 0.0, -math.inf)
        if work.alibi:
            bias = (bias - alibi_slopes(work.heads)[:, None, None] * age)[None]
        blocks.append((q[:, :, rows], k[:, :, keys], v[:, :, keys], bias))

    def plain(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
        return sdpa(q, k, v, bias, enable_gqa=True)

    def capped(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
        folded = q.reshape(work.kv_heads, -1, work.width) * (work.width**-0.5 / work.softcap)
        scores = (folded @ k[0].mT).tanh_().mul_(work.softcap)
        scores.view(work.heads, QUERY_BLOCK, -1).add_(bias)
        return (scores.softmax(-1) @ v[0]).view(q.shape)

    attend = capped if work.softcap else plain
    return lambda: torch.cat([attend(*block) for block in blocks], dim=2)


def on_pytorch(work: Workload, q: Tensor, k: Tensor, v: Tensor) -> dict[str, Call]:
    q = fold_groups(work, q)  # three times as fast as enable_gqa
    found: dict[str, Call] = {
        "PyTorch SDPA": lambda: sdpa(q, k, v, is_causal=work.causal, enable_gqa=True)
    }
    if work.queries == 1:
        found["PyTorch matmul"] = lambda: ((q * work.width**-0.5) @ k.mT).softmax(-1) @ v
    return found


def peers(work: Workload, q: Tensor, k: Tensor, v: Tensor) -> dict[str, Call]:
    """The peers in float, on as many threads as PyTorch has now."""
    if work.window or work.softcap or work.alibi:
        return {"PyTorch in blocks": in_blocks(work, q, k, v)}
    found = (
        on_pytorch(work, q, k, v)
        | onnx_peers.peers(work, q, k, v)
        | openvino_peers.peers(work, q, k, v)
        | ggml_peers.peers(work, q, k, v)
    )
    return {name: Peer(call) for name, call in found.items()}


def fast_peers(work: Workload, q: Tensor, k: Tensor, v: Tensor) -> dict[str, Call]:
    """The peers in lower precision, from inputs in float. Some return bfloat16."""
    if work.window or work.softcap or work.alibi or work.queries == 1:
        raise ValueError(f"the fast peers run only plain or causal prefill, not {work}")
    rounded = [x.bfloat16() for x in (q, k, v)]
    in_bfloat16 = on_pytorch(work, *rounded) | openvino_peers.peers(work, *rounded)
    found = {f"{name} bf16": call for name, call in in_bfloat16.items()}
    for storage in ("f16", "q8_0"):
        found[f"ggml flash {storage}"] = ggml_peers.flash(work, q, k, v, storage)
    return {name: Peer(call) for name, call in found.items()}
