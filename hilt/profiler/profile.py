"""Verifies operations on one product, then times them."""

import contextlib
import functools
import importlib.util
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any

import numpy as np
from msgspec import Struct

from hilt.errors import ArgumentError
from hilt.handles.array import Array
from hilt.handles.complexes import with_planes
from hilt.handles.decoding import decoded
from hilt.handles.encodings import Packed
from hilt.handles.handle import Handle
from hilt.library.reference import HostArray, widened
from hilt.profiler.bounds import Expectation
from hilt.profiler.inputs import Distribution, draw
from hilt.profiler.workload import GROUP, Workload
lazy from hilt.library import driver, timer
lazy from hilt.profiler import cublas

MAX_BYTES = 2**36  # of the operands, which are drawn on the host
ROUNDS = 7
PEER = "cuBLAS"
_CHECKED_OPERATIONS = 2 * 10**10  # about a second of float64 on the host; past this, rows are sampled
_FEWEST_ROWS = 16
_MAX_COPIES = 1000


class Settings(Struct, frozen=True):
    seed: int = 0
    distribution: Distribution | None = None
    every_row: bool = False  # is verified, however large the product
    with_peer: bool = False


class Measurement(Struct):
    operation: str
    error: float | None = None  # the largest, as a share of its bound. Past 1, nothing is timed
    microseconds: float | None = None  # the median round's, for one product
    spread: float | None = None  # from the fastest round to the slowest, as a share of the median

    def note(self, times: Sequence[float]) -> None:
        self.microseconds = statistics.median(times)
        self.spread = (max(times) - min(times)) / self.microseconds


def check_size(workload: Workload) -> None:
    if workload.bytes > MAX_BYTES:
        raise ArgumentError(
            f"the operands of {workload} take {workload.bytes} bytes, and a profile may use {MAX_BYTES}"
        )


def profile(handle: Handle, workload: Workload, names: Sequence[str | None], settings: Settings) -> list[Measurement]:
    """Of each named operation that can do the product, where None is hilt's choice, and then of any peer."""
    check_size(workload)
    drawn = draw(workload, settings.seed, settings.distribution)
    arrays = {role: with_planes(handle.to_device, array) for role, array in drawn.items()}
    verifier = _Verifier(workload, drawn, handle.registry.activation(workload.activation), settings)
    found, right, refusals = [], [], []
    for name in names:
        gemm = functools.partial(
            handle.gemm, activation=workload.activation, accuracy=workload.accuracy, operation=name
        )
        try:
            handle.plan(**arrays, **gemm.keywords)
        except ArgumentError as refusal:
            refusals.append(refusal)
            continue
        result = gemm(**arrays | {"out": with_planes(handle.to_device, drawn["out"])})
        chosen = handle.last_operation.name if handle.last_operation else ""
        found.append(Measurement(chosen, error := verifier.error(_values(with_planes(Array.numpy, result)))))
        right += [(found[-1], gemm)] * (error <= 1)
    if not found:
        raise refusals[0]
    if handle.device == "host":
        for measurement, gemm in right:
            measurement.note([_wall_time(functools.partial(gemm, **arrays)) for _ in range(ROUNDS)])
    elif right:
        copies = range(min(timer.sets_to_rotate(workload.bytes) - 1, _MAX_COPIES))
        sets = [arrays, *({role: with_planes(handle.to_device, x) for role, x in drawn.items()} for _ in copies)]
        found += _time_on_device(handle.device, workload, right, sets, _peer() if settings.with_peer else None)
    return found


def _values(array: Any) -> HostArray:
    return decoded(array) if isinstance(array, Packed) else np.asarray(array)


class _Verifier:
    """A large product is held to the reference on one row from each band of them, and on some that are not finite."""

    def __init__(self, workload: Workload, drawn: dict[str, Any], activation: Any, settings: Settings) -> None:
        self._workload, self._a, self._b = workload, _values(drawn["a"]), _values(drawn["b"])
        self._terms = {"bias": drawn.get("bias"), "activation": activation, "accuracy": workload.accuracy}
        if "scale_b" in drawn:
            self._terms["scale_b"] = widened(drawn["scale_b"]).take(np.arange(workload.k) // GROUP, axis=1)
        m, count = workload.m, max(_FEWEST_ROWS, workload.m * _CHECKED_OPERATIONS // workload.operations)
        edges = np.linspace(0, m, 1 + (m if settings.every_row else min(count, m))).round().astype(int)
        self._rows = np.union1d(np.random.default_rng(settings.seed).integers(edges[:-1], edges[1:]), [0, m - 1])
        self._expected = self._expectation(self._rows)

    def _expectation(self, rows: HostArray) -> Expectation:
        return Expectation(self._a[:, rows], self._b, (self._workload.dtype, self._workload.out_dtype), **self._terms)

    def error(self, result: HostArray) -> float:
        odd = np.flatnonzero(~np.isfinite(result).all(axis=(0, 2)))[:_FEWEST_ROWS]  # so that none goes unwritten
        worst = self._expected.worst(result[:, self._rows])
        return max(worst, self._expectation(odd).worst(result[:, odd])) if odd.size else worst


def _wall_time(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1e6


def _peer() -> ModuleType | None:
    if importlib.util.find_spec("torch") is None:
        return None
    return cublas if cublas.torch.cuda.is_available() else None  # type: ignore[attr-defined]


def _time_on_device(
    device: int,
    workload: Workload,
    contenders: list[tuple[Measurement, Any]],
    sets: list[dict[str, Any]],
    peer: ModuleType | None,
) -> Iterator[Measurement]:
    """Notes each contender's time, and gives the peer's."""
    with driver.context(device), contextlib.ExitStack() as stack:
        stream = stack.enter_context(peer.stream_on(device) if peer else timer.new_stream())

        def graph(gemm: Any, calls: list[dict[str, Any]]) -> Callable[[], object]:
            return stack.enter_context(timer.captured(lambda: [gemm(**x, stream=stream) for x in calls], stream))

        replays, laps = {}, dict[str, int]()
        for _, gemm in contenders:
            name, lap = str(len(laps)), graph(gemm, sets)  # hilt's choice may also be named
            laps[name] = timer.laps_a_round(timer.race({name: lap}, stream, 1, 0)[name][0])
            replays[name] = graph(gemm, sets * laps[name]) if laps[name] > 1 else lap
        timed = [measurement for measurement, _ in contenders]
        laps[PEER] = max(laps.values())
        if peer and (replay := peer.replay_of(workload, sets, laps[PEER])):
            replays[PEER] = replay
            timed.append(Measurement(PEER))
        times = timer.race(replays, stream, ROUNDS)
    for measurement, (name, samples) in zip(timed, times.items(), strict=True):
        measurement.note([sample / (laps[name] * len(sets)) for sample in samples])
    yield from timed[len(contenders) :]
