"""Prints the numbers that tests hold from transformers, PyTorch, ggml and the gguf package.

It needs those, with ggml's libraries in the folder NADARAYA_GGML. The inputs are waves, which the
tests make in the same way.
"""

import ctypes
import os

import gguf
import numpy as np
import torch
from transformers import Qwen2VLTextConfig, Qwen3VLTextConfig
from transformers.models.qwen2_vl import modeling_qwen2_vl as qwen2
from transformers.models.qwen3_next.modeling_qwen3_next import torch_chunk_gated_delta_rule
from transformers.models.qwen3_vl import modeling_qwen3_vl as qwen3


def wave(rate: float, *shape: int) -> torch.Tensor:
    count = int(np.prod(shape))
    return torch.sin(rate * torch.arange(1, count + 1, dtype=torch.float64)).reshape(shape).float()


def show(name: str, numbers: torch.Tensor | np.ndarray) -> None:
    print(f"{name}: {', '.join(f'{x:.7g}' for x in numbers.flatten().tolist())}")


def multimodal_rope() -> None:
    """One head of 16 columns, for a token at time 3, height 7 and width 12."""
    x = wave(0.7, 1, 1, 1, 16)
    positions = torch.tensor([3, 7, 12]).reshape(3, 1, 1)
    sections = [4, 2, 2]
    settings = {
        "hidden_size": 16,
        "num_attention_heads": 1,
        "rope_parameters": {"rope_type": "default", "rope_theta": 100.0, "mrope_section": sections},
    }
    cos, sin = qwen2.Qwen2VLRotaryEmbedding(Qwen2VLTextConfig(**settings))(x, positions)
    show("Qwen2-VL", qwen2.apply_rotary_pos_emb(x, x, cos, sin)[0])
    cos, sin = qwen3.Qwen3VLTextRotaryEmbedding(Qwen3VLTextConfig(head_dim=16, **settings))(
        x, positions
    )
    show("Qwen3-VL", qwen3.apply_rotary_pos_emb(x, x, cos, sin)[0])


def gated_delta_net() -> None:
    """The last token of two packed sequences, with 2 key heads and 4 value heads."""
    tokens = 25
    q, k = (wave(rate, 1, tokens, 2, 4).repeat_interleave(2, dim=2) for rate in (0.7, 1.3))
    v, g, beta = wave(2.1, 1, tokens, 4, 2), wave(0.3, 1, tokens, 4), wave(0.9, 1, tokens, 4)
    for first, end in ((0, 20), (20, tokens)):
        inputs = (x[:, first:end] for x in (q, k, v, -g.abs(), beta.abs()))
        out, _ = torch_chunk_gated_delta_rule(*inputs, use_qk_l2norm_in_kernel=True)
        show(f"Qwen3-Next, token {end - 1}", out[0, -1])


def ggml_blocks() -> None:
    """A row of two blocks. The second is so small that its scale is a denormal half."""
    row = wave(0.7, 1, 64).numpy() * np.repeat(np.float32([3, 1e-4]), 32)
    for kind in (gguf.GGMLQuantizationType.Q8_0, gguf.GGMLQuantizationType.Q4_0):
        blocks = gguf.quants.quantize(row, kind)
        print(f"{kind.name}: {blocks.tobytes().hex()}")
        show("every seventh", gguf.quants.dequantize(blocks, kind)[0, ::7])


def more_ggml_blocks() -> None:
    """ggml itself makes and reads these, since the gguf package cannot make the last."""
    ggml = ctypes.CDLL(f"{os.environ['NADARAYA_GGML']}/libggml-base.so")
    row = wave(0.7, 64).numpy() * np.repeat(np.float32([3, 0.02]), 32)
    row[:32] += 1
    for name in ("q4_1", "q5_0", "q5_1", "iq4_nl"):
        size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name.upper()]][1]
        blocks, back = ctypes.create_string_buffer(2 * size), np.empty_like(row)
        getattr(ggml, f"quantize_row_{name}_ref")(row.ctypes, blocks, ctypes.c_int64(64))
        getattr(ggml, f"dequantize_row_{name}")(blocks, back.ctypes, ctypes.c_int64(64))
        print(f"{name}: {blocks.raw.hex()}")
        show("every seventh", back[::7])


def fp8_numbers() -> None:
    """From denormal numbers to the largest of e4m3."""
    row = wave(0.7, 16) * torch.logspace(-3, 2.65, 16)
    for kind in (torch.float8_e4m3fn, torch.float8_e5m2):
        print(f"{kind}: {row.to(kind).view(torch.uint8).numpy().tobytes().hex()}")
        show("as float", row.to(kind).float())


if __name__ == "__main__":
    multimodal_rope()
    gated_delta_net()
    ggml_blocks()
    more_ggml_blocks()
    fp8_numbers()
