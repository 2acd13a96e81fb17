"""Finds each operation's binary, and has it compiled if there is none."""

import functools
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from hilt.cubins import nvrtc, store
from hilt.cubins.binary import Binary, digest
from hilt.cubins.elf import Cubin
from hilt.cubins.entries import entry_among
from hilt.cubins.jobs import CudaJob, Job, cuda_job_for, job_for
from hilt.cubins.layouts import laid_out
from hilt.cubins.sources import PACKAGES, hash_cuda_sources, hash_sources
from hilt.errors import BuildError
from hilt.manifest.schema import Kernel, Operation
from hilt.manifest.vocabulary import Architecture
lazy from hilt.cubins import workers  # most processes never compile

Target = tuple[Operation, str]  # with an architecture

_FUSING = PACKAGES / "hilt" / "kernels" / "own_activation.py"


class Builder:
    """Reads each source once, so make a new builder to see later edits."""

    def __init__(self, folders: Sequence[Path] | None = None) -> None:
        """Looks in each of `folders`, and compiles into the last."""
        self.folders = folders or (store.SHIPPED, store.cache_folder())
        self._hashes = functools.cache(lambda file: hash_sources(Path(file)))
        self._cuda_hashes = functools.cache(hash_cuda_sources)

    def architectures(self, operation: Operation, *capabilities: int) -> tuple[str, ...]:
        """Source that names none is compiled for these GPUs, or for Hopper."""
        if operation.architectures or operation.kernel.built:
            return operation.architectures or tuple(operation.kernel.built)
        if operation.kernel.cubin:
            return (f"sm_{_open_cubin(operation)[1].capability}",)
        return tuple(dict.fromkeys(map(Architecture.native, capabilities or [90])))

    def job(self, operation: Operation, architecture: str) -> Job | CudaJob:
        kernel = operation.kernel
        if kernel.cuda:
            hashes = self._cuda_hashes(Path(kernel.cuda), kernel.include, tuple(map(str, kernel.defines.values())))
            return cuda_job_for(operation, architecture, hashes, nvrtc.version())
        job = job_for(operation, architecture, self._hashes(kernel.python))
        if own := kernel.activation:
            fusing = {f"fusing {name}": hashed for name, hashed in self._hashes(_FUSING).items()}
            return replace(job, activation=(own.entry, self._hashes(own.python) | fusing))
        if _uses_hilt(kernel, job):
            return job
        return replace(job, triton=workers.installed_version("triton") or job.triton)

    def find(self, operation: Operation, architecture: str) -> Binary | None:
        kernel = operation.kernel
        if kernel.cubin:
            image, cubin = _open_cubin(operation)
            return _completed(operation, architecture, Binary(kernel.cubin, digest(image), "", (), (), 0), cubin)
        if kernel.built:
            record = Path(kernel.built.get(architecture, architecture))
            if (binary := store.find([record.parent], record.stem)) is None:
                raise BuildError(f"{operation.name}: {record} or its binary is missing or damaged: build it again")
        else:
            binary = store.find(self.folders, self.job(operation, architecture).key)
        if binary and not binary.parameters:
            return _completed(operation, architecture, binary, Cubin(binary.read()))
        return binary

    def binary(self, operation: Operation, architecture: str) -> Binary:
        binary = self.find(operation, architecture)
        if binary is None:
            self.build([(operation, architecture)])
            binary = self.find(operation, architecture)
        if binary is None:
            raise BuildError(f"{operation.name} was compiled, but cannot be read back from {self.folders[-1]}")
        return binary

    def missing(self, operations: Iterable[Operation], *capabilities: int) -> list[Target]:
        targets = [(x, name) for x in operations for name in self.architectures(x, *capabilities)]
        return [target for target in targets if self.find(*target) is None]

    def build(self, targets: Iterable[Target], done: Callable[[str], None] = lambda _: None) -> None:
        # A compiler's process imports one kernel's file, with one activation.
        shares: dict[tuple[object, ...], tuple[list[str], dict[str, Job]]] = defaultdict(lambda: ([], {}))
        keys = set()
        for operation, architecture in targets:
            kernel, job = operation.kernel, self.job(operation, architecture)
            if job.key in keys:  # entries that differ only in how they launch share a binary
                done(operation.name)
            elif isinstance(job, CudaJob):
                self._compile_cuda(operation, job)
                done(operation.name)
            else:
                files, jobs = shares[kernel.python, kernel.activation, architecture]
                files[:] = [str(kernel.python), *([kernel.activation.python] if kernel.activation else [])]
                jobs[operation.name] = job
            keys.add(job.key)
        for files, jobs in shares.values():
            workers.compile_all(files, jobs, self.folders[-1], done)

    def _compile_cuda(self, operation: Operation, job: CudaJob) -> None:
        kernel, path = operation.kernel, Path(str(operation.kernel.cuda))
        image, entry = nvrtc.compile_source(operation.name, path, kernel.include, job)
        if Builder(self.folders).job(operation, job.architecture) != job:
            raise BuildError(f"{path}, or a file it includes, has changed since it was read: make a new handle")
        store.put(self.folders[-1], job.key, image, ".cubin", entry, (), (), 0)


def _uses_hilt(kernel: Kernel, job: Job) -> bool:
    is_inside = str(kernel.python).startswith(str(PACKAGES / "hilt") + os.sep)
    return is_inside or any(module.startswith("hilt.") for module in job.sources)


def _open_cubin(operation: Operation) -> tuple[bytes, Cubin]:
    path = Path(str(operation.kernel.cubin))
    try:
        image = path.read_bytes()
        return image, Cubin(image)
    except OSError as error:
        raise BuildError(f"{operation.name}: {path}: {error.strerror}") from None
    except ValueError as error:
        raise BuildError(f"{operation.name}: {path}: {error}") from None


def _completed(operation: Operation, architecture: str, binary: Binary, cubin: Cubin) -> Binary:
    """A CUDA kernel's, with what only its entry can say."""
    try:
        if not Architecture(cubin.capability, False, False).runs_on(Architecture.parse(architecture).capability):
            raise ValueError(f"it is for sm_{cubin.capability}, and `architectures` has {architecture}")
        entry = binary.entry or entry_among(cubin.entries, operation.kernel.entry)
        return laid_out(operation, replace(binary, entry=entry), cubin)
    except ValueError as error:
        raise BuildError(f"{operation.name}: {operation.kernel.cuda or binary.path}: {error}") from None
