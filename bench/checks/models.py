"""Checks the generate example against transformers: token ids, and 64 greedy tokens.

Real weights are used where the hub serves them. Small random models cover the other families,
and the settings that a folder may have.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import torch
import transformers as tf

from bench.checks.folder_variants import VARIANTS, changed_copy
from bench.checks.prose import prose
from bench.checks.random_models import PROMPTS, save_random_model

REAL = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]


def folder_of(name: str) -> Path:
    root = Path(__file__).parents[2]
    command = [root / "examples/apps/generate/find_model.sh", name, root / "build/models"]
    return Path(subprocess.check_output(list(map(str, command)), text=True).strip())


def check(programs: Path, name: str, folder: Path) -> bool:
    tokenizer = tf.AutoTokenizer.from_pretrained(folder)
    for prompt in PROMPTS:
        # A dynamic RoPE remembers the longest text, so each prompt gets a new model.
        model = tf.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        ids = tokenizer(prompt).input_ids
        tokens = torch.tensor([ids])
        text = model.generate(
            tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=64, do_sample=False
        )
        wanted = {"prompt": ids, "added": text[0, len(ids) :].tolist()}
        command = [str(programs / "nadaraya_generate"), str(folder), prompt, "--ids"]
        ran = subprocess.run(command, capture_output=True)
        report = ran.stderr.decode().splitlines()
        if ran.returncode != 0 or json.loads(report[0]) != wanted:
            print(f"{name} differs on {prompt!r}:\n{report[0]}\n{wanted}")
            return False
    print(f"{name}: equal on {len(PROMPTS)} prompts. {report[-1]}", flush=True)
    return True


def check_random(programs: Path, scratch: Path) -> bool:
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32}
    save_random_model(scratch / "qwen3", "qwen3", "500KB", rope_parameters=yarn)
    save_random_model(scratch / "llama", "llama", "1GB", attention_bias=True, mlp_bias=True)
    save_random_model(scratch / "gpt2", "gpt2", "1GB")
    results = [
        check(programs, f"{family}, {name}", changed_copy(scratch / family, changes))
        for family, variants in VARIANTS.items()
        for name, changes in variants.items()
    ]
    return all(results)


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
        results = [check_random(arguments.programs, scratch)]
        results += [check(arguments.programs, name, folder_of(name)) for name in arguments.models]
    if not all(results):
        raise SystemExit("generate differs from transformers")


if __name__ == "__main__":
    main()
