"""The error on the queries, keys and values of real models, in every layer.

It is the RMS error over the output's RMS, against PyTorch in float64, on every 16th query. It
fails if ours in float is more than twice PyTorch's, if that of 16 bits is above that of PyTorch's
bfloat16, or if that of 8 bits is above 2%.
"""

import torch
from torch.nn.functional import scaled_dot_product_attention as sdpa

from bench.checks.activations import Layer, activations
from bench.race import print_header, print_row, rms_error
from bench.shims import library

MODELS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
TOKENS = 8192
COLUMNS = ["float", "PyTorch's", "16 bits", "PyTorch's bfloat16", "8 bits"]


def errors_of(layer: Layer) -> list[float]:
    q, k, v = layer
    _, heads, tokens, width = q.shape
    work = library.Workload(heads, k.shape[1], tokens, tokens, width, causal=True)
    rows = torch.arange(15, tokens, 16)
    visible = torch.arange(tokens) <= rows[:, None]

    def theirs(dtype: torch.dtype) -> torch.Tensor:
        return sdpa(q[:, :, rows].to(dtype), k.to(dtype), v.to(dtype), visible, enable_gqa=True)

    def ours(function: str, *bits: int) -> torch.Tensor:
        return library.writing_to(torch.empty_like(q), function, *bits, work, q, k, v)()[:, :, rows]

    results = [ours("attention"), theirs(torch.float32)]
    results += [ours("attention_in_bits", 16), theirs(torch.bfloat16), ours("attention_in_bits", 8)]
    exact = theirs(torch.float64)
    return [rms_error(result, exact) for result in results]


def main() -> None:
    print(library.isa())
    library.set_threads(torch.get_num_threads())
    print_header("Model", "Tokens", "Layer", *COLUMNS)
    passes = True
    for model in MODELS:
        for number, layer in enumerate(activations(model, TOKENS)):
            errors = errors_of(layer)
            print_row(model, layer[0].shape[2], number, *errors)
            passes &= errors[0] <= 2 * errors[1] and errors[2] <= errors[3] and errors[4] <= 0.02
    if not passes:
        raise SystemExit("An error is beyond its limit.")


if __name__ == "__main__":
    main()
