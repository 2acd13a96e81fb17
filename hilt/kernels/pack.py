"""The pack step: copy a matrix into another form. Where D is the larger, the rest is zeros."""

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from hilt.kernels.views import flipped, load_tile, store_tile, tile_of_block


@triton.jit
def start_step(independent: tl.tensor) -> None:
    """An independent step starts once the step before it has seen all earlier work end, and runs beside that step."""
    if independent == 0:
        gdc_wait()
    gdc_launch_dependents()


@triton.jit
def end_step(independent: tl.tensor) -> None:
    """It waits for that step last, so that whoever waits for this one has waited for both."""
    if (independent != 0) & (tl.program_id(0) == tl.num_programs(0) - 1):
        gdc_wait()


@triton.jit
def pack(
    a: tl.tuple,
    d: tl.tuple,
    negate: tl.int32,
    independent: tl.int32,
    gate: tl.tensor,
    TILE_M: tl.constexpr,
    TILE_N: tl.constexpr,
    LAYOUT_A: tl.constexpr,
    DEPENDENT: tl.constexpr,
) -> None:
    if DEPENDENT:
        start_step(independent)
    if tl.load(gate, gate.to(tl.int64) != 0, 1.0) != 0:
        batch, rows, columns = tile_of_block(d, TILE_M, TILE_N)
        store_tile(d, batch, rows, columns, flipped(load_tile(a, batch, rows, columns, LAYOUT_A), negate))
    if DEPENDENT:
        end_step(independent)
