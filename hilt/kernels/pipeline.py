"""Pieces of a persistent, warp-specialised kernel: the order of tiles, and the producer."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from hilt.kernels import ptx
from hilt.kernels.guard import Guard
from hilt.kernels.ring import Ring, Stages

# Tiles are visited in bands of this width. A wave of them is then near square, which shares the most in L2.
BAND_WIDTH = gl.constexpr(2048)
# When K is short, a band widens while it spans at most this many elements of an input, so D is written in long runs.
BAND_ELEMENTS = gl.constexpr(2**21)


@gluon.jit
def moved_inside(top: gl.tensor, left: gl.tensor, edge: gl.tuple | None) -> tuple[gl.tensor, gl.tensor]:
    """`edge` is the manifest's argument of that name."""
    if edge is not None:
        top, left = gl.minimum(top, edge.last_row), gl.minimum(left, edge.last_column)
    return top, left


@gluon.aggregate
class Tiles:
    """The `persistent` schedule. A cluster takes a rectangle of tiles at a time, one for each block.

    The launch gives the cluster's shape, so that one binary serves them all: one block, or a pair along either axis.

    Under `stream-k`, rectangles from `cut.whole` on keep only a head of K, and their tails
    follow as further units of work, which the last `cut.helpers` clusters take in turn. All heads start at one k, and
    so do the tails, so that neighbours still meet in L2.
    """

    m: gl.tensor
    n: gl.tensor
    k: gl.tensor
    cut: gl.tuple  # the manifest's argument of that name
    edge: gl.base_value  # likewise, or None
    TILE_M: gl.constexpr
    TILE_N: gl.constexpr

    @gluon.jit
    def extent(self) -> tuple[gl.tensor, gl.tensor]:
        tall, wide = ptx.pairing()
        return (gl.cdiv(self.m, self.TILE_M) + tall) >> tall, (gl.cdiv(self.n, self.TILE_N) + wide) >> wide

    @gluon.jit
    def share(self) -> tuple[gl.tensor, gl.tensor, gl.tensor]:
        """This cluster's rectangles, as the start, stop and step of a range."""
        tall, _ = ptx.pairing()
        return gl.program_id(0) >> tall, self.cut.rectangles, gl.num_programs(0) >> tall

    @gluon.jit
    def units(self) -> tuple[gl.tensor, gl.tensor]:
        """This cluster's first unit of work, and the number that ends them all."""
        return self.or_first_tail(self.share()[0]), self.cut.units

    @gluon.jit
    def after(self, unit: gl.tensor) -> gl.tensor:
        _, count, stride = self.share()
        return gl.where(unit < count, self.or_first_tail(unit + stride), unit + self.cut.helpers)

    @gluon.jit
    def or_first_tail(self, unit: gl.tensor) -> gl.tensor:
        own, count, clusters = self.share()
        helper = own - (clusters - self.cut.helpers)
        return gl.where(unit < count, unit, gl.where(helper < 0, 2**31 - 1, count + helper))

    @gluon.jit
    def work(self, unit: gl.tensor) -> gl.tuple:
        """Its rectangle, which piece of that it is, and how much of K lies before it and in it."""
        index, piece, start, depth = unit, gl.to_tensor(0), gl.to_tensor(0), self.k
        if unit >= self.cut.whole:
            cut = self.cut
            rectangles = cut.rectangles - cut.whole
            piece = (unit - cut.whole) // rectangles
            index = unit - piece * rectangles
            start = gl.where(piece == 0, 0, cut.head + (piece - 1) * cut.tail)
            depth = gl.minimum(gl.where(piece == 0, cut.head, cut.tail), self.k - start)
        return index, piece, start, depth

    @gluon.jit
    def place(self) -> tuple[gl.tensor, gl.tensor]:
        """This block's row and column in its cluster."""
        tall, wide = ptx.pairing()
        return gl.program_id(0) & tall, gl.program_id(1) & wide

    @gluon.jit
    def origin(self, index: gl.tensor) -> tuple[gl.tensor, gl.tensor, gl.tensor]:
        """The batch, first row and first column of this block's tile, which may lie outside D.

        Neighbouring clusters should share the input that is not multicast. So they go along a row of a band of
        columns, unless the pair is side by side, when rows and columns change places.
        """
        down, across = self.extent()
        tall, wide = ptx.pairing()
        batch = index // (down * across)
        index -= batch * down * across
        lines, length = gl.where(wide == 1, across, down), gl.where(wide == 1, down, across)
        full = gl.maximum(BAND_WIDTH, BAND_ELEMENTS // self.k)
        full = gl.minimum(gl.where(wide == 1, full // self.TILE_M, full // self.TILE_N), length)
        band = index // (full * lines)
        index -= band * full * lines
        width = gl.minimum(length - band * full, full)
        line = index // width
        along = band * full + index - line * width
        if band % 2 == 1:  # turn back, to meet what is still in L2
            line = lines - 1 - line
        row, column = gl.where(wide == 1, along, line), gl.where(wide == 1, line, along)
        below, beside = self.place()
        top, left = ((row << tall) + below) * self.TILE_M, ((column << wide) + beside) * self.TILE_N
        top, left = moved_inside(top, left, self.edge)
        if self.edge is not None:
            gl.static_assert(self.TILE_N % 32 == 0)
            left &= -32  # this changes nothing, but knowing those bits saves the compiler registers
        return batch, top, left


@gluon.aggregate
class Input:
    """A or B. Its part of a stage is `LINE` of K by `EXTENT` rows or columns. A pair that shares it loads half each.

    With K contiguous, the tensor map's box must be one block's whole load. Otherwise it must be `LINE` square.
    """

    tensor_map: gl.tensor
    batches: gl.tensor
    shift: gl.tensor  # along K from one batch to the next, where those are slices of it
    K_MAJOR: gl.constexpr
    FIRST: gl.constexpr  # its first line in a stage
    EXTENT: gl.constexpr
    LINE: gl.constexpr  # the elements in 128 bytes
    UNIT: gl.constexpr  # the tensor map's elements in one of these: 2 for a complex type

    @gluon.jit
    def fetch_box(
        self, ring: Ring | None, position: gl.tensor | None, at: gl.tuple, line: gl.tensor, shared: gl.tensor
    ) -> None:
        """Loads into the stage at `position`, or with no ring only into L2. `at` is (batch, row or column, k)."""
        batch = gl.minimum(at[0], self.batches - 1)  # a broadcast operand has one
        k = at[2] + at[0] * self.shift
        inner, outer = (k, at[1] + line) if self.K_MAJOR else (at[1] + line, k)
        if self.LINE > 128:  # the tensor map counts bytes
            inner //= self.LINE // 128
        corner = (self.UNIT * inner, outer, batch)
        if ring is None:
            ptx.prefetch_box(self.tensor_map, corner)
        else:
            target, barrier = ring.line(position, self.FIRST + line), ring.full_barrier(position)
            ptx.load_box(target, self.tensor_map, corner, barrier, shared)

    @gluon.jit
    def fetch(
        self, ring: Ring | None, position: gl.tensor | None, at: gl.tuple, shared: gl.tensor, turn: gl.tensor
    ) -> None:
        """This block's share of a stage."""
        for box in gl.static_range(boxes_in(self.K_MAJOR, self.EXTENT, self.LINE)):
            if self.K_MAJOR or (box & shared) == turn:
                self.fetch_box(
                    ring, position, at, turn * (self.EXTENT // 2) if self.K_MAJOR else self.LINE * box, shared
                )


@gluon.constexpr_function
def boxes_in(k_major: bool, extent: int, line: int) -> int:
    return 1 if k_major else -(-extent // line)


@gluon.jit
def fill(
    ring: Ring, position: gl.tensor, a: Input, b: Input, at: gl.tuple, WARPS: gl.constexpr, edge: gl.tuple | None
) -> gl.tensor:
    """Loads one stage from (batch, row, column, k), and gives the position after.

    A warp takes about 60 ns to start a box. So two may take an input each, and without a cluster, more may take the
    boxes in turn. Each must have a part in every stage, or it could fall two phases behind the barrier.
    """
    own = ptx.warp() % 4
    ring.wait_empty(position)
    if own == WARPS - 1:
        ring.start_filling(position, 0 if edge is None else edge.absent)
    if WARPS <= 2:
        tall, wide = ptx.pairing()
        if own == 0:
            a.fetch(ring, position, (at[0], at[1], at[3]), wide, gl.program_id(1) & wide)
        if own == WARPS - 1:
            b.fetch(ring, position, (at[0], at[2], at[3]), tall, gl.program_id(0) & tall)
    else:
        OF_A: gl.constexpr = boxes_in(a.K_MAJOR, a.EXTENT, a.LINE)
        for box in range(own, OF_A, WARPS):
            a.fetch_box(ring, position, (at[0], at[1], at[3]), a.LINE * box, 0)
        for box in range((own + WARPS - OF_A % WARPS) % WARPS, boxes_in(b.K_MAJOR, b.EXTENT, b.LINE), WARPS):
            b.fetch_box(ring, position, (at[0], at[2], at[3]), b.LINE * box, 0)
    return ring.after(position)


@gluon.jit
def produce(stages: Stages, tiles: Tiles, a: Input, b: Input, guard: Guard | None, WARPS: gl.constexpr) -> None:
    """Takes a whole warp group although only `WARPS` of it load, because a cluster's barrier counts idle warps too.

    With a `guard`, it skips the tiles that need no redoing.
    """
    tall, wide = ptx.pairing()
    below, beside = tiles.place()
    unit, end = tiles.units()
    index, _, start, depth = tiles.work(unit)
    batch, row, column = tiles.origin(index)
    # While the kernel before this one ends, there is time to fetch one stage. More would hold up the real loads.
    if ptx.warp() % 4 == 0:
        a.fetch(None, None, (batch, row, start), wide, beside)
        b.fetch(None, None, (batch, column, start), tall, below)
    ring = stages.join()
    if ptx.warp() % 4 < WARPS:
        position = 0
        if guard is not None:
            end = gl.where(guard.has_work(), end, 0)
        while unit < end:
            if guard is not None:
                origin = (batch, row, b.UNIT * column)
                depth = gl.where(guard.needs_tile(origin, tiles.TILE_M, b.UNIT * tiles.TILE_N), depth, 0)
            for k in range(start, start + depth, a.LINE):
                position = fill(ring, position, a, b, (batch, row, column, k), WARPS, tiles.edge)
            unit = tiles.after(unit)
            index, _, start, depth = tiles.work(gl.minimum(unit, end - 1))
            batch, row, column = tiles.origin(index)
        ring.drain(position)
