"""Tiny random models of any architecture of transformers, and inputs that they might take."""

import importlib
import inspect
from collections.abc import Iterator
from typing import Any

import torch
import transformers as tf
from transformers.models.auto import modeling_auto as auto

TOKENS, VOCABULARY = 12, 128

_SIZES = {
    name: size
    for size, names in {
        1: "n_group topk_group first_k_dense_replace mamba_n_groups n_groups index_local_blocks",
        2: "num_key_value_heads num_kv_heads num_experts_per_tok top_k_experts moe_topk moe_k "
        "index_block_size index_topk_blocks num_global_key_value_heads o_groups",
        4: "num_attention_heads num_heads n_head n_heads attention_heads encoder_attention_heads "
        "decoder_attention_heads encoder_num_attention_heads decoder_num_attention_heads "
        "encoder_num_key_value_heads decoder_num_key_value_heads num_experts num_local_experts "
        "n_routed_experts moe_num_experts zero_expert_num index_topk index_n_heads "
        "linear_num_key_heads linear_num_value_heads linear_num_heads",
        5: "sliding_window attention_chunk_size attention_window_size",
        8: "qk_rope_head_dim qk_nope_head_dim rotary_dim mamba_n_heads mamba_num_heads "
        "mamba_d_state ssm_state_size mamba_chunk_size",
        16: "head_dim d_kv d_head v_head_dim qk_head_dim kv_channels global_head_dim kv_lora_rank "
        "q_lora_rank o_lora_rank index_head_dim linear_key_head_dim linear_value_head_dim "
        "linear_head_dim mamba_d_head mamba_head_dim hidden_size_per_layer_input",
        64: "hidden_size d_model n_embd embed_dim dim emb_dim embedding_size intermediate_size "
        "d_ff ffn_dim n_inner d_inner encoder_ffn_dim decoder_ffn_dim ffn_hidden_size mlp_dim "
        "moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size "
        "intermediate_size_mlp expert_ffn_hidden_size dense_intermediate_size projection_dim "
        "out_hidden_size word_embed_proj_dim cross_attention_hidden_size encoder_hidden_size "
        "output_dim text_hidden_size hidden_dim projector_hidden_size hidden_size_global "
        "codebook_dim vector_quantization_hidden_dimension",
        VOCABULARY: "vocab_size vocab_size_per_layer_input decoder_vocab_size src_vocab_size "
        "tgt_vocab_size text_vocab_size entity_vocab_size mamba_d_ssm",
    }.items()
    for name in names.split()
}
_DEPTHS = (
    "num_hidden_layers num_layers n_layer n_layers depth encoder_layers decoder_layers "
    "num_encoder_layers num_decoder_layers encoder_num_hidden_layers decoder_num_hidden_layers"
)
_REQUIRED = "head_dim num_key_value_heads num_experts_per_tok n_routed_experts vocab_size"


def _sections(*sizes: int) -> dict[str, Any]:
    return {
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [*sizes]}
    }


# What the rules of `_shrunk` get wrong, and what has no default. Parts of composites get it too.
_CHANGES: dict[str, dict[str, Any]] = {
    name: changes
    for names, changes in {
        "qwen2_vl_text qwen2_5_vl_text qwen2_5_omni_text qwen2_5_omni_talker paddleocr_vl_text "
        "glm4v_text glm_image_text glm_ocr_text hunyuan_vl_text": _sections(2, 3, 3),
        "ernie4_5_vl_moe_text": _sections(3, 3, 2) | {"moe_intermediate_size": [16, 16]},
        "glm4v_moe_text": _sections(1, 1, 2),
        "bamba": {"attn_layer_indices": [1]},
        "granitemoehybrid": {"layer_types": ["mamba", "attention"]},
        "lfm2_moe": {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
        "falcon_h1": {"mamba_d_head": 16},
        "dots1": {"n_shared_experts": 1},
        "dbrx": {
            "ffn_config": {"ffn_hidden_size": 64, "hidden_size": 64},
            "attn_config": {"rope_theta": 1e4, "clip_qkv": 8.0},
        },
        "esm": {"pad_token_id": 1},
        "xmod": {"default_language": "en_XX"},
        "chameleon emu3": {"vocabulary_map": {"<image>": 100}},
        "mimi": {"upsample_groups": 64, "num_filters": 4, "num_quantizers": 8},
        "emu3_vqgan janus_vqgan chameleon_vqgan": {"base_channels": 32, "num_res_blocks": 1},
        "florence_vision": {"embed_dim": [32] * 4},
        "recurrent_gemma": {"block_types": ["recurrent", "attention"], "lru_width": 64},
        "step3p5": {"sliding_window": 5},
        "deepseek_ocr2_text": {"mlp_layer_types": ["dense", "sparse"]},
        "diffusion_gemma_text": {"num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 16},
        "cohere_compass_text": {
            "rope_parameters": {"full_attention": _sections(3, 3, 2)["rope_parameters"]}
        },
        "qwen4_exp_text": {
            "indexer_n_heads": 2,
            "indexer_kv_heads": 1,
            "indexer_head_dim": 16,
            "indexer_budget": 4,
            "indexer_compress_ratio": 2,
        },
        "gemma4_audio": {"subsampling_conv_channels": [80, 32]},
        "gemma3": {"mm_tokens_per_image": 4},
        "idefics3 smolvlm": {"scale_factor": 1},
        "blt": {"encoder_hash_byte_group_vocab": 128},
        "moonshine_streaming": {"num_key_value_heads": 4},
        "vits": {"speaking_rate": 1e6, "upsample_initial_channel": 32},
        "gemma3n_text": {"intermediate_size": 64, "activation_sparsity_pattern": None},
        "glm5_next_text": {"index_topk": 8, "index_kpool": 2},
        "kimi_linear": {"num_experts_per_token": 2},
        "minimax_m3_vl_text": {"layer_types": ["full_attention", "minimax_m3_sparse"]},
        "zamba zamba2": {
            "num_hidden_layers": 3,
            "layers_block_type": ["linear_attention", "hybrid", "hybrid"],
            "hybrid_layer_ids": [1, 2],
            "attention_head_dim": 32,
            "attention_hidden_size": 128,
            "mamba_headdim": 16,
            "chunk_size": 8,
        },
    }.items()
    for name in names.split()
}

# The parts of the composites that have no default ones.
_PARTS = {
    "encoder-decoder": {"encoder": "bert", "decoder": "gpt2"},
    "speech-encoder-decoder": {"encoder": "wav2vec2", "decoder": "bert"},
    "vision-encoder-decoder": {"encoder": "vit", "decoder": "gpt2"},
    "vision-text-dual-encoder": {"vision_config": "vit", "text_config": "bert"},
}

# Whether to cut the widths and the depth, in the order to try.
CUTS = ((True, True), (True, False), (False, True))


def _shrunk(settings: dict[str, Any], narrow: bool, shallow: bool) -> dict[str, Any]:
    """Two layers, or one of each kind. Windows and caps are small enough to matter."""
    depths = [x for name in _DEPTHS.split() if type(x := settings.get(name)) is int and shallow]
    of_layers = {
        name: x
        for name, x in settings.items()
        if type(x) is list and len(x) in depths and "layer" in name and len(x) > 2
    }
    kinds = settings.get("layer_types") or settings.get("layers_block_type") or []
    kept = sorted({0, 1, *map(kinds.index, kinds)})
    small = {}
    for name, x in settings.items():
        if name in ("per_layer_config", "out_features", "out_indices", "stage_names") and depths:
            continue  # These name layers, and their defaults follow the depth.
        if isinstance(x, dict):
            x = _shrunk(x, narrow, shallow)
        elif name in of_layers:
            x = [x[i] for i in kept]
        elif name == "depths" and x and shallow:
            x = [min(depth, 2) for depth in x]
        elif type(x) is float and ("drop" in str(name) or "jitter" in str(name)):
            x = 0.0
        elif name == "attn_logit_softcapping" and x:
            x = 0.5
        elif name == "mrope_section" and narrow:
            x = [2, 3, 3]
        elif name in ("image_size", "img_size") and type(x) is int:
            patch = settings.get("patch_size")
            x = min(x, 2 * patch) if narrow and type(patch) is int and patch > 8 else x
        elif name == "num_kv_shared_layers":
            x = 0
        elif type(x) is int and name in _DEPTHS.split() and shallow:
            x = min(x, len(kept))
        elif type(x) is int and str(name).endswith(("token_id", "token_index")) and x >= VOCABULARY:
            x = VOCABULARY - 1 - x % 20
        elif type(x) is int and name in _SIZES and (narrow or "vocab" in name):
            x = min(x, _SIZES[name])
        elif x is None and name in _REQUIRED.split() and narrow:
            x = _SIZES[name]
        small[name] = x
    if "head_dim" in settings and settings["head_dim"] == settings.get("qk_rope_head_dim", 0):
        small["head_dim"] = small["qk_rope_head_dim"]
    heads = settings.get("num_attention_heads")
    if heads and heads == settings.get("num_key_value_heads"):
        small["num_key_value_heads"] = small["num_attention_heads"]
    return small | _CHANGES.get(settings.get("model_type", ""), {})


def model_class(architecture: str) -> Any:
    config = tf.CONFIG_MAPPING[architecture]
    for mapping in (
        auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
        auto.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES,
        auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
        auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
        auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
        auto.MODEL_MAPPING_NAMES,
    ):
        if isinstance(name := mapping.get(architecture), str) and hasattr(tf, name):
            return getattr(tf, name)
    source = importlib.import_module(config.__module__.replace(".configuration_", ".modeling_"))
    return next(
        x
        for name, x in vars(source).items()
        if getattr(x, "config_class", None) is config and "PreTrained" not in name
    )


def _config(architecture: str, cut: tuple[bool, bool], changes: dict[str, Any]) -> Any:
    kind = tf.CONFIG_MAPPING[architecture]
    parts = {
        name: tf.CONFIG_MAPPING[x]().to_dict() for name, x in _PARTS.get(architecture, {}).items()
    }
    if "decoder" in parts:
        parts["decoder"] |= {"is_decoder": True, "add_cross_attention": True}
    return kind.from_dict(_shrunk(kind(**parts).to_dict(), *cut) | changes)


def outline(architecture: str, attention: Any, cut: tuple[bool, bool], **changes: Any) -> Any:
    """The model without weights."""
    with torch.device("meta"):
        config = _config(architecture, cut, changes)
        return model_class(architecture)._from_config(config, attn_implementation=attention)


def build(
    architecture: str, attention: Any, cut: tuple[bool, bool] = CUTS[0], **changes: Any
) -> Any:
    """The same arguments give the same weights, which are large enough to make attention uneven."""
    config, create = _config(architecture, cut, changes), model_class(architecture)._from_config
    torch.manual_seed(0)
    model = create(config, attn_implementation=attention, dtype=torch.float32)
    for x in model.parameters():
        if x.is_floating_point() and x.numel():
            if x.ndim > 1:
                x.data.normal_(std=(x.numel() / len(x) if x.ndim != 3 else x.shape[2]) ** -0.5)
            else:
                x.data += 0.1 * torch.randn_like(x)
    return model.eval()


def inputs(model: Any) -> Iterator[dict[str, torch.Tensor]]:
    """Guesses at a batch of two, from the richest on."""
    generator = torch.Generator().manual_seed(0)
    takes, config = inspect.signature(model.forward).parameters, model.config

    def setting(names: str, default: int) -> int:
        parts = [getattr(config, name, None) for name in config.sub_configs]
        found = (getattr(part, name, None) for part in (config, *parts) for name in names.split())
        x = next((x for x in found if x and isinstance(x, int | list | tuple)), default)
        return x if isinstance(x, int) else x[0]

    def noise(*shape: int) -> torch.Tensor:
        return torch.randn(shape, generator=generator)

    tokens = torch.randint(4, 30, (2, TOKENS), generator=generator)
    text = {"input_ids": tokens} if "input_ids" in takes else {}
    for name, x in {"qformer_input_ids": tokens, "bbox": torch.ones(2, TOKENS, 4).long()}.items():
        text |= {name: x} if name in takes else {}
    size, colours = min(setting("image_size", 64), 384), setting("num_channels", 3)
    bins = setting("num_mel_bins input_feat_per_channel feature_projection_input_dim", 80)
    patch = 3 * setting("temporal_patch_size", 1) * setting("patch_size", 14) ** 2
    grid = {"grid_thw": torch.tensor([[1, 4, 4]])}
    others = [
        {"pixel_values": noise(2, colours, size, size)},
        {"pixel_values": noise(2, min(setting("num_frames", 2), 16), colours, size, size)},
        {"pixel_values_videos": noise(2, 2, colours, size, size)},
        {"hidden_states": noise(16, patch), **grid},
        {"pixel_values": noise(16, patch), **grid},
        {"input_features": noise(2, 48, bins), "input_features_mask": torch.ones(2, 48).long()},
        {"input_features": noise(2, bins, 100), "input_features_mask": torch.ones(2, 100).long()},
        {"input_values": noise(2, 4000)},
        {"input_values": noise(2, 1, 4000)},
        {"input_values": noise(2, setting("max_length", 48), bins)},
        {"past_values": noise(2, min(setting("context_length", 64), 512), 1)},
        {"past_values": noise(2, 64)},
        {"flattened_patches": torch.cat([torch.ones(2, 9, 2), noise(2, 9, 768)], dim=2)},
        {"input_features": noise(2, 48, bins)},
        {"input_features": noise(2, bins, 2 * min(setting("max_source_positions", 24), 1500))},
    ]
    others = [other for other in others if other.keys() <= takes.keys()]
    embedded = [{"inputs_embeds": noise(2, TOKENS, setting("hidden_size", 64))}]
    pictures = []
    if text and (image := getattr(config, "image_token_id", None)) is not None:
        # Four tokens stand for an image of 2 x 2 patches, or of 4 x 4 that are merged.
        is_image = (torch.arange(TOKENS) // 4 == 1).expand(2, -1)
        marked = text | {name: is_image.long() for name in ["mm_token_type_ids"] if name in takes}
        marked["input_ids"] = tokens.masked_fill(is_image, image)
        grids = {"pixel_values": noise(32, patch), "image_grid_thw": grid["grid_thw"].repeat(2, 1)}
        sized = {"pixel_values": noise(2, 3, 56, 56), "image_sizes": torch.full((2, 2), 56)}
        tiled = {"pixel_values": noise(2, 1, 3, size, size)}
        pictures = [
            marked | x for x in (grids, *others[:1], sized, tiled) if x.keys() <= takes.keys()
        ]
    guesses = (
        pictures
        + [text | other for other in others]
        + ([text] if text else [])
        + (others if text else [])
    )
    for guess in guesses + embedded * ("inputs_embeds" in takes):
        if "decoder_input_ids" in takes:
            yield guess | {"decoder_input_ids": tokens[:, :7].contiguous()}
        yield guess
