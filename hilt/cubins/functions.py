"""Runs the Python files that a manifest names, once something needs what they compute."""

import functools
import importlib.machinery
import importlib.util
import struct
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from hilt.cubins.binary import Filled, digest
from hilt.cubins.sources import python_sources, read_source
from hilt.errors import BuildError, suggestion
from hilt.manifest.schema import Function, Operation
from hilt.manifest.words import WORDS

_IMPORTING = threading.RLock()


def run_file(path: Path) -> ModuleType:
    """From its source, since Python trusts old bytecode if the source kept its size and second."""
    loader = importlib.machinery.SourceFileLoader(f"hilt_file_{digest(bytes(path))[:16]}", str(path))
    spec = importlib.util.spec_from_loader(loader.name, loader)  # type: ignore[arg-type]  # its stub wants load_module
    assert spec
    module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
    exec(loader.source_to_code(read_source(path), str(path)), vars(module))
    return module


def load_function(function: Function) -> Callable[..., Any]:
    """Whatever it raises becomes a `BuildError`."""
    path = Path(function.python)
    names = vars(_module(path, tuple((name, *file) for name, file in python_sources(path).items())))
    if not callable(found := names.get(function.entry)):
        others = [name for name, value in names.items() if callable(value)]
        raise BuildError(f"{path} has no function named {function.entry}{suggestion(function.entry, others)}")

    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            return found(*arguments, **keywords)
        except Exception as error:
            raise _failure(path, error) from error

    return call


@functools.lru_cache(64)
def _module(path: Path, sources: tuple[tuple[str, Path, bytes], ...]) -> ModuleType:
    """It may import its neighbours, which then neither stay imported nor meet others of the same name."""
    neighbours = [name for name, _, _ in sources if name and name.split(".")[0] != "hilt"]
    with _IMPORTING:
        others = {name: sys.modules.pop(name) for name in neighbours if name in sys.modules}
        sys.path.insert(0, str(path.parent))
        try:
            return run_file(path)
        except Exception as error:
            raise _failure(path, error) from error
        finally:
            sys.path.remove(str(path.parent))
            for name in neighbours:
                sys.modules.pop(name, None)
            sys.modules.update(others)


def _failure(path: Path, error: Exception) -> BuildError:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    reason = error if isinstance(error, BuildError) else f"{type(error).__name__}: {error}"
    return BuildError(f"{path}: " + (f"line {lines[-1]}: " if lines else "") + str(reason))


def filler(operation: Operation, filled: Filled, words: memoryview, arguments: memoryview) -> Callable[[], None]:
    """What reads the words from their buffer, calls the function if any has changed, and puts its bytes in place."""
    function, target = load_function(filled.function), arguments[filled.offset : filled.offset + filled.size]
    codes = {"scalar": {4: "f", 8: "d"}, "map": {128: "128s"}}
    names, layout, end, last = [], "<", 0, None
    for word, offset, size in filled.parameters:
        names.append(str(word).replace(".", "_"))
        layout, end = layout + "x" * (offset - end) + codes.get(WORDS[str(word)], {4: "i", 8: "q"})[size], offset + size
    unpack = struct.Struct(layout).unpack_from

    def fill() -> None:
        nonlocal last
        if words == last:
            return
        last, made = None, function(**dict(zip(names, unpack(words), strict=True)))
        try:
            target[:] = memoryview(made).tobytes()
        except (TypeError, ValueError) as error:
            gave = f"a {type(made).__name__}" if isinstance(error, TypeError) else f"{memoryview(made).nbytes} bytes"
            message = f"{filled.function.entry} gave {gave}, and the kernel's parameter has {filled.size} bytes"
            raise BuildError(f"{operation.name}: {message}") from None
        last = words.tobytes()

    return fill
