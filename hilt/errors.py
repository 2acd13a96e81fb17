"""Every error that hilt raises."""

import difflib
from collections.abc import Iterable


class HiltError(Exception):
    """The base of every error."""


class ArgumentError(HiltError, ValueError):
    """A call asked for something that has no meaning, or that no operation can do."""


class ManifestError(HiltError):
    """A manifest cannot be read, or describes an operation wrongly."""


class BuildError(HiltError):
    """A kernel's binary is missing, damaged, or cannot be compiled."""


class DeviceError(HiltError):
    """There is no usable GPU, or the CUDA driver refused a call."""


class OutOfMemoryError(DeviceError, MemoryError):
    """The device has too little free memory."""


class HiltWarning(UserWarning):
    """The result is right, but was reached more slowly than the caller may expect."""


def suggestion(word: object, known: Iterable[str]) -> str:
    """The end of a message about an unknown word: all the known ones if they are few, and the nearest."""
    words = list(known)
    nearest = difflib.get_close_matches(str(word), words, n=1) if len(words) > 1 else []
    listed = f"; use one of {', '.join(words)}" * (0 < len(words) <= (8 if nearest else 30))
    return listed + (f"; did you mean {nearest[0]}?" if nearest else "")
