"""Times hilt beside cuBLAS, and prints each family's mean and worst ratio."""

import argparse
import fnmatch
import importlib.util
import json
import math
import random
import statistics
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import hilt
from benchmarks.cases import SUITE, Case, nearby
from hilt.profiler.sheets import read_rows
lazy from benchmarks import calls, products

ON_THE_HOST = ("call-plan", "call-out", "call-new", "call-cupy", "numpy")


def parse() -> tuple[argparse.Namespace, list[Case]]:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("families", nargs="*", default=["*"], help="names or wildcards, such as dense16 or 'call-*'")
    parser.add_argument("--cases", type=Path, action="append", help="a CSV file of problems in place of the suite")
    parser.add_argument("--nearby", type=int, default=0, metavar="N", help="N random shapes in place of each case")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--sustained", action="store_true", help="rounds of 0.3 s with no rest")
    parser.add_argument("--invariant", action="store_true", help="time batch_invariant=True too")
    parser.add_argument("--also", default="", metavar="PATTERN", help="time these operations too, by name")
    parser.add_argument("--manifest", type=Path, action="append", default=[])
    parser.add_argument("--json", type=Path, help="write every figure here, one case a line")
    arguments = parser.parse_args()
    try:
        cases = [case for sheet in arguments.cases or [SUITE] for case in read_rows(sheet, Case, lambda case: case)]
        cases = [case for case in cases if wanted(arguments, case.family)]
    except hilt.ArgumentError as error:
        parser.error(str(error))
    if not cases and not any(wanted(arguments, family) for family in ON_THE_HOST):
        parser.error(f"no family matches {' '.join(arguments.families)}")
    generator = random.Random(arguments.seed)
    return arguments, [nearby(case, generator) for case in cases for _ in range(arguments.nearby)] or cases


def wanted(arguments: argparse.Namespace, family: str) -> bool:
    return any(fnmatch.fnmatch(family, pattern) for pattern in arguments.families)


def results(arguments: argparse.Namespace, cases: list[Case]) -> Iterator[dict[str, Any]]:
    handle = hilt.Handle(device=0, manifests=arguments.manifest)
    for case in cases:
        chosen, times = products.measure(
            handle, case, arguments.also, arguments.invariant, arguments.rounds, arguments.sustained
        )
        yield {"family": case.family, "case": str(case), "operation": chosen, "times": times, "work": case.operations}
    found = {name: calls.measure(x, 3 * arguments.rounds) for name, x in calls.pairs(handle) if wanted(arguments, name)}
    if wanted(arguments, "numpy") and importlib.util.find_spec("cupy"):
        found["numpy"] = calls.measure(calls.numpy_pair(handle), arguments.rounds, 1)
    for family, (ours, peer) in found.items():
        yield {"family": family, "case": family, "operation": "", "times": {"hilt": ours, products.PEER: peer}}


def main() -> None:
    arguments, cases = parse()
    ratios: dict[str, list[float]] = defaultdict(list)
    lines = []
    print(f"{'case':44}{'cuBLAS us':>10}{'hilt us':>10}{'ratio':>7}  operation")
    for result in results(arguments, cases):
        times = dict(result["times"])
        peer, ours = times.pop("cuBLAS", math.nan), times.pop("hilt")
        if math.isnan(peer):
            figures = f"{ours:20.2f}{result['work'] / ours / 1e6:7.0f} TOP/s"
        else:
            figures = f"{peer:10.2f}{ours:10.2f}{peer / ours:7.3f}"
            ratios[result["family"]].append(peer / ours)
        print(f"{result['case']:44}{figures}  {result['operation']}", flush=True)
        if "batch_invariant" in times:
            ratios[f"{result['family']}, invariant over default"].append(times["batch_invariant"] / ours)
        for name in sorted(times, key=times.__getitem__):
            print(f"{times[name]:64.2f}{peer / times[name]:7.3f}  {name}")
        lines.append(json.dumps(result) + "\n")
        if arguments.json:
            arguments.json.write_text("".join(lines))
    print(f"\n{'family':32}{'cases':>6}{'mean':>7}{'worst':>7}   (cuBLAS's time over hilt's; the mean is geometric)")
    for family, found in ratios.items():
        print(f"{family:32}{len(found):6}{statistics.geometric_mean(found):7.3f}{min(found):7.3f}")


if __name__ == "__main__":
    try:
        main()
    except (hilt.HiltError, ArithmeticError) as error:
        raise SystemExit(f"error: {error}") from None
