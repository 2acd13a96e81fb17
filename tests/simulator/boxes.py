"""Checks the places that the planner gives the boxes of a `batched` or `deep` launch."""

import numpy as np

from hilt.manifest.vocabulary import TYPES
from hilt.manifest.words import PAIRING, PLACE, STRIDES


class Boxes:
    """Copies the first and the last box of each operand as the kernels do, with addresses for data."""

    def __init__(self, launch):
        self.launch, self.arguments = launch, launch.arguments

    def check(self, sizes):
        launch, tile = self.launch, self.launch.operation.tile
        words = ("box.batches", "box.rows", "box.columns", "box.depth")
        box = [launch.first(word, default=x) for word, x in zip(words, (1, *tile[:2], sizes[3]), strict=True)]
        if launch.operation.schedule == "batched":
            assert launch.grid[0] == np.prod([-(-size // x) for size, x in zip(sizes[:3], box, strict=False)])
        for corner in ([0] * 4, [max(size - 1, 0) // max(x, 1) * x for size, x in zip(sizes, box, strict=True)]):
            counts = [min(x, size - start) for x, size, start in zip(box, sizes, corner, strict=True)]
            memory = np.full(launch.operation.staging, -1, np.int64)
            for name, axes in (("a", (0, 1, 3)), ("b", (0, 3, 2)), ("d", (0, 1, 2))):
                if f"{name}.place.offset" in self.arguments:
                    self.copy(name, memory, [corner[axis] for axis in axes], [counts[axis] for axis in axes])

    def copy(self, name, memory, corner, counts):
        place = {field: self.arguments[f"{name}.place.{field}"] for field in PLACE}
        shifts = [0, *(self.launch.first(f"{name}.{field}", default=0) for field in PAIRING[:2])]
        size, steps = TYPES[self.launch.dtype(name)].size, [place[field] for field in PLACE[1:4]]
        strides = [size * self.launch.first(f"{name}.{field}", default=1) for field in STRIDES]
        corner, counts = ([x >> shift for x, shift in zip(xs, shifts, strict=True)] for xs in (corner, counts))
        source, outer = self.arguments[name] + np.dot(corner, strides), [place["outer"] >> i & 1 for i in range(3)]
        first, unit = place["offset"] + source % 16, size << shifts[2]
        run_bytes = unit + sum((counts[i] - 1) * steps[i] for i in range(3) if not outer[i])
        runs = np.arange(np.prod([counts[i] for i in range(3) if outer[i]], dtype=int))
        for inside, outside in zip(first + runs * place["pitch"], source + runs * place["stride"], strict=True):
            assert inside % 16 == outside % 16
            start, stop = inside - inside % 16, -(-(inside + run_bytes) // 16) * 16
            assert stop <= len(memory)
            assert (memory[start:stop] == -1).all(), "two runs share a vector"
            memory[start:stop] = outside - inside + np.arange(start, stop)
        places = np.indices(counts).reshape(3, -1).T
        assert (memory[first + places @ steps] == source + places @ strides).all()
        assert name != "d" or len(runs) * run_bytes == len(places) * unit, "a gap in D would be written"
