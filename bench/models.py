"""Checks the generate example against transformers: token ids, and 64 greedy tokens.

Real weights are used where the hub serves them. Small random models cover the other families.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import tokenizers as tk
import torch
import transformers as tf
from prose import prose

REAL = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
PROMPTS = [
    "The Nadaraya-Watson estimator is",
    "Crème brûlée, s'il vous plaît! Ça coûte 12,50 € à Zürich, cafe\u0301 inclus",
    "I ❤️ attention 🎉🎉 and 👩‍👩‍👧 日本語 too, they're",
    "def f(x):\n\n    return   x  +  12345\t # runs   of\u00a0 spaces    ",
    " A<|endoftext|>B<|im_start|>user\r\nWE'LL",
]
SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def folder_of(name: str) -> Path:
    root = Path(__file__).parent.parent
    command = [root / "examples/generate/find_model.sh", name, root / "build/models"]
    return Path(subprocess.check_output(list(map(str, command)), text=True).strip())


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


def save_random_model(folder: Path, family: str, **settings: object) -> Path:
    torch.manual_seed(0)
    sizes = {"hidden_size": 72, "intermediate_size": 100, "num_hidden_layers": 3, "head_dim": 24}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = tf.AutoConfig.for_model(family, vocab_size=900, **sizes, **heads, **settings)
    model = tf.AutoModelForCausalLM.from_config(config)
    for name, weight in model.named_parameters():
        torch.nn.init.normal_(weight, mean=float("norm" in name), std=0.2)
    model.save_pretrained(folder, max_shard_size="500KB")
    small_tokenizer(on_bytes=family == "qwen3").save(str(folder / "tokenizer.json"))
    return folder


def check(programs: Path, name: str, folder: Path) -> None:
    tokenizer = tf.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    model = tf.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    for prompt in PROMPTS:
        ids = tokenizer(prompt).input_ids
        tokens = torch.tensor([ids])
        wanted = model.generate(
            tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=64, do_sample=False
        )
        command = [str(programs / "nadaraya_generate"), str(folder), prompt, "--ids"]
        ran = subprocess.run(command, capture_output=True, check=True)
        got = json.loads(ran.stderr.splitlines()[0])
        if got != {"prompt": ids, "added": wanted[0, len(ids) :].tolist()}:
            raise SystemExit(f"{name} differs on {prompt!r}:\n{got}\n{wanted}")
    print(f"{name}: equal on {len(PROMPTS)} prompts. {ran.stderr.decode().splitlines()[-1]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder of the built examples")
    parser.add_argument("models", nargs="*", default=REAL, help="folders or hub names")
    parser.add_argument("--perplexity", action="store_true", help="measure the caches instead")
    arguments = parser.parse_args()
    tf.logging.set_verbosity_error()
    tf.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if arguments.perplexity:
            (scratch / "text").write_text(prose())
            for model in arguments.models:
                print(f"\n{model}\n", flush=True)
                program = arguments.programs / "nadaraya_perplexity"
                subprocess.run([program, folder_of(model), scratch / "text"], check=True)
            return
        yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32}
        qwen3 = save_random_model(scratch / "q", "qwen3", rope_parameters=yarn)
        check(arguments.programs, "A random Qwen3 with YaRN", qwen3)
        llama = save_random_model(scratch / "l", "llama", attention_bias=True, mlp_bias=True)
        check(arguments.programs, "A random Llama with Llama 2's kind of tokenizer", llama)
        for model in arguments.models:
            check(arguments.programs, model, folder_of(model))


if __name__ == "__main__":
    main()
