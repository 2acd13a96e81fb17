"""Reads manifests. No code that they name is run, or even opened."""

import contextlib
import difflib
import fnmatch
import functools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from hilt.errors import ManifestError, suggestion
from hilt.manifest.builtin import builtin_operations
from hilt.manifest.documents import Document
from hilt.manifest.paths import PathLike, manifest_file, with_paths
from hilt.manifest.rules import faults
from hilt.manifest.schema import VERSION, Contents, Function, Operation, OwnActivation
from hilt.manifest.spelling import Fault, converted, folded
from hilt.manifest.templates import count, expand
from hilt.manifest.vocabulary import ACTIVATIONS

MAX_OPERATIONS = 20_000


class Manifest(NamedTuple):
    operations: tuple[Operation, ...]
    activations: dict[str, Function]


def load_manifest(path: PathLike) -> tuple[Operation, ...]:
    """The operations in a YAML file or a built folder, validated, with templates expanded."""
    return _read(path, {}).operations


def read_manifests(paths: Iterable[PathLike]) -> Manifest:
    """Together. Their names must differ from each other's, and from the built-in ones."""
    taken: dict[str, object] = {f"the name {x.name}": "the built-in manifests" for x in builtin_operations()}
    manifests = [_read(path, taken) for path in paths]
    activations = {name: function for manifest in manifests for name, function in manifest.activations.items()}
    return Manifest(tuple(operation for manifest in manifests for operation in manifest.operations), activations)


def _read(path: PathLike, taken: dict[str, object]) -> Manifest:
    """`taken` has the file of each name so far, and gains this one's."""
    file = manifest_file(path)
    try:
        document = Document(file)
        return _Reader(document, file, taken).manifest()
    except OSError as error:
        raise ManifestError(f"{file}: {error.strerror}") from None
    except ManifestError as error:
        raise ManifestError(f"{file}: {error}") from None
    except Fault as fault:
        key = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in fault.path).lstrip(".")
        parts = (str(file), f"line {document.line_of(fault.path)}", key, fault.message)
        raise ManifestError(": ".join(filter(None, parts))) from None


@contextlib.contextmanager
def _within(*path: str | int) -> Iterator[None]:
    try:
        yield
    except Fault as fault:
        raise Fault((*path, *fault.path), fault.message) from None


class _Reader:
    def __init__(self, document: Document, file: Path, earlier: dict[str, object]) -> None:
        self._document, self._file, self._earlier = document, file, earlier
        self._located = functools.cache(lambda name: str(file.absolute().parent / name))
        self._total = 0

    def manifest(self) -> Manifest:
        contents, operations, activations = self._contents(), [], {}
        for index, entry in enumerate(contents.operations):  # before any is expanded
            with _within("operations", index):
                self._count(count(entry))
        for index, own in enumerate(contents.activations):
            with _within("activations", index):
                if own.name.lower() in ACTIVATIONS:
                    raise Fault(("name",), f"{own.name} is built in")
                self._take(f"the activation {own.name}")
                activations[own.name] = function = Function(self._located(own.python), own.entry or own.name)
                self._count(len(bases := _selected(own)))
                operations += [self._named(_fused(base, own.name, function)) for base in bases]
        for index, entry in enumerate(contents.operations):
            with _within("operations", index):
                operations += [self._named(self._operation(fields, activations)) for fields in expand(entry)]
        return Manifest(tuple(operations), activations)

    def _contents(self) -> Contents:
        """The version comes before the schema, whose complaints would mislead about a file of another."""
        data, known = self._document.data, Contents.__struct_fields__
        if not isinstance(data, dict) or not difflib.get_close_matches("version", list(map(folded, data))):
            raise Fault((), f"a manifest is a mapping with `version: {VERSION}` and a list of `operations`")
        if type(version := data.get("version")) is int and version != VERSION:
            raise Fault(("version",), f"it has version {version}, and this hilt reads version {VERSION}")
        aside = {"$schema", *(key for key in self._document.keys_with_anchors() if not _resembles(key, known))}
        kept = {key: value for key, value in data.items() if key not in aside and not str(key).startswith("x-")}
        return converted(kept, Contents)

    def _count(self, more: int) -> None:
        self._total += more
        if self._total > MAX_OPERATIONS:
            raise Fault((), f"a manifest may hold {MAX_OPERATIONS} operations at most")

    def _operation(self, fields: dict[str, Any], own: dict[str, Function]) -> Operation:
        operation = converted(fields, Operation)
        known = {name.lower(): name for name in (*ACTIVATIONS, *own)}
        for name in operation.activations:
            if name.lower() not in known:
                raise Fault(("activations",), f"there is no activation `{name}`{suggestion(name, known.values())}")
        grid = operation.launch.grid and tuple(x.lower() if isinstance(x, str) else x for x in operation.launch.grid)
        operation = replace(
            operation,
            activations=tuple(known[name.lower()] for name in operation.activations),
            launch=replace(operation.launch, grid=grid),
        )
        for key, message in faults(operation):
            raise Fault(key, message)
        return with_paths(operation, self._located)

    def _named(self, operation: Operation) -> Operation:
        self._take(f"the name {operation.name}")
        return operation

    def _take(self, name: str) -> None:
        if name in self._earlier:
            other = self._earlier[name]
            raise Fault(("name",), f"{name} is used twice" + f", here and in {other}" * (other is not self._file))
        self._earlier[name] = self._file


def _resembles(key: object, known: tuple[str, ...]) -> bool:
    return bool(difflib.get_close_matches(folded(key), known, cutoff=0.8))


def _selected(own: OwnActivation) -> list[Operation]:
    able = {operation.name: operation for operation in builtin_operations() if operation.activations}
    names = set()
    for index, pattern in enumerate(own.operations):
        if not (found := fnmatch.filter(able, pattern)):
            message = f"no built-in operation that has activations matches `{pattern}`{suggestion(pattern, able)}"
            raise Fault(("operations", index), message)
        names |= set(found)
    return [operation for name, operation in able.items() if name in names]


def _fused(base: Operation, name: str, function: Function) -> Operation:
    kernel = replace(base.kernel, activation=function)
    return replace(base, name=f"{base.name}_{name}", kernel=kernel, activations=(name,), needs_activation=True)
