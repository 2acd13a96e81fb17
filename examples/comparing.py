"""What the examples share: their options, and a race between a program and its changed form."""

import argparse
import statistics
import time
from collections.abc import Callable, Mapping


def is_small(description: str | None) -> bool:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--small", action="store_true", help="sizes that a machine with no GPU can run")
    return bool(parser.parse_args().small)


def race(title: str, programs: Mapping[str, Callable[[], object]], rounds: int, steps: int = 1) -> None:
    """By wall clock, in alternating rounds. Each program does so many steps, and waits for them."""
    times: dict[str, list[float]] = {name: [] for name in programs}
    for _ in range(rounds + 1):
        for name, program in programs.items():
            start = time.perf_counter()
            program()
            times[name].append((time.perf_counter() - start) / steps)
    medians = {name: statistics.median(samples[1:]) for name, samples in times.items()}
    first = next(iter(medians.values()))
    print(f"{title}:", ", ".join(f"{name} {1000 * x:.4g} ms ({first / x:.2f}x)" for name, x in medians.items()))


def check(what: str, error: float, limit: float) -> None:
    print(f"  {what}: {error:.2g}")
    if not error <= limit:
        raise SystemExit(f"that is over the limit of {limit:.2g}")
