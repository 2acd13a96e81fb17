"""Folders of binaries. The wheel, the cache and `hilt build --output` all have this format.

`KEY.json` describes a binary and names its image, which is stored under its own hash. The image is written first,
and each file whole or not at all, so that any number of builders and readers can share a folder.
"""

import os
import uuid
from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from hilt.cubins.binary import Binary, Parameter, digest
from hilt.errors import BuildError

SHIPPED = Path(__file__).absolute().parent / "shipped"


def cache_folder() -> Path:
    if folder := os.environ.get("HILT_CACHE_DIR"):
        return Path(folder)
    try:
        return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "hilt"
    except RuntimeError:  # a user with no home, as in some containers. Nothing can be read or written here
        return Path(os.devnull, "hilt")


def record_path(folder: Path, key: str) -> Path:
    return folder / f"{key}.json"


def find(folders: Iterable[Path], key: str) -> Binary | None:
    """The first binary with this key whose image is whole."""
    for folder in folders:
        try:
            stored_key, binary = msgspec.json.decode(record_path(folder, key).read_bytes(), type=tuple[str, Binary])
            image = folder / binary.path
            if stored_key == _seal(key, binary) and digest(image.read_bytes()) == binary.sha256:
                return replace(binary, path=str(image))
        except OSError, msgspec.DecodeError, ValueError:
            continue
    return None


def put(
    folder: Path,
    key: str,
    image: bytes,
    suffix: str,
    entry: str,
    parameters: tuple[Parameter, ...],
    block: tuple[int, ...],
    shared_memory: int,
) -> None:
    binary = Binary(digest(image)[:32] + suffix, digest(image), entry, parameters, block, shared_memory)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        write_whole(folder / binary.path, image)
        write_whole(record_path(folder, key), msgspec.json.encode((_seal(key, binary), binary)))
    except OSError as error:
        remedy = "; HILT_CACHE_DIR chooses another folder" * (folder == cache_folder())
        raise BuildError(f"cannot write {folder}: {error.strerror}{remedy}") from None


def _seal(key: str, binary: Binary) -> str:
    """Ties a record to its key and its contents: a wrong parameter size is as bad as a wrong image."""
    return digest(key.encode() + msgspec.json.encode(binary))


def write_whole(path: Path, data: bytes) -> None:
    scratch = path.with_name(f".{uuid.uuid4().hex}")
    try:
        scratch.write_bytes(data)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
