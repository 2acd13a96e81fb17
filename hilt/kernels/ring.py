"""The ring of stages in shared memory, which a producer fills and consumers hand back."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier

from hilt.kernels import ptx


@gluon.aggregate
class Ring:
    """One partition's view of the stages.

    A position counts stages from 0 to twice their number: the second lap is the barriers' other phase.
    """

    memory: gl.tensor  # addresses
    full: gl.tensor
    empty: gl.tensor
    sixteens: gl.tensor  # the memory's offset as wgmma takes it
    dtype: gl.constexpr
    STAGES: gl.constexpr
    LINES: gl.constexpr  # of 128 bytes, in each

    @gluon.jit
    def stage(self, position: gl.tensor) -> gl.tensor:
        return gl.where(position < self.STAGES, position, position - self.STAGES)

    @gluon.jit
    def line(self, position: gl.tensor, number: gl.tensor) -> gl.tensor:
        return self.memory + self.stage(position) * (128 * self.LINES) + 128 * number

    @gluon.jit
    def operand(self, position: gl.tensor, line: gl.tensor) -> gl.tensor:
        """For `wgmma.multiply`."""
        return self.sixteens + self.stage(position) * (8 * self.LINES) + 8 * line

    @gluon.jit
    def after(self, position: gl.tensor) -> gl.tensor:
        return gl.where(position == 2 * self.STAGES - 1, 0, position + 1)

    @gluon.jit
    def skip(self, position: gl.tensor, count: gl.tensor) -> gl.tensor:
        return (position + count) % (2 * self.STAGES)

    @gluon.jit
    def full_barrier(self, position: gl.tensor) -> gl.tensor:
        return self.full + 8 * self.stage(position)

    @gluon.jit
    def empty_barrier(self, position: gl.tensor) -> gl.tensor:
        return self.empty + 8 * self.stage(position)

    @gluon.jit
    def wait_empty(self, position: gl.tensor) -> None:
        ptx.wait(self.empty_barrier(position), position < self.STAGES)

    @gluon.jit
    def start_filling(self, position: gl.tensor, absent: gl.tensor) -> None:
        ptx.expect(self.full_barrier(position), gl.to_tensor(128 * (self.LINES - absent)))

    @gluon.jit
    def wait_full(self, position: gl.tensor) -> None:
        ptx.wait(self.full_barrier(position), position >= self.STAGES)

    @gluon.jit
    def release(self, position: gl.tensor) -> None:
        ptx.arrive_in_cluster(self.empty_barrier(position))

    @gluon.jit
    def drain(self, position: gl.tensor) -> None:
        """The producer ends here: a block must outlive the last signal that its cluster sends it."""
        if ptx.cluster_size() > 1:
            for _ in range(self.STAGES):
                self.wait_empty(position)
                position = self.after(position)


@gluon.aggregate
class Stages:
    groups: gl.shared_memory_descriptor  # of eight lines, after which the swizzle repeats
    full: gl.shared_memory_descriptor
    empty: gl.shared_memory_descriptor
    COUNT: gl.constexpr

    @staticmethod
    @gluon.jit
    def allocate(dtype: gl.constexpr, COUNT: gl.constexpr, LINES: gl.constexpr, READERS: gl.constexpr) -> "Stages":
        """`READERS` warp groups in each block of the cluster read each stage."""
        BITS: gl.constexpr = dtype.primitive_bitwidth
        groups = gl.allocate_shared_memory(
            dtype, [COUNT * LINES // 8, 8, 1024 // BITS], gl.NVMMASharedLayout(128, BITS)
        )
        full, empty = mbarrier.allocate_mbarrier(COUNT), mbarrier.allocate_mbarrier(COUNT)
        # A barrier takes a dozen instructions, so the warps share many. Sharing a few would only cost registers.
        SHARED: gl.constexpr = COUNT > 6
        for first in gl.static_range(0, COUNT, gl.num_warps() if SHARED else 1):
            own = ptx.warp() if SHARED else 0
            by = gl.where(first + own < COUNT, 32 * own, -1)
            ptx.initialise(full.index(first + own), 1, by)
            ptx.initialise(empty.index(first + own), 4 * READERS * ptx.cluster_size(), by)
        return Stages(groups, full, empty, COUNT)

    @gluon.jit
    def join(self, ADMITS: gl.constexpr = True) -> Ring:
        """Every partition starts here: no block may signal another's barriers before they exist."""
        first = self.groups.index(0)
        memory, sixteens = ptx.kept(ptx.address(first)), ptx.kept(ptx.offset(first) >> 4)
        full, empty = ptx.kept(ptx.address(self.full.index(0))), ptx.kept(ptx.address(self.empty.index(0)))
        if ptx.cluster_size() > 1:
            ptx.cluster_sync()
        ptx.follow_earlier_work(ADMITS)
        return Ring(memory, full, empty, sixteens, first.dtype, self.COUNT, self.groups.shape[0] * 8 // self.COUNT)
