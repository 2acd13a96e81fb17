"""Reads alignment, aliasing and special scalars off a call's addresses and values."""

from typing import Any

from hilt.errors import ArgumentError
from hilt.handles.memory import as_words, check_apart, extent, meet
from hilt.handles.request import ROLES, USUAL_ROLES, Request, Situation
from hilt.handles.runner import Values
from hilt.manifest.vocabulary import TYPES
from hilt.planner.problem import BEST_ALIGNMENT, alignment_of

_ALIGNED = Situation().alignments


class SituationReader:
    def __init__(self, request: Request) -> None:
        self._arrays = request.arrays
        self._out = request.arrays.get("out")
        extents = {role: extent(array) for role, array in request.arrays.items()}
        # Of each array that has elements: its place among the roles, and the bytes that it spans from its address.
        self.extents = [(ROLES.index(role), low, high) for role, (low, high) in extents.items() if high]
        low, high = extents.pop("out", (0, 0))
        # For each input, the open interval of (its address - out's) in which the two may meet.
        self._reaches = [
            (ROLES.index(role), low - end, high - start) for role, (start, end) in extents.items() if end and high
        ]
        small = (role for role in ROLES[USUAL_ROLES:] if role in request.arrays)
        self._small = [(ROLES.index(role), TYPES[request.arrays[role].dtype].size) for role in small]
        self._host_alpha, self._host_beta = "alpha" not in request.arrays, "beta" not in request.arrays

    def read(self, values: Values) -> tuple[object, ...]:
        """The fields of a `Situation`. A plain tuple is equal to one, and takes a third of the time to make."""
        a, b, out, c, bias, alpha, beta = values[:USUAL_ROLES]
        for place, size in self._small:
            if values[place] % size:
                raise ArgumentError(f"{ROLES[place]} has elements that are not aligned to their {size} bytes")
        for place, _, _ in self.extents:
            if not values[place]:
                raise ArgumentError(f"{ROLES[place]} has no memory of its own: pass a plain, dense array")
        misaligned = (a | b | out | c | bias) % BEST_ALIGNMENT
        in_place = aliased = False
        for place, low, high in self._reaches:
            if low < values[place] - out < high:
                array = self._arrays[ROLES[place]]
                if place == 3 and c == out and array == self._out:
                    in_place = True
                elif self._out and meet(as_words(values[place], array), as_words(out, self._out)):
                    aliased = True
        return (
            tuple(map(alignment_of, values[:5])) if misaligned else _ALIGNED,
            self._host_alpha and alpha == 0,
            self._host_alpha and alpha == 1,
            self._host_beta and beta == 0,
            in_place,
            aliased,
        )


class PlanarReader(SituationReader):
    """Reads each plane of the inputs against each plane of `out`."""

    def read(self, values: Values) -> tuple[object, ...]:
        *addresses, alpha, beta = values
        planes = list(zip(*(at if isinstance(at, tuple) else (at, at) for at in addresses), strict=True))
        outs = [plane[2] for plane in planes]
        if self._out and self._out.planar:
            check_apart(*(as_words(out, self._out) for out in outs))
        found: list[Any] = [
            SituationReader.read(self, (a, b, out, c, bias, alpha, beta)) for a, b, _, c, bias in planes for out in outs
        ]
        readings = [Situation(*fields) for fields in found]
        alignments = tuple(map(min, *(reading.alignments for reading in readings), strict=True))
        # A planar C is copied before D is written, so being D makes no difference to it.
        in_place = readings[0].in_place and not (self._out and self._out.planar)
        return readings[0]._replace(
            alignments=alignments, in_place=in_place, aliased=any(reading.aliased for reading in readings)
        )
