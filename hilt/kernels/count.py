"""The count step: the ones in each row of a matrix of bits, with which a product by AND gives the one by XOR."""

import triton
import triton.language as tl

from hilt.kernels.pack import end_step, start_step
from hilt.kernels.views import tile_of_block


@triton.jit
def ones_in(words: tl.tensor) -> tl.tensor:
    return tl.inline_asm_elementwise("popc.b32 $0, $1;", "=r,r", [words], tl.int32, True, 1)


@triton.jit
def count(a: tl.tuple, d: tl.tuple, independent: tl.int32, TILE_M: tl.constexpr, WORDS: tl.constexpr) -> None:
    """A's rows are whole bytes. It reads `WORDS` of 32 bits at a time."""
    start_step(independent)
    batch, rows, _ = tile_of_block(d, TILE_M, 1)
    inside, length = (rows < d.rows)[:, None], a.columns // 8
    starts = a.pointer + tl.multiple_of((batch * a.batch_stride + rows * a.row_stride) >> 3, 16)
    whole, words = length // 16 * 4, starts.to(tl.pointer_type(tl.int32))[:, None]
    ones = tl.zeros((TILE_M, WORDS), tl.int32)
    for first in tl.range(0, whole, WORDS, loop_unroll_factor=2):
        places = first + tl.arange(0, WORDS)[None, :]
        ones += ones_in(tl.load(words + places, inside & (places < whole), 0))
    rest = 4 * whole + tl.arange(0, 16)[None, :]
    last = ones_in(tl.load(starts[:, None] + rest, inside & (rest < length), 0).to(tl.int32))
    tl.store(d.pointer + batch * d.batch_stride + rows * d.row_stride, tl.sum(ones, 1) + tl.sum(last, 1), rows < d.rows)
    end_step(independent)
