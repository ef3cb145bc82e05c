"""Registers torch.ops.nadaraya: `attention`, which runs `partial` and `backward` for a gradient.

All tensors are [batch, heads, tokens, dim]. The result of `attention` has PyTorch's strides. Those
of the other two have their tokens before their heads in memory.
"""

from typing import Any

import torch
from torch import Tensor
from torch._C._functorch import TransformType, get_interpreter_stack
from torch.autograd.forward_ad import unpack_dual

from . import _engine

_CALL = (
    "Tensor query, Tensor key, Tensor value, Tensor? mask, "
    "float scale, float dropout, Tensor? seed, bool is_causal, float softcap, Tensor? sinks, "
    "Tensor? lists=None, int block=1"
)
_SAVED = "Tensor gradient, Tensor out, Tensor log_weight, bool wants_mask"
_library = torch.library.Library("nadaraya", "DEF")
_library.define(f"attention({_CALL}) -> Tensor")
_library.define(f"partial({_CALL}) -> (Tensor, Tensor)")
_library.define(f"backward({_SAVED}, {_CALL}) -> (Tensor, Tensor, Tensor, Tensor, Tensor)")


def _empty(like: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    batch, heads, tokens, _ = like.shape
    strides = (tokens * heads * dim, dim, heads * dim, 1)
    return like.new_empty_strided((batch, heads, tokens, dim), strides, dtype=dtype)


def _empty_out(*call: Any) -> Tensor:
    """PyTorch's fused kernel lays its result out as the queries. Its other path is contiguous."""
    query, key, value, mask, _, dropout = call[:6]
    if (
        query.shape[3] == value.shape[3]
        and query.stride(3) == key.stride(3) == value.stride(3) == 1
        and dropout == 0
        and (mask is None or not mask.requires_grad)
    ):
        return torch.empty_like(query)
    return query.new_empty(*query.shape[:3], value.shape[3])


def _empty_part(query: Tensor, _key: Tensor, value: Tensor, *_rest: object) -> tuple[Tensor, ...]:
    return tuple(_empty(query, dim, _engine.sum_type(query)) for dim in (value.shape[3], 1))


def _like_gradients(wants_mask: bool, *call: Any) -> tuple[Tensor, ...]:
    """Of the queries, the keys, the values, the mask and the sinks. An absent one is empty, because
    vmap needs a fixed number of results."""
    dtype = _engine.sum_type(call[0])
    tables = call[3] if wants_mask else None, call[9]
    return (
        *(_empty(x, x.shape[3], dtype) for x in call[:3]),
        *(call[0].new_empty(0 if x is None else x.shape, dtype=dtype) for x in tables),
    )


def _empty_gradients(*arguments: Any) -> tuple[Tensor, ...]:
    return _like_gradients(*arguments[3:])


def _without_data(call: tuple[Any, ...]) -> list[Any]:
    return [x.to("meta") if isinstance(x, Tensor) else x for x in call]


def _attention(*call: Any) -> Tensor:
    out = _empty_out(*call)
    _engine.attention(_engine.arguments(*call, other=out))
    return out


def _attention_with_autograd(*call: Any) -> Tensor:
    """Only the dispatcher knows whether a gradient is needed: vmap hides that from the caller, and
    an exported program may run in another mode than it was traced in."""
    needs_gradient = False
    for x in (*call[:4], call[9]):
        if x is not None:
            if unpack_dual(x).tangent is not None:
                _refuse_forward_mode()
            needs_gradient |= x.requires_grad
    if not (needs_gradient and torch.is_grad_enabled()):
        with torch._C._AutoDispatchBelowAutograd():
            return torch.ops.nadaraya.attention.default(*call)
    if torch._C._are_functorch_transforms_active():
        raise NotImplementedError("nadaraya has no derivative under torch.func in a traced program")
    return _as_result(torch.ops.nadaraya.partial(*call)[0], call)


def _as_result(out: Tensor, call: tuple[Any, ...]) -> Tensor:
    """Gives the result of `partial` the type and the strides of that of `attention`."""
    wanted = _empty_out(*call)
    if out.dtype == wanted.dtype and out.stride() == wanted.stride():
        return out
    return out.new_empty_strided(wanted.shape, wanted.stride(), dtype=wanted.dtype).copy_(out)


def _partial(*call: Any) -> tuple[Tensor, Tensor]:
    return _engine.partial(_engine.arguments(*call), *_empty_part(*_without_data(call)))


def _backward(
    gradient: Tensor, out: Tensor, log_weight: Tensor, wants_mask: bool, *call: Any
) -> tuple[Tensor, ...]:
    if not gradient.dtype == out.dtype == _engine.sum_type(call[0]):
        raise TypeError(f"the gradient must have the type of the sums, but is {gradient.dtype}")
    wants_mask = wants_mask and call[3].is_floating_point()
    like = _like_gradients(wants_mask, *_without_data(call))
    arguments = _engine.arguments(*call, other=gradient, wants_mask=wants_mask)
    return tuple(_engine.backward(arguments, out, log_weight, wants_mask, *like))


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    *tensors, scale, dropout, seed, is_causal, softcap, sinks, lists, block = inputs
    ctx.save_for_backward(*output, *tensors, seed, sinks, lists)
    ctx.settings = scale, dropout, is_causal, softcap, block
    ctx.mark_non_differentiable(output[1])


def _differentiate(
    ctx: Any, gradient: Tensor, _of_log: Tensor, backward: Any = torch.ops.nadaraya.backward
) -> tuple[Tensor | None, ...]:
    out, log_weight, *tensors, seed, sinks, lists = ctx.saved_tensors
    scale, dropout, is_causal, softcap, block = ctx.settings
    settings, wants_mask = (scale, dropout, seed, is_causal, softcap), ctx.needs_input_grad[3]
    found = backward(
        gradient, out, log_weight, wants_mask, *tensors, *settings, sinks, lists, block
    )
    of_mask, of_sinks = found[3] if wants_mask else None, None if sinks is None else found[4]
    return *found[:3], of_mask, *[None] * len(settings), of_sinks, None, None


def _refuse(*_arguments: object) -> None:
    raise NotImplementedError("nadaraya has no second derivative of attention")


def _refuse_forward_mode(*_arguments: object) -> None:
    raise NotImplementedError("nadaraya has no forward-mode derivative of attention")


class _Backward(torch.autograd.Function):  # type: ignore[misc]
    generate_vmap_rule = True
    forward = staticmethod(lambda *arguments: torch.ops.nadaraya.backward(*arguments))
    setup_context = staticmethod(lambda *_arguments: None)
    backward = jvp = staticmethod(_refuse)


class _Partial(torch.autograd.Function):  # type: ignore[misc]
    generate_vmap_rule = True
    forward = staticmethod(lambda *call: torch.ops.nadaraya.partial(*call))
    setup_context = staticmethod(_save)
    backward = staticmethod(lambda ctx, a, b: _differentiate(ctx, a, b, _Backward.apply))
    jvp = staticmethod(_refuse_forward_mode)


def attention(*call: Any) -> Tensor:
    """torch.func cannot use the derivative of an operator, so it gets an autograd.Function."""
    transforms = None if torch.compiler.is_compiling() else get_interpreter_stack()
    if transforms and any(x.key() == TransformType.Grad for x in transforms):
        return _as_result(_Partial.apply(*call)[0], call)
    return torch.ops.nadaraya.attention.default(*call)


for _name, _real, _fake in (
    ("attention", _attention, _empty_out),
    ("partial", _partial, _empty_part),
    ("backward", _backward, _empty_gradients),
):
    _library.impl(_name, _real, "CPU")
    torch.library.register_fake(f"nadaraya::{_name}", _fake, lib=_library)
_library.impl("attention", _attention_with_autograd, "Autograd")
torch.library.register_autograd("nadaraya::partial", _differentiate, setup_context=_save)
torch.library.register_autograd("nadaraya::backward", _refuse)
