"""The error on the queries, keys and values of GPT-2, beside that of PyTorch in float32.

Both are measured against PyTorch in float64. It fails if ours is more than twice theirs.
"""

import library
import torch
from prose import prose
from race import print_header, print_row
from torch.nn.functional import scaled_dot_product_attention as sdpa
from transformers import AutoModel, AutoTokenizer

MODEL = "openai-community/gpt2"
WORK = library.Workload(heads=12, kv_heads=12, queries=1024, keys=1024, width=64, causal=True)


def projections() -> list[torch.Tensor]:
    """For each layer, its queries, keys and values as [3, 1, heads, tokens, width]."""
    ids = AutoTokenizer.from_pretrained(MODEL)(prose(), truncation=True, max_length=WORK.keys)
    model = AutoModel.from_pretrained(MODEL).eval()
    found: list[torch.Tensor] = []
    for block in model.h:
        block.attn.c_attn.register_forward_hook(lambda _module, _inputs, out: found.append(out))
    with torch.no_grad():
        model(torch.tensor([ids.input_ids]))
    shape = (1, WORK.keys, 3, WORK.heads, WORK.width)
    return [x.view(shape).permute(2, 0, 3, 1, 4).contiguous() for x in found]


def main() -> None:
    layers = projections()
    print(f"{MODEL}, {WORK.keys} tokens, {library.isa()}")
    print_header("Layer", "Largest error", "PyTorch's", "Ratio", "RMS error", "PyTorch's", "Ratio")
    worst = 0.0
    for layer, qkv in enumerate(layers):
        exact = sdpa(*qkv.double(), is_causal=True)
        errors = (library.attention(WORK, *qkv)() - exact, sdpa(*qkv, is_causal=True) - exact)
        largest = [error.abs().max().item() for error in errors]
        rms = [error.square().mean().sqrt().item() for error in errors]
        ratios = (largest[0] / largest[1], rms[0] / rms[1])
        print_row(layer, *largest, ratios[0], *rms, ratios[1])
        if not all(ratio <= 2 for ratio in ratios):
            raise SystemExit("The error is more than twice that of PyTorch.")
        worst = max(worst, *ratios)
    print(f"\nThe error is at most {worst:.2f} times that of PyTorch.")


if __name__ == "__main__":
    main()
