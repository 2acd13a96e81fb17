"""The general kernel for integers of 32 and 64 bits, whose products wrap. It has no epilogue."""

import triton
import triton.language as tl

from hilt.kernels.views import load_tile, store_tile, tile_of_block


@triton.jit
def digits(x: tl.tensor) -> tl.tuple:
    """In base 256, lowest first, each from -128 to 127. The carry out of the last is lost, as it would be anyway."""
    BYTES: tl.constexpr = x.dtype.primitive_bitwidth // 8
    carried = x + tl.full((), 0x80808080808080 >> 64 - 8 * BYTES, x.dtype)
    found: tl.tuple = ()
    for place in tl.static_range(BYTES):
        found += (((carried >> 8 * place) ^ 128 * (place < BYTES - 1)).to(tl.int8),)
    return found


@triton.jit
def wrapping(
    a: tl.tuple,
    b: tl.tuple,
    d: tl.tuple,
    k: tl.int64,
    shift: tl.int64,
    TILE_M: tl.constexpr,
    TILE_N: tl.constexpr,
    TILE_K: tl.constexpr,
    OPCODE: tl.constexpr,
) -> None:
    batch, rows, columns = tile_of_block(d, TILE_M, TILE_N)
    total = tl.zeros((TILE_M, TILE_N), d.pointer.dtype.element_ty)
    for start in range(batch * shift, tl.minimum(batch * shift + k, a.columns), TILE_K):
        depths = start + tl.arange(0, TILE_K)
        left, right = load_tile(a, batch, rows, depths, "any"), load_tile(b, batch, depths, columns, "any")
        if OPCODE == "simt":
            total += tl.sum(left[:, :, None] * right[None, :, :], 1)
        else:  # one step's sums are too small for the tensor cores to saturate
            x, y = digits(left), digits(right)
            for place in tl.static_range(len(x)):
                part = tl.zeros((TILE_M, TILE_N), tl.int32)
                for index in tl.static_range(place + 1):
                    part = tl.dot(x[index], y[place - index], part, out_dtype=tl.int32)
                total += part.to(total.dtype) << 8 * place
    store_tile(d, batch, rows, columns, total)
