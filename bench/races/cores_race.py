"""The use of 16 and 64 workers, in a simulation: cores_shim.cpp replays the times of the tasks."""

import torch

from bench.race import print_header, print_row
from bench.races import attention_race
from bench.shims import library

SHAPES = ["M1", "M2", "M3", "M4", "M5"]


def call_of(name: str) -> tuple[str, str, tuple[object, ...]]:
    """A title, a function of the shim, and its arguments after the workers."""
    if name == "M5":
        # As in S5, each query has about 1,000 points in reach.
        x, y = torch.rand(10**6, 2), torch.rand(10**6)
        return "A million-point fit", "replay_fit", (10**6, 0.0025, x, y, torch.empty_like(y))
    shape = {"M1": "P2", "M2": "P3", "M3": "D2", "M4": "P3"}[name]
    work = attention_race.SHAPES[shape]
    q, k, v = attention_race.inputs(work)
    if name == "M4":
        return f"{work}, with backward", "replay_gradients", (work, q, k, v, torch.randn_like(q))
    return str(work), "replay_attention", (work, q, k, v, torch.empty_like(q))


def run(names: list[str], seconds: float) -> None:
    print_header("Shape", "Simulated work", "One worker, ms", "Use of 16", "Use of 64")
    for name in names:
        title, function, arguments = call_of(name)
        calls = {n: library.bind(function, n, *arguments) for n in (1, 16, 64)}
        rounds = max(2, min(50, int(seconds / 3 / calls[1]())))
        turns = [{n: call() for n, call in calls.items()} for _ in range(rounds)]
        best = {n: min(turn[n] for turn in turns) for n in calls}
        print_row(name, title, best[1] * 1e3, *(f"{best[1] / best[n] / n:.0%}" for n in (16, 64)))
