"""How the consumers take an accumulator through the epilogue to D."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from hilt.kernels import ptx, wgmma
from hilt.kernels.elements import ABSENT, F32
from hilt.kernels.epilogue import activate, affine, column_bias, finish, is_plain, is_zero, scalars
from hilt.kernels.staging import WARP_ROWS, Staging

WIDEST = gl.constexpr(256)  # of wgmma
# A larger D cannot stay in L2 for its reader anyway, so it is marked to leave before A and B do.
CACHED_WORDS = gl.constexpr(20_000_000)

# Kinds of epilogue. A plain one scales, adds a bias to the columns, and gives the inputs' type.
PLAIN = gl.constexpr(0)
PLAIN_ACTIVATED = gl.constexpr(1)
ANY = gl.constexpr(2)


@gluon.jit
def halved(strips: gl.tuple) -> gl.tuple:
    HALF: gl.constexpr = strips[0].shape[1] // 2
    halves: gl.tuple = ()
    for index in gl.static_range(len(strips)):
        pair = gl.split(strips[index].reshape(2 * wgmma.STRIP_ROWS, 2, HALF).permute(0, 2, 1))
        halves += [gl.convert_layout(half, wgmma.strip_layout(HALF), assert_trivial=True) for half in pair]
    return halves


@gluon.jit
def prefetch_c(d: gl.tuple, epilogue: gl.tuple, size: gl.tensor, at: gl.tuple, COUNT: gl.constexpr) -> None:
    """Into L2: so many elements of `size` bytes along one row, from (batch, row, column) on."""
    batch, row, column = at
    start = batch * epilogue.c_batch_stride + gl.minimum(row, d.rows - 1) * epilogue.c_row_stride + column
    for byte in range(0, gl.minimum(d.columns.to(gl.int32) - column, COUNT) * size, 128):
        ptx.prefetch_line(epilogue.c.to(gl.int64) + start * size + byte)


@gluon.aggregate
class Output:
    """D is written as 16-bit words, two for an f32 element, so its type can wait until run time.

    Methods take the `origin` of the warp group's strips as (batch, row, column), and `written`, a count of the
    buffers used, which they advance.
    """

    d: gl.tuple
    d_map: gl.base_value  # None where D's rows are not aligned for the copy engine
    epilogue: gl.tuple
    staging: Staging
    bias: gl.shared_memory_descriptor  # of the tile's columns, for each warp group
    WIDTH: gl.constexpr  # of a strip
    COLUMNS: gl.constexpr  # of strips
    DEFERS: gl.constexpr  # whether part of a tile may be left for `write_late`
    ROTATE: gl.constexpr  # whether ordinary stores start on a boundary: fewer partial sectors, for more instructions
    ALWAYS_F32: gl.constexpr
    VECTORS: gl.constexpr  # whether ordinary stores are of 16 bytes where D allows, and slow where it does not
    TURNED: gl.constexpr  # whether D is column-major, which only f32 may be

    @staticmethod
    @gluon.jit
    def allocate(
        d: gl.tuple,
        d_map: gl.tensor | None,
        epilogue: gl.tuple,
        WIDTH: gl.constexpr,
        COLUMNS: gl.constexpr,
        DEFERS: gl.constexpr,
        ROTATE: gl.constexpr,
        VECTORS: gl.constexpr = False,
        TURNED: gl.constexpr = False,
    ) -> "Output":
        ALWAYS_F32: gl.constexpr = d.pointer.dtype.element_ty == gl.float32
        staging = Staging.allocate(gl.bfloat16 if d.pointer.dtype.element_ty == gl.bfloat16 else gl.float16, WIDTH)
        bias = gl.allocate_shared_memory(gl.float32, [2, WIDEST], gl.SwizzledSharedLayout(1, 1, 1, [0]))
        return Output(d, d_map, epilogue, staging, bias, WIDTH, COLUMNS, DEFERS, ROTATE, ALWAYS_F32, VECTORS, TURNED)

    @gluon.jit
    def element_bytes(self) -> gl.tensor:
        return gl.where(self.d.type_code == F32, 4, 2)

    @gluon.jit
    def write_now(self, strips: gl.tuple, origin: gl.tuple, written: gl.tensor) -> gl.tensor:
        """For a kernel that has one loop over tiles for every kind of epilogue."""
        alpha, beta = scalars(self.epilogue)
        if self.is_plain(alpha, beta) & (self.epilogue.activation == 0):
            written = self.write(strips, alpha, beta, origin, written, gl.to_tensor(True), PLAIN)[1]
        else:
            written = self.write_any(strips, alpha, beta, origin, written)
        return written

    @gluon.jit
    def is_plain(self, alpha: gl.tuple, beta: gl.tuple) -> gl.tensor:
        return is_plain(self.epilogue, alpha, beta) & ((self.d.type_code != F32) | self.ALWAYS_F32)

    @gluon.jit
    def fetch(self, origin: gl.tuple, ROWS: gl.constexpr, beta: gl.tuple, MODE: gl.constexpr) -> None:
        """Brings the bias to shared memory, and C to L2. Call while the tensor cores have work to hide the latency."""
        batch, top, column = origin
        if MODE == ANY and not self.TURNED and not is_zero(beta):
            size = gl.where(self.epilogue.c_type == F32, 4, 2)
            prefetch_c(
                self.d, self.epilogue, size, (batch, top + ptx.thread() % ROWS, column), self.COLUMNS * self.WIDTH
            )
        if self.epilogue.bias_type != ABSENT:
            places = gl.arange(0, 2 * WIDEST, gl.BlockedLayout([2], [32], [8], [0])) % WIDEST
            values = column_bias(self.epilogue, column + places, self.d.columns.to(gl.int32))
            ptx.meet_group()  # until every warp has read the last tile's
            ptx.store_shared(self.bias_table() + 4 * places, values)
            ptx.meet_group()

    @gluon.jit
    def bias_table(self) -> gl.tensor:
        return ptx.address(self.bias.index(ptx.warp() // 4))

    @gluon.jit
    def bias_of(self, number: gl.tensor, WIDTH: gl.constexpr) -> gl.tensor:
        columns = gl.arange(0, WIDTH, gl.SliceLayout(0, wgmma.strip_layout(WIDTH)))
        bias = gl.zeros_like(columns).to(gl.float32)
        if self.epilogue.bias_type != ABSENT:
            bias = ptx.load_shared(self.bias_table() + 4 * WIDTH * number + 4 * columns, gl.float32)
        return bias

    @gluon.jit
    def nothing_late(self, MODE: gl.constexpr) -> gl.tuple:
        """Stands for what `write` leaves, before the first tile. Either way that is at most 64 registers."""
        if MODE == PLAIN and self.DEFERS:
            late = [self.staging.rounded(strip) for strip in wgmma.undefined_strips(self.COLUMNS, self.WIDTH)]
        else:
            COUNT: gl.constexpr = min(self.COLUMNS, 128 // self.WIDTH) if MODE == PLAIN_ACTIVATED and self.DEFERS else 0
            late = wgmma.undefined_strips(COUNT, self.WIDTH)
        return late

    @gluon.jit
    def write(
        self,
        strips: gl.tuple,
        alpha: gl.tuple,
        beta: gl.tuple,
        origin: gl.tuple,
        written: gl.tensor,
        whole: gl.tensor,
        MODE: gl.constexpr,
    ) -> gl.tuple:
        """Returns the last strips, ready for `write_late`, and `written`. If `whole`, it has written those too."""
        EARLY: gl.constexpr = len(strips) - len(self.nothing_late(MODE))
        late: gl.tuple = ()
        if MODE == ANY:
            written = self.write_any(strips, alpha, beta, origin, written)
        elif MODE == PLAIN:
            for index in gl.static_range(len(strips)):
                pairs = self.staging.rounded(self.scaled(strips[index], index, alpha))
                if index < EARLY or whole:
                    written = self.write_late(pairs, index, origin, written, MODE)
                if index >= EARLY:
                    late += (pairs,)
        else:  # a real loop, or the activations would overflow the instruction cache
            for number in range(gl.where(whole, len(strips), EARLY)):
                scaled = self.scaled(wgmma.pick(strips, number), number, alpha)
                written = self.write_late(scaled, number, origin, written, MODE)
            for index in gl.static_range(EARLY, len(strips)):
                late += (self.scaled(strips[index], index, alpha),)
        return late, written

    @gluon.jit
    def scaled(self, strip: gl.tensor, number: gl.tensor, alpha: gl.tuple) -> gl.tensor:
        return affine(strip, alpha, self.bias_of(number % self.COLUMNS, self.WIDTH)[None, :])

    @gluon.jit
    def write_late(
        self, strip: gl.tensor, number: gl.tensor, origin: gl.tuple, written: gl.tensor, MODE: gl.constexpr
    ) -> gl.tensor:
        batch, top, left = origin
        row, column = top + number // self.COLUMNS * wgmma.STRIP_ROWS, left + number % self.COLUMNS * self.WIDTH
        if MODE == PLAIN_ACTIVATED:
            strip = activate(strip, self.epilogue.activation)
        if self.TURNED:
            self.write_turned(strip, column, row, batch)
        elif self.ALWAYS_F32:
            self.write_words(strip, column, row, batch, written)
        else:
            buffer = self.free_buffer(written)
            self.staging.put_rounded(buffer, strip if MODE == PLAIN else self.staging.rounded(strip), 0)
            self.send(buffer, column, row, batch)
        return written + 1 + self.ALWAYS_F32

    @gluon.jit
    def write_turned(self, x: gl.tensor, column: gl.tensor, row: gl.tensor, batch: gl.tensor) -> None:
        """Straight from registers, since eight lanes hold a whole sector of a column."""
        d = self.d
        rows = gl.arange(0, 2 * wgmma.STRIP_ROWS, gl.SliceLayout(1, x.type.layout))[:, None] % wgmma.STRIP_ROWS + row
        columns = gl.arange(0, x.shape[1], gl.SliceLayout(0, x.type.layout))[None, :] + column
        # Hidden, or every column's offset would stay in registers for good.
        pointers = d.pointer + batch * d.batch_stride + rows + columns * ptx.hidden(d.column_stride)
        gl.store(pointers, x, (rows < d.rows.to(gl.int32)) & (columns < d.columns.to(gl.int32)))

    @gluon.jit
    def write_words(
        self, strip: gl.tensor, column: gl.tensor, row: gl.tensor, batch: gl.tensor, written: gl.tensor
    ) -> gl.tensor:
        """Its 32-bit values as they are."""
        halves = halved((strip,))
        for half in gl.static_range(2):
            buffer = self.free_buffer(written + half)
            self.staging.put_f32(buffer, halves[half])
            self.send(buffer, 2 * column + half * self.WIDTH, row, batch)
        return written + 2

    @gluon.jit
    def write_any(
        self, strips: gl.tuple, alpha: gl.tuple, beta: gl.tuple, origin: gl.tuple, written: gl.tensor
    ) -> gl.tensor:
        """Half a strip at a time, since on more at once the whole epilogue spills."""
        HALF: gl.constexpr = self.WIDTH // 2
        LAYOUT: gl.constexpr = wgmma.strip_layout(HALF)
        batch, top, left = origin
        m, n = self.d.rows.to(gl.int32), self.d.columns.to(gl.int32)
        for number in range(2 * len(strips)):
            product = wgmma.pick(halved(strips), number)
            across = number % (2 * self.COLUMNS)
            row, column = top + number // (2 * self.COLUMNS) * wgmma.STRIP_ROWS, left + across * HALF
            rows = row + gl.arange(0, 2 * wgmma.STRIP_ROWS, gl.SliceLayout(1, LAYOUT)) % wgmma.STRIP_ROWS
            columns = column + gl.arange(0, HALF, gl.SliceLayout(0, LAYOUT))
            x = finish(product, self.epilogue, alpha, beta, self.bias_of(across, HALF), batch, rows, columns, m, n)

            if self.TURNED:
                self.write_turned(x, column, row, batch)
            else:
                written = self.write_half(x, number % 2, (batch, row, column), written)
        return written

    @gluon.jit
    def write_half(self, x: gl.tensor, half: gl.tensor, at: gl.tuple, written: gl.tensor) -> gl.tensor:
        """In 16 bits, a strip's two halves share a buffer."""
        batch, row, column = at
        buffer, word = self.free_buffer(written), column - x.shape[1]
        if self.d.type_code == F32:
            self.staging.put_f32(buffer, x)
            word = 2 * column
        else:
            self.staging.put_rounded(buffer, self.staging.rounded(x), half * x.shape[1])
        if (self.d.type_code == F32) | (half == 1):
            self.send(buffer, word, row, batch)
            written += 1
        return written

    @gluon.jit
    def free_buffer(self, written: gl.tensor) -> gl.tensor:
        if self.d_map is not None:
            ptx.wait_for_stores(self.staging.BUFFERS - 1)
        ptx.meet_warp()
        return self.staging.buffer(written)

    @gluon.jit
    def send(self, buffer: gl.tensor, word: gl.tensor, row: gl.tensor, batch: gl.tensor) -> None:
        """`row` is the warp group's first."""
        row += ptx.warp() % 4 * WARP_ROWS
        size = gl.where(self.d.type_code == F32, 2, 1)
        policy = ptx.cache_policy(self.d.rows * self.d.columns * size > CACHED_WORDS)
        if self.d_map is not None:
            ptx.store_box(self.d_map, (word, row, batch), buffer, policy)
        elif self.VECTORS:
            ptx.meet_warp()
            element = self.element_bytes()
            start = self.d.pointer.to(gl.int64) + (batch * self.d.batch_stride + row * self.d.row_stride) * element
            room = gl.minimum(self.d.columns * element - 2 * word, 2 * self.WIDTH).to(gl.int32)
            stride = ptx.hidden(self.d.row_stride * element)
            self.staging.copy_out(buffer, start + 2 * word, stride, self.d.rows.to(gl.int32) - row, room, policy)
        else:
            ptx.meet_warp()
            rows, words = self.staging.rows_and_words()
            start = self.d.pointer.to(gl.pointer_type(self.staging.memory.dtype))
            corner = start + (batch * self.d.batch_stride + row * self.d.row_stride) * size + word
            # Hidden, or the compiler would keep all sixteen rows' offsets in registers for good.
            stride = ptx.hidden(self.d.row_stride * size)
            if self.ROTATE:
                starts = (corner.to(gl.int64).to(gl.int32) >> 1) + rows * stride.to(gl.int32)
                words = (words + (-starts & 31)) & (self.WIDTH - 1)
            inside = (rows < self.d.rows.to(gl.int32) - row) & (words < self.d.columns.to(gl.int32) * size - word)
            gl.store(corner + rows * stride + words, self.staging.get(buffer, rows, words), inside)

    @gluon.jit
    def close(self) -> None:
        """Shared memory must outlive the copies that read it."""
        if self.d_map is not None:
            ptx.wait_for_stores(0)
