"""Copies part of a matrix between global and shared memory as it lies, whatever its strides and alignment.

A box has batches, rows and columns. It is one run of bytes, gaps included, or one for each place on its outer axes.
Shared memory keeps each address's last four bits, so copies move whole aligned vectors even for odd sizes.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from hilt.kernels import ptx
from hilt.kernels.views import distance, pairing


@gluon.aggregate
class Box:
    place: gl.tuple  # the manifest's `X.place`
    source: gl.tensor  # the address of its first element in global memory
    first: gl.tensor  # and in shared memory
    runs: gl.tensor
    run_bytes: gl.tensor
    spared: gl.tensor  # the place in shared memory of a vector that may reach past the matrix, or -1

    @staticmethod
    @gluon.jit
    def at(
        view: gl.tuple, size: gl.tensor, place: gl.tuple, memory: gl.tensor, corner: gl.tuple, end: gl.tuple
    ) -> "Box":
        """From `corner` up to `end`, of elements of `size` bytes."""
        down, across = pairing(view)
        batches, rows, columns = end[0] - corner[0], (end[1] - corner[1]) >> down, (end[2] - corner[2]) >> across
        start = corner[0] * view.batch_stride + distance(view, corner[1], corner[2])
        source = view.pointer.to(gl.int64) + start * size
        runs, run_bytes = gl.to_tensor(1), size << across
        for axis in gl.static_range(3):
            count, is_outer = (batches, rows, columns)[axis], (place.outer & (1 << axis)) != 0
            runs *= gl.where(is_outer, count, 1)
            run_bytes += gl.where(is_outer, 0, count - 1) * (place.batch_step, place.row_step, place.column_step)[axis]
        first = memory + place.offset + (source.to(gl.int32) & 15)
        is_last = (view.rows.to(gl.int32) - end[1] < 8) | (view.row_stride == 0)
        is_last &= (view.columns.to(gl.int32) - end[2] < 8) | (view.column_stride == 0)
        spared = gl.where(is_last, (first + (runs - 1) * place.pitch + run_bytes) & -16, -1)
        return Box(place, source, first, runs, run_bytes, spared)

    @gluon.jit
    def prefetch(self) -> None:
        """Into L2, by one warp. Runs that nearly touch go as one, and short ones are not worth a request each."""
        start, runs, size, stride = self.source, self.runs, self.run_bytes, self.place.stride
        if stride <= size + 64:
            runs, size = 1, size + (runs - 1) * stride.to(gl.int32)
        for run in range(ptx.thread() & 31, gl.where(size < 256, 0, runs), 32):
            ptx.prefetch_bytes((start + run * stride) & -16, size & -16)

    @gluon.jit
    def copy(self, MOVE: gl.constexpr) -> None:
        """Every thread of the block must call this. `MOVE` is `load_vector` or `store_vector`."""
        stride, pitch, shift = self.place.stride, self.place.pitch, self.place.shift
        own_run, own_byte = ptx.thread() >> shift, 16 * (ptx.thread() & ((1 << shift) - 1))
        together = 32 * gl.num_warps() >> shift
        # Where every run is as aligned as the first, the cheap loop can be along them.
        if (pitch != 0) & (pitch & 15 == 0):
            for byte in range(own_byte - (self.first & 15), self.run_bytes, 16 << shift):
                outside, inside = self.source + own_run * stride + byte, self.first + own_run * pitch + byte
                for _run in range(own_run, self.runs, together):
                    MOVE(outside, inside, -byte, gl.minimum(self.run_bytes - byte, 16), self.spared)
                    outside, inside = outside + together * stride, inside + together * pitch
        else:
            for run in range(own_run, self.runs, together):
                source, first = self.source + run * stride, self.first + run * pitch
                for place in range(own_byte - (first & 15), self.run_bytes, 16 << shift):
                    MOVE(source + place, first + place, -place, gl.minimum(self.run_bytes - place, 16), self.spared)

    @gluon.jit
    def load(self, WARP: gl.constexpr) -> None:
        """By every thread of the block. The warp `WARP` also copies the vector that `load_vector` spares."""
        self.copy(load_vector)
        if (self.spared >= 0) & (ptx.warp() == WARP):
            # Hidden, or these would hold registers throughout a main loop.
            end = self.source + (ptx.hidden(self.runs) - 1) * self.place.stride + self.run_bytes
            byte = 2 * (ptx.hidden(ptx.thread()) & 31)
            if byte < end.to(gl.int32) & 15:
                text: gl.constexpr = "{.reg .b16 x; ld.global.b16 x, [$1]; st.shared.b16 [$0], x;}"
                gl.inline_asm(text, "r,l", [self.spared + byte, (end & -16) + byte])


# Each of these takes a vector's two addresses, the bytes at which the run starts and stops in it, and `Box.spared`.


@gluon.jit
def load_vector(outside: gl.tensor, inside: gl.tensor, start: gl.tensor, stop: gl.tensor, spared: gl.tensor) -> None:
    """The bytes before `start` are in the same allocation, since those are aligned.

    The bytes after `stop` are not read, but compute-sanitizer counts them. So a matrix's last vector is spared.
    """
    text: gl.constexpr = "{.reg .pred p; setp.ne.s32 p, $0, $3; @p cp.async.cg.shared.global [$0], [$1], 16, $2;}"
    gl.inline_asm(text, "r,l,r,r", [inside, outside, stop, spared])


@gluon.jit
def store_vector(outside: gl.tensor, inside: gl.tensor, start: gl.tensor, stop: gl.tensor, spared: gl.tensor) -> None:
    if (start <= 0) & (stop == 16):
        text: gl.constexpr = "{.reg .b64 x, y; ld.shared.v2.b64 {x, y}, [$0]; st.global.v2.b64 [$1], {x, y};}"
        gl.inline_asm(text, "r,l", [inside, outside])
    else:
        for byte in range(gl.maximum(start, 0), stop, 2):
            word: gl.constexpr = "{.reg .b16 x; ld.shared.b16 x, [$0]; st.global.b16 [$1], x;}"
            gl.inline_asm(word, "r,l", [inside + byte, outside + byte])


@gluon.jit
def commit_loads() -> None:
    gl.inline_asm("cp.async.commit_group;")


@gluon.jit
def await_loads(PENDING: gl.constexpr) -> None:
    """Until the whole block's loads have landed, but for its last `PENDING` commits."""
    gl.inline_asm("cp.async.wait_group $0;", "n", [PENDING])
    ptx.meet_block()


@gluon.jit
def allocate(BYTES: gl.constexpr) -> gl.tensor:
    """The address of a kernel's only shared memory."""
    memory = gl.allocate_shared_memory(gl.int8, [BYTES // 1024, 1024], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    return ptx.address(memory.index(0))
