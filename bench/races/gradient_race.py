"""Forward plus backward against PyTorch's autograd."""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import elu, logsigmoid
from torch.nn.functional import scaled_dot_product_attention as sdpa
from transformers.models.qwen3_next.modeling_qwen3_next import torch_chunk_gated_delta_rule

from bench.race import best_times, check_agreement, peak_megabytes, print_header, print_row
from bench.races import attention_race, linear_race
from bench.shims import library
from bench.shims.library import Workload

SOFTMAX = {f"G{i}": attention_race.SHAPES[f"P{i}"] for i in range(1, 5)}
LINEAR = {"G7": replace(linear_race.SHAPES["L1"], causal=True), "G8": linear_race.SHAPES["L2"]}
SHAPES = {**SOFTMAX, "G5": SOFTMAX["G2"], "G6": Workload(12, 12, 2048, 2048, 64), **LINEAR}

Gradients = Callable[[], Sequence[Tensor]]


def our_gradients(name: str, *arguments: object, like: Sequence[Tensor]) -> Gradients:
    """They are views of the library's own memory, in the shapes of `like`."""
    addresses = torch.zeros(len(like), dtype=torch.int64)
    call = library.bind(name, *arguments, addresses)

    def view(address: int, x: Tensor) -> Tensor:
        numbers = (ctypes.c_float * x.numel()).from_address(address)
        return torch.frombuffer(numbers, dtype=torch.float32).view(x.shape)

    def gradients() -> list[Tensor]:
        call()
        return list(map(view, addresses.tolist(), like))

    return gradients


def of_attention(
    name: str, *arguments: object, inputs: Sequence[Tensor], gradient: Tensor
) -> Gradients:
    call = our_gradients(
        name, *arguments, *inputs, gradient, like=[x.transpose(1, 2) for x in inputs]
    )
    return lambda: [g.transpose(1, 2) for g in call()]


def autograd(
    forward: Callable[..., Tensor], inputs: Sequence[Tensor], gradient: Tensor
) -> Gradients:
    return lambda: torch.autograd.grad(forward(*inputs), inputs, gradient)


def check(ours: Gradients, peer: Gradients) -> None:
    for got, wanted in zip(ours(), peer(), strict=True):
        check_agreement(got.clone, {"PyTorch": wanted.clone}, 1e-4)


def softmax(work: Workload, dropout: float = 0.0) -> tuple[Gradients, Gradients]:
    inputs = [x.requires_grad_() for x in attention_race.inputs(work)]
    gradient = torch.randn_like(inputs[0])
    ours = of_attention("forward_and_backward", work, dropout, inputs=inputs, gradient=gradient)
    return ours, autograd(partial(sdpa, is_causal=work.causal, enable_gqa=True), inputs, gradient)


def all_chunks_at_once(q: Tensor, k: Tensor, v: Tensor, size: int) -> Tensor:
    """Causal and normalised, on elu + 1. A last value of 1 gives the totals."""
    q, k, v = (x.unflatten(2, (-1, size)) for x in (elu(q) + 1, elu(k) + 1, v))
    v = torch.cat([v, torch.ones_like(v[..., :1])], -1)
    written = k.mT @ v
    sums = (q @ k.mT).tril() @ v + q @ (written.cumsum(2) - written)
    return (sums[..., :-1] / sums[..., -1:]).flatten(2, 3)


def chunk_by_chunk(q: Tensor, k: Tensor, v: Tensor, size: int) -> Tensor:
    state, key_sum = (
        torch.zeros(q.shape[1], q.shape[3], v.shape[3]),
        torch.zeros(q.shape[1], q.shape[3], 1),
    )
    outs = []
    for raw_queries, raw_keys, values in zip(
        *(x[0].split(size, 1) for x in (q, k, v)), strict=True
    ):
        queries, keys = elu(raw_queries) + 1, (elu(raw_keys) + 1).mT
        scores = (queries @ keys).tril()
        totals = scores.sum(-1, keepdim=True).baddbmm(queries, key_sum)
        outs.append((scores @ values).baddbmm(queries, state) / totals)
        state, key_sum = state.baddbmm(keys, values), key_sum + keys.sum(-1, keepdim=True)
    return torch.cat(outs, 1)[None]


def linear(name: str, work: Workload) -> tuple[Gradients, dict[str, Gradients]]:
    if name == "G7":
        *inputs, gradient = (
            torch.randn(1, work.heads, work.keys, work.width, requires_grad=True) for _ in range(4)
        )
        forms = {"a loop over": chunk_by_chunk, "all at once,": all_chunks_at_once}
        return of_attention("train_linear", work, inputs=inputs, gradient=gradient), {
            f"PyTorch, {how} chunks of {size}": autograd(partial(form, size=size), inputs, gradient)
            for how, form in forms.items()
            for size in (64, 128)
        }
    q, k, v, gradient = (torch.randn(1, work.keys, work.heads, work.width) for _ in range(4))
    gates, beta = logsigmoid(torch.randn(q.shape[:3]) + 3), torch.rand(q.shape[:3])
    inputs = [x.requires_grad_() for x in (q, k, v, gates, beta)]

    def peer(*given: Tensor) -> Tensor:
        return torch_chunk_gated_delta_rule(*given, use_qk_l2norm_in_kernel=True)[0]

    ours = our_gradients("train_gated_delta", work, *inputs, gradient, like=inputs)
    return ours, {"transformers": autograd(peer, inputs, gradient)}


def race_pair(name: str, threads: int, seconds: float) -> None:
    work = SHAPES[name]
    calls: Sequence[Callable[[], object]]
    if name == "G5":
        titles, calls = (
            ("No dropout", "Dropout of 0.1"),
            [softmax(work, rate)[0] for rate in (0.0, 0.1)],
        )
    elif name == "G6":
        q, bias = attention_race.inputs(work)[0], torch.randn(work.queries, work.keys)
        titles = "A bias held fixed", "Its gradient too"
        calls = [library.bind("bias_gradient", work, wanted, q, bias) for wanted in (0, 1)]
    else:
        titles, calls = ("Ours", "PyTorch"), softmax(work)
        check(*calls)
    first, second = best_times(dict(zip(titles, calls, strict=True)), seconds).values()
    cells = titles[0], first * 1e3, titles[1], second * 1e3, second / first
    print_row(f"{name}: {work}" if threads == 1 else "", threads, *cells)


def race_linear(name: str, seconds: float) -> None:
    work = LINEAR[name]
    ours, peers = linear(name, work)
    longer, _ = linear(name, replace(work, queries=10 * work.keys, keys=10 * work.keys))
    for threads in (1, 2):
        library.set_threads(threads)
        for peer in peers.values():
            check(ours, peer)
        times = best_times({"ours": ours, **peers}, seconds)
        fastest = min(peers, key=times.__getitem__)
        # Apart, since the two lengths would take turns at resizing the gradients that are kept.
        growth = best_times({"": longer}, seconds)[""] / times["ours"]
        library.bind("free_gradients")()
        memory = [peak_megabytes(call) if name == "G8" else "" for call in (ours, peers[fastest])]
        ms, its_ms = times["ours"] * 1e3, times[fastest] * 1e3
        title = f"{name}: {work}" if threads == 1 else ""
        print_row(title, threads, ms, fastest, its_ms, its_ms / ms, growth, *memory)


def run(names: list[str], seconds: float) -> None:
    torch.manual_seed(0)
    if pairs := [name for name in names if name not in LINEAR]:
        print_header("Shape", "Threads", "First", "ms", "Second", "ms", "Second / first")
    for name in pairs:
        for threads in (1, 2):
            library.set_threads(threads)
            race_pair(name, threads, seconds)
    if others := [name for name in names if name in LINEAR]:
        print_header(
            "Shape",
            "Threads",
            "ms",
            "Fastest peer",
            "Its ms",
            "Ratio",
            "Ten times the tokens",
            "MiB",
            "Its MiB",
        )
    for name in others:
        race_linear(name, seconds)
