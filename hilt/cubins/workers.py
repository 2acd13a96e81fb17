"""Runs the compiler's processes, as many at once as there are cores."""

import contextlib
import importlib.metadata
import os
import queue
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec

from hilt.cubins.jobs import TRITON_VERSION, Job
from hilt.cubins.sources import PACKAGES
from hilt.errors import BuildError


def installed_version(package: str) -> str | None:
    return next((found.version for found in importlib.metadata.distributions(name=package)), None)


def compile_all(files: Sequence[str], jobs: dict[str, Job], folder: Path, done: Callable[[str], None]) -> None:
    """Into `folder`. `files` are the kernels' and any activation's, and `jobs` is keyed by operation name."""
    (name, first), installed = next(iter(jobs.items())), installed_version("triton") or "none"
    if installed != first.triton:
        raise BuildError(
            f"{name} has no binary, or one that is out of date or damaged. Compiling it needs Triton {TRITON_VERSION},"
            f" and {installed} is installed: install that, use a folder from `hilt build --output`, or reinstall hilt"
            " if this is a built-in"
        )
    command = [sys.executable, "-P", "-m", "hilt.cubins.compiler", str(folder), *files]
    pending: queue.SimpleQueue[tuple[str, Job]] = queue.SimpleQueue()
    for item in jobs.items():
        pending.put(item)
    count = min(len(jobs), os.process_cpu_count() or 1)
    with ThreadPoolExecutor(count) as threads:
        for worker in [threads.submit(_work, command, pending, done) for _ in range(count)]:
            worker.result()


def _work(command: list[str], pending: queue.SimpleQueue[tuple[str, Job]], done: Callable[[str], None]) -> None:
    # Triton reads dozens of settings from the environment, and none is part of a binary's key.
    environment = {name: value for name, value in os.environ.items() if not _steers_triton(name)}
    environment["PYTHONPATH"] = os.pathsep.join([str(PACKAGES), *filter(None, sys.path)])
    with tempfile.TemporaryDirectory() as scratch, Path(scratch, "log").open("w+b") as log:
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, env=environment, bufsize=0) as process:
            assert process.stdin and process.stdout  # noqa: PT018
            with contextlib.suppress(queue.Empty):
                while True:
                    name, job = pending.get_nowait()
                    with contextlib.suppress(BrokenPipeError):
                        process.stdin.write(msgspec.json.encode(job) + b"\n")
                    answer = process.stdout.readline()
                    fault = msgspec.json.decode(answer) if answer else "the compiler stopped"
                    if fault:
                        log.seek(0)
                        printed = log.read()[:2000].decode(errors="replace")
                        raise BuildError(f"cannot compile {name} for {job.architecture}: {fault}\n{printed}".strip())
                    done(name)


def _steers_triton(name: str) -> bool:
    return name.startswith(("TRITON_", "MLIR_", "LLVM_", "NVPTX_", "PTXAS_", "DISABLE_")) or name == "USE_IR_LOC"
