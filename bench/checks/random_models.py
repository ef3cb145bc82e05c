"""Small random models and tokenizers, saved by transformers."""

from pathlib import Path

import tokenizers as tk
import torch
import transformers as tf

from bench.checks.prose import prose

PROMPTS = [
    "The Nadaraya-Watson estimator is",
    "Crème brûlée, s'il vous plaît! Ça coûte 12,50 € à Zürich, cafe\u0301 inclus",
    "I ❤️ attention 🎉🎉 and 👩‍👩‍👧 日本語 too, they're",
    "def f(x):\n\n    return   x  +  12345\t # runs   of\u00a0 spaces    ",
    " A<|endoftext|>B<|im_start|>user\r\nWE'LL",
    "A",
    "<new> the<new>s <s> of </s><pad> the \u180e a\n\n1",
]
SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def small_tokenizer(on_bytes: bool) -> tk.Tokenizer:
    """Trained on the spot, with the steps of Qwen3's tokenizer, or else those of Llama 2's."""
    tokenizer = tk.Tokenizer(tk.models.BPE())
    cuts = tk.pre_tokenizers
    if on_bytes:
        tokenizer.normalizer = tk.normalizers.NFC()
        tokenizer.pre_tokenizer = cuts.Sequence(
            [cuts.Split(tk.Regex(SPLIT), "isolated"), cuts.ByteLevel(False, use_regex=False)]
        )
        trainer = tk.trainers.BpeTrainer(vocab_size=900, initial_alphabet=cuts.ByteLevel.alphabet())
        tokenizer.train_from_iterator([prose(), *PROMPTS], trainer)
        return tokenizer
    tokenizer.pre_tokenizer = cuts.Metaspace(prepend_scheme="first", split=False)
    reserved = ["<s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = tk.trainers.BpeTrainer(vocab_size=900, special_tokens=reserved)
    tokenizer.train_from_iterator(prose().split("\n"), trainer)
    tokenizer.model.byte_fallback = True
    tokenizer.post_processor = tk.processors.TemplateProcessing("<s> $A", None, [("<s>", 0)])
    return tokenizer


def save_random_model(folder: Path, family: str, shard_size: str, **settings: object) -> Path:
    torch.manual_seed(0)
    sizes = {"hidden_size": 72, "num_hidden_layers": 3, "num_attention_heads": 4}
    if family != "gpt2":
        sizes |= {"intermediate_size": 100, "head_dim": 24, "num_key_value_heads": 2}
    config = tf.AutoConfig.for_model(family, vocab_size=912, **sizes, **settings)
    model = tf.AutoModelForCausalLM.from_config(config)
    for name, weight in model.named_parameters():
        torch.nn.init.normal_(weight, mean=float("norm" in name or "ln_" in name), std=0.2)
    model.save_pretrained(folder, max_shard_size=shard_size)
    small_tokenizer(on_bytes=family != "llama").save(str(folder / "tokenizer.json"))
    return folder
