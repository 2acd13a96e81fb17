"""Shares D between a split product and the kernel that redoes what the split could not hold.

The split flags rows of A and columns of B. An element of D in a flagged row or column is written by the second kernel
alone, and any other by the first alone, so both may read a C that is D.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from hilt.kernels import ptx
from hilt.kernels.epilogue import column_bias, finish, only_scales, scalars


@gluon.aggregate
class Guard:
    flags: gl.tuple  # the manifest's argument of that name; null where there was no split
    a_batches: gl.tensor
    b_batches: gl.tensor
    m: gl.tensor
    n: gl.tensor  # with two columns for a complex one

    @gluon.jit
    def is_on(self) -> gl.tensor:
        return self.flags.any.to(gl.int64) != 0

    @gluon.jit
    def has_work(self) -> gl.tensor:
        """For the second kernel."""
        return gl.load(self.flags.any, self.is_on(), 1.0) != 0

    @gluon.jit
    def read(self, batch: gl.tensor, rows: gl.tensor, columns: gl.tensor) -> tuple[gl.tensor, gl.tensor]:
        in_rows = self.flags.rows + gl.minimum(batch, self.a_batches - 1).to(gl.int64) * self.m + rows
        in_columns = self.flags.columns + gl.minimum(batch, self.b_batches - 1).to(gl.int64) * self.n + columns
        return gl.load(in_rows, rows < self.m, 0.0), gl.load(in_columns, columns < self.n, 0.0)

    @gluon.jit
    def flagged(self, batch: gl.tensor, rows: gl.tensor, columns: gl.tensor) -> tuple[gl.tensor, gl.tensor]:
        row, column = self.read(batch, rows, columns)
        return row.to(gl.int32, bitcast=True) < 0, column.to(gl.int32, bitcast=True) < 0

    @gluon.jit
    def needs_tile(self, origin: gl.tuple, TILE_M: gl.constexpr, TILE_N: gl.constexpr) -> gl.tensor:
        """For the second kernel. Each warp asks for itself, and all get one answer."""
        needed = ~self.is_on()
        if self.is_on():
            lane = ptx.thread() & 31
            for first in gl.static_range(0, max(TILE_M, TILE_N), 32):
                rows, columns = origin[1] + first % TILE_M + lane, origin[2] + first % TILE_N + lane
                row, column = self.flagged(origin[0], rows, columns)
                needed |= row | column
        return ptx.any_in_warp(needed)


@gluon.aggregate
class Writer:
    """Takes parts of a tile through the epilogue, and straight from registers to D."""

    guard: Guard
    d: gl.tuple
    epilogue: gl.tuple
    alpha: gl.tuple
    beta: gl.tuple
    is_shared: gl.tensor  # whether anything is flagged
    UNIT: gl.constexpr  # the values in an element: 2 for a complex type

    @staticmethod
    @gluon.jit
    def start(guard: Guard, d: gl.tuple, epilogue: gl.tuple, UNIT: gl.constexpr) -> "Writer":
        alpha, beta = scalars(epilogue)
        return Writer(guard, d, epilogue, alpha, beta, guard.is_on() & guard.has_work(), UNIT)

    @gluon.jit
    def is_direct(self) -> gl.tensor:
        """Whether `write_direct` does all that `write` would. It is small enough to unroll."""
        return only_scales(self.epilogue, self.alpha, self.beta) & ~self.is_shared

    @gluon.jit
    def places(self, batch: gl.tensor, rows: gl.tensor, columns: gl.tensor) -> tuple[gl.tensor, gl.tensor]:
        starts = self.UNIT * (batch * self.d.batch_stride + rows * self.d.row_stride)
        inside = (rows < self.guard.m)[:, None] & (columns < self.guard.n)[None, :]
        return self.d.pointer + starts[:, None] + columns[None, :], inside

    @gluon.jit
    def write_direct(self, product: gl.tensor, batch: gl.tensor, rows: gl.tensor, columns: gl.tensor) -> None:
        pointers, inside = self.places(batch, rows, columns)
        gl.store(pointers, gl.fma(product, self.alpha[0], 0.0), inside)

    @gluon.jit
    def write(
        self, product: gl.tensor, batch: gl.tensor, rows: gl.tensor, columns: gl.tensor, FLAGGED: gl.constexpr
    ) -> None:
        """Where D is shared, writes only the flagged elements, or only the others."""
        m, n = self.guard.m, self.guard.n
        bias = column_bias(self.epilogue, columns, n, self.UNIT)
        result = finish(product, self.epilogue, self.alpha, self.beta, bias, batch, rows, columns, m, n, self.UNIT)
        pointers, inside = self.places(batch, rows, columns)
        if self.is_shared:
            row, column = self.guard.flagged(batch, rows, columns)
            gl.store(pointers, result, inside & ((row[:, None] | column[None, :]) == FLAGGED))
        else:  # apart, so that these stores are whole vectors
            gl.store(pointers, result, inside)
