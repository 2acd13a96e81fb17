"""Cuts K in the tiles of a `stream-k` operation's last wave, so that clusters which would be idle can help."""

import math

from msgspec import Struct

from hilt.planner.problem import Cut


class Wave(Struct, frozen=True):
    """Rectangles of tiles that do not fill the device. Times are in microseconds."""

    before: int  # rectangles in the full waves
    rectangles: int
    clusters: int
    steps: int  # of K in each
    step: float
    merge: float  # to write the sums of one piece, or to read them

    def time(self, cut: Cut) -> float:
        turns = -(-(cut.pieces - 1) * self.rectangles // cut.helpers)
        tails = turns * (cut.tail * self.step + self.merge) - self.merge
        heads = -(-self.rectangles // self.clusters) * cut.head * self.step
        longest = heads + tails if self.rectangles + cut.helpers > self.clusters else max(heads, tails)
        return longest + cut.pieces * self.merge

    def best_cut(self) -> Cut | None:
        most = min(self.clusters // self.rectangles, round(math.sqrt(self.steps * self.step / self.merge)))
        cuts = [cut for pieces in ((most,) if most > 2 else (2, 3, 4)) if (cut := self._cut(pieces))]
        return min(cuts, key=self.time, default=None)

    def _cut(self, pieces: int) -> Cut | None:
        """A head takes as long as all of one helper's tails."""
        idle = self.clusters - self.rectangles
        turns = -(-(pieces - 1) * self.rectangles // idle)
        share = (self.steps - (turns - 1) * self.merge / self.step) / (turns + pieces - 1)
        tail = math.ceil(share) if turns == 1 else math.floor(share)
        if not 0 < tail < self.steps:
            return None
        pieces = min(pieces, -(-self.steps // tail))
        helpers = min(idle, (pieces - 1) * self.rectangles)
        return Cut(self.before, pieces, self.steps - (pieces - 1) * tail, tail, helpers)


def even_cut(rectangles: int, clusters: int, steps: int, pieces: int) -> Cut | None:
    """Of every rectangle, into so many pieces if it has the steps."""
    pieces = min(pieces, steps)
    if pieces < 2:
        return None
    tail = steps // pieces
    return Cut(0, pieces, steps - (pieces - 1) * tail, tail, min(clusters, (pieces - 1) * rectangles))
