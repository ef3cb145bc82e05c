"""Importing this lets a model of transformers take `attn_implementation="nadaraya"`.

The model gets the masks of `eager`, and attention has the formula of `eager`.
"""

import sys
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.utils.versions import require_version

require_version("transformers>=5.17", "nadaraya_torch.transformers needs a newer transformers.")

from . import scaled_dot_product_attention  # noqa: E402
from ._masks import CausalMask, create_mask  # noqa: E402

_logger = transformers.logging.get_logger("transformers.nadaraya")

# A model hands its spare keyword arguments down to attention. These are known to mean nothing
# there, and any other is refused.
_IGNORED = frozenset(
    (  # noqa: SIM905
        # The mask already holds the window, and the bounds of packed sequences.
        "sliding_window position_ids seq_idx cu_seq_lens_q cu_seq_lens_k max_length_q max_length_k "
        "cu_seqlens max_seqlen "
        # What the model is to return, and how it runs.
        "return_dict output_hidden_states output_router_logits logits_to_keep labels shift_labels "
        "num_items_in_batch use_cache deterministic output_hidden_states_before_downsampling "
        "always_partition interpolate_pos_encoding "
        # The inputs and the state of other layers.
        "input_ids inputs_embeds token_type_ids mm_token_type_ids cache_position past_key_values "
        "cache_params position_embeddings cycle_offset encoder_hidden_states pixel_values "
        "pixel_position_ids image_sizes grid_thw image_grid_thw video_grid_thw input_features "
        "input_features_mask pixel_values_videos "
        # What a tokenizer can return beside the inputs.
        "special_tokens_mask offset_mapping length overflow_to_sample_mapping overflowing_tokens "
        "num_truncated_tokens"
    ).split()
)


def attention_forward(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    position_bias: Tensor | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    indices: Tensor | None = None,
    block_indices: Tensor | None = None,
    output_attentions: bool | None = None,
    **others: object,
) -> tuple[Tensor, None]:
    unknown = [name for name, x in others.items() if x is not None and name not in _IGNORED]
    if unknown:
        raise NotImplementedError(
            f"{type(module).__name__} passes {', '.join(unknown)} to attention, which nadaraya "
            'does not know. Leave that out, or use attn_implementation="eager"'
        )
    if output_attentions:
        _logger.warning_once(
            "`nadaraya` attention does not support `output_attentions=True`. "
            'Use attn_implementation="eager" to get the weights.'
        )
    mask, queries, keys = attention_mask, query.shape[2], key.shape[2]
    lists, block = None, 1
    # A gathered key costs about four on a tile, if many queries share the tile.
    if indices is not None and indices.shape[2] * (4 if queries > 1 else 1) < keys:
        lists = indices[:, None]
    elif indices is not None:
        hidden = query.new_ones(query.shape[0], 1, queries, keys, dtype=torch.bool)
        hidden = hidden.scatter(3, indices[:, None].long(), False)
        mask = _added(mask, query.new_zeros(())).masked_fill(hidden, torch.finfo(query.dtype).min)
    # Without a mask, the indexer makes a causal one from the positions.
    if block_indices is not None and mask is not None and lists is None:
        lists, block = block_indices, module.indexer.block_size
    elif block_indices is not None:
        mask = module.indexer.build_block_mask(
            block_indices, mask, keys, query.dtype, query.device, others.get("position_ids")
        )
    if isinstance(mask, CausalMask):
        is_causal = mask.numbers.ndim == 0 and mask.shape[2:] == (queries, keys)
        mask = None if is_causal else mask.expand(mask.shape)  # Any use writes the numbers.
    elif attention_mask is not None:
        is_causal = False  # The mask includes that.
    elif is_causal is None and queries > 1:
        is_causal = _is_causal_without_a_mask(module)
    out = scaled_dot_product_attention(
        query,
        key,
        value,
        mask if position_bias is None else _added(mask, position_bias),
        dropout if getattr(module, "training", True) else 0.0,
        bool(is_causal and queries > 1),  # A single query comes after all its keys.
        scale=scaling,
        enable_gqa=True,
        softcap=softcap,
        sinks=s_aux,
        block_indices=lists,
        block_size=block,
    )
    return out.transpose(1, 2).contiguous(), None


def _is_causal_without_a_mask(module: torch.nn.Module) -> bool:
    """Under `eager` no mask means no order, and several encoders have a wrong `is_causal`. So that
    flag counts only in a layer from outside transformers, which may have no other way to say so."""
    kind = type(module)
    if kind.__name__ in ("MoshiAttention", "KyutaiSpeechToTextAttention"):
        raise ValueError(
            f"{kind.__name__} needs an attention_mask under nadaraya: without one, the model "
            "makes no causal mask, and each token would see the later ones"
        )
    is_theirs = kind.__module__.startswith("transformers.models.")
    return not is_theirs and getattr(module, "is_causal", False)


def _added(mask: Tensor | None, bias: Tensor) -> Tensor:
    if mask is None:
        return bias
    return torch.where(mask, bias, -torch.inf) if mask.dtype == torch.bool else bias + mask


def _has_its_own_attention(model: type) -> bool:
    """Whether the file of a model of transformers has attention that no backend can replace."""
    source = next(c.__module__ for c in model.__mro__ if c.__module__.startswith("transformers."))
    if not source.startswith("transformers.models."):
        return False
    names = vars(sys.modules[source])
    if any(name.endswith("_ATTENTION_CLASSES") for name in names):
        return True
    return "ALL_ATTENTION_FUNCTIONS" not in names and any(
        "Attention" in name
        and isinstance(x, type)
        and issubclass(x, torch.nn.Module)
        and x.__module__ == source
        for name, x in names.items()
    )


_their_check = transformers.PreTrainedModel.get_correct_attn_implementation


def _check(model: Any, requested_attention: str | None, *rest: Any, **options: Any) -> str:
    """transformers has no hook by which a backend could decline a model, so we wrap its check."""
    if requested_attention == "nadaraya" and _has_its_own_attention(type(model)):
        raise ValueError(
            f"{type(model).__name__} ({model.config.model_type}) does not support nadaraya, since "
            'it has its own code for attention. Use attn_implementation="eager", or name the other '
            'parts of a composite model, as in attn_implementation={"text_config": "nadaraya"}'
        )
    return _their_check(model, requested_attention, *rest, **options)


transformers.PreTrainedModel.get_correct_attn_implementation = _check
transformers.AttentionInterface.register("nadaraya", attention_forward)
transformers.AttentionMaskInterface.register("nadaraya", create_mask)
