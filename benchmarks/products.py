"""Device time of one case, for hilt and for cuBLAS through PyTorch."""

import fnmatch
import functools
import statistics
from collections.abc import Callable
from typing import Any

import torch

import hilt
from benchmarks.cases import Case
from benchmarks.operands import Operands, make_operands, verify
from hilt.library.timer import REST_SECONDS, laps_a_round, race
from hilt.manifest.vocabulary import HALVES
from hilt.profiler import cublas

PEER = "cuBLAS"
SUSTAINED_ROUND_SECONDS = 0.3
LARGE_SECONDS = 1e-5  # of arithmetic. Less, or under half of memory's time, does not heat the card
SHORT_REST_SECONDS = 0.002
WITHOUT_PEER = "rates"  # the family that PyTorch cannot compute

Contender = Callable[[Operands], object]


def peer(case: Case, x: Operands) -> None:
    if case.is_grouped:
        torch._grouped_mm(x.a, x.b, offs=x.others["offsets"])
    elif x.wide_b is None:
        cublas.multiply(x.a, x.b, x.d, activation=case.activation, **x.others)
    else:
        cublas.multiply(x.a, x.wide_b, x.d)


def ours(call: Callable[..., Any], case: Case, x: Operands, **options: Any) -> Any:
    math = "xor_popc" if case.option == "xor" else None
    return call(x.a, x.b, out=x.d, **x.others, activation=case.activation, accuracy=case.accuracy, math=math, **options)


def measure(
    handle: hilt.Handle, case: Case, also: str, invariant: bool, rounds: int, sustained: bool
) -> tuple[str, dict[str, float]]:
    """The operation that hilt chose, and the median microseconds of cuBLAS, hilt and whatever else is asked for."""
    cublas.set_accuracy(case.accuracy)
    sets = make_operands(case)
    gemm = functools.partial(ours, handle.grouped_gemm if case.is_grouped else handle.gemm, case)
    names = [recipe.operation.name for recipe in ours(handle.explain, case, sets[0]).recipes] if also else []
    contenders: dict[str, Contender] = {x: functools.partial(gemm, operation=x) for x in fnmatch.filter(names, also)}
    if invariant:
        contenders["batch_invariant"] = functools.partial(gemm, batch_invariant=True)
    contenders["hilt"] = gemm
    verify(case, contenders, sets[0])
    chosen = handle.last_operation.name if handle.last_operation else ""
    if case.family != WITHOUT_PEER:
        contenders[PEER] = functools.partial(peer, case)
        contenders[PEER](sets[0])

    single = {"tf32": 400e12, "fast": 250e12, "full": 130e12}[case.accuracy]
    rate = {"f64": 60e12, "f32": single, "c128": 15e12, "c64": single / 4, "b1": 12e15}.get(case.dtype)
    rate = rate or (800e12 if case.dtype in HALVES else 1500e12)
    arithmetic, memory = case.operations / rate, case.bytes / 3e12
    fastest = max(arithmetic, memory, 2e-6)
    rest = REST_SECONDS if arithmetic > max(memory / 2, LARGE_SECONDS) else SHORT_REST_SECONDS
    calls = sets * laps_a_round(1e6 * fastest * len(sets))
    repeats = max(1, int(SUSTAINED_ROUND_SECONDS / fastest / len(calls))) if sustained else 1
    replays = {name: _replay(contender, calls, repeats) for name, contender in contenders.items()}
    times = race(replays, torch.cuda.current_stream().cuda_stream, rounds, 0 if sustained else rest)
    return chosen, {name: statistics.median(samples) / (len(calls) * repeats) for name, samples in times.items()}


def _replay(contender: Contender, calls: list[Operands], repeats: int) -> Callable[[], object]:
    replay = cublas.captured(contender, calls)
    return lambda: [replay() for _ in range(repeats)]
