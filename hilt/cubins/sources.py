"""The files that a kernel is made of, found without running or compiling any."""

import ast
import codecs
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from hilt.cubins.binary import digest
from hilt.errors import BuildError

PACKAGES = Path(__file__).absolute().parents[2]
_DIRECTIVE = re.compile(rb"^[ \t]*#[ \t]*(?:include|define)\b.*", re.MULTILINE)
_QUOTED = re.compile(rb"""["<]([^"<>\0]{1,250})[">]""")


def hash_sources(path: Path) -> dict[str, str]:
    return {name: digest(source) for name, (_, source) in python_sources(path).items()}


def python_sources(path: Path) -> dict[str, tuple[Path, bytes]]:
    """By module: a file, and all that it imports from its own folder or from hilt."""
    modules: dict[str, tuple[Path, bytes]] = {}
    pending = [("", path)]
    while pending:
        name, file = pending.pop()
        if name in modules:
            continue
        modules[name] = (file, read_source(file))
        try:
            tree = ast.parse(modules[name][1], file)
        except (SyntaxError, ValueError) as error:
            raise BuildError(f"cannot read the kernel {file}: {error}") from None
        for module in _imports(tree, name, file):
            stem = (PACKAGES if module.split(".")[0] == "hilt" else path.parent).joinpath(*module.split("."))
            pending += [(module, found) for found in (stem.with_suffix(".py"), stem / "__init__.py") if found.is_file()]
    return modules


def read_source(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise BuildError(f"{file}: {error.strerror}") from None


def _imports(tree: ast.Module, name: str, file: Path) -> set[str]:
    """Every dotted name that the module's imports may load, parent packages included."""
    package = name.split(".") if file.stem == "__init__" else name.split(".")[:-1]
    paths: list[list[str]] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            paths += [alias.name.split(".") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            paths += [[*base, *filter(None, (node.module or "").split(".")), alias.name] for alias in node.names]
    # hilt's own __init__ files hold nothing that a kernel uses, and would tie its key to the whole package.
    return {".".join(path[:end]) for path in paths for end in range(3 if path[0] == "hilt" else 1, len(path) + 1)}


def hash_cuda_sources(path: Path, folders: Sequence[str], defines: Iterable[object]) -> dict[str, str]:
    """A file, and each header of the user's that it may include, even through a macro."""
    hashes: dict[str, str] = {}
    pending, seen = [path], {os.path.realpath(path)}
    lines = [str(value).encode() for value in defines]
    while pending:
        file = pending.pop()
        source = read_source(file)
        hashes[f"{len(hashes)} {file.name}"] = digest(source)
        lines += _DIRECTIVE.findall(source.removeprefix(codecs.BOM_UTF8))
        for name in _QUOTED.findall(b"\n".join(lines)):
            for folder in (str(file.parent), str(path.parent), *folders):
                header = Path(folder, os.fsdecode(name))
                if os.path.isfile(header) and (real := os.path.realpath(header)) not in seen:  # noqa: PTH113
                    pending.append(header)
                    seen.add(real)
        lines = []
    return hashes
