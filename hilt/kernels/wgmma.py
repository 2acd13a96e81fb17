"""Accumulators in strips, and wgmma on them. Gluon's own takes only widths that are powers of two."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

# An accumulator is a tuple of strips, row by row. A strip holds this many rows for each of the two warp groups.
STRIP_ROWS = gl.constexpr(64)


@gluon.constexpr_function
def strip_layout(width: int) -> gl.NVMMADistributedLayout:
    return gl.NVMMADistributedLayout([3, 0], [8, 1], [16, width, 16])


@gluon.constexpr_function
def in_place(count: int, bits: int, others: str) -> str:
    """Constraints that update an accumulator in place: a copy would make ptxas serialise the products."""
    return ",".join(["=f" if bits == 32 else "=d"] * count + [str(index) for index in range(count)]) + others


@gluon.constexpr_function
def registers(first: int, count: int) -> str:
    return "{" + ",".join(f"${first + index}" for index in range(count)) + "}"


@gluon.constexpr_function
def descriptor(name: str, operand: int, sixteens: int) -> str:
    """PTX that points `x` or `y` this far past the offset in an operand, inside a `product_group`."""
    # A descriptor counts in 16 bytes: the address, then 8192 bytes between each 64 of M or N (unused
    # when K is contiguous), 1024 between groups of eight lines, and the 128-byte swizzle.
    low, high = (8192 // 16) << 16, 1024 // 16 | 1 << 30
    return f"add.u32 t, ${operand}, {low + sixteens}; mov.b64 {name}, {{t, {high}}};"


@gluon.constexpr_function
def product_group(lines: list[str]) -> str:
    start = "{.reg .b32 t; .reg .b64 x, y; wgmma.fence.sync.aligned;"
    return "\n".join([start, *lines, "wgmma.commit_group.sync.aligned;}"])


@gluon.constexpr_function
def kind_of(a: str, b: str) -> str:
    """The end of wgmma's name, from its K on, for inputs of the manifest's types."""
    if a in ("s8", "u8", "b1"):
        return "k256.s32.b1.b1.and.popc" if a == "b1" else f"k32.s32.{a}.{b}"
    return "k8.f32.tf32.tf32" if a == "f32" else f"k{16 if a.endswith('16') else 32}.f32.{a}.{b}"


@gluon.constexpr_function
def is_integer(kind: str) -> bool:
    """Then the strips hold the bits of s32."""
    return ".s32." in kind


@gluon.constexpr_function
def _products(rows: int, n: int, kind: str, k_major_a: bool, k_major_b: bool, add: bool) -> str:
    """PTX for 128 bytes of K, on `rows` rows of strips that are `n` wide in all."""
    size = n // 2
    a, b = 2 * rows * size, 2 * rows * size + 1
    signs = "" if is_integer(kind) else ", 1, 1"
    transposes = f", {int(not k_major_a)}, {int(not k_major_b)}" if kind.endswith("16") else ""
    assert transposes or (k_major_a and k_major_b), "wgmma reads all but 16-bit types only with K contiguous"
    lines = []
    for step in range(4):
        for row in range(rows):
            lines += [
                descriptor("x", a, row * 512 + step * (2 if k_major_a else 128)),
                descriptor("y", b, step * (2 if k_major_b else 128)),
                f"wgmma.mma_async.sync.aligned.m64n{n}{kind} {registers(row * size, size)}, x, y,"
                f" {int(add or step > 0)}{signs}{transposes};",
            ]
    return str(product_group(lines))


@gluon.jit
def multiply(
    strips: gl.tuple,
    a: gl.tensor,
    b: gl.tensor,
    KIND: gl.constexpr,
    N: gl.constexpr,
    K_MAJOR_A: gl.constexpr,
    K_MAJOR_B: gl.constexpr,
    ADD: gl.constexpr,
) -> gl.tuple:
    """Starts strips (+)= A @ B, where `a` and `b` are the offsets of their first lines, in units of 16 bytes."""
    COLUMNS: gl.constexpr = len(strips) * strips[0].shape[1]
    text: gl.constexpr = _products(COLUMNS // N, N, KIND, K_MAJOR_A, K_MAJOR_B, ADD)
    operands = strips + (a, b)
    return gl.inline_asm(text, in_place(COLUMNS // 2, 32, ",r,r"), operands, [strip.type for strip in strips])


@gluon.jit
def wait_for_products(strips: gl.tuple, PENDING: gl.constexpr) -> gl.tuple:
    text: gl.constexpr = f"wgmma.wait_group.sync.aligned {PENDING};"
    REGISTERS: gl.constexpr = len(strips) * strips[0].shape[1] // 2
    return gl.inline_asm(text, in_place(REGISTERS, 32, ""), strips, [strip.type for strip in strips])


@gluon.jit
def undefined_strips(COUNT: gl.constexpr, WIDTH: gl.constexpr) -> gl.tuple:
    """Registers to be overwritten, at no cost in instructions."""
    model = gl.zeros([2 * STRIP_ROWS, WIDTH], gl.float32, strip_layout(WIDTH))
    strips: gl.tuple = ()
    for _ in gl.static_range(COUNT):
        strips += (gl.inline_asm("", ("=f",), [], model.type),)
    return strips


@gluon.jit
def _copy(strip: gl.tensor) -> gl.tensor:
    """Opaque to the compiler, so that a branch around it is not turned into a select for every element."""
    text: gl.constexpr = "mov.f32 $0, $1;" if strip.dtype == gl.float32 else "mov.f64 $0, $1;"
    operands: gl.constexpr = "=f,f" if strip.dtype == gl.float32 else "=d,d"
    return gl.inline_asm_elementwise(text, operands, [strip], strip.dtype, is_pure=False, pack=1)


@gluon.jit
def pick(pieces: gl.tuple, number: gl.tensor) -> gl.tensor:
    """`pieces[number]`. Registers cannot be indexed at run time, so this bisects."""
    MIDDLE: gl.constexpr = len(pieces) // 2
    if MIDDLE == 0:
        piece = _copy(pieces[0])
    elif number < MIDDLE:
        piece = pick(pieces[:MIDDLE], number)
    else:
        piece = pick(pieces[MIDDLE:], number - MIDDLE)
    return piece
