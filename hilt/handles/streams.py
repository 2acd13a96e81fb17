"""Work on a stream that is not an array's own: ordering it, and keeping the array alive for it."""

import threading
import time
from typing import Any

from hilt.errors import ArgumentError
from hilt.library.driver import LEGACY_STREAM, Context, Event, beside_capture, is_capturing

_POLL_SECONDS = 0.005


def stream_number(stream: Any) -> int:
    """The driver's handle for an int, a `CUstream`, or a framework's stream."""
    if hasattr(stream, "__cuda_stream__"):
        offered = stream.__cuda_stream__
        stream = (offered() if callable(offered) else offered)[1]
    elif type(stream).__name__ in ("CUstream", "cudaStream_t"):
        stream = int(stream)
    number = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    # 1 and 2 name the two default streams. Any other handle is an address, and the driver would crash on a small one.
    if type(number) is not int or not (0 <= number <= 2 or 4096 <= number < 2**64):
        raise ArgumentError(f"stream is {stream!r}: pass a stream's handle, a CUstream, or a PyTorch or CuPy stream")
    return LEGACY_STREAM if number == 1 else number


def follow(stream: int, earlier: int) -> None:
    """Makes later work on `stream` wait for the work now on `earlier`."""
    # Within a capture the caller orders the streams; across its edge they cannot be ordered.
    if (stream > 1 or earlier > 1) and stream != earlier and not (is_capturing(stream) or _may_capture(earlier)):
        Event(earlier).hold_back(stream)


def _may_capture(stream: int) -> bool:
    return stream > 1 and is_capturing(stream)


class Keeper:
    """Holds objects until the work that uses them has ended. Its thread lives only while it holds some."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._held: list[tuple[Context, Event, object]] = []
        self._watching = False

    def keep(self, context: Context, stream: int, objects: object) -> None:
        """Until the work now on `stream` ends."""
        entry = (context, Event(stream), objects)
        with self._lock:
            self._held.append(entry)
            if not self._watching:
                self._watching = True
                threading.Thread(target=self._watch, name="hilt-keeper", daemon=True).start()

    def release_finished(self) -> None:
        with self._lock:
            entries = self._held  # its objects are let go on return, so that no finaliser runs under the lock
            self._held = [entry for entry in entries if _is_pending(*entry[:2])]

    def drain(self) -> None:
        """For when memory is short: waits until all that is held can go."""
        with self._lock:
            events = [entry[:2] for entry in self._held]
        for context, event in events:
            with context, beside_capture():
                event.synchronize()
        self.release_finished()

    def _watch(self) -> None:
        while True:
            time.sleep(_POLL_SECONDS)
            self.release_finished()
            with self._lock:
                self._watching = bool(self._held)
                if not self._watching:
                    return


def _is_pending(context: Context, event: Event) -> bool:
    with context, beside_capture():
        return event.is_pending()


KEEPER = Keeper()
