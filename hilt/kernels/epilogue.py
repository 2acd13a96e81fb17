"""The one epilogue: D = clamp(activation(alpha * product + beta * C + bias)).

Plain Triton, so that Triton and Gluon kernels can both call it. `epilogue` is the manifest's argument
of that name. Every option is a run-time value, and every branch is uniform over the block.

A complex D is a real one whose columns are `paired`. Scalars are always pairs: real, then imaginary.
"""

import triton
import triton.language as tl

from hilt.kernels.elements import ABSENT, C64, C128, F16, F32, F64, decoded, has_layout, load_bits
from hilt.kernels.views import store_tile

# Positions in an entry's `activations`, counted from 1.
RELU = tl.constexpr(1)
GELU = tl.constexpr(2)
GELU_TANH = tl.constexpr(3)
SILU = tl.constexpr(4)
SIGMOID = tl.constexpr(5)

# log2 of the normal distribution's tail from 0 to the reach, past which f32 underflows; highest power first.
# A weighted minimax fit: x times the tail is good to 2^-23 everywhere, and to 1% of itself.
GELU_REACH = tl.constexpr(13.5)
GELU_TAIL = tl.constexpr((
    -2.02264e-09, 1.0500648e-07, -2.1576213e-06, 2.1376954e-05, -8.06698e-05, -0.00042401196,
    0.0074715023, -0.0527977, -0.45910317, -1.1511185, -0.99999976,
))  # fmt: skip


@triton.jit
def scalar(real: tl.tensor, imag: tl.tensor, address: tl.tensor, code: tl.tensor) -> tl.tuple:
    """As given, unless the caller keeps this scalar on the device."""
    if code != ABSENT:
        if (code == F32) | (code == C64):
            singles = address.to(tl.pointer_type(tl.float32))
            real, imag = tl.load(singles).to(real.dtype), tl.load(singles + 1, code == C64, 0.0).to(real.dtype)
        elif (code == F64) | (code == C128):
            doubles = address.to(tl.pointer_type(tl.float64))
            real, imag = tl.load(doubles).to(real.dtype), tl.load(doubles + 1, code == C128, 0.0).to(real.dtype)
        elif code == F16:
            real = tl.load(address.to(tl.pointer_type(tl.float16))).to(tl.float32).to(real.dtype)
        else:
            real = tl.load(address.to(tl.pointer_type(tl.bfloat16))).to(tl.float32).to(real.dtype)
    return real, imag


@triton.jit
def scalars(epilogue: tl.tuple) -> tuple[tl.tuple, tl.tuple]:
    alpha = scalar(epilogue.alpha, epilogue.alpha_imag, epilogue.device_alpha, epilogue.device_alpha_type)
    beta = scalar(epilogue.beta, epilogue.beta_imag, epilogue.device_beta, epilogue.device_beta_type)
    return alpha, beta


@triton.jit
def is_zero(number: tl.tuple) -> tl.tensor:
    return (number[0] == 0) & (number[1] == 0)


@triton.jit
def times_i(x: tl.tensor) -> tl.tensor:
    if has_layout(x.type):  # Gluon, where every accumulator has a pair in neighbouring registers
        IS_F64: tl.constexpr = x.dtype == tl.float64
        kind: tl.constexpr = "f64" if IS_F64 else "f32"
        text: tl.constexpr = f"{{.reg .{kind} t; mov.{kind} t, $2; neg.{kind} $0, $3; mov.{kind} $1, t;}}"
        turned = tl.inline_asm_elementwise(text, "=d,=d,d,d" if IS_F64 else "=f,=f,f,f", [x], x.dtype, True, 2)
    else:
        real, imag = tl.split(x.reshape(x.shape[0], x.shape[1] // 2, 2))
        turned = tl.join(-imag, real).reshape(x.shape)
    return turned


@triton.jit
def along_columns(epilogue: tl.tuple, columns: tl.tensor, stride: tl.tensor) -> tl.tensor:
    """Offsets in C or the bias, whose stride is between pairs if there are pairs."""
    return (columns >> epilogue.paired).to(tl.int64) * stride + (columns & epilogue.paired)


@triton.jit
def load_widened(
    base: tl.tensor, code: tl.tensor, offsets: tl.tensor, mask: tl.tensor, wide: tl.constexpr
) -> tl.tensor:
    """C or bias. Beside 16-bit inputs, either may be stored as f32, and beside narrower ones as nearly anything."""
    if base.dtype.element_ty.primitive_bitwidth == 8:
        values = decoded(load_bits(base, code, offsets, mask), code, wide)
    elif base.dtype.element_ty.primitive_bitwidth > 16:
        values = tl.load(base + offsets, mask)
    elif code == F32:
        values = tl.load(base.to(tl.pointer_type(tl.float32)) + offsets, mask)
    else:
        values = tl.load(base + offsets, mask).to(tl.float32)
    return values


@triton.jit
def column_bias(epilogue: tl.tuple, columns: tl.tensor, n: tl.tensor, UNIT: tl.constexpr = 1) -> tl.tensor:
    """The bias of each column. Apart from `finish`, so that a kernel can fetch it early."""
    bias = (columns * 0).to(epilogue.alpha.dtype)
    if (epilogue.bias_type != ABSENT) & (epilogue.bias_row_stride == 0):
        offsets = along_columns(epilogue, columns, UNIT * epilogue.bias_column_stride)
        bias = load_widened(epilogue.bias, epilogue.bias_type, offsets, columns < n, bias.dtype).to(bias.dtype)
    return bias


@triton.jit
def is_plain(epilogue: tl.tuple, alpha: tl.tuple, beta: tl.tuple) -> tl.tensor:
    """Whether `affine` and then `activate` do all that `finish` would."""
    adds_nothing_else = is_zero(beta) & (epilogue.bias_row_stride == 0)
    return (alpha[0] != 0) & (alpha[1] == 0) & adds_nothing_else & ~is_clamped(epilogue)


@triton.jit
def only_scales(epilogue: tl.tuple, alpha: tl.tuple, beta: tl.tuple) -> tl.tensor:
    return is_plain(epilogue, alpha, beta) & (epilogue.bias_type == ABSENT) & (epilogue.activation == 0)


@triton.jit
def is_clamped(epilogue: tl.tuple) -> tl.tensor:
    return (epilogue.clamp_low > -float("inf")) | (epilogue.clamp_high < float("inf"))


@triton.jit
def affine(product: tl.tensor, alpha: tl.tuple, bias: tl.tensor) -> tl.tensor:
    return tl.fma(product, alpha[0], bias)


@triton.jit
def finish(
    product: tl.tensor,
    epilogue: tl.tuple,
    alpha: tl.tuple,
    beta: tl.tuple,
    bias: tl.tensor,
    batch: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    UNIT: tl.constexpr = 1,
) -> tl.tensor:
    """A tile of D, not yet rounded. `bias` comes from `column_bias`.

    `UNIT` is 2 in a kernel of a complex type, whose strides count whole pairs.
    """
    if is_zero(alpha):  # 0 * NaN would let A and B through
        product = tl.where(is_zero(alpha), 0.0, product)
    # The bias joins in one fused step along either axis, so that swapping the operands changes no bit.
    if epilogue.bias_row_stride == 0:
        x = affine(product, alpha, bias[None, :])
    else:
        places = UNIT * rows * epilogue.bias_row_stride
        real = load_widened(epilogue.bias, epilogue.bias_type, places, rows < m, bias.dtype)
        imag = load_widened(epilogue.bias, epilogue.bias_type, places + epilogue.paired, rows < m, bias.dtype)
        x = affine(product, alpha, tl.where((columns & 1)[None, :] == 0, real[:, None], imag[:, None]).to(bias.dtype))
    if alpha[1] != 0:
        x += alpha[1] * times_i(product)
    if not is_zero(beta):
        # Rows past the edge read the last one, which leaves only the columns to mask.
        starts = UNIT * (batch * epilogue.c_batch_stride + tl.minimum(rows, m - 1) * epilogue.c_row_stride)
        if isinstance(epilogue.c_column_stride, int):  # the layout fixes it at 1
            across = columns.to(tl.int64)
        else:
            across = along_columns(epilogue, columns, UNIT * epilogue.c_column_stride)
        offsets = starts[:, None] + across[None, :]
        c = load_widened(epilogue.c, epilogue.c_type, offsets, (columns < n)[None, :], x.dtype)
        x = tl.fma(c.to(x.dtype), beta[0], x)
        if beta[1] != 0:
            x += beta[1] * times_i(c)
    if UNIT == 1:
        x = activate(x, epilogue.activation)
    if UNIT == 1 and is_clamped(epilogue):
        x = at_most(at_least(x, epilogue.clamp_low), epilogue.clamp_high)
    return x


@triton.jit
def store_result(d: tl.tuple, batch: tl.tensor, rows: tl.tensor, columns: tl.tensor, x: tl.tensor) -> None:
    """Rounds what `finish` gave to D's type, and writes it with ordinary stores."""
    narrow: tl.constexpr = d.pointer.dtype.element_ty
    if narrow.primitive_bitwidth == 16 and d.type_code == F32:
        store_tile(d, batch, rows, columns, x)
    else:
        store_tile(d, batch, rows, columns, x.to(narrow))


@triton.jit
def activate(x: tl.tensor, activation: tl.tensor) -> tl.tensor:
    if activation == RELU:
        x = at_least(x, 0.0)
    elif activation == GELU:
        x = gelu(x)
    elif activation != 0:
        argument = x
        if activation == GELU_TANH:  # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for u < 0
            argument = x * (1.5957691216057308 + 0.07135481627260025 * (x * x))
        gate = sigmoid(argument)
        if activation == SIGMOID:
            x = gate
        else:
            x *= gate
    return x


@triton.jit
def gelu(x: tl.tensor) -> tl.tensor:
    if x.dtype == tl.float64:
        y = 0.5 * x * (1 + tl.erf(x * 0.7071067811865476))
    else:  # in half the instructions of erf, and with no cancellation for x < 0
        size = tl.minimum(tl.abs(x), GELU_REACH)
        exponent = size * GELU_TAIL[0] + GELU_TAIL[1]
        for degree in tl.static_range(2, 11):
            exponent = exponent * size + GELU_TAIL[degree]
        y = at_least(x, 0.0) - size * tl.exp2(exponent)
    return y


@triton.jit
def sigmoid(x: tl.tensor) -> tl.tensor:
    if x.dtype == tl.float64:
        gate = 1 / (1 + tl.exp(-x))
    else:  # both instructions are good to 2 ulp, and a full division would double the cost
        gate = tl.inline_asm_elementwise(
            "{.reg .f32 t; ex2.approx.ftz.f32 t, $1; add.f32 t, t, 1.0; rcp.approx.ftz.f32 $0, t;}",
            "=f,f",
            [x * -1.4426950408889634],
            tl.float32,
            is_pure=True,
            pack=1,
        )
    return gate


@triton.jit
def at_least(x: tl.tensor, low: tl.tensor) -> tl.tensor:
    """Unlike a maximum, this passes NaN on every architecture."""
    return tl.where(x < low, low, x)


@triton.jit
def at_most(x: tl.tensor, high: tl.tensor) -> tl.tensor:
    return tl.where(x > high, high, x)
