"""Adds the sums of the blocks that split a tile's K, through each other's shared memory, and writes the tile.

The blocks lie along z and form a cluster. A cluster starts whole, so this cannot deadlock.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from hilt.kernels import ptx
from hilt.kernels.scaling import is_scaled, is_usual, write_tile

PASS_COLUMNS = gl.constexpr(32)
PASS_LAYOUT = gl.constexpr(gl.BlockedLayout([1, 2], [2, 16], [8, 1], [1, 0]))


@gluon.jit
def own_steps(steps: gl.tensor) -> tuple[gl.tensor, gl.tensor]:
    """The first of this block's share, and the end."""
    piece, pieces = gl.program_id(2), gl.num_programs(2)
    return steps * piece // pieces, steps * (piece + 1) // pieces


@gluon.jit
def leave() -> None:
    """A block must outlive the reads of its memory."""
    if gl.num_programs(2) > 1:
        ptx.cluster_sync()


@gluon.jit
def over_blocks(places: gl.tensor, stored: gl.constexpr, dtype: gl.constexpr, AT_ONCE: gl.constexpr = 4) -> gl.tensor:
    """The sum in `dtype` of what each block has at these places, after `ptx.meet_cluster`. s32 is stored as f32."""
    pieces = gl.num_programs(2)
    total = ptx.load_from_block(places, 0, True, stored).to(dtype, bitcast=dtype == gl.int32)
    if pieces == 2:
        total += ptx.load_from_block(places, 1, True, stored).to(dtype, bitcast=dtype == gl.int32)
    else:
        for group in range(1, pieces, AT_ONCE):  # so many loads are in flight
            for other in gl.static_range(AT_ONCE):
                part = ptx.load_from_block(places, group + other, group + other < pieces, stored)
                total += part.to(dtype, bitcast=dtype == gl.int32)
    return total


@gluon.aggregate
class Sums:
    """A block's own, of 32 bits. Pairs of columns lie along D's contiguous axis, padded against bank conflicts."""

    memory: gl.tensor
    d: gl.tuple
    TILE_M: gl.constexpr
    TILE_N: gl.constexpr

    @gluon.jit
    def by_columns(self) -> gl.tensor:
        return (self.d.row_stride == 1) | (self.d.columns == 1)

    @gluon.jit
    def offset(self, row: gl.tensor, column: gl.tensor) -> gl.tensor:
        """In bytes."""
        down = gl.where(self.by_columns(), 1, self.TILE_N // 2 + 4)
        across = gl.where(self.by_columns(), self.TILE_M + 4, 1)
        return 8 * down * row + (8 * across * (column >> 1) + 4 * (column & 1))

    @gluon.jit
    def places(self, rows: gl.tensor, columns: gl.tensor) -> gl.tensor:
        return self.memory + self.offset(rows[:, None], columns[None, :])

    @gluon.jit
    def put(self, strip: gl.tensor) -> None:
        rows = gl.arange(0, strip.shape[0], gl.SliceLayout(1, strip.type.layout))
        ptx.store_shared(self.places(rows, gl.arange(0, self.TILE_N, gl.SliceLayout(0, strip.type.layout))), strip)

    @gluon.jit
    def write(self, epilogue: gl.tuple, corner: gl.tuple, dtype: gl.constexpr) -> None:
        """By eight warps, after `ptx.meet_cluster`. The blocks take passes in turn, and add in `dtype`."""
        # Apart, or all that the whole epilogue works out ahead of its loop would be paid for in the usual case.
        if is_scaled(epilogue.type) and is_usual(epilogue, self.d.type_code, dtype == gl.int32):
            self.write_passes(epilogue, corner, dtype, True)
        else:
            self.write_passes(epilogue, corner, dtype, False)

    @gluon.jit
    def write_passes(self, epilogue: gl.tuple, corner: gl.tuple, dtype: gl.constexpr, USUAL: gl.constexpr) -> None:
        CROWDED: gl.constexpr = self.TILE_M > 64 or (is_scaled(epilogue.type) and not USUAL)  # for registers
        ROWS: gl.constexpr = 32 if CROWDED else 64
        DOWN: gl.constexpr = self.TILE_M // ROWS
        (batch, top, left), pieces = corner, gl.num_programs(2)
        # A thread has two columns in every sixteenth row. Which those are depends on D's layout, so it adds them here.
        lane, line, by_columns = ptx.thread() & 15, ptx.thread() >> 4, self.by_columns()
        own = gl.arange(0, ROWS, gl.SliceLayout(1, PASS_LAYOUT)) & -16
        pair = (gl.arange(0, PASS_COLUMNS, gl.SliceLayout(0, PASS_LAYOUT)) & 1) + 2 * gl.where(by_columns, line, lane)
        n = self.d.columns.to(gl.int32)
        width = gl.minimum(n - left, self.TILE_N)
        for turn in range(gl.program_id(2), DOWN * gl.cdiv(width, PASS_COLUMNS), pieces):
            # Hidden, or every address in every block would be kept.
            rows = own + ptx.hidden(turn % DOWN * ROWS + gl.where(by_columns, lane, line))
            columns = turn // DOWN * PASS_COLUMNS + pair
            total = over_blocks(self.places(rows, columns), gl.float32, dtype)
            total = total.to(gl.float32 if dtype == gl.float64 else dtype)
            write_tile(total, epilogue, self.d, batch, top + rows, gl.where(columns < width, left + columns, n), USUAL)
