"""Files of measurements in the user's cache: readable JSON with a version, one for each kind and device."""

import contextlib
import os
import re
import sqlite3
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from hilt.cubins.store import cache_folder
from hilt.errors import HiltError, HiltWarning
from hilt.library.device import Device

VERSION = 1
MAX_BYTES = 2**26
_LOCK_SECONDS = 60


class _Header(Struct):
    version: int


class _File[Entry](Struct, forbid_unknown_fields=True):
    version: int
    device: str
    entries: dict[str, Entry]


class Records[Entry]:
    def __init__(self, path: Path, kind: type[Entry]) -> None:
        self.path, self._kind = path, kind

    @classmethod
    def in_cache(cls, folder: str, device: Device, kind: type[Entry]) -> Records[Entry]:
        name = re.sub(r"\W+", "-", f"{device.name} {device.multiprocessors} SM")
        return cls(cache_folder() / folder / f"{name}.json", kind)

    def read(self) -> dict[str, Entry]:
        """A file that cannot be used counts as empty, with a warning."""
        try:
            return self._read()
        except (OSError, ValueError, RecursionError) as fault:
            warnings.warn(f"{self.path} is ignored: {fault}", HiltWarning, stacklevel=2)
            return {}

    def _read(self) -> dict[str, Entry]:
        if not self.path.exists():
            return {}
        if self.path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it has more than {MAX_BYTES} bytes")
        text = self.path.read_text(encoding="utf-8-sig")
        if (version := msgspec.json.decode(text, type=_Header).version) != VERSION:
            raise ValueError(f"it has version {version}, and this hilt reads version {VERSION}")
        schema: Any = _File
        entries: dict[str, Entry] = msgspec.json.decode(text, type=schema[self._kind]).entries
        return entries

    def update(self, device: Device, entries: Mapping[str, Entry]) -> None:
        """Keeps the other entries, even those that another process has just added. An unusable file is set aside."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self._locked():
                try:
                    merged = self._read() | dict(entries)
                except ValueError, RecursionError:
                    self.path.replace(self.path.with_suffix(".ignored"))
                    merged = dict(entries)
                self.write(device, merged)
        except (OSError, sqlite3.Error) as fault:
            raise HiltError(f"cannot write {self.path}: {fault}; HILT_CACHE_DIR chooses another folder") from None

    def write(self, device: Device, entries: Mapping[str, Entry]) -> None:
        """Atomically, with an entry to a line."""
        encode = msgspec.json.encode
        lines = [
            b"  " + encode(key) + b": " + msgspec.json.format(encode(entries[key]), indent=0) for key in sorted(entries)
        ]
        header = b'{"version": %d, "device": %s, "entries": {\n' % (VERSION, encode(device.name))
        with tempfile.TemporaryDirectory(dir=self.path.parent) as folder:
            (draft := Path(folder, "draft")).write_bytes(header + b",\n".join(lines) + b"\n}}\n")
            os.replace(draft, self.path)  # noqa: PTH105

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """SQLite's is the standard library's one lock between processes that works on every system."""
        with contextlib.closing(sqlite3.connect(self.path.with_suffix(".lock"), timeout=_LOCK_SECONDS)) as lock:
            lock.execute("BEGIN EXCLUSIVE")
            yield
