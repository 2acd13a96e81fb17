"""The one timer of device work: replays of CUDA graphs, in alternating rounds."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping

from hilt.library import driver
from hilt.library.driver import Event, check, cuda

Work = Callable[[], object]

REST_SECONDS = 0.02  # under sustained load the card throttles by 10 to 20%
_ROTATION_BYTES = 200 * 10**6  # four times an H100's L2
_ROUND_MICROSECONDS = 2000


def sets_to_rotate(bytes_a_set: int) -> int:
    """How many sets of operands to take in turn, so that L2 does not hold them."""
    return _ROTATION_BYTES // bytes_a_set + 1


def laps_a_round(microseconds_a_lap: float) -> int:
    return max(1, int(_ROUND_MICROSECONDS / microseconds_a_lap))


@contextlib.contextmanager
def new_stream() -> Iterator[int]:
    stream = driver.new_stream()
    try:
        yield stream
    finally:
        cuda.cuStreamDestroy(stream)


@contextlib.contextmanager
def captured(work: Work, stream: int) -> Iterator[Work]:
    """A function that replays what `work` puts on `stream`."""
    mode = cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL
    with contextlib.ExitStack() as cleanup:
        check(cuda.cuStreamBeginCapture(stream, mode), "begin a capture")
        try:
            work()
        finally:
            ended = cuda.cuStreamEndCapture(stream)
        graph = check(ended, "end a capture")
        cleanup.callback(cuda.cuGraphDestroy, graph)
        executable = check(cuda.cuGraphInstantiate(graph, 0), "instantiate a graph")
        cleanup.callback(cuda.cuGraphExecDestroy, executable)
        yield lambda: check(cuda.cuGraphLaunch(executable, stream), "replay a graph")


def race(replays: Mapping[str, Work], stream: int, rounds: int, rest: float = REST_SECONDS) -> dict[str, list[float]]:
    """The microseconds that each replay took in each round, after one round that is not counted."""
    times: dict[str, list[float]] = {name: [] for name in replays}
    for pause in [0, *[rest] * rounds]:
        for name, replay in replays.items():
            time.sleep(pause)
            start = Event(stream, timed=True)
            replay()
            times[name].append(Event(stream, timed=True).microseconds_since(start))
    return {name: samples[1:] for name, samples in times.items()}
