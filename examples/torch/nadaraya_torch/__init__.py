"""PyTorch's scaled_dot_product_attention on nadaraya's engine.

For transformers, import `nadaraya_torch.transformers`.
"""

import math

import torch
from torch import Tensor

from . import _operators

__all__ = ["scaled_dot_product_attention"]


def _four_axes(x: Tensor, leading: tuple[int, ...]) -> Tensor:
    """Broadcasts over `leading`, and joins all of that but the heads into a batch."""
    x = x.expand(*leading, *x.shape[-2:])
    return x.reshape(math.prod(leading[:-1]), *x.shape[-3:])


def _broadcast(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, enable_gqa: bool
) -> tuple[tuple[int, ...], Tensor, Tensor, Tensor, Tensor | None]:
    """Also returns the axes of the result, without its last two."""
    if min(query.ndim, key.ndim, value.ndim) < 2 + enable_gqa:
        raise ValueError(f"query, key and value need at least {2 + enable_gqa} axes")
    shapes = [x.shape[:-2] for x in (query, key, value)]
    if enable_gqa:
        if key.shape[-3] != value.shape[-3]:
            heads = math.lcm(key.shape[-3], value.shape[-3])
            if heads == 0:
                raise ValueError("under enable_gqa, only one of key and value has heads")
            key, value = (x.repeat_interleave(heads // x.shape[-3], -3) for x in (key, value))
        batch = torch.broadcast_shapes(*(shape[:-1] for shape in shapes))
        result, of_keys = (*batch, query.shape[-3]), (*batch, key.shape[-3])
    else:
        result = of_keys = tuple(torch.broadcast_shapes(*shapes))
    if mask is not None and len(result) > 2:
        mask = _four_axes(torch.atleast_2d(mask), result)
    query = _four_axes(query, result or (1,))
    return result, query, _four_axes(key, of_keys or (1,)), _four_axes(value, of_keys or (1,)), mask


def _is_plain(x: Tensor) -> bool:
    """A subclass that overrides PyTorch's functions may mean something else than its memory holds.

    One that overrides the dispatcher instead gets our operator, and answers for itself.
    """
    override = getattr(type(x).__torch_function__, "__func__", None)
    return override is None or override is Tensor.__torch_function__.__func__


def _causal_bias(bias: Tensor, is_causal: bool, device: torch.device) -> tuple[Tensor | None, bool]:
    """The `attn_mask` and `is_causal` that `causal_upper_left` or `causal_lower_right` means."""
    # This import takes a second, so it waits for a mask that may need it.
    from torch.nn.attention.bias import CausalBias, CausalVariant

    if not isinstance(bias, CausalBias):
        return bias, is_causal
    if is_causal:
        raise ValueError("a CausalBias cannot be used with is_causal=True")
    queries, keys = bias.seq_len_q, bias.seq_len_kv
    if bias.variant == CausalVariant.UPPER_LEFT or queries == keys:
        return None, True
    return torch.ones(queries, keys, dtype=torch.bool, device=device).tril(keys - queries), False


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    block_indices: Tensor | None = None,
    block_size: int = 1,
) -> Tensor:
    """Takes and returns what `torch.nn.functional.scaled_dot_product_attention` does.

    `softcap` turns a score s into softcap * tanh(s / softcap), before the mask is added. `sinks`
    has a score for each query head, which joins the softmax and has no value.

    With `block_indices` of [batch, lists, queries, n], a query meets only the blocks of
    `block_size` keys on its list, where -1 is none. There is one list, or one for each key head or
    query head.
    """
    if attn_mask is not None and type(attn_mask) is not Tensor:
        attn_mask, is_causal = _causal_bias(attn_mask, is_causal, query.device)
    for x in (query, key, value, attn_mask, sinks, block_indices):
        if x is None:
            continue
        if not (x.is_cpu or x.is_meta) or x.is_nested or x.layout != torch.strided:
            raise NotImplementedError(
                "nadaraya takes dense tensors on the CPU, and no nested ones, but got a "
                f"{'nested' if x.is_nested else x.layout} tensor on {x.device}"
            )
        if x.is_meta != query.is_meta:
            raise ValueError(f"the query is on {query.device}, but another tensor is on {x.device}")
        if type(x) is not Tensor and not _is_plain(x):
            raise NotImplementedError(f"nadaraya cannot read the subclass {type(x).__name__}")
    if softcap is not None and not softcap > 0:
        raise ValueError(f"softcap must be positive, but is {softcap}")
    if sinks is not None:
        if sinks.ndim != 1:
            raise ValueError(f"sinks must be a vector, but has {sinks.ndim} axes")
        sinks = sinks.double().contiguous()[None, None, None]
    if block_indices is not None:
        if (
            not block_indices.ndim == query.ndim == 4
            or block_indices.shape[::2] != query.shape[::2]
            or block_indices.is_floating_point()
        ):
            raise ValueError(
                "block_indices must be integers of [batch, lists, queries, n], for queries of "
                f"four axes, but the shapes are {block_indices.shape} and {query.shape}"
            )
        block_indices = block_indices.transpose(1, 2).long().contiguous()
    if torch.is_autocast_enabled("cpu") and query.dtype != torch.float64:
        query, key, value = (x.to(torch.get_autocast_dtype("cpu")) for x in (query, key, value))

    leading = None
    shared = 1 if enable_gqa else 2
    if not (
        query.ndim == key.ndim == value.ndim == 4
        and query.shape[:shared] == key.shape[:shared]
        and key.shape[:2] == value.shape[:2]
    ):
        leading, query, key, value, attn_mask = _broadcast(query, key, value, attn_mask, enable_gqa)
    if attn_mask is not None and attn_mask.ndim < 4:
        if leading is None and attn_mask.ndim == 3:
            leading = query.shape[:2]  # PyTorch's result is then contiguous too.
        attn_mask = attn_mask[(None,) * (4 - attn_mask.ndim)]
    if scale is None:
        scale = max(1, query.shape[3]) ** -0.5
    if query.shape[1] == key.shape[1] == 0:  # The engine takes an empty batch, but needs a head.
        leading = query.shape[:2] if leading is None else leading
        query, key, value = (x.reshape(0, 1, *x.shape[2:]) for x in (query, key, value))
        if attn_mask is not None:
            attn_mask = attn_mask[:0].sum(1, keepdim=True, dtype=attn_mask.dtype)
    if dropout_p == 1:  # The engine divides by 1 - dropout_p.
        leading = query.shape[:2] if leading is None else leading
        value, dropout_p = value * 0, 0.0
    # From PyTorch's generator, so that manual_seed and checkpointing repeat the same dropout. It
    # stays a tensor, so that a traced program draws it anew, and vmap can draw one for each item.
    seed = torch.randint(2**62, (), device=query.device) if dropout_p > 0 else None

    settings = scale, dropout_p, seed, is_causal, softcap or 0.0, sinks, block_indices, block_size
    out = _operators.attention(query, key, value, attn_mask, *settings)
    return out if leading is None else out.contiguous().view(*leading, *out.shape[2:])
