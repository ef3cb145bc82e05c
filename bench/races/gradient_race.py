"""Forward plus backward against PyTorch."""

import ctypes
from functools import partial

import attention_race
import library
import torch
from library import Workload
from race import best_times, check_agreement, print_header, print_row
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention as sdpa

SHAPES = {f"G{i}": attention_race.SHAPES[f"P{i}"] for i in range(1, 5)}


def gradient_at(address: int, like: Tensor) -> Tensor:
    numbers = (ctypes.c_float * like.numel()).from_address(address)
    return torch.frombuffer(numbers, dtype=torch.float32).view(like.transpose(1, 2).shape)


def race_shape(name: str, work: Workload, threads: int, seconds: float) -> None:
    inputs = [x.requires_grad_() for x in attention_race.inputs(work)]
    gradient = torch.randn_like(inputs[0])
    addresses = torch.zeros(3, dtype=torch.int64)
    ours = library.bind("forward_and_backward", work, *inputs, gradient, addresses)

    def peer() -> tuple[Tensor, ...]:
        out = sdpa(*inputs, is_causal=work.causal, enable_gqa=True)
        return torch.autograd.grad(out, inputs, gradient)

    ours()
    for address, wanted in zip(addresses.tolist(), peer(), strict=True):
        by_tokens = partial(torch.transpose, wanted, 1, 2)
        check_agreement(partial(gradient_at, address, wanted), {"PyTorch": by_tokens}, 1e-4)
    times = best_times({"ours": ours, "peer": peer}, seconds)
    print_row(
        name, threads, times["ours"] * 1e3, times["peer"] * 1e3, times["peer"] / times["ours"]
    )


def run(names: list[str], seconds: float) -> None:
    print_header("Shape", "Threads", "ms", "PyTorch's ms", "Ratio")
    for name in names:
        for threads in (1, 2):
            library.set_threads(threads)
            race_shape(name, SHAPES[name], threads, seconds)
