"""Elements whose type is known only at run time, by its code. They travel as their bits, in the low end of an s32."""

import triton
import triton.language as tl

# The codes are cudaDataType's, which has none for a bit.
ABSENT = tl.constexpr(-1)
F32 = tl.constexpr(0)
F64 = tl.constexpr(1)
F16 = tl.constexpr(2)
S8 = tl.constexpr(3)
C64 = tl.constexpr(4)
C128 = tl.constexpr(5)
S32 = tl.constexpr(10)
BF16 = tl.constexpr(14)
S4 = tl.constexpr(16)
U4 = tl.constexpr(18)
S64 = tl.constexpr(24)
E4M3 = tl.constexpr(28)
E5M2 = tl.constexpr(29)
B1 = tl.constexpr(64)


@triton.constexpr_function
def has_layout(kind: tl.block_type) -> bool:
    """Whether the tensor is Gluon's, and so on Hopper."""
    return hasattr(kind, "layout")


@triton.jit
def size_of(code: tl.tensor) -> tl.tensor:
    """In bytes, of a type of 8 to 32 bits."""
    return tl.where((code == F32) | (code == S32), 4, tl.where((code == F16) | (code == BF16), 2, 1))


@triton.jit
def width_of(code: tl.tensor) -> tl.tensor:
    """In bits, of a type of up to 32."""
    return tl.where(code == B1, 1, tl.where((code == S4) | (code == U4), 4, 8 * size_of(code)))


@triton.jit
def sign_of(code: tl.tensor) -> tl.tensor:
    """The sign bit of an integer of up to 8 bits, or 0."""
    return tl.where(code == S8, 128, tl.where(code == S4, 8, 0))


@triton.jit
def load_bits(
    base: tl.tensor, code: tl.tensor, offsets: tl.tensor, mask: tl.tensor, PACKED: tl.constexpr = False
) -> tl.tensor:
    """`base` points to bytes, and `offsets` count elements. With `PACKED`, those may be narrower than a byte."""
    if size_of(code) == 4:
        bits = tl.load(base.to(tl.pointer_type(tl.int32)) + offsets, mask, 0)
    elif size_of(code) == 2:
        bits = tl.load(base.to(tl.pointer_type(tl.uint16)) + offsets, mask, 0).to(tl.int32)
    elif PACKED:
        places = offsets * width_of(code)
        bits = tl.load(base + (places >> 3), mask, 0).to(tl.int32) >> (places.to(tl.int32) & 7)
        bits &= (1 << width_of(code)) - 1
    else:
        bits = tl.load(base + offsets, mask, 0).to(tl.int32)
    return bits


@triton.jit
def store_bits(base: tl.tensor, code: tl.tensor, offsets: tl.tensor, bits: tl.tensor, mask: tl.tensor) -> None:
    if size_of(code) == 4:
        tl.store(base.to(tl.pointer_type(tl.int32)) + offsets, bits, mask)
    elif size_of(code) == 2:
        tl.store(base.to(tl.pointer_type(tl.int16)) + offsets, bits.to(tl.int16), mask)
    else:
        tl.store(base + offsets, bits.to(tl.uint8), mask)


@triton.jit
def extended(bits: tl.tensor, code: tl.tensor) -> tl.tensor:
    """The value of an integer."""
    return (bits ^ sign_of(code)) - sign_of(code)


@triton.jit
def decoded(bits: tl.tensor, code: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    if (code == F32) | (code == BF16):
        x = (bits << tl.where(code == BF16, 16, 0)).to(tl.float32, bitcast=True).to(dtype)
    elif (code == F16) | (code == E5M2):
        x = (bits << tl.where(code == E5M2, 8, 0)).to(tl.int16).to(tl.float16, bitcast=True).to(tl.float32).to(dtype)
    elif code == E4M3:  # as an f16 with the same fields, it is 256 times too small
        half = tl.where(bits & 127 == 127, 0x7FFF, (bits & 128) << 8 | (bits & 127) << 7)
        x = (256 * half.to(tl.int16).to(tl.float16, bitcast=True).to(tl.float32)).to(dtype)
    else:
        x = extended(bits, code).to(dtype)
    return x


@triton.jit
def rounded_to_integer(x: tl.tensor) -> tl.tensor:
    """To the nearest even s32, saturating. NaN gives 0."""
    if x.dtype == tl.float64:
        x = tl.where(x == x, x, 0.0)
        rounded = tl.inline_asm_elementwise("cvt.rni.s32.f64 $0, $1;", "=r,d", [x], tl.int32, True, 1)
    else:
        rounded = tl.inline_asm_elementwise("cvt.rni.s32.f32 $0, $1;", "=r,f", [x], tl.int32, True, 1)
    return rounded


@triton.jit
def saturated(whole: tl.tensor, code: tl.tensor) -> tl.tensor:
    """The bits of an integer of up to 8."""
    ones = (1 << width_of(code)) - 1
    return tl.minimum(tl.maximum(whole, -sign_of(code)), ones - sign_of(code)) & ones


@triton.jit
def rounded_to_half(x: tl.tensor, code: tl.tensor) -> tl.tensor:
    """The bits of an f16 or a bf16, as an s16 and with no branch."""
    return tl.where(
        code == F16, x.to(tl.float16).to(tl.int16, bitcast=True), x.to(tl.bfloat16).to(tl.int16, bitcast=True)
    )


@triton.jit
def rounded_to_float8(x: tl.tensor, KIND: tl.constexpr) -> tl.tensor:
    """To nearest even, saturating."""
    if has_layout(x.type):
        text: tl.constexpr = f"{{.reg .b16 t; cvt.rn.satfinite.{KIND}x2.f32 t, 0f00000000, $1; cvt.u32.u16 $0, t;}}"
        bits = tl.inline_asm_elementwise(text, "=r,f", [x], tl.int32, True, 1)
    else:  # adding a power of two leaves the digits that are wanted at the low end, rounded
        DIGITS: tl.constexpr = 3 if KIND == "e4m3" else 2
        LEAST: tl.constexpr = 127 - (6 if KIND == "e4m3" else 14)
        size = tl.minimum(tl.abs(x), 448.0 if KIND == "e4m3" else 57344.0)
        exponent = tl.maximum(size.to(tl.int32, bitcast=True) >> 23, LEAST)
        total = size + ((exponent + 23 - DIGITS) << 23).to(tl.float32, bitcast=True)
        bits = ((exponent - LEAST) << DIGITS) + (total.to(tl.int32, bitcast=True) & 255)
        bits = tl.where(x == x, bits | (x.to(tl.int32, bitcast=True) >> 24 & 128), 127)
    return bits


@triton.jit
def encoded(x: tl.tensor, code: tl.tensor, INTEGERS: tl.constexpr) -> tl.tensor:
    """An f32, rounded. The types of one byte are integers if `INTEGERS`, and otherwise FP8."""
    if code == F32:
        bits = x.to(tl.int32, bitcast=True)
    elif code == F16:
        bits = x.to(tl.float16).to(tl.uint16, bitcast=True).to(tl.int32)
    elif code == BF16:
        bits = x.to(tl.bfloat16).to(tl.uint16, bitcast=True).to(tl.int32)
    elif INTEGERS:
        bits = saturated(rounded_to_integer(x), code)
    elif code == E4M3:
        bits = rounded_to_float8(x, "e4m3")
    else:
        bits = rounded_to_float8(x, "e5m2")
    return bits
