"""The built-in operations. The build keeps them expanded, since their YAML would take a quarter of hilt's start."""

import contextlib
import functools
import hashlib
from pathlib import Path

import msgspec
lazy import yaml

from hilt.manifest.paths import with_paths
from hilt.manifest.schema import Operation
lazy from hilt.manifest.templates import expand

_FOLDER = Path(__file__).absolute().parent
EXPANDED = _FOLDER / "expanded.jsonl"


@functools.cache
def builtin_operations() -> tuple[Operation, ...]:
    """The tests hold these to the limits and the rules."""
    located, operations = functools.cache(lambda name: str(_FOLDER / name)), None
    with contextlib.suppress(OSError, ValueError, msgspec.DecodeError):
        seal, _, text = EXPANDED.read_bytes().partition(b"\n")
        operations = msgspec.json.decode(text, type=list[Operation]) if seal == _seal(text) else None
    return tuple(with_paths(operation, located) for operation in operations or _from_yaml())


def write_expanded() -> None:
    text = msgspec.json.encode(_from_yaml())
    EXPANDED.write_bytes(_seal(text) + b"\n" + text)


def _seal(text: bytes) -> bytes:
    """So that it is used only while it is whole, and made of the present files."""
    files = [*sorted(_FOLDER.glob("*.yaml")), _FOLDER / "schema.py", _FOLDER / "templates.py"]
    return b'"%s"' % hashlib.sha256(b"".join([text, *(file.read_bytes() for file in files)])).hexdigest().encode()


def _from_yaml() -> list[Operation]:
    documents = (yaml.load(file.read_bytes(), yaml.CSafeLoader) for file in sorted(_FOLDER.glob("*.yaml")))
    entries = (entry for document in documents for entry in document["operations"])
    return [msgspec.convert(fields, Operation) for entry in entries for fields in expand(entry)]
