"""Does work in a child process, and starts another whenever one hangs, crashes or gives up."""

import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from hilt.errors import HiltError

START_SECONDS = 300

# Given an item and a function with which to announce each step, it gives an outcome other than a string.
Work = Callable[[str, Callable[[str], object]], Any]


class Stopped(NamedTuple):
    """An outcome after which the process is not used again."""

    reason: str


def isolated(start: Callable[[], Work], items: Sequence[str], seconds: float) -> Iterator[tuple[str, list[str], Any]]:
    """Each item, the steps that it announced, and its outcome. `start` is pickled, and a step may take `seconds`."""
    pending, spawning = list(items), multiprocessing.get_context("spawn")  # CUDA does not survive a fork
    while pending:
        ours, theirs = spawning.Pipe(duplex=False)
        process = spawning.Process(target=_serve, args=(start, pending, theirs), daemon=True)
        process.start()
        theirs.close()
        try:
            if isinstance(outcome := _receive(ours, process, START_SECONDS), Stopped):
                raise HiltError(f"the process that runs the kernels could not start: {outcome.reason}")
            while pending and not isinstance(outcome, Stopped):
                steps = []
                while isinstance(outcome := _receive(ours, process, seconds), str):
                    steps.append(outcome)
                yield pending.pop(0), steps, outcome
        finally:
            process.kill()
            process.join()
            ours.close()


def _receive(connection: Connection, process: Any, seconds: float) -> Any:
    try:
        return connection.recv() if connection.poll(seconds) else Stopped(f"it did not end within {seconds:g} s")
    except EOFError:
        process.join(seconds)
        return Stopped(f"its process ended with status {process.exitcode}")


def _serve(start: Callable[[], Work], items: list[str], connection: Connection) -> None:
    work = start()
    connection.send(None)
    for item in items:
        connection.send(outcome := work(item, connection.send))
        if isinstance(outcome, Stopped):
            return
