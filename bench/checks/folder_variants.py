"""Changes to the folder of a random model, each of which generate has to read as transformers does.

A change maps a file's name to what is merged into it, to a function that edits its contents, or to
None to remove it.
"""

import json
import shutil
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file

Changes = dict[str, Any]
CONFIG, RULES, WEIGHTS = "config.json", "generation_config.json", "model.safetensors"
STEPS, NAMES = "tokenizer.json", "tokenizer_config.json"
THIRD = list(range(1, 900, 3))


def changed_copy(source: Path, changes: Changes) -> Path:
    folder = source.with_name("changed")
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(source, folder)
    for name, change in changes.items():
        path = folder / name
        if change is None:
            path.unlink()
        elif name == WEIGHTS:
            tensors = load_file(source / name)
            change(tensors)
            save_file(tensors, path, metadata={"format": "pt"})
        else:
            contents = json.loads(path.read_text()) if path.exists() else {}
            change(contents) if callable(change) else contents.update(change)
            path.write_text(json.dumps(contents))
    return folder


def token(content: str, normalized: bool) -> dict[str, Any]:
    flags = dict.fromkeys(["lstrip", "rstrip", "single_word", "special"], False)
    return {"content": content, "normalized": normalized, **flags}


def add_tokens(steps: dict[str, Any]) -> None:
    """Their ids are wrong, since tokenizers gives its own."""
    for content, normalized in [("<new>", True), ("the", True), ("he<", False)]:
        steps["added_tokens"].append({"id": 1000 - len(content), **token(content, normalized)})


def llama2_normalizer(steps: dict[str, Any]) -> None:
    mark = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
    parts = [{"type": "Prepend", "prepend": "▁"}, mark]
    steps.update(pre_tokenizer=None, normalizer={"type": "Sequence", "normalizers": parts})
    add_tokens(steps)


def digits_after_bytes(steps: dict[str, Any]) -> None:
    steps["pre_tokenizer"]["pretokenizers"].append({"type": "Digits", "individual_digits": False})


def repeat_merges(steps: dict[str, Any]) -> None:
    steps["model"]["merges"] += steps["model"]["merges"][:40]


def model_has(**settings: object) -> Changes:
    return {STEPS: lambda steps: steps["model"].update(settings)}


def rope(kind: str, **settings: object) -> dict[str, Any]:
    """In the older form, which wins over the newer one beside it."""
    return {"rope_scaling": {"type": kind, **settings}, "max_position_embeddings": 40}


def own_head(tensors: dict[str, Any]) -> None:
    tensors["lm_head.weight"] = tensors["transformer.wte.weight"].flip(0)


LONG = {"short_factor": [1.5] * 12, "long_factor": [float(i) for i in range(2, 14)]}
GENERIC = {"tokenizer_class": "PreTrainedTokenizerFast"}
LLAMA = {"tokenizer_class": "LlamaTokenizerFast"}
CODE = {"tokenizer_class": "CodeLlamaTokenizer", "additional_special_tokens": ["</s>"]}
VARIANTS: dict[str, dict[str, Changes]] = {
    "llama": {
        "as saved": {},
        "a list of stops": {RULES: {"eos_token_id": THIRD}},
        "stops only in config.json": {CONFIG: {"eos_token_id": THIRD}},
        "no stop": {CONFIG: {"eos_token_id": THIRD}, RULES: dict.clear},
        "rules in config.json": {RULES: None, CONFIG: {"suppress_tokens": THIRD}},
        "min_length": {RULES: {"eos_token_id": THIRD, "min_length": 30}},
        "min_new_tokens": {RULES: {"eos_token_id": THIRD, "min_length": 50, "min_new_tokens": 9}},
        "sampling": {RULES: {"do_sample": True, "temperature": 0.6, "top_p": 0.9}},
        "forced tokens": {RULES: {"forced_bos_token_id": 5, "forced_eos_token_id": [9, 8]}},
        "tied with its own head": {CONFIG: {"tie_word_embeddings": True}},
        "tied with only a head": {
            CONFIG: {"tie_word_embeddings": True},
            WEIGHTS: lambda tensors: tensors.pop("model.embed_tokens.weight"),
        },
        "unused biases": {CONFIG: {"attention_bias": False, "mlp_bias": False}},
        "a long window": {CONFIG: {"sliding_window": 200, "partial_rotary_factor": 0.5}},
        "linear RoPE": {CONFIG: rope("linear", factor=3.0)},
        "dynamic RoPE": {CONFIG: rope("dynamic", factor=3.0)},
        "LongRoPE": {CONFIG: rope("longrope", original_max_position_embeddings=20, **LONG)},
        "YaRN with no factor": {
            CONFIG: rope("yarn", factor=None) | {"original_max_position_embeddings": 16}
        },
        "Llama 3's RoPE": {
            CONFIG: rope("llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0)
        },
        "added tokens": {STEPS: add_tokens},
        "Llama 2's normalizer": {STEPS: llama2_normalizer},
        "no byte fallback": model_has(byte_fallback=False),
        "unknowns": model_has(byte_fallback=False, unk_token="<s>"),
        "fused unknowns": model_has(byte_fallback=False, unk_token="<s>", fuse_unk=True),
        "repeated merges": {STEPS: repeat_merges},
        "LlamaTokenizer": {STEPS: llama2_normalizer, NAMES: LLAMA | {"add_bos_token": False}},
        "legacy": {NAMES: LLAMA | {"legacy": True, "add_eos_token": True}},
        "CodeLlamaTokenizer": {STEPS: {"post_processor": None}, NAMES: CODE},
        "no first space": {NAMES: LLAMA | {"add_prefix_space": False}},
        "listed tokens": {
            STEPS: llama2_normalizer,
            NAMES: {"added_tokens_decoder": {"900": token("<new>", False)}, "pad_token": "<pad>"},
        },
        "the older lists": {
            "special_tokens_map.json": {"eos_token": "</s>", "additional_special_tokens": ["of"]},
            "added_tokens.json": {"<new>": 900, "</s>": 901},
        },
    },
    "qwen3": {
        "as saved": {NAMES: GENERIC},
        "its class": {STEPS: add_tokens, NAMES: {"add_prefix_space": True}},
        "digits after bytes": {STEPS: digits_after_bytes, NAMES: GENERIC},
        "GPTNeoXTokenizer": {NAMES: {"tokenizer_class": "GPTNeoXTokenizer"}},
    },
    "gpt2": {
        "as saved": {NAMES: GENERIC},
        "its class": {NAMES: {"add_prefix_space": True}},
        "tied with its own head": {NAMES: GENERIC, WEIGHTS: own_head},
        "the common name for heads": {NAMES: GENERIC, CONFIG: {"num_attention_heads": 6}},
        **{
            key: {NAMES: GENERIC, RULES: {key: value}}
            for key, value in {
                "repetition_penalty": 1.3,
                "no_repeat_ngram_size": 2,
                "suppress_tokens": THIRD,
                "begin_suppress_tokens": list(range(800)),
                "bad_words_ids": [[i] for i in THIRD] + [[i, i] for i in range(900)],
                "sequence_bias": [[[i, i], -2.0] for i in range(1, 900)] + [[[7], 1.0]],
            }.items()
        },
    },
}
