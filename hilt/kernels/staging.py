"""Each warp's own buffers between its registers and D.

Gluon's shared-memory operations make the whole partition meet at a barrier. These are PTX, so that no warp waits for
another, and the two warp groups can share one copy of the code while they work on different tiles.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from hilt.kernels import ptx

WARP_ROWS = gl.constexpr(16)
# A warp's lanes lie along one row, so its stores coalesce at any alignment.
ROW_LAYOUT = gl.constexpr(gl.BlockedLayout([16, 1], [1, 32], [8, 1], [1, 0]))
BYTES_A_WARP = gl.constexpr(4096)  # all that four stages of a 128 x 256 tile leave


@gluon.jit
def neighbours(x: gl.tensor) -> gl.tuple:
    """The even columns of part of an accumulator, and the odd ones."""
    return gl.split(x.reshape(x.shape[0], x.shape[1] // 2, 2))


@gluon.aggregate
class Staging:
    """A buffer is 16 rows of `WIDTH` 16-bit words, swizzled as the copy engine expects. They are used in turn."""

    memory: gl.shared_memory_descriptor
    WIDTH: gl.constexpr
    BUFFERS: gl.constexpr
    zero: gl.base_value = 0  # where it is hidden, no address is worked out ahead of time

    @staticmethod
    @gluon.jit
    def allocate(dtype: gl.constexpr, WIDTH: gl.constexpr) -> "Staging":
        BUFFERS: gl.constexpr = BYTES_A_WARP // (2 * WARP_ROWS * WIDTH)
        memory = gl.allocate_shared_memory(dtype, [8 * BUFFERS, WARP_ROWS, WIDTH], gl.NVMMASharedLayout(2 * WIDTH, 16))
        return Staging(memory, WIDTH, BUFFERS)

    @gluon.jit
    def buffer(self, turn: gl.tensor) -> gl.tensor:
        return ptx.address(self.memory.index(ptx.warp() * self.BUFFERS + (turn & (self.BUFFERS - 1))))

    @gluon.jit
    def swizzled(self, row: gl.tensor, byte: gl.tensor) -> gl.tensor:
        start = row * (2 * self.WIDTH) + self.zero
        return start ^ byte ^ ((start >> 7 & (self.WIDTH // 8 - 1)) << 4)

    @gluon.jit
    def rounded(self, x: gl.tensor) -> gl.tensor:
        """Part of an accumulator in the buffers' own type, two neighbours to a register."""
        even, odd = neighbours(x)
        return ptx.rounded_pairs(even, odd, self.memory.dtype)

    @gluon.jit
    def put_rounded(self, buffer: gl.tensor, pairs: gl.tensor, word: gl.tensor) -> None:
        """From column `word` on. Each instruction stores a square of 16, for which a lane names half of one row."""
        lane = ptx.thread() & 31
        squares = gl.arange(0, pairs.shape[1], gl.SliceLayout(0, pairs.type.layout))[None, :] // 8
        addresses = (buffer + self.swizzled(lane & 15, 2 * word + (lane & 16))) ^ (32 * squares)
        text: gl.constexpr = "stmatrix.sync.aligned.m8n8.x4.shared.b16 [$8], {$4, $5, $6, $7};"
        operands: gl.constexpr = "=r,=r,=r,=r,r,r,r,r,r,r,r,r"
        gl.inline_asm_elementwise(text, operands, [pairs, addresses], gl.int32, is_pure=False, pack=4)

    @gluon.jit
    def put_f32(self, buffer: gl.tensor, x: gl.tensor, first: gl.tensor = 0) -> None:
        rows = gl.arange(0, x.shape[0], gl.SliceLayout(1, x.type.layout))[:, None] % WARP_ROWS
        columns = gl.arange(0, x.shape[1], gl.SliceLayout(0, x.type.layout))[None, :]
        ptx.store_shared(buffer + self.swizzled(rows, 4 * (first + columns)), x)

    @gluon.jit
    def put_bytes(self, buffer: gl.tensor, bits: gl.tensor, byte: gl.tensor) -> None:
        """From column `byte` on."""
        even, odd = neighbours(bits)
        rows = gl.arange(0, even.shape[0], gl.SliceLayout(1, even.type.layout))[:, None] % WARP_ROWS
        pairs = gl.arange(0, even.shape[1], gl.SliceLayout(0, even.type.layout))[None, :]
        ptx.scatter(buffer + self.swizzled(rows, byte + 2 * pairs), (even | odd << 8).to(gl.int16), rows >= 0)

    @gluon.jit
    def copy_out(
        self,
        buffer: gl.tensor,
        start: gl.tensor,
        stride: gl.tensor,
        rows: gl.tensor,
        size: gl.tensor,
        policy: gl.tensor,
    ) -> None:
        """To global memory: at most so many rows, and so many bytes of each."""
        LANES: gl.constexpr = self.WIDTH // 8
        lane = ptx.thread() & 31
        if (start.to(gl.int32) | stride.to(gl.int32) | size) & 15 == 0:
            VECTOR: gl.constexpr = (
                "{.reg .pred p; .reg .b64 x, y; setp.ne.u32 p, $2, 0; ld.shared.v2.b64 {x, y}, [$0];"
                "@p st.global.L2::cache_hint.v2.b64 [$1], {x, y}, $3;}"
            )
            for first in gl.static_range(0, WARP_ROWS, 32 // LANES):
                row, byte = first + lane // LANES, 16 * (lane % LANES)
                inside = ((row < rows) & (byte < size)).to(gl.int32)
                gl.inline_asm(
                    VECTOR, "r,l,r,l", [buffer + self.swizzled(row, byte), start + row * stride + byte, inside, policy]
                )
        else:
            BYTE: gl.constexpr = "{.reg .b16 x; ld.shared.u8 x, [$0]; st.global.u8 [$1], x;}"
            for row in range(gl.minimum(rows, WARP_ROWS)):
                for byte in range(lane, gl.minimum(size, 2 * self.WIDTH), 32):
                    gl.inline_asm(BYTE, "r,l", [buffer + self.swizzled(row, byte), start + row * stride + byte])

    @gluon.jit
    def rows_and_words(self) -> tuple[gl.tensor, gl.tensor]:
        """The places in a buffer that `get` reads."""
        rows = gl.arange(0, 8 * WARP_ROWS, gl.SliceLayout(1, ROW_LAYOUT))[:, None] % WARP_ROWS
        return rows, gl.arange(0, self.WIDTH, gl.SliceLayout(0, ROW_LAYOUT))[None, :]

    @gluon.jit
    def get(self, buffer: gl.tensor, rows: gl.tensor, words: gl.tensor) -> gl.tensor:
        addresses = buffer + self.swizzled(rows, 2 * words)
        text: gl.constexpr = "ld.shared.b16 $0, [$1];"
        return gl.inline_asm_elementwise(text, "=h,r", [addresses], self.memory.dtype, is_pure=False, pack=1)
