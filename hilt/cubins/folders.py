"""Writes a built folder: a store, a manifest that points into it, and the Python files that calls still need.

Its entries are whole, and name their records directly. So it depends on no source, compiler or key of a later hilt.
"""

from collections.abc import Sequence
from pathlib import Path

import msgspec
import yaml
from msgspec.structs import replace

from hilt.cubins import store
from hilt.cubins.binary import digest
from hilt.cubins.builder import Builder
from hilt.cubins.sources import python_sources
from hilt.errors import BuildError
from hilt.manifest.documents import MAX_BYTES
from hilt.manifest.loader import Manifest
from hilt.manifest.paths import BUILT, with_paths
from hilt.manifest.schema import VERSION, Contents, Kernel, Operation, OwnActivation

_HEADING = b"# Made by `hilt build`, which replaces it.\n"


def check_folder(folder: Path) -> None:
    """That nothing of the user's would be written over."""
    if (folder / BUILT).is_file() and _HEADING.strip() not in (folder / BUILT).read_bytes()[:100]:
        raise BuildError(f"{folder / BUILT} was not made by `hilt build`: move it, or choose another folder")


def write_folder(folder: Path, manifest: Manifest, builder: Builder, capabilities: Sequence[int]) -> None:
    try:
        check_folder(folder)
        folder.mkdir(parents=True, exist_ok=True)
        entries = [msgspec.to_builtins(_stored(folder, x, builder, capabilities)) for x in manifest.operations]
        activations = [
            OwnActivation(name, _copied(folder, function.python), function.entry, ())
            for name, function in manifest.activations.items()
        ]
        contents = msgspec.json.decode(msgspec.json.encode(Contents(VERSION, (*entries,), (*activations,))))
        text = _HEADING + yaml.safe_dump(contents, sort_keys=False, default_flow_style=None, width=120).encode()
        if len(text) > MAX_BYTES:
            raise BuildError(f"its manifest would pass {MAX_BYTES} bytes: build fewer operations into each folder")
        store.write_whole(folder / BUILT, text)
    except OSError as error:
        raise BuildError(f"cannot write {folder}: {error}") from None


def _stored(folder: Path, operation: Operation, builder: Builder, capabilities: Sequence[int]) -> Operation:
    records = {}
    for architecture in builder.architectures(operation, *capabilities):
        binary = builder.binary(operation, architecture)
        own = ((), (), 0) if operation.launch.block else (binary.parameters, binary.block, binary.shared_memory)
        key = digest(msgspec.json.encode((binary.sha256, binary.entry, own)))[:32]
        store.put(folder, key, binary.read(), ".ptx" if "compute" in architecture else ".cubin", binary.entry, *own)
        records[architecture] = store.record_path(folder, key).name
    moved = with_paths(replace(operation, kernel=Kernel()), lambda path: _copied(folder, path))
    return replace(moved, kernel=Kernel(built=records, warps=operation.kernel.warps), architectures=tuple(records))


def _copied(folder: Path, file: str) -> str:
    """With the neighbours that it imports, under a name that stands for their contents."""
    path = Path(file)
    modules = (module for name, module in sorted(python_sources(path).items()) if name.split(".")[0] != "hilt")
    files = {source.relative_to(path.parent).as_posix(): text for source, text in modules}
    home = digest(msgspec.json.encode(files))[:32]
    for name, text in files.items():
        (folder / home / name).parent.mkdir(parents=True, exist_ok=True)
        store.write_whole(folder / home / name, text)
    return f"{home}/{path.name}"
