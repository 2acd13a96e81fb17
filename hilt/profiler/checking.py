"""`hilt check`: builds a manifest's operations, then runs their conformance where a fault or a hang does no harm."""

import contextlib
import struct
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hilt.cubins.binary import Binary
from hilt.cubins.functions import filler, load_function
from hilt.cubins.tracing import traced
from hilt.errors import BuildError, DeviceError, HiltError
from hilt.handles.handle import Handle
from hilt.library.device import Device
from hilt.library.reference import activate
from hilt.library.registry import Registry
from hilt.manifest.schema import Operation
from hilt.manifest.words import WORDS
from hilt.profiler.conformance import failures
from hilt.profiler.isolation import Stopped, isolated

_SAMPLE = 256  # for every size and address that a function takes, where there is no GPU to give real ones


class Verdict(NamedTuple):
    name: str
    result: str  # `passed`, `failed`, `built` where there is no GPU, or `built for another GPU`
    cases: int = 0
    faults: Sequence[str] = ()


def verdicts(manifest: Path, names: Sequence[str], gpu: tuple[int, Device] | None, seconds: float) -> Iterator[Verdict]:
    registry, runnable = Registry(manifest), []
    capabilities = [gpu[1].capability] if gpu else []
    with contextlib.suppress(BuildError):  # in parallel. What fails is tried again below, by name
        registry.builder.build(registry.builder.missing([registry[name] for name in names], *capabilities))
    for name in names:
        operation = registry[name]
        try:
            for own in set(operation.activations) & set(registry.activations):
                _try_activation(load_function(registry.activations[own]), is_fused=bool(operation.kernel.activation))
            for architecture in registry.builder.architectures(operation, *capabilities):
                binary = registry.builder.binary(operation, architecture)
                if not gpu:
                    _try_functions(operation, binary)
        except BuildError as error:
            yield Verdict(name, "failed", faults=[str(error).removeprefix(f"{name}: ")])
            continue
        if gpu and registry.architecture(operation, gpu[1]):
            runnable.append(name)
        else:
            yield Verdict(name, "built for another GPU" if gpu else "built")
    for name, announced, outcome in isolated(Conformer(manifest, gpu[0]), runnable, seconds) if gpu else ():
        faults = [f"{(announced or ['it'])[-1]}: {outcome.reason}"] if isinstance(outcome, Stopped) else outcome
        yield Verdict(name, "failed" if faults else "passed", len(announced), faults)


def _try_activation(function: Callable[..., object], is_fused: bool) -> None:
    activate(np.linspace(-3, 3, 7), function)
    if is_fused:
        traced(function, None, lambda *_: None)


def _try_functions(operation: Operation, binary: Binary) -> None:
    for filled in binary.filled:
        words = bytearray(max((offset + size for _, offset, size in filled.parameters), default=0))
        for word, offset, size in filled.parameters:
            codes = {4: "f", 8: "d"} if WORDS[str(word)] == "scalar" else {}
            struct.pack_into(codes.get(size, "i"), words, offset, _SAMPLE)
        filler(operation, filled, memoryview(words), memoryview(bytearray(binary.blank)))()


class Conformer:
    """The work of the child process."""

    def __init__(self, manifest: Path, device: int) -> None:
        self._manifest, self._device = manifest, device

    def __call__(self) -> Callable[[str, Callable[[str], object]], list[str] | Stopped]:
        handle = Handle(self._device, manifests=self._manifest)

        def conform(name: str, announce: Callable[[str], object]) -> list[str] | Stopped:
            try:
                return failures(handle, handle.registry[name], lambda case: announce(str(case)))
            except DeviceError as error:  # after which the context may be of no more use
                return Stopped(f"the kernel faulted, or could not start: {error}")
            except HiltError as error:
                return Stopped(str(error))

        return conform
