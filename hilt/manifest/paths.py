"""Where a manifest lies, and the files that its entries name."""

import os
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from hilt.errors import ManifestError
from hilt.manifest.schema import Argument, Function, Operation

BUILT = "built.yaml"  # the manifest of a built folder

PathLike = str | os.PathLike[str]


def manifest_file(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in os.fspath(path):
        raise ManifestError(f"a manifest is given as {path!r}, which is not a path")
    return Path(path, BUILT) if os.path.isdir(path) else Path(path)  # noqa: PTH112 - which never raises


def with_paths(operation: Operation, moved: Callable[[str], str]) -> Operation:
    """With each of its paths changed."""

    def function(given: Function | None) -> Function | None:
        return given and replace(given, python=moved(given.python))

    def argument(given: Argument) -> Argument:
        return given if isinstance(given, str) else replace(given, function=function(given.function))

    kernel = operation.kernel
    kernel = replace(
        kernel,
        cubin=kernel.cubin and moved(kernel.cubin),
        cuda=kernel.cuda and moved(kernel.cuda),
        python=kernel.python and moved(kernel.python),
        built={name: moved(path) for name, path in kernel.built.items()},
        include=tuple(map(moved, kernel.include)),
        activation=function(kernel.activation),
    )
    return replace(operation, kernel=kernel, arguments=tuple(map(argument, operation.arguments)))
