"""Attention in ONNX Runtime: the standard operator, and the two of com.microsoft."""

from functools import partial

import onnx.helper
import onnxruntime
import torch
from torch import Tensor

from bench.peers.peer_inputs import by_head, by_token, fold_groups, returning
from bench.shims.library import Call, Workload

CONTRIBUTED = "com.microsoft"


def bound(operator: str, inputs: list[Tensor], outputs: list[Tensor], **attributes: object) -> Call:
    """One operator on the memory of these tensors."""
    read = {f"in{i}": x.numpy() for i, x in enumerate(inputs)}
    written = {f"out{i}": x.numpy() for i, x in enumerate(outputs)}
    declared = (
        [
            onnx.helper.make_tensor_value_info(
                name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), None
            )
            for name, x in arrays.items()
        ]
        for arrays in (read, written)
    )
    node = onnx.helper.make_node(operator, list(read), list(written), **attributes)
    model = onnx.helper.make_model(
        onnx.helper.make_graph([node], operator, *declared),
        opset_imports=[onnx.helper.make_opsetid("", 23), onnx.helper.make_opsetid(CONTRIBUTED, 1)],
        ir_version=10,
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    binding = session.io_binding()
    for bind, arrays in ((binding.bind_input, read), (binding.bind_output, written)):
        for name, x in arrays.items():
            bind(name, "cpu", 0, x.dtype, x.shape, x.ctypes.data)
    return returning(outputs[0], partial(session.run_with_iobinding, binding), inputs, outputs)


def multi_head(work: Workload, q: Tensor, k: Tensor, v: Tensor) -> Call:
    rows = by_token(q)
    out = torch.empty_like(rows)
    run = bound("MultiHeadAttention", [rows, k, v], [out], domain=CONTRIBUTED, num_heads=q.shape[1])
    return returning(by_head(out, work.width), run)


def group_query(work: Workload, q: Tensor, k: Tensor, v: Tensor) -> Call:
    """Always causal. The past and the present cache share memory, so only new keys are copied."""
    new = [by_token(x[:, :, -work.queries :]) for x in (q, k, v)]
    cache = [k.clone(), v.clone()]
    last, total = (torch.tensor([n], dtype=torch.int32) for n in (work.keys - 1, work.keys))
    out = torch.empty_like(new[0])
    run = bound(
        "GroupQueryAttention",
        [*new, *cache, last, total],
        [out, *cache],
        domain=CONTRIBUTED,
        num_heads=work.heads,
        kv_num_heads=work.kv_heads,
    )
    return returning(by_head(out, work.width), run)


def peers(work: Workload, q: Tensor, k: Tensor, v: Tensor) -> dict[str, Call]:
    found = {}
    if not work.causal:
        rows = fold_groups(work, q)
        found["ONNX Runtime Attention"] = bound("Attention", [rows, k, v], [torch.empty_like(rows)])
        found["ONNX Runtime MHA"] = multi_head(work, rows, k, v)
    if work.causal or work.queries == 1:
        found["ONNX Runtime GQA"] = group_query(work, q, k, v)
    return found
