"""Finds each operation's binary, and has it compiled if there is none."""

import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from hilt.cubins import store
from hilt.cubins.binary import Binary, Cubin, Parameter, digest
from hilt.cubins.jobs import Job, hash_sources, job_for
from hilt.errors import BuildError, suggestion
from hilt.manifest.schema import Operation
from hilt.manifest.vocabulary import TYPES
from hilt.manifest.words import WORDS, flatten


class Builder:
    """Reads each source once, so make a new builder to see later edits."""

    def __init__(self, folders: Sequence[Path] | None = None) -> None:
        """Looks in each of `folders`, and compiles into the last."""
        self.folders = folders or (store.SHIPPED, store.cache_folder())
        self._sources: dict[str, dict[str, str]] = {}

    def architectures(self, operation: Operation) -> tuple[str, ...]:
        return operation.architectures or (f"sm_{_open_cubin(operation)[1].capability}",)

    def job(self, operation: Operation, architecture: str) -> Job:
        source = str(operation.kernel.python)
        if source not in self._sources:
            self._sources[source] = hash_sources(Path(source))
        return job_for(operation, architecture, self._sources[source])

    def find(self, operation: Operation, architecture: str) -> Binary | None:
        if operation.kernel.cubin:
            return _ready_binary(operation)
        return store.find(self.folders, self.job(operation, architecture).key)

    def binary(self, operation: Operation, architecture: str) -> Binary:
        binary = self.find(operation, architecture)
        if binary is None:
            self.build([(operation, architecture)])
            binary = self.find(operation, architecture)
        if binary is None:
            raise BuildError(f"{operation.name} was compiled, but cannot be read back from {self.folders[-1]}")
        return binary

    def missing(self, operations: Iterable[Operation]) -> list[tuple[Operation, str]]:
        targets = [(operation, name) for operation in operations for name in self.architectures(operation)]
        return [target for target in targets if self.find(*target) is None]

    def build(self, targets: Iterable[tuple[Operation, str]], done: Callable[[str], None] = lambda _: None) -> None:
        from hilt.cubins.workers import compile_all  # most processes never compile

        by_source: dict[tuple[str, str], dict[str, Job]] = defaultdict(dict)
        keys = set()
        for operation, architecture in targets:
            job = self.job(operation, architecture)
            if job.key in keys:  # entries that differ only in how they launch share a binary
                done(operation.name)
            else:
                by_source[str(operation.kernel.python), architecture][operation.name] = job
            keys.add(job.key)
        for (source, _), jobs in by_source.items():
            compile_all(Path(source), jobs, self.folders[-1], done)


def _open_cubin(operation: Operation) -> tuple[bytes, Cubin]:
    path = Path(str(operation.kernel.cubin))
    try:
        image = path.read_bytes()
        return image, Cubin(image)
    except OSError as error:
        raise BuildError(f"{operation.name}: {path}: {error.strerror}") from None
    except (struct.error, IndexError):
        raise BuildError(f"{operation.name}: {path} is cut short or damaged") from None
    except ValueError as error:
        raise BuildError(f"{operation.name}: {path}: {error}") from None


def _ready_binary(operation: Operation) -> Binary:
    image, cubin = _open_cubin(operation)
    name, path, entry = operation.name, str(operation.kernel.cubin), operation.kernel.entry
    if entry not in cubin.entries:
        raise BuildError(f"{name}: {path} has no kernel named {entry}{suggestion(entry, cubin.entries)}")
    words, places = flatten(operation.arguments), cubin.places(entry)
    if len(words) != len(places):
        raise BuildError(f"{name}: arguments lists {len(words)}, and {entry} takes {len(places)}")
    scalar = TYPES[operation.scalar_type].size
    allowed = {"pointer": (8,), "map": (128,), "scalar": (scalar,), "size": (4, 8), "code": (4, 8)}
    parameters = []
    for number, (word, (offset, size)) in enumerate(zip(words, places, strict=True), 1):
        if size not in allowed[WORDS[word]]:
            expected = " or ".join(map(str, allowed[WORDS[word]]))
            raise BuildError(f"{name}: parameter {number} of {entry} has {size} bytes, and `{word}` needs {expected}")
        if operation.is_complex and word in ("alpha", "beta"):
            parameters += [Parameter(word, offset, size // 2), Parameter(f"{word}.imag", offset + size // 2, size // 2)]
        else:
            parameters.append(Parameter(word, offset, size))
    launch = operation.launch
    return Binary(path, digest(image), entry, tuple(parameters), launch.block or (), launch.shared_memory)
