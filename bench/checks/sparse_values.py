"""Prints what the recipes in docs/sparse.md, and that of RWKV-7, have to print.

DeepSeek's and MiniMax's values come from the layers of transformers, with their projections
replaced by fixed data. It has no MoBA and no RWKV-7, so those are their papers' formulas.
"""

from types import SimpleNamespace

import torch
from torch import Tensor
from torch.nn.functional import normalize, scaled_dot_product_attention
from transformers.models.deepseek_v32.modeling_deepseek_v32 import DeepseekV32Indexer
from transformers.models.minimax_m3_vl.modeling_minimax_m3_vl import MiniMaxM3VLIndexer

TOKENS, WIDTH, HEADS, BLOCK = 40, 8, 4, 4
CAUSAL = torch.ones(TOKENS, TOKENS, dtype=torch.bool).tril()


def wave(rate: float, columns: int) -> Tensor:
    steps = torch.arange(1, TOKENS * columns + 1, dtype=torch.float64)
    return torch.sin(rate * steps * steps).float().view(1, TOKENS, columns)


def by_head(x: Tensor) -> Tensor:
    return x.view(1, TOKENS, -1, WIDTH).transpose(1, 2)


def show(name: str, numbers: Tensor) -> None:
    print(f"{name}:", *(f"{x:.3f}" if isinstance(x, float) else x for x in numbers.tolist()))


def attend(name: str, mask: Tensor) -> None:
    """Prints each head's first output, summed over the tokens."""
    out = scaled_dot_product_attention(*map(by_head, (Q, K, V)), mask, enable_gqa=True)
    show(name, out[0, :, :, 0].sum(1))


def deepseek() -> None:
    class Weights:
        weight = torch.empty(0)

        def __call__(self, _x: Tensor) -> Tensor:
            return wave(0.6, 16)

    layer = SimpleNamespace(
        n_heads=16,
        head_dim=WIDTH,
        qk_rope_head_dim=2,
        index_topk=5,
        softmax_scale=WIDTH**-0.5,
        wq_b=lambda _: wave(0.4, 16 * WIDTH),
        wk=lambda _: wave(0.5, WIDTH),
        k_norm=lambda x: x,
        weights_proj=Weights(),
    )
    no_rotation = torch.ones(1, TOKENS, 2), torch.zeros(1, TOKENS, 2)
    top = DeepseekV32Indexer.forward(layer, Q, Q, no_rotation, CAUSAL[None], None)[0].long()
    show("DeepSeek's last keys", top[-1])
    attend("DeepSeek", torch.zeros_like(CAUSAL).scatter(1, top, True) & CAUSAL)


def minimax() -> None:
    layer = SimpleNamespace(
        head_dim=WIDTH,
        num_heads=2,
        block_size=BLOCK,
        topk_blocks=3,
        local_blocks=1,
        q_proj=lambda _: wave(0.4, 2 * WIDTH),
        k_proj=lambda _: wave(0.5, WIDTH),
        q_norm=lambda x: x,
        k_norm=lambda x: x,
        config=SimpleNamespace(num_attention_heads=HEADS),
    )
    no_rotation = torch.ones(1, TOKENS, WIDTH), torch.zeros(1, TOKENS, WIDTH)
    positions = torch.arange(TOKENS)[None]
    top = MiniMaxM3VLIndexer.forward(layer, Q, no_rotation, None, positions)
    rest = TOKENS, torch.float32, "cpu", positions
    attend("MiniMax", MiniMaxM3VLIndexer.build_block_mask(layer, top, None, *rest))


def moba() -> None:
    means = by_head(K).view(2, -1, BLOCK, WIDTH).mean(2).repeat_interleave(2, 0)
    own, blocks = torch.arange(TOKENS)[:, None] // BLOCK, torch.arange(TOKENS // BLOCK)
    gates = (by_head(Q) @ means.mT).masked_fill(blocks > own, -torch.inf)
    top = gates.masked_fill(blocks == own, torch.inf).topk(3).indices
    chosen = torch.zeros_like(gates, dtype=torch.bool).scatter(3, top, True)
    attend("MoBA", chosen.repeat_interleave(BLOCK, 3) & CAUSAL)


def rwkv() -> None:
    r, k, v, removed, rate, w = (wave(x / 10, WIDTH)[0] for x in range(1, 7))
    kappa, rate, w = normalize(removed), (1 + rate) / 2, 0.8 + w / 5
    state = torch.zeros(WIDTH, WIDTH)  # values x keys, as in the paper
    for t in range(TOKENS):
        change = w[t].diag() - kappa[t].outer(rate[t] * kappa[t])
        state = state @ change + v[t].outer(k[t])
    show("RWKV-7", (state @ r[-1])[:4])


Q, K, V = wave(0.1, HEADS * WIDTH), wave(0.2, 2 * WIDTH), wave(0.3, 2 * WIDTH)
for recipe in (deepseek, minimax, moba, rwkv):
    recipe()
