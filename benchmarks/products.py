"""Device time of one case, for hilt and for cuBLAS through PyTorch."""

import fnmatch
import functools
import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

import hilt
from benchmarks.cases import Case
from hilt.library.timer import REST_SECONDS, laps_a_round, race, sets_to_rotate
from hilt.manifest.vocabulary import TYPES

PEER = "cuBLAS"
SUSTAINED_ROUND_SECONDS = 0.3
LARGE_SECONDS = 1e-5  # of arithmetic. Less, or under half of memory's time, does not heat the card
SHORT_REST_SECONDS = 0.002


class Operands(NamedTuple):
    a: torch.Tensor
    b: torch.Tensor
    d: torch.Tensor
    c: torch.Tensor | None
    bias: torch.Tensor | None


Contender = Callable[[Operands], object]


def make_operands(case: Case) -> list[Operands]:
    dtype = getattr(torch, TYPES[case.dtype].long_name)
    batch = (case.batch,) * (case.batch > 1)

    def matrix(rows: int, columns: int, order: str = "r") -> torch.Tensor:
        shape = (rows, columns) if order == "r" else (columns, rows)
        drawn = torch.randn(*batch, *shape, dtype=dtype, device="cuda")
        return drawn if order == "r" else drawn.mT

    return [
        Operands(
            matrix(case.m, case.k, case.layout[0]),
            matrix(case.k, case.n, case.layout[1]),
            matrix(case.m, case.n),
            matrix(case.m, case.n) if case.option == "add" else None,
            torch.randn(case.n, dtype=dtype, device="cuda") if "bias" in case.option else None,
        )
        for _ in range(sets_to_rotate(_bytes(case)))
    ]


def _bytes(case: Case) -> int:
    return case.batch * (case.m * case.k + case.k * case.n + case.m * case.n) * TYPES[case.dtype].size


def peer(case: Case, x: Operands) -> None:
    added = x.c if x.bias is None else x.bias
    if added is None:
        torch.matmul(x.a, x.b, out=x.d)
    elif case.option in ("bias", "add"):
        torch.addmm(added, x.a, x.b, out=x.d)
    else:
        torch._addmm_activation(added, x.a, x.b, use_gelu=case.option == "bias_gelu", out=x.d)


def ours(call: Callable[..., Any], case: Case, x: Operands, **options: Any) -> Any:
    # cuBLAS's GELU is the tanh form.
    activation = {"bias_gelu": "gelu_tanh", "bias_relu": "relu"}.get(case.option)
    return call(x.a, x.b, x.c, out=x.d, bias=x.bias, activation=activation, accuracy=case.accuracy, **options)


def verify(case: Case, contenders: dict[str, Contender], x: Operands) -> None:
    """Every element against float64."""
    wide = torch.promote_types(x.a.dtype, torch.float64)
    expected = x.a.to(wide) @ x.b.to(wide)
    for added in (x.c, x.bias):
        expected += 0 if added is None else added.to(wide)
    if case.option in ("bias_gelu", "bias_relu"):
        gelu = case.option == "bias_gelu"
        expected = torch.nn.functional.gelu(expected, approximate="tanh") if gelu else expected.relu()
    element = TYPES[case.dtype]
    # On normal data, k roundings of sums near sqrt(k) come to about k units, and truncation to k^1.5 / 16.
    summing = (64 * (case.k + 8) + case.k**1.5) * 2.0 ** -TYPES[element.accumulator].digits
    summing += (case.option == "tf32") * 8 * (case.k**0.5 + 8) * 2.0**-11  # each input is rounded to 11 bits
    bound = expected.abs() * 2.0**-element.digits + summing
    for name, contender in contenders.items():
        x.d.fill_(torch.nan)
        contender(x)
        if not ((x.d - expected).abs() <= bound).all():
            raise ArithmeticError(f"{name} is wrong on {case}")


def measure(
    handle: hilt.Handle, case: Case, also: str, invariant: bool, rounds: int, sustained: bool
) -> tuple[str, dict[str, float]]:
    """The operation that hilt chose, and the median microseconds of cuBLAS, hilt and whatever else is asked for."""
    torch.backends.cuda.matmul.allow_tf32 = case.option == "tf32"
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    sets = make_operands(case)
    gemm = functools.partial(ours, handle.gemm, case)
    names = [recipe.operation.name for recipe in ours(handle.explain, case, sets[0]).recipes] if also else []
    contenders: dict[str, Contender] = {x: functools.partial(gemm, operation=x) for x in fnmatch.filter(names, also)}
    if invariant:
        contenders["batch_invariant"] = functools.partial(gemm, batch_invariant=True)
    contenders["hilt"] = gemm
    verify(case, contenders, sets[0])
    chosen = handle.last_operation.name if handle.last_operation else ""
    contenders[PEER] = functools.partial(peer, case)
    contenders[PEER](sets[0])

    single = {"tf32": 400e12, "fast": 250e12, "full": 130e12}[case.accuracy]
    rate = {"f64": 60e12, "f32": single, "c128": 15e12, "c64": single / 4}.get(case.dtype, 800e12)
    arithmetic, memory = 2 * case.batch * case.m * case.n * case.k / rate, _bytes(case) / 3e12
    fastest = max(arithmetic, memory, 2e-6)
    rest = REST_SECONDS if arithmetic > max(memory / 2, LARGE_SECONDS) else SHORT_REST_SECONDS
    calls = sets * laps_a_round(1e6 * fastest * len(sets))
    repeats = max(1, int(SUSTAINED_ROUND_SECONDS / fastest / len(calls))) if sustained else 1
    replays = {name: _replay(contender, calls, repeats) for name, contender in contenders.items()}
    times = race(replays, torch.cuda.current_stream().cuda_stream, rounds, 0 if sustained else rest)
    return chosen, {name: statistics.median(samples) / (len(calls) * repeats) for name, samples in times.items()}


def _replay(contender: Contender, calls: list[Operands], repeats: int) -> Callable[[], object]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for operands in calls:
            contender(operands)
    return lambda: [graph.replay() for _ in range(repeats)]
