"""A warp's products on the FP64 tensor cores, for f64, and for f32 widened as it leaves shared memory.

Its sums are a tuple of combs: the even or the odd rows of a band of 16. The instruction does not care which row or
which k a lane holds, so long as A, B and D agree. They are chosen so that one choice serves whichever axis is
contiguous, and so that f64 loads meet no bank conflict.

A complex product is the real one that `views` describes: A's columns are paired, and B's elements are blocks of four.
Here only the addresses and signs of the loads make it so, and shared memory holds each number once.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from hilt.kernels import ptx, wgmma
from hilt.kernels.pipeline import Input
from hilt.kernels.ring import Ring
from hilt.kernels.views import flipped

# Gluon's own `mma_v2` makes m8n8k4, which runs at half the rate.
MMA = gl.constexpr("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64")
# In an f32 tile this narrow, B stands for the even columns of a comb, and the odd ones are left out.
FEW_COLUMNS = gl.constexpr(8)


@gluon.constexpr_function
def comb_layout(width: int, is_f64: bool) -> gl.DistributedLinearLayout:
    """Of one comb from every warp. A lane has four columns in each 16, placed so that stores fill whole sectors."""
    own, next_lane = ([0, 4], [0, 2]) if is_f64 else ([0, 2], [0, 4])
    sixteens = [[0, 16 << bit] for bit in range((width // 64).bit_length() - 1)]
    lanes = [next_lane, [0, 8], [1, 0], [2, 0], [4, 0]]
    warps = [[0, width // 4], [0, width // 2], [8, 0]]
    return gl.DistributedLinearLayout([[0, 1], own, *sixteens], lanes, warps, [], [16, width])


@gluon.constexpr_function
def _products(bands: int, width: int, k_major_a: bool, k_major_b: bool, is_f64: bool, odd: bool) -> str:
    """PTX for eight of K: for the even columns, and perhaps the `odd` ones."""
    size = width // 8
    first_a, first_b = 2 * bands * size, 2 * bands * size + 4 * bands

    def operand(first: int, k_major: bool, sixteen: int, line: int, k: int) -> str:
        return f"${first + 4 * sixteen + (2 * line + k if k_major else 2 * k + line)}"

    lines = []
    for band in range(bands):
        a = ",".join(operand(first_a, k_major_a, band, row, k) for k in (0, 1) for row in (0, 1))
        for sixteen in range(width // 64):
            for column in range(1 + odd):
                b = ",".join(operand(first_b, k_major_b, sixteen, column, k) for k in (0, 1))
                start, places = band * size + 4 * sixteen, (column, 2 + (column ^ is_f64))
                d = ",".join(f"${start + row + place}" for row in (0, size // 2) for place in places)
                lines.append(f"{MMA.value} {{{d}}}, {{{a}}}, {{{b}}}, {{{d}}};")
    return "\n".join(lines)


@gluon.jit
def offset_of(x: Input, line: gl.tensor, k: gl.tensor) -> gl.tensor:
    """In bytes, of row or column `line` in a stage. It is linear: the offset of an XOR is the XOR of the offsets."""
    SIZE: gl.constexpr = 128 // x.LINE
    plane = 0
    if x.UNIT == 2:
        plane, k = k & 1, k >> 1
        if x.FIRST > 0:
            plane, line = plane ^ (line & 1), line >> 1
    outer, inner = (line, k) if x.K_MAJOR else (line - line % x.LINE + k, line % x.LINE)
    return (128 * outer) ^ (SIZE * inner) ^ (SIZE // 2 * plane) ^ (16 * (outer & 7))


@gluon.jit
def address_of(stage: gl.tensor, x: Input, own: gl.tuple, fixed: gl.tuple) -> gl.tensor:
    """Of the XOR of two (line, k): a lane's own, and constant ones. The high bits of their offsets must never meet."""
    constant = offset_of(x, *fixed)
    # Added, the high bits become an instruction's constant offset.
    return stage + (offset_of(x, *own) ^ (constant & 1023)) + (128 * x.FIRST + (constant & ~1023))


@gluon.jit
def fragments(
    ring: Ring,
    stage: gl.tensor,
    x: Input,
    first: gl.tensor,
    conjugates: gl.tuple,
    SIXTEENS: gl.constexpr,
    EIGHTH: gl.constexpr,
) -> gl.tensor:
    """Eight of K for 16 * `SIXTEENS` rows or columns from `first` on. Each lane gets two by two of each 16."""
    COUNT: gl.constexpr = 4 * SIXTEENS
    IS_F64: gl.constexpr = ring.dtype == gl.float64
    IS_B: gl.constexpr = x.FIRST > 0
    ALONG_K: gl.constexpr = x.K_MAJOR or x.UNIT == 2
    register = gl.arange(0, 256 * COUNT, gl.BlockedLayout([COUNT], [32], [8], [0])) & (COUNT - 1)
    inner, outer = register & 1, register >> 1 & 1
    line, k = (outer, inner) if ALONG_K else (inner, outer)
    fixed = (16 * (register >> 2) + line, 16 * (EIGHTH // 2) + 2 * (EIGHTH % 2) + k)
    pair, member = ptx.thread() >> 2 & 7, ptx.thread() & 3
    # For B, the pairs lie as `comb_layout` has them, and every other lane takes its pair in reverse.
    own_line = 2 * (pair & 4) | (pair & 2) | 5 * (pair & 1) if IS_F64 and IS_B else 2 * pair
    if x.EXTENT == FEW_COLUMNS:
        own_line = pair
    own_k = 6 * (member & 1) ^ (11 if IS_F64 else 10) * (member >> 1)
    addresses = address_of(stage, x, (first + own_line, own_k), fixed)
    # One at a time where pairs would have to be moved into the instruction's order.
    SINGLY: gl.constexpr = (IS_B or ALONG_K) if IS_F64 else (IS_B and x.UNIT == 2)
    values = ptx.load_shared(addresses, ring.dtype, 1 if SINGLY else 2)
    if IS_B and x.UNIT == 2:  # A's conjugation too is a sign on rows of B
        row, column = (own_k ^ k) & 1, (own_line ^ line) & 1
        values = flipped(values, (row & ~column) ^ (row & conjugates[0]) ^ ((row ^ column) & conjugates[1]))
    return values.to(gl.float64)


@gluon.jit
def add_eighth(combs: gl.tuple, ring: Ring, a: Input, b: Input, x: gl.tensor, y: gl.tensor) -> gl.tuple:
    """`x` and `y` are the `fragments` of `a` and `b`."""
    BANDS: gl.constexpr = len(combs) // 2
    WIDTH: gl.constexpr = combs[0].shape[1]
    IS_F64: gl.constexpr = ring.dtype == gl.float64
    products: gl.constexpr = _products(
        BANDS, WIDTH, a.K_MAJOR or a.UNIT == 2, b.K_MAJOR or b.UNIT == 2, IS_F64, b.EXTENT != FEW_COLUMNS
    )
    operands: gl.constexpr = wgmma.in_place(BANDS * WIDTH // 8, 64, ",d" * (4 * BANDS + WIDTH // 16))
    return gl.inline_asm(products, operands, combs + (x, y), [comb.type for comb in combs])
