"""Finds the manifests that installed packages and the environment add. It imports none of those packages."""

import contextlib
import os
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path
lazy from importlib.metadata import PathDistribution  # whose import and search take a tenth of hilt's start

from hilt.errors import ManifestError

GROUP = "hilt.manifests"
VARIABLE = "HILT_MANIFESTS"


def ambient_manifests() -> list[Path]:
    """An empty item of the variable does not stand for the current folder, as it would in PATH."""
    named = filter(None, os.environ.get(VARIABLE, "").split(os.pathsep))
    return [*_of_packages(), *map(Path, named)]


def _installation() -> list[str]:
    """`sys.path`, without the current folder that Python itself puts first."""
    folders = list(sys.path)
    with contextlib.suppress(OSError, IndexError):
        if not sys.flags.safe_path and os.path.samefile(folders[0] or ".", "."):  # noqa: PTH121
            del folders[0]
    return [folder for folder in dict.fromkeys(folders) if folder]


def _of_packages() -> Iterator[Path]:
    folders, seen = _installation(), set()
    for metadata in _metadata_with_group(folders):
        package = PathDistribution(metadata)
        for point in package.entry_points.select(group=GROUP) if package.name not in seen else ():
            module, _, file = (part.strip() for part in point.value.partition(":"))
            top, *inner = module.split(".")
            places = [place for root in _folders_of(top, folders) if (place := Path(root, *inner, file)).exists()]
            if not places:
                raise ManifestError(f"the package {package.name} lists the manifest {point.value}, which is missing")
            yield places[0]
        seen.add(package.name)


def _metadata_with_group(folders: list[str]) -> Iterator[Path]:
    for folder in folders:
        for name in sorted(_names_in(folder)):
            if name.endswith((".dist-info", ".egg-info")):
                with contextlib.suppress(OSError), open(f"{folder}/{name}/entry_points.txt", "rb") as file:  # noqa: PTH123
                    if GROUP.encode() in file.read():
                        yield Path(folder, name)


def _names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208
    except OSError:
        return []


def _folders_of(package: str, folders: list[str]) -> list[str]:
    """As the import system would find it, an editable install included."""
    for finder in sys.meta_path:
        if spec := finder.find_spec(package, folders if finder is PathFinder else None):
            return list(spec.submodule_search_locations or ())
    return []
