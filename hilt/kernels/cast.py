"""Converts a matrix to another type as NumPy does within a kind or to a wider one, so integers wrap."""

import triton
import triton.language as tl

from hilt.kernels.convert import places_in
from hilt.kernels.elements import C64, C128, F64, S8, S32, S64, decoded, encoded, load_bits, store_bits
from hilt.kernels.views import tile_of_block

U64 = tl.constexpr(26)
BOOL = tl.constexpr(65)
INTEGERS = tl.constexpr((
    (S8.value, tl.int8), (8, tl.uint8), (BOOL.value, tl.uint8), (20, tl.int16), (22, tl.uint16),
    (S32.value, tl.int32), (12, tl.uint32), (S64.value, tl.int64), (U64.value, tl.int64),
))  # fmt: skip


@triton.jit
def loaded(a: tl.tuple, places: tl.tensor, mask: tl.tensor) -> tl.tuple:
    """As an integer, and as the parts of a complex number."""
    code, whole, is_whole = a.type_code, tl.zeros(places.shape, tl.int64), False
    for index in tl.static_range(len(INTEGERS)):
        if code == INTEGERS[index][0]:
            whole = tl.load(a.pointer.to(tl.pointer_type(INTEGERS[index][1])) + places, mask).to(tl.int64)
            is_whole = True
    whole = tl.where(code == BOOL, (whole != 0).to(tl.int64), whole)
    real, imag = (
        tl.where(code == U64, whole.to(tl.uint64).to(tl.float64), whole.to(tl.float64)),
        0.0 * whole.to(tl.float64),
    )
    if (code == F64) | (code == C128):
        doubles = a.pointer.to(tl.pointer_type(tl.float64)) + (places << (code == C128))
        real, imag = tl.load(doubles, mask), tl.load(doubles + 1, mask & (code == C128), 0.0)
    elif code == C64:
        singles = a.pointer.to(tl.pointer_type(tl.float32)) + 2 * places
        real, imag = tl.load(singles, mask).to(tl.float64), tl.load(singles + 1, mask).to(tl.float64)
    elif not is_whole:
        real = decoded(load_bits(a.pointer, code, places, mask), code, tl.float64)
    return whole, real, imag


@triton.jit
def cast(a: tl.tuple, d: tl.tuple, TILE_M: tl.constexpr, TILE_N: tl.constexpr) -> None:
    batch, rows, columns = tile_of_block(d, TILE_M, TILE_N)
    whole, real, imag = loaded(a, *places_in(a, batch, rows, columns))
    places, mask = places_in(d, batch, rows, columns)
    code, is_whole = d.type_code, False
    whole = tl.where(code == BOOL, (whole != 0).to(tl.int64), whole)
    for index in tl.static_range(len(INTEGERS)):
        if code == INTEGERS[index][0]:
            tl.store(d.pointer.to(tl.pointer_type(INTEGERS[index][1])) + places, whole.to(INTEGERS[index][1]), mask)
            is_whole = True
    if (code == F64) | (code == C128):
        doubles = d.pointer.to(tl.pointer_type(tl.float64)) + (places << (code == C128))
        tl.store(doubles, real, mask)
        tl.store(doubles + 1, imag, mask & (code == C128))
    elif code == C64:
        singles = d.pointer.to(tl.pointer_type(tl.float32)) + 2 * places
        tl.store(singles, real.to(tl.float32), mask)
        tl.store(singles + 1, imag.to(tl.float32), mask)
    elif not is_whole:
        store_bits(d.pointer, code, places, encoded(real.to(tl.float32), code, False), mask)
