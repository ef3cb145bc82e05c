"""The fastest known ways to run each attention workload in PyTorch and ONNX Runtime."""

import math

import onnx.helper
import onnxruntime
import torch
from library import Call, Workload
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention as sdpa

QUERY_BLOCK = 128


def alibi_slopes(heads: int) -> Tensor:
    n = 1 << (heads.bit_length() - 1)
    exponents = [8 * (h + 1) if h < n else 4 * (2 * (h - n) + 1) for h in range(heads)]
    return 2 ** (-torch.tensor(exponents) / n)


def in_blocks(work: Workload, q: Tensor, k: Tensor, v: Tensor) -> Call:
    """Each block of queries meets only the keys in its reach, under a mask made beforehand.

    This is faster than both FlexAttention and a dense mask.
    """
    window = work.window or work.keys
    blocks = []
    for first in range(0, work.queries, QUERY_BLOCK):
        rows = slice(first, first + QUERY_BLOCK)
        keys = slice(max(0, first - window + 1), rows.stop)
        age = torch.arange(rows.start, rows.stop)[:, None] - torch.arange(keys.start, keys.stop)
        bias = torch.where((age >= 0) & (age < window), 0.0, -math.inf)
        if work.alibi:
            bias = (bias - alibi_slopes(work.heads)[:, None, None] * age)[None]
        blocks.append((q[:, :, rows], k[:, :, keys], v[:, :, keys], bias))

    def plain(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
        return sdpa(q, k, v, bias, enable_gqa=True)

    def capped(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
        folded = q.reshape(work.kv_heads, -1, work.width) * (work.width**-0.5 / work.softcap)
        scores = (folded @ k[0].mT).tanh_().mul_(work.softcap)
        scores.view(work.heads, QUERY_BLOCK, -1).add_(bias)
        return (scores.softmax(-1) @ v[0]).view(q.shape)

    attend = capped if work.softcap else plain
    return lambda: torch.cat([attend(*block) for block in blocks], dim=2)


def on_onnx_runtime(q: Tensor, k: Tensor, v: Tensor) -> Call:
    feed = {"q": q.numpy(), "k": k.numpy(), "v": v.numpy()}
    *inputs, output = (
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
        for name in [*feed, "out"]
    )
    node = onnx.helper.make_node("Attention", list(feed), ["out"])
    model = onnx.helper.make_model(
        onnx.helper.make_graph([node], "attention", inputs, [output]),
        opset_imports=[onnx.helper.make_opsetid("", 23)],
        ir_version=10,
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda: session.run(None, feed)[0]


def peers(work: Workload, q: Tensor, k: Tensor, v: Tensor) -> dict[str, Call]:
    if work.window or work.softcap or work.alibi:
        return {"PyTorch in blocks": in_blocks(work, q, k, v)}
    found: dict[str, Call] = {}
    if work.queries == 1:
        # A group's query heads as rows are three times as fast as enable_gqa.
        q = q.view(1, work.kv_heads, -1, work.width)
        found["PyTorch matmul"] = lambda: ((q * work.width**-0.5) @ k.mT).softmax(-1) @ v
    found["PyTorch SDPA"] = lambda: sdpa(q, k, v, is_causal=work.causal, enable_gqa=True)
    if not work.causal:
        found["ONNX Runtime"] = on_onnx_runtime(q, k, v)
    return found
