"""Random cases of every operation, from a seed each: `python -m tests.random_cases FIRST COUNT` runs many on a GPU."""

import collections
import functools
import multiprocessing
import os
import random
import sys

from msgspec.structs import replace

import hilt
from hilt.manifest.vocabulary import FLOATS, is_complex
from hilt.profiler.cases import cases
from hilt.profiler.conformance import run_case


@functools.cache
def handle_with(limit):
    return hilt.Handle(device=0, workspace_limit=limit)


@functools.cache
def families():
    """By kernel and type, so that one with many tiles does not crowd out the others."""
    found = collections.defaultdict(list)
    for operation in handle_with(None).operations():
        if operation.kind == "gemm":
            found[operation.kernel.entry, operation.precision.of("a")[0]].append(operation)
    return list(found.values())


@functools.cache
def models(operation):
    """Its conformance cases bring the types, scales and groups that it can have."""
    return [case for case in cases(operation) if not (case.extremes or case.full_range or case.fine)]


def draw(seed):
    generator = random.Random(seed)
    choice = generator.choice
    operation = choice(choice(families()))
    case = choice(models(operation))

    def size(extent, most):
        near = min(extent, most) * choice([1, 1, 2, 3]) + choice([-1, 0, 0, 1, 8])
        return max(1, choice([near, near, generator.randint(1, 9), generator.randint(1, most)]))

    m, n, k = (size(*pair) for pair in zip(operation.tile, (200, 200, choice([200, 200, 1500])), strict=True))
    case = replace(case, shape=(m, n, k), manner="random", seed=seed, turned=False)
    if case.offsets:
        case = replace(case, offsets=tuple(sorted(generator.randint(0, m) for _ in range(generator.randint(1, 9)))))
    elif operation.schedule == "listed":
        case = replace(case, manner="aligned")
    else:
        count, mode = generator.randint(1, 4), choice([None, None, "serial", "parallel"])
        case = replace(case, batches=choice([(0, 0), (0, 0), (count, count), (count, 0), (1, count)]))
        case = replace(case, split_k=mode and generator.randint(2, 9), split_k_mode=mode)
    if "alpha" in operation.words and generator.random() < 0.7:
        is_real = not (case.complexes or is_complex(case.output))
        case = replace(case, alpha=choice([1, 1, -0.5, 2]))
        if case.output not in ("s4", "u4"):
            case = replace(case, beta=choice([None, None, 0, 1, -2]))
            case = replace(case, in_place=choice([False, True]), bias=choice([False, True]))
        activations = [None, "relu", *(operation.activations if case.output in FLOATS else ())] if is_real else [None]
        case = replace(case, activation=choice(activations), clamp=choice([None, None, (1, 40)]) if is_real else None)
    return handle_with(choice([None, None, None, 300_000])), operation, case, generator.random() < 0.75


def outcome(seed):
    """`right`, `refused` by an operation that was named, or what is wrong."""
    handle, operation, case, is_forced = draw(seed)
    try:
        fault = run_case(handle, operation, case, is_forced)
    except hilt.ArgumentError as error:
        if "cannot do this product" in str(error) or (case.split_k and "no operation" in str(error)):
            return "refused"
        fault = str(error)
    return (
        f"seed {seed}, {operation.name if is_forced else handle.last_operation}, {case}: {fault}" if fault else "right"
    )


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    totals = collections.Counter()
    os.environ["OMP_NUM_THREADS"] = "1"  # for the workers' NumPy, since there is a worker for each core
    with multiprocessing.get_context("spawn").Pool() as pool:
        for index, found in enumerate(pool.imap_unordered(outcome, range(first, first + count), 50), 1):
            totals[found if found in ("right", "refused") else print(found) or "wrong"] += 1
            if index % 5000 == 0 or index == count:
                print(dict(totals), flush=True)
    raise SystemExit(totals["wrong"] > 0)
