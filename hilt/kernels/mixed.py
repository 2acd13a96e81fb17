"""The general kernel for the narrow types and for groups: any strides, no workspace, and nothing newer than sm_70.

It widens both inputs as it loads them. Each step's product is exact for integers, and has one scale for each input.
"""

import triton
import triton.language as tl

from hilt.kernels.elements import ABSENT, decoded, load_bits
from hilt.kernels.offsets import for_group, group_end
from hilt.kernels.scaling import load_scales, scale_offsets, scale_step, write_tile
from hilt.kernels.views import corner_of_block


@triton.jit
def corner_in_groups(offsets: tl.tuple, d: tl.tuple, TILE_M: tl.constexpr, TILE_N: tl.constexpr) -> tl.tuple:
    """The group, first row, first column and end row of a block's tile. A block with none has its row at the end."""
    across = tl.cdiv(d.columns, TILE_N)
    rest, left = tl.program_id(0) // across, tl.program_id(0) % across * TILE_N
    group, top = 0 * rest, 0 * rest
    end = group_end(offsets, group, d.rows)
    while (group < offsets.count) & (rest >= tl.cdiv(end - top, TILE_M)):
        rest -= tl.cdiv(end - top, TILE_M)
        group, top, end = group + 1, end, tl.maximum(group_end(offsets, group + 1, d.rows), end)
    return group, tl.minimum(top + rest * TILE_M, end), left, end


@triton.jit
def widened(view: tl.tuple, batch: tl.tensor, rows: tl.tensor, columns: tl.tensor, inside: tl.tensor) -> tl.tensor:
    offsets = (batch * view.batch_stride + rows * view.row_stride)[:, None] + (columns * view.column_stride)[None, :]
    return decoded(load_bits(view.pointer, view.type_code, offsets, inside, True), view.type_code, tl.float32)


@triton.jit
def mixed(
    a: tl.tuple,
    b: tl.tuple,
    d: tl.tuple,
    k: tl.int64,
    shift: tl.int64,
    epilogue: tl.tuple,
    a_scales: tl.tuple,
    b_scales: tl.tuple,
    b_zeros: tl.tuple,
    zero: tl.tensor,
    xor: tl.int32,
    offsets: tl.tuple,
    TILE_M: tl.constexpr,
    TILE_N: tl.constexpr,
    TILE_K: tl.constexpr,
    OPCODE: tl.constexpr,
    WIDENED: tl.constexpr,
) -> None:
    """`WIDENED` is `s32` for integers, or else a 16-bit type that holds both inputs."""
    if offsets.type_code == ABSENT:
        batch, top, left = corner_of_block(d, tl.program_id(0), TILE_M, TILE_N)
        end = d.rows
    else:
        group, top, left, end = corner_in_groups(offsets, d, TILE_M, TILE_N)
        batch, k = tl.minimum(group, offsets.count - 1), tl.where((group < offsets.count) & (top < end), k, 0)
    own_d, own_epilogue = for_group(offsets, batch, end, d, epilogue)
    rows, columns, first = top + tl.arange(0, TILE_M), left + tl.arange(0, TILE_N), batch * shift
    stop = tl.minimum(first + k, a.columns)

    total = tl.zeros((TILE_M, TILE_N), tl.int32 if WIDENED == "s32" else tl.float32)
    for start in range(first, stop, TILE_K):
        depths = start + tl.arange(0, TILE_K)
        x = widened(a, batch, rows, depths, (rows < end)[:, None] & (depths < stop)[None, :])
        y = widened(b, batch, depths, columns, (depths < stop)[:, None] & (columns < d.columns)[None, :])
        if WIDENED == "s32":  # x ^ y is x + (1 - 2x) * y
            ones = tl.sum(x, 1) * xor
            x = tl.where(xor == 1, 1 - 2 * x, x)
        else:
            zeros = scale_offsets(b_zeros, batch, columns, d.columns) + scale_step(b_zeros, start)
            y -= zero + load_scales(b_zeros, zeros, 0.0)[None, :]
        if OPCODE == "simt":
            part = tl.dot(x, y, input_precision="ieee")
        else:
            narrow: tl.constexpr = tl.bfloat16 if WIDENED == "bf16" else tl.float16
            part = tl.dot(x.to(narrow), y.to(narrow))
        if WIDENED == "s32":
            total += (part + ones[:, None]).to(tl.int32)
        else:
            of_a = scale_offsets(a_scales, batch, rows, d.rows) + scale_step(a_scales, start)
            of_b = scale_offsets(b_scales, batch, columns, d.columns) + scale_step(b_scales, start)
            total += part * (load_scales(a_scales, of_a, 1.0)[:, None] * load_scales(b_scales, of_b, 1.0)[None, :])
    write_tile(total, own_epilogue, own_d, batch, rows, columns)
