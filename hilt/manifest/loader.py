"""Reads manifests. No kernel's code is run, or even opened."""

import functools
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import yaml
from msgspec.structs import replace

from hilt.errors import ManifestError
from hilt.manifest.rules import faults
from hilt.manifest.schema import VERSION, Operation, Record
from hilt.manifest.templates import expand

MAX_BYTES = 1_000_000
MAX_DEPTH = 32

PathLike = str | os.PathLike[str]


class _Document(Record, frozen=True):
    version: int
    operations: list[dict[str, Any]]


class _Loader(yaml.CSafeLoader):
    """Refuses a key that is given twice, where PyYAML would keep the last."""

    def construct_document(self, node: yaml.Node) -> Any:
        pending, seen = [node], set()
        while pending:  # before construction, which mixes merged keys in with a mapping's own
            if (current := pending.pop()) in seen or isinstance(current, yaml.ScalarNode):
                continue
            seen.add(current)
            is_mapping, keys = isinstance(current, yaml.MappingNode), set()
            pending += [value for _, value in current.value] if is_mapping else current.value
            for key, _ in current.value if is_mapping else ():
                if str(key.value) in keys:
                    raise ManifestError(f"line {key.start_mark.line + 1}: the key {key.value} is given twice")
                keys.add(str(key.value))
        return super().construct_document(node)


def load_manifest(path: PathLike) -> tuple[Operation, ...]:
    """The operations in a YAML file, validated, with templates expanded."""
    return _load(path, faults)


def _load(path: PathLike, check: Callable[[Operation], Iterable[str]]) -> tuple[Operation, ...]:
    operations: dict[str, Operation] = {}
    place = os.fspath(path)
    try:
        folder = Path(path).absolute().parent
        for number, entry in enumerate(_read(Path(path)).operations, 1):
            name = entry.get("name")
            place = f"{path}: operation {name if isinstance(name, str) else number}"
            for fields in expand(entry, len(operations)):
                operation = _operation(fields, folder, check)
                if operations.setdefault(operation.name, operation) is not operation:
                    raise ManifestError(f"the name {operation.name} is used twice")
    except OSError as error:
        raise ManifestError(f"{place}: {error.strerror}") from None
    except RecursionError:
        raise ManifestError(f"{place}: a value or a variable contains itself") from None
    except (ManifestError, yaml.YAMLError, msgspec.ValidationError, ValueError) as error:
        raise ManifestError(f"{place}: {error}") from None
    return tuple(operations.values())


@functools.cache
def builtin_operations() -> tuple[Operation, ...]:
    """The tests hold these to the rules, which would otherwise add a tenth to every start."""
    manifests = sorted(Path(__file__).parent.glob("*.yaml"))
    return tuple(operation for manifest in manifests for operation in _load(manifest, lambda _: ()))


def _read(path: Path) -> _Document:
    if path.stat().st_size > MAX_BYTES:
        raise ManifestError(f"a manifest may be {MAX_BYTES} bytes at most")
    with path.open("rb") as file:
        _check_size(file)
        file.seek(0)
        document = yaml.load(file, _Loader)
    # Before the schema, whose complaints would mislead about a file of another version.
    if not isinstance(document, dict) or "version" not in document:
        raise ManifestError(f"a manifest is a mapping with `version: {VERSION}` and a list of `operations`")
    if isinstance(document["version"], int) and document["version"] != VERSION:
        raise ManifestError(f"it has version {document['version']}, and this hilt reads version {VERSION}")
    return msgspec.convert(document, _Document)


def _check_size(file: BinaryIO) -> None:
    """Before anything is built: deep nesting overflows libyaml's stack, and aliases can multiply without end."""
    total = 0
    sizes: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []
    for event in yaml.parse(file, yaml.CSafeLoader):
        total += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, total))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_collections.pop()
            sizes[anchor] = total - start
        if len(open_collections) > MAX_DEPTH or total > MAX_BYTES:
            raise ManifestError(f"with aliases written out, it may hold {MAX_BYTES} values, nested {MAX_DEPTH} deep")


def _operation(fields: dict[str, Any], folder: Path, check: Callable[[Operation], Iterable[str]]) -> Operation:
    operation = msgspec.convert(fields, Operation)
    for fault in check(operation):
        raise ManifestError(fault)
    kernel = operation.kernel
    key = "cubin" if kernel.cubin else "python"
    kernel = replace(kernel, **{key: os.path.join(folder, getattr(kernel, key))})  # noqa: PTH118 - 5x faster
    return replace(operation, kernel=kernel)
