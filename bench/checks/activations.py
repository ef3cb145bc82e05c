"""The queries, keys and values that a real model's layers attend with."""

from typing import Any

import torch
from transformers import AttentionInterface, AutoModel, AutoTokenizer
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from bench.checks.prose import prose

Layer = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


def activations(name: str, tokens: int) -> list[Layer]:
    """Each is [1, heads, tokens, width]. A model with fewer positions gets fewer tokens."""
    layers: list[Layer] = []

    def record(module: torch.nn.Module, *data: torch.Tensor, **options: Any) -> Any:  # noqa: ANN401
        layers.append((data[0].contiguous(), data[1].contiguous(), data[2].contiguous()))
        return sdpa_attention_forward(module, *data, **options)

    AttentionInterface.register("recorded", record)
    model = AutoModel.from_pretrained(name, dtype=torch.float32, attn_implementation="recorded")
    tokens = min(tokens, model.config.max_position_embeddings)
    ids = AutoTokenizer.from_pretrained(name)(prose(), truncation=True, max_length=tokens).input_ids
    if len(ids) < tokens:
        raise SystemExit(f"the text has only {len(ids)} of {tokens} tokens")
    with torch.no_grad():
        model.eval()(torch.tensor([ids]), use_cache=False)
    return layers
