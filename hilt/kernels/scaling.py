"""The epilogue of the narrow types, around the common one. `epilogue` is the manifest's `scaled_epilogue`.

A factor scales a whole row or column, and so waits for the epilogue. A scale varies along K, and is the main loop's.
All arithmetic is f32, but for an s32 result: that has f64, which holds every sum exactly.
"""

import triton
import triton.language as tl

from hilt.kernels.elements import (
    ABSENT,
    F32,
    S32,
    decoded,
    encoded,
    load_bits,
    rounded_to_half,
    rounded_to_integer,
    size_of,
    store_bits,
)
from hilt.kernels.epilogue import RELU, affine, column_bias, finish, is_clamped, scalars, store_result
from hilt.kernels.records import changed


@triton.constexpr_function
def is_scaled(epilogue: tl.tuple_type) -> bool:
    return "gain" in epilogue.fields


@triton.jit
def factor_places(epilogue: tl.tuple, batch: tl.tensor, lines: tl.tensor, OF_B: tl.constexpr) -> tl.tuple:
    """The base, the type's code and the offsets, for rows of A or columns of B."""
    if OF_B:
        offsets = batch * epilogue.b_factor_batch_stride + lines * epilogue.b_factor_line_stride
        places = (epilogue.b_factor, epilogue.b_factor_type, offsets)
    else:
        offsets = batch * epilogue.a_factor_batch_stride + lines * epilogue.a_factor_line_stride
        places = (epilogue.a_factor, epilogue.a_factor_type, offsets)
    return places


@triton.jit
def factor_bits(
    epilogue: tl.tuple, batch: tl.tensor, lines: tl.tensor, count: tl.tensor, OF_B: tl.constexpr
) -> tl.tensor:
    """Apart from `factor_from`, so that a kernel need not wait for the load."""
    base, code, offsets = factor_places(epilogue, batch, lines, OF_B)
    return load_bits(base, code, offsets, (lines < count) & (code != ABSENT))


@triton.jit
def prefetch_factor(epilogue: tl.tuple, batch: tl.tensor, line: tl.tensor, OF_B: tl.constexpr) -> None:
    base, code, offset = factor_places(epilogue, batch, line, OF_B)
    if code != ABSENT:
        address = base.to(tl.int64) + offset * size_of(code)
        tl.inline_asm_elementwise("prefetch.global.L1 [$1];", "=r,l", [address], tl.int32, False, 1)


@triton.jit
def factor_from(bits: tl.tensor, code: tl.tensor) -> tl.tensor:
    return tl.where(code == ABSENT, 1.0, decoded(bits, code, tl.float32))


@triton.jit
def scaled_scalars(epilogue: tl.tuple, dtype: tl.constexpr) -> tl.tuple:
    """Beside an alpha on the device, the one that is passed by value holds the scales that are numbers."""
    alpha, beta = scalars(epilogue)
    real = alpha[0] * tl.where(epilogue.device_alpha_type == ABSENT, 1.0, epilogue.alpha)
    nothing = tl.cast(0.0, dtype)
    return (real.to(dtype), nothing), (beta[0].to(dtype), nothing)


@triton.jit
def gain_of(epilogue: tl.tuple, dtype: tl.constexpr) -> tl.tensor:
    """The scale of D."""
    gain = epilogue.gain.to(dtype)
    if epilogue.d_factor_type != ABSENT:
        gain = decoded(load_bits(epilogue.d_factor, epilogue.d_factor_type, 0, True), epilogue.d_factor_type, dtype)
    return gain


@triton.jit
def _finished(sums: tl.tensor, factors: tl.tensor, bias: tl.tensor, epilogue: tl.tuple, at: tl.tuple) -> tl.tensor:
    """In the type of `bias`."""
    wide: tl.constexpr = bias.dtype
    alpha, beta = scaled_scalars(epilogue, wide)
    real = changed(
        epilogue,
        alpha=alpha[0],
        clamp_low=epilogue.clamp_low.to(wide),
        clamp_high=epilogue.clamp_high.to(wide),
        paired=0 * epilogue.paired,
        activation=(epilogue.activation == RELU).to(tl.int32) if wide == tl.float64 else epilogue.activation,
    )
    return gain_of(epilogue, wide) * finish(sums.to(wide) * factors.to(wide), real, alpha, beta, bias, *at)


@triton.jit
def counted(sums: tl.tensor, epilogue: tl.tuple, at: tl.tuple) -> tl.tensor:
    """Where there are counts, the product by XOR from that by AND: x ^ y is x + y - 2 * (x & y)."""
    batch, rows, columns, m, n = at
    if epilogue.a_count.to(tl.int64) != 0:
        in_rows = tl.load(epilogue.a_count + batch * epilogue.a_count_batch_stride + rows, rows < m)
        in_columns = tl.load(epilogue.b_count + batch * epilogue.b_count_batch_stride + columns, columns < n)
        sums = in_rows[:, None] + in_columns[None, :] - 2 * sums
    return sums


@triton.jit
def result_bits(
    sums: tl.tensor, factors: tl.tensor, bias: tl.tensor, epilogue: tl.tuple, code: tl.tensor, at: tl.tuple
) -> tl.tensor:
    """A tile of D, rounded to the type with this code. `at` has the last five arguments of `finish`."""
    INTEGERS: tl.constexpr = sums.dtype == tl.int32
    if INTEGERS:
        sums = counted(sums, epilogue, at)
    if INTEGERS and code == S32:
        bits = rounded_to_integer(_finished(sums, factors, column_bias(epilogue, at[2], at[4]), epilogue, at))
    else:
        bits = encoded(_finished(sums, factors, bias, epilogue, at), code, INTEGERS)
    return bits


@triton.jit
def kind_of_epilogue(epilogue: tl.tuple, alpha: tl.tuple, beta: tl.tuple, gain: tl.tensor) -> tl.tuple:
    """Whether it has no C, whether it is only `affine` besides, and whether it leaves the sums as they are."""
    is_simple = (alpha[0] != 0) & (beta[0] == 0)
    is_affine = is_simple & (epilogue.activation == 0) & ~is_clamped(epilogue) & (gain == 1)
    has_no_terms = epilogue.a_factor_type & epilogue.b_factor_type & epilogue.bias_type == ABSENT
    return is_simple, is_affine, is_affine & has_no_terms & (alpha[0] == 1)


@triton.jit
def is_usual(epilogue: tl.tuple, code: tl.tensor, INTEGERS: tl.constexpr) -> tl.tensor:
    """Whether `write_tile` may be told so: D is the bare sums, or has 16 bits and needs only f32 factors and a bias."""
    alpha, beta = scaled_scalars(epilogue, epilogue.alpha.dtype)
    _, is_affine, is_bare = kind_of_epilogue(epilogue, alpha, beta, gain_of(epilogue, epilogue.alpha.dtype))
    is_affine &= (size_of(code) == 2) & (epilogue.a_factor_type <= F32) & (epilogue.b_factor_type <= F32)
    return (is_affine | (is_bare & (code == (S32 if INTEGERS else F32)))) & (epilogue.a_count.to(tl.int64) == 0)


@triton.jit
def f32_factors(
    epilogue: tl.tuple, batch: tl.tensor, lines: tl.tensor, count: tl.tensor, OF_B: tl.constexpr
) -> tl.tensor:
    base, code, offsets = factor_places(epilogue, batch, lines, OF_B)
    return tl.load(base.to(tl.pointer_type(tl.float32)) + offsets, (lines < count) & (code == F32), 1.0)


@triton.jit
def _write_scaled(sums: tl.tensor, epilogue: tl.tuple, d: tl.tuple, at: tl.tuple, USUAL: tl.constexpr) -> None:
    (batch, rows, columns, m, n), code = at, d.type_code
    offsets = (batch * d.batch_stride + rows * d.row_stride)[:, None] + (columns * d.column_stride)[None, :]
    inside = (rows < m)[:, None] & (columns < n)[None, :]
    if not USUAL:
        of_rows = factor_from(factor_bits(epilogue, batch, rows, m, False), epilogue.a_factor_type)
        of_columns = factor_from(factor_bits(epilogue, batch, columns, n, True), epilogue.b_factor_type)
        factors, bias = of_rows[:, None] * of_columns[None, :], column_bias(epilogue, columns, n).to(tl.float32)
        store_bits(d.pointer, code, offsets, result_bits(sums, factors, bias, epilogue, code, at), inside)
    elif size_of(code) == 4:
        tl.store(d.pointer.to(tl.pointer_type(sums.dtype)) + offsets, sums, inside)
    else:
        of_rows, of_columns = (
            f32_factors(epilogue, batch, rows, m, False),
            f32_factors(epilogue, batch, columns, n, True),
        )
        bias = (0 * offsets).to(tl.float32)
        if epilogue.bias_type != ABSENT:
            both = (rows * epilogue.bias_row_stride)[:, None] + (columns * epilogue.bias_column_stride)[None, :]
            bias = decoded(load_bits(epilogue.bias, epilogue.bias_type, both, inside), epilogue.bias_type, tl.float32)
        product = sums.to(tl.float32) * (of_rows[:, None] * of_columns[None, :])
        x = affine(product, scaled_scalars(epilogue, tl.float32)[0], bias)
        tl.store(d.pointer.to(tl.pointer_type(tl.int16)) + offsets, rounded_to_half(x, code), inside)


@triton.jit
def write_tile(
    sums: tl.tensor,
    epilogue: tl.tuple,
    d: tl.tuple,
    batch: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    USUAL: tl.constexpr = False,
) -> None:
    """Takes sums through either epilogue, and to D by ordinary stores."""
    m, n = d.rows.to(rows.dtype), d.columns.to(columns.dtype)
    if is_scaled(epilogue.type):
        _write_scaled(sums, epilogue, d, (batch, rows, columns, m, n), USUAL)
    else:
        (alpha, beta), bias = scalars(epilogue), column_bias(epilogue, columns, n)
        store_result(d, batch, rows, columns, finish(sums, epilogue, alpha, beta, bias, batch, rows, columns, m, n))


@triton.jit
def scale_offsets(scales: tl.tuple, batch: tl.tensor, lines: tl.tensor, count: tl.tensor) -> tl.tensor:
    """In the manifest's `X.scales` or `X.zeros`, at the start of K. Lines past the edge get the last one's."""
    return batch * scales.batch_stride + (tl.minimum(lines, count - 1) >> scales.line_shift) * scales.line_stride


@triton.jit
def scale_step(scales: tl.tuple, k: tl.tensor) -> tl.tensor:
    """What `k` adds to those offsets."""
    return tl.minimum(k >> scales.k_shift, scales.last) * scales.k_stride


@triton.jit
def load_scales(scales: tl.tuple, offsets: tl.tensor, DEFAULT: tl.constexpr) -> tl.tensor:
    values = (0 * offsets).to(tl.float32) + DEFAULT
    if scales.type_code != ABSENT:
        values = decoded(load_bits(scales.pointer, scales.type_code, offsets, True), scales.type_code, tl.float32)
    return values
