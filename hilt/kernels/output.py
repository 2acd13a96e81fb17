"""How a warp group takes its accumulator through the epilogue and shared memory to D."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared

from hilt.kernels import ptx
from hilt.kernels.epilogue import F32, affine, column_bias, finish, is_affine

LINE_LAYOUT = gl.constexpr(gl.SwizzledSharedLayout(1, 1, 1, [0]))
# A warp's lanes lie along one row, so its stores coalesce at any alignment.
ROW_LAYOUT = gl.constexpr(gl.BlockedLayout([1, 1], [1, 32], [4, 1], [1, 0]))
HALF = gl.constexpr(32)
HALF_LAYOUT = gl.constexpr(gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 32, 16]))


@gluon.jit
def pick_half(strips: gl.tuple, number: gl.tensor, FIRST: gl.constexpr, COUNT: gl.constexpr) -> gl.tensor:
    """Registers cannot be indexed at run time, so this bisects."""
    if COUNT == 1:
        halves = gl.split(strips[FIRST // 2].reshape(ptx.BLOCK, 2, HALF).permute(0, 2, 1))
        half = ptx.copy(gl.convert_layout(halves[FIRST % 2], HALF_LAYOUT, assert_trivial=True))
    elif number < FIRST + COUNT // 2:
        half = pick_half(strips, number, FIRST, COUNT // 2)
    else:
        half = pick_half(strips, number, FIRST + COUNT // 2, COUNT - COUNT // 2)
    return half


@gluon.aggregate
class Output:
    """D is written as 16-bit words, two for an f32 element, so its type can wait until run time."""

    d: gl.tuple
    d_map: gl.base_value  # None where D's rows are not aligned for the copy engine
    epilogue: gl.tuple
    buffers: gl.shared_memory_descriptor
    bias: gl.shared_memory_descriptor
    COLUMNS: gl.constexpr  # of strips

    @gluon.jit
    def allocate(
        d: gl.tuple, d_map: gl.tensor | None, epilogue: gl.tuple, BUFFERS: gl.constexpr, COLUMNS: gl.constexpr
    ) -> "Output":
        shape: gl.constexpr = [BUFFERS, ptx.BLOCK, ptx.BLOCK]
        buffers = gl.allocate_shared_memory(d.pointer.dtype.element_ty, shape, ptx.BLOCK_LAYOUT)
        bias = gl.allocate_shared_memory(gl.float32, [COLUMNS, ptx.BLOCK], LINE_LAYOUT)
        return Output(d, d_map, epilogue, buffers, bias, COLUMNS)

    @gluon.jit
    def fetch_bias(self, column: gl.tensor) -> None:
        """Call while the tensor cores have work, which hides the latency."""
        lanes = gl.arange(0, ptx.BLOCK, gl.BlockedLayout([1], [32], [4], [0]))
        values = ()
        for strip in gl.static_range(self.COLUMNS):
            values += (column_bias(self.epilogue, column + strip * ptx.BLOCK + lanes, self.d.columns),)  # type: ignore[assignment]
        for strip in gl.static_range(self.COLUMNS):
            self.bias.index(strip).store(values[strip])
        gl.barrier()

    @gluon.jit
    def write(
        self, strips: gl.tuple, alpha: gl.tensor, beta: gl.tensor, origin: gl.tuple, written: gl.tensor
    ) -> gl.tensor:
        """Writes a tile. `written` counts the blocks so far, and the new count is returned."""
        if is_affine(self.epilogue, alpha, beta) & (self.d.type_code != F32):
            written = self.write_affine(strips, alpha, origin, written)
        else:
            written = self.write_any(strips, alpha, beta, origin, written)
        return written

    @gluon.jit
    def write_affine(self, strips: gl.tuple, alpha: gl.tensor, origin: gl.tuple, written: gl.tensor) -> gl.tensor:
        batch, top, left = origin
        for index in gl.static_range(len(strips)):
            bias = self.bias.index(index % self.COLUMNS).load(gl.SliceLayout(0, ptx.STRIP_LAYOUT))
            self.buffer(written).store(affine(strips[index], alpha, bias).to(self.buffers.dtype))
            at = (left + index % self.COLUMNS * ptx.BLOCK, top + index // self.COLUMNS * ptx.BLOCK, batch)
            written = self.send(at, written)
        return written

    @gluon.jit
    def write_any(
        self, strips: gl.tuple, alpha: gl.tensor, beta: gl.tensor, origin: gl.tuple, written: gl.tensor
    ) -> gl.tensor:
        """A real loop over half strips: unrolled, or on more at once, the whole epilogue spills."""
        batch, top, left = origin
        m, n = self.d.rows.to(gl.int32), self.d.columns.to(gl.int32)
        biases = self.bias.reinterpret(shape=[2 * self.COLUMNS, HALF])
        for number in range(2 * len(strips)):
            product = pick_half(strips, number, 0, 2 * len(strips))
            across = number % (2 * self.COLUMNS)
            row, column = top + number // (2 * self.COLUMNS) * ptx.BLOCK, left + across * HALF
            rows = row + gl.arange(0, ptx.BLOCK, gl.SliceLayout(1, HALF_LAYOUT))
            columns = column + gl.arange(0, HALF, gl.SliceLayout(0, HALF_LAYOUT))
            bias = biases.index(across).load(gl.SliceLayout(0, HALF_LAYOUT))
            x = finish(product, self.epilogue, alpha, beta, bias, batch, rows, columns, m, n)

            buffer, word = self.buffer(written), column - HALF
            if self.d.type_code == F32:
                buffer.reinterpret(gl.float32, x.shape, gl.NVMMASharedLayout(128, 32)).store(x)
                word = 2 * column
            elif number % 2 == 0:
                buffer.slice(0, HALF, 1).store(x.to(buffer.dtype))
            else:
                buffer.slice(HALF, HALF, 1).store(x.to(buffer.dtype))
            if (self.d.type_code == F32) | (number % 2 == 1):
                written = self.send((word, row, batch), written)
        return written

    @gluon.jit
    def buffer(self, written: gl.tensor) -> gl.shared_memory_descriptor:
        return self.buffers.index(written & (self.buffers.shape[0] - 1))

    @gluon.jit
    def send(self, at: gl.tuple, written: gl.tensor) -> gl.tensor:
        """Sends the block just stored to `at`, which is (word, row, batch)."""
        if self.d_map is None:
            gl.barrier()
            self.copy_out(self.buffer(written), at)
        else:
            fence_async_shared()
            ptx.wait_for_stores(self.buffers.shape[0] - 2)  # past the barrier, the next buffer is then free as well
            gl.barrier()
            if ptx.warp_in_group() == 0:
                ptx.store_block(self.d_map, at, self.buffer(written))
        return written + 1

    @gluon.jit
    def copy_out(self, block: gl.shared_memory_descriptor, at: gl.tuple) -> None:
        size = gl.where(self.d.type_code == F32, 2, 1)
        rows = at[1] + gl.arange(0, 16, gl.SliceLayout(1, ROW_LAYOUT))[:, None]
        words = at[0] + gl.arange(0, ptx.BLOCK, gl.SliceLayout(0, ROW_LAYOUT))[None, :]
        pointers = self.d.pointer + (at[2] * self.d.batch_stride + rows * self.d.row_stride) * size + words.to(gl.int64)
        bands = block.reinterpret(shape=[ptx.BLOCK // 16, 16, ptx.BLOCK])
        for band in range(ptx.BLOCK // 16):  # not unrolled, since each row's address takes two registers
            inside = (rows + 16 * band < self.d.rows.to(gl.int32)) & (words < self.d.columns.to(gl.int32) * size)
            gl.store(pointers, bands.index(band).load(ROW_LAYOUT), inside)
            pointers += 16 * size * self.d.row_stride

    @gluon.jit
    def close(self) -> None:
        """Shared memory must outlive the copies that read it."""
        if self.d_map is not None:
            ptx.wait_for_stores(0)
