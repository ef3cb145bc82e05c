"""Attention in ggml, through ctypes. NADARAYA_GGML names the folder of its libraries."""

import ctypes
import os
import sys
import weakref
from ctypes import c_bool, c_float, c_int, c_int64, c_size_t, c_void_p
from functools import cache, partial
from pathlib import Path

import torch
from torch import Tensor

from bench.peers.peer_inputs import (
    by_head,
    causal_mask,
    fold_groups,
    returning,
    suits_plain_products,
)
from bench.shims.library import Call, Workload

TYPES = {"f32": 0, "f16": 1, "q8_0": 8}  # of enum ggml_type


class InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


# The result, and then the arguments.
SIGNATURES: dict[str, list[type | None]] = {
    "init": [c_void_p, InitParams],
    "free": [None, c_void_p],
    "used_mem": [c_size_t, c_void_p],
    "tensor_overhead": [c_size_t],
    "new_tensor_3d": [c_void_p, c_void_p, c_int, *[c_int64] * 3],
    "get_data": [c_void_p, c_void_p],
    "quantize_chunk": [c_size_t, c_int, c_void_p, c_void_p, *[c_int64] * 3, c_void_p],
    "mul_mat": [c_void_p, *[c_void_p] * 3],
    "soft_max_ext_inplace": [c_void_p, *[c_void_p] * 3, *[c_float] * 2],
    "flash_attn_ext": [c_void_p, *[c_void_p] * 5, *[c_float] * 3],
    "lightning_indexer": [c_void_p, *[c_void_p] * 5],
    "top_k": [c_void_p, c_void_p, c_void_p, c_int],
    "new_graph": [c_void_p, c_void_p],
    "build_forward_expand": [None, c_void_p, c_void_p],
    "backend_cpu_init": [c_void_p],
    "backend_cpu_set_n_threads": [None, c_void_p, c_int],
    "backend_graph_compute": [c_int, c_void_p, c_void_p],
    "backend_free": [None, c_void_p],
}


@cache
def ggml() -> ctypes.CDLL:
    suffix = "dylib" if sys.platform == "darwin" else "so"
    loaded = ctypes.CDLL(str(Path(os.environ["NADARAYA_GGML"], f"libggml-cpu.{suffix}")))
    for name, (result, *arguments) in SIGNATURES.items():
        function = getattr(loaded, f"ggml_{name}")
        function.restype, function.argtypes = result, arguments
    return loaded


class Graph:
    """A context with room for `floats` elements in all, and a backend that keeps its scratch."""

    def __init__(self, floats: int) -> None:
        self.arena = torch.empty(floats + 2**18)  # with a megabyte for ggml's own records
        self.context = ggml().ggml_init(InitParams(self.arena.nbytes, self.arena.data_ptr(), False))
        self.backend = ggml().ggml_backend_cpu_init()
        ggml().ggml_backend_cpu_set_n_threads(self.backend, torch.get_num_threads())
        weakref.finalize(self, ggml().ggml_free, self.context)
        weakref.finalize(self, ggml().ggml_backend_free, self.backend)

    def align(self) -> None:
        """Pads so that the next tensor starts a cache line: a context aligns only to 16 bytes."""
        overhead = ggml().ggml_tensor_overhead()
        after_padding = self.arena.data_ptr() + ggml().ggml_used_mem(self.context) + 2 * overhead
        ggml().ggml_new_tensor_3d(self.context, TYPES["f32"], (64 - after_padding % 64) // 4, 1, 1)

    def tensor(self, x: Tensor, storage: str = "f32") -> int:
        """A copy of (1, heads, rows, columns) in this storage."""
        x = x.contiguous()
        _, heads, rows, columns = x.shape
        kind = TYPES[storage]
        self.align()
        copy = ggml().ggml_new_tensor_3d(self.context, kind, columns, rows, heads)
        data = ggml().ggml_get_data(copy)
        ggml().ggml_quantize_chunk(kind, x.data_ptr(), data, 0, heads * rows, columns, None)
        return copy

    def mask(self, work: Workload, storage: str) -> int | None:
        if not work.causal:
            return None
        return self.tensor(causal_mask(work, torch.float32)[None, None], storage)

    def view(self, tensor: int, count: int) -> Tensor:
        first = (ggml().ggml_get_data(tensor) - self.arena.data_ptr()) // self.arena.element_size()
        return self.arena[first : first + count]

    def computing(self, result: int, out: Tensor) -> Call:
        """A call that computes `result`, and returns `out`, which is a view of it."""
        graph = ggml().ggml_new_graph(self.context)
        ggml().ggml_build_forward_expand(graph, result)
        return returning(out, partial(ggml().ggml_backend_graph_compute, self.backend, graph), self)


def flash(work: Workload, q: Tensor, k: Tensor, v: Tensor, storage: str) -> Call:
    """Only the keys and the values are in `storage`."""
    graph = Graph(2 * q.numel() + 2 * k.numel() + work.queries * work.keys)
    inputs = graph.tensor(q), graph.tensor(k, storage), graph.tensor(v, storage)
    mask = graph.mask(work, "f16")
    graph.align()
    result = ggml().ggml_flash_attn_ext(graph.context, *inputs, mask, work.width**-0.5, 0, 0)
    out = graph.view(result, q.numel()).view(1, work.queries, -1)
    return graph.computing(result, by_head(out, work.width))


def products(work: Workload, q: Tensor, k: Tensor, v: Tensor) -> Call:
    """ggml_mul_mat takes both factors by rows, so the values are stored transposed."""
    graph = Graph(2 * q.numel() + 2 * k.numel() + (work.heads + 1) * work.queries * work.keys)
    queries, keys, values = (graph.tensor(x) for x in (fold_groups(work, q), k, v.mT))
    mask = graph.mask(work, "f32")
    graph.align()
    scores = ggml().ggml_mul_mat(graph.context, keys, queries)
    weights = ggml().ggml_soft_max_ext_inplace(graph.context, scores, mask, work.width**-0.5, 0)
    graph.align()
    result = ggml().ggml_mul_mat(graph.context, values, weights)
    return graph.computing(result, graph.view(result, q.numel()).view(q.shape))


def indexer(work: Workload, count: int, q: Tensor, k: Tensor, weights: Tensor) -> Call:
    """DeepSeek's scores and their top keys, in no order. q is tokens x heads x width."""
    graph = Graph(q.numel() + k.numel() + weights.numel() + 2 * work.queries * work.keys)
    inputs = graph.tensor(q[None]), graph.tensor(k[None, :, None].float(), "f16")
    rest = graph.tensor(weights[None, None]), graph.mask(work, "f16")
    scores = ggml().ggml_lightning_indexer(graph.context, *inputs, *rest)
    result = ggml().ggml_top_k(graph.context, scores, count)
    out = graph.view(result, work.queries * count).view(torch.int32).view(-1, count)
    return graph.computing(result, out)


def peers(work: Workload, q: Tensor, k: Tensor, v: Tensor) -> dict[str, Call]:
    found = {"ggml flash": flash(work, q, k, v, "f32")}
    if suits_plain_products(work):
        found["ggml mul_mat"] = products(work, q, k, v)
    return found
