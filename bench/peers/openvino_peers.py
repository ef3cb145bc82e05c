"""Attention in OpenVINO, in the precision of the inputs: float or bfloat16."""

import sys
from functools import partial

import numpy as np
import torch
from torch import Tensor

from bench.peers.peer_inputs import (
    by_head,
    by_token,
    causal_mask,
    fold_groups,
    returning,
    suits_plain_products,
)
from bench.shims.library import Call, Workload

# OpenVINO imports its model converter if it can, and that import sends usage statistics.
sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]

import openvino as ov  # noqa: E402
import openvino.opset13 as ops  # noqa: E402

TYPES = {torch.float32: ov.Type.f32, torch.bfloat16: ov.Type.bf16, torch.int32: ov.Type.i32}
PAGE = 32  # the only size that the CPU plugin takes


def parameters(*tensors: Tensor) -> list[ov.Node]:
    return [ops.parameter(list(x.shape), TYPES[x.dtype]) for x in tensors]


def borrowed(x: Tensor) -> ov.Tensor:
    # NumPy has no bfloat16.
    array = (x.view(torch.float16) if x.dtype == torch.bfloat16 else x).numpy()
    return ov.Tensor(array, list(x.shape), TYPES[x.dtype])


def bound(model: ov.Model, inputs: list[Tensor], out: Tensor) -> Call:
    """The model on the memory of these tensors. Left alone, OpenVINO would lower the precision."""
    precision = TYPES[out.dtype]
    settings = {
        "INFERENCE_PRECISION_HINT": precision,
        "KV_CACHE_PRECISION": precision,
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": False,
    }
    request = ov.Core().compile_model(model, "CPU", settings).create_infer_request()
    for i, x in enumerate(inputs):
        request.set_input_tensor(i, borrowed(x))
    request.set_output_tensor(0, borrowed(out))
    return returning(out, partial(request.infer, share_outputs=True), inputs)


def scaled_dot_product(work: Workload, q: Tensor, k: Tensor, v: Tensor) -> Call:
    nodes = parameters(q, k, v)
    result = ops.scaled_dot_product_attention(*nodes, causal=work.causal)
    return bound(ov.Model([result], nodes), [q, k, v], torch.empty_like(q))


def fused(work: Workload, q: Tensor, k: Tensor, v: Tensor) -> Call:
    """MatMul, Softmax and MatMul, of which OpenVINO makes one kernel."""
    inputs = [q, k, v, causal_mask(work, q.dtype)[None, None]] if work.causal else [q, k, v]
    nodes = parameters(*inputs)
    scale = ops.constant(work.width**-0.5, TYPES[q.dtype])
    # A scale on the scores is moved to the keys, where it costs decoding a second pass over them.
    scores = ops.matmul(ops.multiply(nodes[0], scale), nodes[1], False, True)
    if work.causal:
        scores = ops.add(scores, nodes[3])
    result = ops.matmul(ops.softmax(scores, 3), nodes[2], False, False)
    return bound(ov.Model([result], nodes), inputs, torch.empty_like(q))


def paged_options(work: Workload) -> list[ov.Node]:
    """The inputs of PagedAttention after the page table, with every extra turned off."""
    zero, no_integers, no_floats = np.int32(0), np.empty(0, np.int32), np.empty(0, np.float32)
    options = {
        "scale": [np.float32(work.width**-0.5)],
        "window": [zero],
        "ALiBi": [no_floats],
        "longest context": [np.int32(work.keys)],
        "sums of scores": [zero],
        "rotation": [no_integers, no_integers, no_floats],
        "sparsity": [no_floats, zero, zero],
        "sinks": [no_floats],
        "eviction": [zero, no_integers, no_integers, no_integers],
        "token types": [no_integers],
        "mask among queries": [np.empty(0, np.uint8), no_integers],
    }
    return [ov.op.Constant(np.asarray(x)) for group in options.values() for x in group]


def paged(work: Workload, q: Tensor, k: Tensor, v: Tensor) -> Call:
    """Always causal. Each call writes the new keys to pages that already hold the earlier ones."""
    new = [by_token(x[:, :, -work.queries :])[0] for x in (q, k, v)]
    pages = [x[0].unflatten(1, (-1, PAGE)).transpose(0, 1).contiguous() for x in (k, v)]
    count = len(pages[0])
    past, query_bounds, page_bounds = [work.keys - work.queries], [0, work.queries], [0, count]
    table = [
        torch.tensor(x, dtype=torch.int32) for x in (past, query_bounds, range(count), page_bounds)
    ]
    inputs = [*new, *pages, *table]
    nodes = [ops.parameter([-1, *x.shape[1:]], TYPES[x.dtype]) for x in inputs]
    node = ov.op._PagedAttentionExtension([x.output(0) for x in nodes + paged_options(work)])
    for side in "kv":
        node.get_rt_info()[f"num_{side}_heads"] = work.kv_heads
        node.get_rt_info()[f"{side}_head_size"] = work.width
    out = torch.empty_like(new[0])
    run = bound(ov.Model([node.output(0)], nodes), inputs, out)
    return returning(by_head(out[None], work.width), run)


def peers(work: Workload, q: Tensor, k: Tensor, v: Tensor) -> dict[str, Call]:
    """Empty for bfloat16 on a processor without it."""
    abilities = ov.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    if q.dtype == torch.bfloat16 and "BF16" not in abilities:
        return {}
    rows = fold_groups(work, q)
    group = rows.shape[1] // work.kv_heads
    keys, values = (x.repeat_interleave(group, 1) if group > 1 else x for x in (k, v))
    found = {"OpenVINO SDPA": scaled_dot_product(work, rows, keys, values)}
    if suits_plain_products(work):
        found["OpenVINO fused"] = fused(work, rows, keys, values)
    if work.causal or work.queries == 1:
        found["OpenVINO paged"] = paged(work, q, k, v)
    return found
