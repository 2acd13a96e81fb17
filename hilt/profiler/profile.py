"""Verifies one product, then times it."""

import functools
import statistics
import time
from typing import Any

import numpy as np
from msgspec import Struct

from hilt.errors import ArgumentError, HiltError
from hilt.handles.array import Array
from hilt.handles.complexes import with_planes
from hilt.handles.decoding import decoded
from hilt.handles.encodings import Packed
from hilt.handles.handle import Handle
from hilt.library.reference import HostArray, widened
from hilt.profiler.bounds import worst_error
from hilt.profiler.workload import GROUP, Workload

MAX_BYTES = 2**36  # of the operands, which are drawn on the host
ROUNDS = 7
_CHECKED_OPERATIONS = 2 * 10**10  # about a second of float64 on the host; past this, rows are sampled
_MAX_COPIES = 1000


class WrongResultError(HiltError):
    """An operation disagrees with the reference."""


class Measurement(Struct, frozen=True):
    operation: str
    microseconds: float  # the median round's, for one product
    spread: float  # from the fastest round to the slowest, as a share of the median
    error: float  # the largest, as a share of its bound


def profile(handle: Handle, workload: Workload, seed: int = 0) -> Measurement:
    if workload.bytes > MAX_BYTES:
        raise ArgumentError(f"the operands take {workload.bytes} bytes, and a profile may use {MAX_BYTES}")
    workload.request()
    drawn = workload.draw(seed)
    gemm = functools.partial(
        handle.gemm, activation=workload.activation, accuracy=workload.accuracy, operation=workload.operation
    )

    def uploaded() -> dict[str, Any]:
        return {role: with_planes(handle.to_device, array) for role, array in drawn.items()}

    result = _values(with_planes(Array.numpy, gemm(**(arrays := uploaded()))))
    name = handle.last_operation.name if handle.last_operation else ""
    error = _error(workload, {role: _values(x) for role, x in drawn.items()}, result, seed)
    if error > 1:
        raise WrongResultError(f"{name} is wrong on {workload}: an element is off by {error:.3g} times its bound")

    if handle.device == "host":
        times = [_wall_time(functools.partial(gemm, **arrays)) for _ in range(ROUNDS)]
    else:
        from hilt.library.timer import sets_to_rotate

        copies = min(sets_to_rotate(workload.bytes) - 1, _MAX_COPIES)
        sets = [arrays, *(uploaded() for _ in range(copies))]
        times = _device_times(handle.device, gemm, sets)
    median = statistics.median(times)
    return Measurement(name, median, (max(times) - min(times)) / median, error)


def _values(array: Any) -> HostArray:
    return decoded(array) if isinstance(array, Packed) else np.asarray(array)


def _error(workload: Workload, drawn: dict[str, HostArray], result: HostArray, seed: int) -> float:
    if not np.isfinite(result).all():  # over all of D, so that no element goes unwritten
        return np.inf
    count = max(16, workload.m * _CHECKED_OPERATIONS // workload.operations)
    sampled = np.random.default_rng(seed).choice(workload.m, min(count, workload.m), replace=False)
    rows = np.union1d(sampled, [0, workload.m - 1])
    types = (workload.dtype, workload.out_dtype)
    epilogue: dict[str, Any] = {
        "bias": drawn.get("bias"),
        "activation": workload.activation,
        "accuracy": workload.accuracy,
    }
    if "scale_b" in drawn:
        epilogue["scale_b"] = widened(drawn["scale_b"]).take(np.arange(workload.k) // GROUP, axis=1)
    return worst_error(result[:, rows], drawn["a"][:, rows], drawn["b"], types, **epilogue)


def _wall_time(work: Any) -> float:
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1e6


def _device_times(device: int, gemm: Any, sets: list[dict[str, Any]]) -> list[float]:
    from hilt.library import driver, timer

    with driver.context(device), timer.new_stream() as stream:

        def times(calls: list[dict[str, Any]], rounds: int) -> list[float]:
            with timer.captured(lambda: [gemm(**arrays, stream=stream) for arrays in calls], stream) as replay:
                return [sample / len(calls) for sample in timer.race({"": replay}, stream, rounds)[""]]

        (estimate,) = times(sets, 1)
        return times(sets * timer.laps_a_round(estimate * len(sets)), ROUNDS)
