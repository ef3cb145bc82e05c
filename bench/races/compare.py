"""Races the library against its peers in one process, and prints Markdown tables."""

import argparse
from importlib.metadata import version

from bench.race import processor
from bench.races import (
    attention_race,
    bits_race,
    cache_race,
    cores_race,
    gradient_race,
    kernel_methods_race,
    large_process_race,
    linear_race,
    paged_race,
    process_race,
    smoothing_race,
    sparse_race,
    summation_race,
    sweep,
    variants_race,
)
from bench.shims import library

RACES = [
    attention_race,
    bits_race,
    cache_race,
    paged_race,
    sparse_race,
    smoothing_race,
    summation_race,
    kernel_methods_race,
    process_race,
    large_process_race,
    linear_race,
    gradient_race,
    cores_race,
    variants_race,
    sweep,
]


def main() -> None:
    known = list(dict.fromkeys(name for race in RACES for name in race.SHAPES))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", help=f"of {', '.join(known)}, or a prefix of them")
    parser.add_argument("--seconds", type=float, default=3, help="for each row")
    arguments = parser.parse_args()
    for prefix in arguments.shapes:
        if not any(name.startswith(prefix) for name in known):
            parser.error(f"there is no shape {prefix}")

    print(f"{processor()}, {library.isa()}")
    print(", ".join(f"{name} {version(name)}" for name in ("torch", "onnxruntime", "openvino")))
    for race in RACES:
        if names := [
            name for name in race.SHAPES if name.startswith(tuple(arguments.shapes) or "")
        ]:
            race.run(names, arguments.seconds)


if __name__ == "__main__":
    main()
