"""Calls engine.cpp. Tensors go in as addresses and strides, and results come out where they lie."""

import ctypes
import struct
import sys
import weakref
from pathlib import Path

import torch
from torch import Tensor

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_TYPES = {dtype: number for number, dtype in enumerate((torch.bool, *FLOATS, torch.int64), 1)}
_ARGUMENTS = struct.Struct("80q3dQ2q")

_library = ctypes.CDLL(str(Path(__file__).with_name("engine.so")))
for _function in (_library.attention, _library.partial, _library.backward):
    _function.restype = ctypes.c_char_p
_suffix = ".dylib" if sys.platform == "darwin" else ".so"
_torch = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / f"libtorch_cpu{_suffix}"))
_library.use_threads(_torch.torch_parallel_for, _torch.torch_get_num_threads)


def sum_type(x: Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32)


def _describe(x: Tensor | None) -> tuple[int, ...]:
    return (0,) * 10 if x is None else (_TYPES[x.dtype], x.data_ptr(), *x.shape, *x.stride())


def _flags_and_bias(mask: Tensor | None, may_split: bool) -> tuple[Tensor | None, Tensor | None]:
    """Turns an additive mask that only hides keys into flags, which let the engine skip tiles.

    It has 0, and -inf or the lowest number. A row of the lowest number alone weighs its keys as
    rounding leaves them, so such rows keep that number as their bias.
    """
    if mask is None or mask.dtype == torch.bool:
        return mask, None
    if may_split and mask.shape[1] == 1 and mask.numel() > 0:
        lowest, top = mask.new_tensor(torch.finfo(mask.dtype).min), mask.amax(3, keepdim=True)
        # Read as integers, negative numbers keep their sign and reverse their order. So one fast
        # reduction tells that none lies between the lowest and 0.
        bits = {2: torch.int16, 4: torch.int32, 8: torch.int64}[mask.itemsize]
        if (top <= 0).all() and mask.view(bits).amin() >= lowest.view(bits):
            return (mask == top, top) if top.any() else (mask.bool().logical_not_(), None)
    return None, mask


class _Arguments(bytes):
    """The struct `Arguments`, which keeps the tensors alive that were made for it."""

    masks: tuple[Tensor | None, Tensor | None]


def arguments(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    scale: float,
    dropout: float,
    seed: Tensor | None,
    is_causal: bool,
    softcap: float,
    sinks: Tensor | None,
    lists: Tensor | None = None,
    block: int = 1,
    *,
    other: Tensor | None = None,
    wants_mask: bool = False,
) -> bytes:
    if not query.dtype == key.dtype == value.dtype or query.dtype not in FLOATS:
        raise TypeError(
            "query, key and value must have one floating-point type of 16 bits or more, but have "
            f"{query.dtype}, {key.dtype} and {value.dtype}"
        )
    if mask is not None and mask.dtype not in (torch.bool, *FLOATS):
        raise TypeError(f"attn_mask must be boolean or floating-point, but is {mask.dtype}")
    if not query.ndim == key.ndim == value.ndim == 4 or (mask is not None and mask.ndim != 4):
        raise ValueError("the operator takes tensors of [batch, heads, tokens, dim]")
    if sinks is not None and not (
        sinks.dtype == torch.float64 and sinks.ndim == 4 and sinks.is_contiguous()
    ):
        raise ValueError("the operator takes sinks as contiguous float64 of [1, 1, 1, heads]")
    if lists is not None and not (
        lists.dtype == torch.int64 and lists.ndim == 4 and lists.is_contiguous()
    ):
        raise ValueError(
            "the operator takes lists as contiguous int64 of [batch, tokens, lists, n]"
        )
    # With few queries, reading the mask would cost more than it saves. Under is_causal, the top of
    # a row may lie at a hidden key, so it does not tell whether the lowest number counts.
    flags, bias = _flags_and_bias(mask, query.shape[2] >= 128 and not (wants_mask or is_causal))
    tensors = _describe(query) + _describe(key) + _describe(value) + _describe(flags)
    tensors += _describe(bias) + _describe(sinks) + _describe(lists) + _describe(other)
    settings = scale, softcap, dropout, 0 if seed is None else int(seed), is_causal, block
    packed = _Arguments(_ARGUMENTS.pack(*tensors, *settings))
    packed.masks = flags, bias
    return packed


def _check(message: bytes | None) -> None:
    if message is not None:
        raise ValueError(message.decode())


class _Results(ctypes.Structure):
    _fields_ = (("owner", ctypes.c_void_p), ("matrices", ctypes.c_void_p * 5))

    def tensors(self, *like: Tensor) -> list[Tensor]:
        """The matrices, in the layouts of these meta tensors. The last of them frees all."""
        release = weakref.finalize(self, _library.release, ctypes.c_void_p(self.owner))
        release.atexit = False  # type: ignore[misc]
        pairs = zip(self.matrices, like, strict=False)
        return [self._tensor(address, x) for address, x in pairs]

    def _tensor(self, address: int, like: Tensor) -> Tensor:
        if like.numel() == 0:
            return torch.empty_like(like, device="cpu")
        memory = (ctypes.c_byte * like.nbytes).from_address(address)
        vars(memory)["owner"] = self
        flat = torch.frombuffer(memory, dtype=like.dtype)
        return flat.new_empty(0).set_(flat.untyped_storage(), 0, like.shape, like.stride())


# The results of `partial` that still live, by the addresses of their two tensors.
_parts: weakref.WeakValueDictionary[tuple[int, int], _Results] = weakref.WeakValueDictionary()


def attention(packed: bytes) -> None:
    _check(_library.attention(packed))


def partial(packed: bytes, *like: Tensor) -> tuple[Tensor, Tensor]:
    results = _Results()
    _check(_library.partial(packed, ctypes.byref(results)))
    out, log_weight = results.tensors(*like)
    if out.numel() > 0:
        _parts[out.data_ptr(), log_weight.data_ptr()] = results
    return out, log_weight


def backward(
    packed: bytes, out: Tensor, log_weight: Tensor, wants_mask: bool, *like: Tensor
) -> list[Tensor]:
    """If a hook of autograd has moved the saved tensors, the forward pass runs again."""
    part = _parts.get((out.data_ptr(), log_weight.data_ptr()))
    forward = ctypes.c_void_p(part.owner if part is not None else None)
    results = _Results()
    _check(_library.backward(packed, forward, ctypes.c_bool(wants_mask), ctypes.byref(results)))
    return results.tensors(*like)
