"""Times contenders in turns, after checking that they compute the same."""

import math
import time
from collections.abc import Callable, Mapping

import torch
from library import Call


def best_times(calls: Mapping[str, Callable[[], object]], seconds: float) -> dict[str, float]:
    """Each call's best time. Short turns spread the machine's noise over all of them."""
    best = dict.fromkeys(calls, math.inf)
    deadline = time.perf_counter() + seconds
    rounds = 0
    while rounds < 3 or time.perf_counter() < deadline:
        rounds += 1
        for name, call in calls.items():
            # A pool's threads spin for a while after their last task.
            time.sleep(0.02)
            now = time.perf_counter()
            end_of_turn = now + 0.05
            while now < end_of_turn:
                start = time.perf_counter()
                call()
                now = time.perf_counter()
                best[name] = min(best[name], now - start)
    return best


def check_agreement(ours: Call, peers: Mapping[str, Call], tolerance: float) -> None:
    got = ours().flatten()
    for name, peer in peers.items():
        wanted = torch.as_tensor(peer()).flatten()
        difference = ((got - wanted).abs().max() / wanted.abs().max()).item()
        if not difference <= tolerance:
            raise SystemExit(f"the result differs from that of {name} by {difference:.2g}")


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))


def print_row(*cells: object) -> None:
    texts = (
        f"{float(f'{cell:.3g}'):g}" if isinstance(cell, float) else str(cell) for cell in cells
    )
    print("|", " | ".join(texts), "|", flush=True)
