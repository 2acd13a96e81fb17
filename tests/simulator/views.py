"""Matrices in simulated memory that NumPy's strides cannot describe. Each is read or written whole."""

import numpy as np

from hilt.library.reference import numpy_type
from hilt.manifest.vocabulary import TYPES, integer_range
from hilt.manifest.words import PAIRING, STRIDES


class Scattered:
    """With elements narrower than a byte, or in blocks."""

    def __init__(self, simulator, pointer, dtype, shape, strides, blocks=((1, 0), (1, 0))):
        self.shape, self.dtype, self.name = shape, numpy_type(dtype), dtype
        self.bits, places = TYPES[dtype].bits, np.zeros(shape, np.int64)
        for index, stride, (block, inner) in zip(
            np.indices(shape, sparse=True), strides, [(1, 0), *blocks], strict=True
        ):
            places += index // block * stride + index % block * inner
        self.memory = simulator.block_at(pointer) if places.size else np.zeros(16, np.uint8)
        self.places = places * self.bits + (8 * (pointer - self.memory.ctypes.data) if places.size else 0)
        assert not places.size or 0 <= self.places.min() <= self.places.max() < 8 * self.memory.size
        if self.bits >= 8:
            self.memory, self.places = self.memory.view(self.dtype), self.places // self.bits

    def __getitem__(self, _):
        if self.bits >= 8:
            return self.memory[self.places]
        bits, sign = (
            self.memory[self.places >> 3] >> (self.places & 7) & (1 << self.bits) - 1,
            -integer_range(self.name)[0],
        )
        return ((bits ^ sign) - sign).astype(self.dtype)

    def __setitem__(self, _, values):
        if self.bits >= 8:
            self.memory[self.places] = values
            return
        self.memory[self.places >> 3] = 0  # the kernel writes whole bytes
        bits = (values.astype(np.int64) & (1 << self.bits) - 1) << (self.places & 7)
        np.bitwise_or.at(self.memory, self.places >> 3, bits.astype(np.uint8))


class Planes:
    """A real view of a complex matrix, to be read or written whole."""

    def __init__(self, launch, name, shape):
        self.shape, self.dtype, self.parts = shape, numpy_type(launch.dtype(name)), []
        given = {word.removeprefix(f"{name}."): value for word, value in launch.arguments.items() if word}
        if name == "c":
            given |= {"paired_columns": given["paired"], "imag": given["c"] + self.dtype.itemsize}
        down, across, conjugate = (given.get(field, 0) for field in PAIRING)
        stored_shape, strides = (shape[0], shape[1] >> down, shape[2] >> across), [given[field] for field in STRIDES]
        for row, column in np.ndindex(1 + down, 1 + across):
            pointer = given["imag" if row != column else name]
            stored = launch.simulator.view(pointer, launch.dtype(name), stored_shape, strides)
            negated = bool(conjugate and row != column) != bool(across and row > column)
            self.parts.append((np.s_[:, row :: 1 + down, column :: 1 + across], stored, negated))

    def __getitem__(self, _):
        if len(self.parts) == 1:
            return self.parts[0][1]
        values = np.empty(self.shape, self.dtype)
        for places, stored, negated in self.parts:
            values[places] = -stored if negated else stored
        return values

    def __setitem__(self, _, values):
        for places, stored, negated in self.parts:
            stored[...] = -values[places] if negated else values[places]
