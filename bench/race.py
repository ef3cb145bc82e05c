"""Times contenders in turns, after checking that they compute the same."""

import ctypes
import math
import platform
import re
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import torch

Call = Callable[[], torch.Tensor]

# OpenMP's threads spin for 200 ms after their last task, and would slow the next contender.
PAUSE = 0.25
# Long enough for the cores and the pool to wake from the pause.
TURN = 0.15


class Peer(partial[torch.Tensor]):
    """Marks one of several calls of which only the fastest is reported."""


def take_turn(call: Callable[[], object]) -> float:
    time.sleep(PAUSE)
    best = math.inf
    now = time.perf_counter()
    end = now + TURN
    while now < end:
        start = time.perf_counter()
        call()
        now = time.perf_counter()
        best = min(best, now - start)
    return best


def time_once(call: Call) -> tuple[float, torch.Tensor]:
    """The seconds and the result of a call that is too long to repeat."""
    time.sleep(PAUSE)
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def best_times(calls: Mapping[str, Callable[[], object]], seconds: float) -> dict[str, float]:
    """Each call's best time. Short turns spread the machine's noise over all of them.

    Where there is a Peer, two rounds of heats come first, and a Peer that took over twice as long
    as the fastest Peer then leaves. All who stay have had the same number of turns.
    """
    best = dict.fromkeys(calls, math.inf)
    running = list(calls)

    def run_round() -> None:
        for name in running:
            best[name] = min(best[name], take_turn(calls[name]))

    if peers := [name for name, call in calls.items() if isinstance(call, Peer)]:
        run_round()
        run_round()
        cutoff = 2 * min(best[name] for name in peers)
        running = [name for name in calls if name not in peers or best[name] <= cutoff]
    deadline = time.perf_counter() + seconds
    rounds = 0
    while rounds < 3 or time.perf_counter() < deadline:
        rounds += 1
        run_round()
    return best


def peak_megabytes(call: Callable[[], object]) -> float:
    """What a call adds to the resident memory, as Linux counts it."""
    status = Path("/proc/self/status")
    if not status.exists():
        return math.nan
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = status.read_text()
    call()
    first, last = (re.findall(r"VmHWM:\s*(\d+)", s)[0] for s in (before, status.read_text()))
    return (int(last) - int(first)) / 1024


def check_agreement(ours: Call, peers: Mapping[str, Call], tolerance: float) -> None:
    got = ours().flatten()
    for name, peer in peers.items():
        wanted = torch.as_tensor(peer()).flatten()
        difference = ((got - wanted).abs().max() / wanted.abs().max()).item()
        if not difference <= tolerance:
            raise SystemExit(f"the result differs from that of {name} by {difference:.2g}")


def rms_error(got: torch.Tensor, wanted: torch.Tensor) -> float:
    """Relative to the RMS of what is wanted."""
    gap = torch.as_tensor(got).double().flatten() - wanted.double().flatten()
    return (gap.norm() / wanted.double().norm()).item()


def processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    fields = {key.strip(): value.strip() for key, _, value in (s.partition(":") for s in lines)}
    if "model name" not in fields:
        return platform.processor()
    return f"{fields['model name']} (family {fields.get('cpu family')})"


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))


def print_row(*cells: object) -> None:
    texts = (
        f"{float(f'{cell:.3g}'):g}" if isinstance(cell, float) else str(cell) for cell in cells
    )
    print("|", " | ".join(texts), "|", flush=True)
