"""The masks of transformers. A model gets those of `eager`, which model code is written for."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from transformers.masking_utils import sdpa_mask

# These negate their masks as booleans, so under `eager` they attend to the very keys to be hidden.
_NEED_BOOLEANS = ("gemma4_audio", "nemotron_asr_streaming_encoder")


def _additive(visible: Tensor, zero: Tensor) -> Tensor:
    return torch.where(visible, zero, torch.finfo(zero.dtype).min)


class CausalMask(Tensor):  # type: ignore[misc]
    """A purely causal mask, whose numbers are written only if the model itself uses them.

    Until then `numbers` is a lone zero, and attention skips the hidden half. The first query meets
    the first key, except that a single query sees all keys.
    """

    numbers: Tensor

    @staticmethod
    def __new__(cls: Any, numbers: Tensor, shape: tuple[int, ...]) -> Any:
        mask = Tensor._make_wrapper_subclass(cls, shape, dtype=numbers.dtype, device=numbers.device)
        mask.numbers = numbers
        return mask

    def __repr__(self) -> str:
        return f"CausalMask({self.shape}, {self.dtype})"

    def written(self) -> Tensor:
        if self.numbers.ndim > 0:
            return self.numbers
        visible = self.numbers.new_ones(self.shape, dtype=torch.bool)
        numbers = _additive(visible if self.shape[2] == 1 else visible.tril(), self.numbers)
        # They are kept because the model may change them. The compiler's stand-ins must stay fixed.
        if type(numbers) is Tensor:
            self.numbers = numbers
        return numbers

    @classmethod
    def __torch_dispatch__(cls, function: Any, _types: Any, args: Any, kwargs: Any = None) -> Any:
        args, kwargs = tree_map_only(cls, cls.written, (args, kwargs or {}))
        return function(*args, **kwargs)

    # These two let the mask enter a compiled function.
    def __tensor_flatten__(self) -> tuple[list[str], None]:
        return ["numbers"], None

    @staticmethod
    def __tensor_unflatten__(inner: Any, _context: None, shape: Any, _strides: Any) -> Tensor:
        return CausalMask(inner["numbers"], shape)


def create_mask(
    *,
    dtype: torch.dtype = torch.float32,
    device: torch.device | str = "cpu",
    allow_is_causal_skip: bool = False,
    config: Any = None,
    **pattern: Any,
) -> Tensor | None:
    """Equals transformers' `eager_mask`."""
    visible = sdpa_mask(**pattern, device=device, allow_is_causal_skip=allow_is_causal_skip)
    if getattr(config, "model_type", None) in _NEED_BOOLEANS:
        return visible
    zero = torch.zeros((), dtype=dtype, device=device)
    if visible is not None:
        return _additive(visible, zero)
    if not allow_is_causal_skip:
        return None
    return CausalMask(zero, (pattern["batch_size"], 1, pattern["q_length"], pattern["kv_length"]))
