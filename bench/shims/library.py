"""The library as a Python callable, through the C interface of shim.cpp."""

import ctypes
import os
from collections.abc import Callable
from dataclasses import astuple, dataclass
from functools import partial

import torch

from bench.race import Call as Call

_shim = ctypes.CDLL(os.environ["NADARAYA_SHIM"])
_native = ctypes.CDLL(os.environ["NADARAYA_SHIM"].removesuffix(".so") + "_native.so")
_shim.isa.restype = ctypes.c_char_p
for _name in (
    "fill_cache",
    "flops",
    "spin_fma",
    "spin_dots",
    "replay_attention",
    "replay_gradients",
    "replay_fit",
):
    getattr(_shim, _name).restype = ctypes.c_double


@dataclass(frozen=True)
class Workload:
    """The fields of the struct in workload.hpp, in its order."""

    heads: int
    kv_heads: int
    queries: int
    keys: int
    width: int
    causal: bool = False
    window: int = 0
    softcap: int = 0
    alibi: bool = False

    def __str__(self) -> str:
        tokens = f"{self.keys:,} tokens" if self.queries == self.keys else f"{self.keys:,} keys"
        options = {
            "causal": self.causal and not self.window,
            f"window of {self.window}": self.window,
            "softcap": self.softcap,
            "ALiBi": self.alibi,
        }
        named = [name for name, is_set in options.items() if is_set]
        return ", ".join([tokens, f"{self.heads} / {self.kv_heads} heads of {self.width}", *named])


def _to_c(argument: object) -> object:
    if isinstance(argument, Workload):
        fields = astuple(argument)
        return (ctypes.c_int64 * len(fields))(*fields)
    if isinstance(argument, int):
        return ctypes.c_int64(argument)
    if isinstance(argument, float):
        return ctypes.c_double(argument)
    if not isinstance(argument, torch.Tensor):
        raise TypeError(f"the shim cannot take {argument!r}")
    pointer = ctypes.c_void_p(argument.data_ptr())
    vars(pointer)["kept_alive"] = argument
    return pointer


def bind(name: str, *arguments: object, native: bool = False) -> Callable[[], float]:
    """A function of the shim, with its arguments converted before any timing."""
    return partial(getattr(_native if native else _shim, name), *map(_to_c, arguments))


def writing_to(out: torch.Tensor, name: str, *arguments: object, native: bool = False) -> Call:
    """The same, for a function whose last argument is its output."""
    function = bind(name, *arguments, out, native=native)

    def call() -> torch.Tensor:
        function()
        return out

    return call


def isa() -> str:
    return _shim.isa().decode()


def set_threads(count: int) -> None:
    bind("set_threads", count)()
    torch.set_num_threads(count)


def attention(work: Workload, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> Call:
    return writing_to(torch.empty_like(q), "attention", work, q, k, v)
