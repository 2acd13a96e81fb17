"""Pieces of a persistent, warp-specialised kernel: the order of tiles, the ring of stages, and its inputs."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier

from hilt.kernels import ptx

# Tiles are visited row by row within bands of columns. A wave of them is then near square, which shares the most in L2.
BAND_COLUMNS = gl.constexpr(2048)
# When K is short, a band widens while its part of B has at most this many elements, so that D is written in long runs.
BAND_ELEMENTS = gl.constexpr(2**21)


@gluon.aggregate
class Tiles:
    """The `persistent` schedule. A cluster takes a rectangle of tiles at a time, one for each block."""

    m: gl.tensor
    n: gl.tensor
    k: gl.tensor
    batches: gl.tensor
    TILE_M: gl.constexpr
    TILE_N: gl.constexpr
    CLUSTER_M: gl.constexpr
    CLUSTER_N: gl.constexpr

    @gluon.jit
    def extent(self) -> tuple[gl.tensor, gl.tensor]:
        return gl.cdiv(self.m, self.TILE_M * self.CLUSTER_M), gl.cdiv(self.n, self.TILE_N * self.CLUSTER_N)

    @gluon.jit
    def share(self) -> tuple[gl.tensor, gl.tensor, gl.tensor]:
        """This cluster's rectangles, as the start, stop and step of a range."""
        down, across = self.extent()
        return gl.program_id(0) // self.CLUSTER_M, down * across * self.batches, gl.num_programs(0) // self.CLUSTER_M

    @gluon.jit
    def place(self) -> tuple[gl.tensor, gl.tensor]:
        """This block's row and column in its cluster."""
        return gl.program_id(0) % self.CLUSTER_M, gl.program_id(1) % self.CLUSTER_N

    @gluon.jit
    def origin(self, index: gl.tensor) -> tuple[gl.tensor, gl.tensor, gl.tensor]:
        """The batch, first row and first column of this block's tile, which may lie outside D."""
        down, across = self.extent()
        batch = index // (down * across)
        index -= batch * down * across
        full = gl.minimum(gl.maximum(BAND_COLUMNS, BAND_ELEMENTS // self.k) // (self.TILE_N * self.CLUSTER_N), across)
        band = index // (full * down)
        index -= band * full * down
        width = gl.minimum(across - band * full, full)
        row = index // width
        column = band * full + index - row * width
        if band % 2 == 1:  # turn back, to meet the rows of A that are still in L2
            row = down - 1 - row
        below, beside = self.place()
        return batch, (row * self.CLUSTER_M + below) * self.TILE_M, (column * self.CLUSTER_N + beside) * self.TILE_N


@gluon.aggregate
class Ring:
    """Stages of lines in shared memory, which a producer fills and consumers hand back.

    A position counts stages from 0 to twice their number: the second lap is the barriers' other phase.
    """

    groups: gl.shared_memory_descriptor  # of eight lines, after which the swizzle repeats
    full: gl.shared_memory_descriptor
    empty: gl.shared_memory_descriptor
    STAGES: gl.constexpr
    CLUSTER: gl.constexpr

    @staticmethod
    @gluon.jit
    def allocate(
        dtype: gl.constexpr, STAGES: gl.constexpr, LINES: gl.constexpr, READERS: gl.constexpr, CLUSTER: gl.constexpr
    ) -> "Ring":
        """`READERS` warp groups in each block of the cluster read each stage."""
        groups = gl.allocate_shared_memory(dtype, [STAGES * LINES // 8, 8, ptx.LINE], gl.NVMMASharedLayout(128, 16))
        full, empty = mbarrier.allocate_mbarrier(STAGES), mbarrier.allocate_mbarrier(STAGES)
        for stage in gl.static_range(STAGES):
            mbarrier.init(full.index(stage), 1)
            mbarrier.init(empty.index(stage), 4 * READERS * CLUSTER)
        return Ring(groups, full, empty, STAGES, CLUSTER)

    @gluon.jit
    def stage(self, position: gl.tensor) -> gl.tensor:
        return gl.where(position < self.STAGES, position, position - self.STAGES)

    @gluon.jit
    def line(self, position: gl.tensor, number: gl.tensor) -> gl.shared_memory_descriptor:
        return self.groups.index(self.stage(position) * (self.groups.shape[0] // self.STAGES) + number // 8)

    @gluon.jit
    def after(self, position: gl.tensor) -> gl.tensor:
        return gl.where(position == 2 * self.STAGES - 1, 0, position + 1)

    @gluon.jit
    def skip(self, position: gl.tensor, count: gl.tensor) -> gl.tensor:
        return (position + count) % (2 * self.STAGES)

    @gluon.jit
    def wait_empty(self, position: gl.tensor) -> None:
        ptx.wait(self.empty.index(self.stage(position)), position < self.STAGES)

    @gluon.jit
    def start_filling(self, position: gl.tensor) -> gl.shared_memory_descriptor:
        """The barrier on which the stage's copies must complete."""
        barrier = self.full.index(self.stage(position))
        ptx.expect(barrier, self.groups.shape[0] // self.STAGES * 8 * 128)
        return barrier

    @gluon.jit
    def wait_full(self, position: gl.tensor) -> None:
        ptx.wait(self.full.index(self.stage(position)), position >= self.STAGES)

    @gluon.jit
    def release(self, position: gl.tensor) -> None:
        ptx.arrive(self.empty.index(self.stage(position)), self.CLUSTER)

    @gluon.jit
    def join(self) -> None:
        """Every partition starts here: no block may signal another's barriers before they exist."""
        if self.CLUSTER > 1:
            ptx.cluster_sync()
        ptx.follow_earlier_work()

    @gluon.jit
    def drain(self, position: gl.tensor) -> None:
        """The producer ends here: a block must outlive the last signal that its cluster sends it."""
        if self.CLUSTER > 1:
            for _ in range(self.STAGES):
                self.wait_empty(position)
                position = self.after(position)


@gluon.aggregate
class Input:
    """A or B. Its share of a stage is 64 of K by the tile's rows or columns, loaded in boxes of `BOX` lines."""

    tensor_map: gl.tensor
    batches: gl.tensor
    K_MAJOR: gl.constexpr
    FIRST: gl.constexpr  # its first line in a stage
    BOX: gl.constexpr
    BOXES: gl.constexpr
    SHARERS: gl.constexpr  # how many blocks of the cluster need the same data

    @gluon.jit
    def corner(self, at: gl.tuple, box: gl.tensor) -> gl.tuple:
        """The tensor map's coordinates. `at` is (batch, row or column, k)."""
        batch = gl.minimum(at[0], self.batches - 1)  # a broadcast operand has one
        start = at[1] + box * self.BOX
        return (at[2], start, batch) if self.K_MAJOR else (start, at[2], batch)

    @gluon.jit
    def prefetch(self, at: gl.tuple, turn: gl.tensor) -> None:
        for first in gl.static_range(0, self.BOXES, self.SHARERS):
            ptx.prefetch_box(self.tensor_map, self.corner(at, gl.minimum(first + turn, self.BOXES - 1)))

    @gluon.jit
    def load(
        self, ring: Ring, position: gl.tensor, barrier: ptx.Shared, at: gl.tuple, turn: gl.tensor, sharers: gl.tensor
    ) -> None:
        """Each sharer loads its turn of the boxes, for all of them."""
        for first in gl.static_range(0, self.BOXES, self.SHARERS):
            box = first + turn
            if first + self.SHARERS <= self.BOXES or box < self.BOXES:
                lines = ring.line(position, self.FIRST + box * self.BOX)
                receivers = sharers if self.SHARERS > 1 else None
                ptx.load_box(lines, self.tensor_map, self.corner(at, box), barrier, receivers)
