"""The forms in which the peers take their inputs. They are made before any timing."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from bench.shims.library import Call, Workload


def fold_groups(work: Workload, q: Tensor) -> Tensor:
    """In decoding, a group's query heads become rows, so that its keys are read once."""
    return q.view(1, work.kv_heads, -1, work.width) if work.queries == 1 else q


def by_token(x: Tensor) -> Tensor:
    """A copy of (1, heads, tokens, width) as (1, tokens, heads * width)."""
    return x.transpose(1, 2).flatten(2).contiguous()


def by_head(x: Tensor, width: int) -> Tensor:
    """The inverse of by_token, as a view."""
    return x.unflatten(2, (-1, width)).transpose(1, 2)


def causal_mask(work: Workload, dtype: torch.dtype) -> Tensor:
    hidden = torch.full((work.queries, work.keys), -math.inf, dtype=dtype)
    return hidden.triu_(1 + work.keys - work.queries)


def suits_plain_products(work: Workload) -> bool:
    """Two plain products also compute the masked half, which on long prompts takes gigabytes."""
    return not work.causal or work.keys <= 2048


def returning(out: Tensor, run: Callable[[], object], *kept_alive: object) -> Call:
    """A call of `run`, which writes to `out` and borrows the memory of `kept_alive`."""

    def call() -> Tensor:
        run()
        return out

    vars(call)["kept_alive"] = kept_alive
    return call
