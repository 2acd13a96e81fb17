"""Pieces of a persistent, warp-specialised kernel: the order of tiles and the ring of stages."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier

from hilt.kernels import ptx

# Tiles are visited down bands of this many rows. A wave of tiles is then near square, so it shares the most in L2.
BAND_ROWS = gl.constexpr(2048)


@gluon.aggregate
class Tiles:
    """The `persistent` schedule. A cluster takes a rectangle of tiles at a time, one for each block."""

    m: gl.tensor
    n: gl.tensor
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
        full = gl.minimum(BAND_ROWS // (self.TILE_M * self.CLUSTER_M), down)
        band = index // (full * across)
        index -= band * full * across
        height = gl.minimum(down - band * full, full)
        column = index // height
        row = band * full + index - column * height
        if band % 2 == 1:  # turn back, to meet the columns of B that are still in L2
            column = across - 1 - column
        below, beside = self.place()
        return batch, (row * self.CLUSTER_M + below) * self.TILE_M, (column * self.CLUSTER_N + beside) * self.TILE_N


@gluon.aggregate
class Ring:
    """Stages of blocks in shared memory, which a producer fills and consumers hand back.

    A position counts stages from 0 to twice their number: the second lap is the barriers' other phase.
    """

    blocks: gl.shared_memory_descriptor
    full: gl.shared_memory_descriptor
    empty: gl.shared_memory_descriptor
    STAGES: gl.constexpr
    CLUSTER: gl.constexpr

    @gluon.jit
    def allocate(
        dtype: gl.constexpr, STAGES: gl.constexpr, BLOCKS: gl.constexpr, READERS: gl.constexpr, CLUSTER: gl.constexpr
    ) -> "Ring":
        """`READERS` warp groups in each block of the cluster read each stage."""
        blocks = gl.allocate_shared_memory(dtype, [STAGES * BLOCKS, ptx.BLOCK, ptx.BLOCK], ptx.BLOCK_LAYOUT)
        full, empty = mbarrier.allocate_mbarrier(STAGES), mbarrier.allocate_mbarrier(STAGES)
        for stage in gl.static_range(STAGES):
            mbarrier.init(full.index(stage), 1)
            mbarrier.init(empty.index(stage), 4 * READERS * CLUSTER)
        return Ring(blocks, full, empty, STAGES, CLUSTER)

    @gluon.jit
    def stage(self, position: gl.tensor) -> gl.tensor:
        return gl.where(position < self.STAGES, position, position - self.STAGES)

    @gluon.jit
    def block(self, position: gl.tensor, index: gl.tensor) -> gl.shared_memory_descriptor:
        return self.blocks.index(self.stage(position) * (self.blocks.shape[0] // self.STAGES) + index)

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
        ptx.expect(barrier, self.blocks.shape[0] // self.STAGES * ptx.BLOCK_BYTES)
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
