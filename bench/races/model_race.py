"""A whole model of transformers on the PyTorch operator, against the same on `sdpa`."""

import argparse
import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import nadaraya_torch.transformers  # noqa: F401
import torch
import transformers as tf
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from bench.race import print_header, print_row, processor

NAMES = ("nadaraya", "sdpa")


@dataclass(order=True)
class Time:
    whole: float = math.inf
    attention: float = 0.0


class Stopwatch:
    """Times a step of a model, and the calls of attention within it."""

    def __init__(self) -> None:
        self.attention = 0.0
        for name in NAMES:
            ALL_ATTENTION_FUNCTIONS[name] = self.timed(ALL_ATTENTION_FUNCTIONS[name])

    def timed(self, function: Callable[..., object]) -> Callable[..., object]:
        def call(*arguments: object, **options: object) -> object:
            start = time.perf_counter()
            result = function(*arguments, **options)
            self.attention += time.perf_counter() - start
            return result

        return call

    def step(self, model: Callable[..., object], tokens: torch.Tensor, cache: object) -> Time:
        self.attention = 0.0
        start = time.perf_counter()
        model(tokens, past_key_values=cache, logits_to_keep=1)
        return Time(time.perf_counter() - start, self.attention)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokens", nargs="*", type=int, default=[64, 1024, 8192])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    arguments = parser.parse_args()
    model = tf.AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    watch = Stopwatch()
    print(f"{processor()}, {torch.get_num_threads()} threads")
    titles = "ms", "In attention", "`sdpa`, ms", "In attention", "Ratio", "Of attention alone"
    print_header("Tokens", "Step", *titles)
    for length in arguments.tokens:
        prompt = torch.randint(model.config.vocab_size, (1, length))
        best = {step: {name: Time() for name in NAMES} for step in ("Prompt", "Next token")}
        for step, tokens, turns in (
            ("Prompt", prompt, max(3, min(20, 8192 // length))),
            ("Next token", prompt[:, :1], 24),
        ):
            for name in NAMES * turns:
                model.set_attn_implementation(name)
                if step == "Prompt":
                    cache = tf.DynamicCache()
                best[step][name] = min(best[step][name], watch.step(model, tokens, cache))
            ours, theirs = best[step].values()
            cells = [
                x for t in (ours, theirs) for x in (t.whole * 1e3, f"{t.attention / t.whole:.0%}")
            ]
            ratios = theirs.whole / ours.whole, theirs.attention / ours.attention
            print_row(length, step, *cells, *ratios)


if __name__ == "__main__":
    with torch.inference_mode():
        main()
