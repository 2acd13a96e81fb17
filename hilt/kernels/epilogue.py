"""The one epilogue: D = clamp(activation(alpha * product + beta * C + bias)).

Plain Triton, so that Triton and Gluon kernels can both call it. `epilogue` is the manifest's argument
of that name. Every option is a run-time value, and every branch is uniform over the block.
"""

import triton
import triton.language as tl

# Type codes are cudaDataType's.
ABSENT = tl.constexpr(-1)
F32 = tl.constexpr(0)
F64 = tl.constexpr(1)
F16 = tl.constexpr(2)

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
def scalar(value: tl.tensor, address: tl.tensor, code: tl.tensor) -> tl.tensor:
    """`value`, unless the caller keeps this scalar on the device."""
    if code != ABSENT:
        if code == F32:
            value = tl.load(address.to(tl.pointer_type(tl.float32))).to(value.dtype)
        elif code == F64:
            value = tl.load(address.to(tl.pointer_type(tl.float64))).to(value.dtype)
        elif code == F16:
            value = tl.load(address.to(tl.pointer_type(tl.float16))).to(tl.float32).to(value.dtype)
        else:
            value = tl.load(address.to(tl.pointer_type(tl.bfloat16))).to(tl.float32).to(value.dtype)
    return value


@triton.jit
def scalars(epilogue: tl.tuple) -> tuple[tl.tensor, tl.tensor]:
    alpha = scalar(epilogue.alpha, epilogue.device_alpha, epilogue.device_alpha_type)
    beta = scalar(epilogue.beta, epilogue.device_beta, epilogue.device_beta_type)
    return alpha, beta


@triton.jit
def load_widened(base: tl.tensor, code: tl.tensor, offsets: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """C or bias in the accumulator's type. Beside 16-bit inputs, either may be stored as f32."""
    if base.dtype.element_ty.primitive_bitwidth > 16:
        values = tl.load(base + offsets, mask)
    elif code == F32:
        values = tl.load(base.to(tl.pointer_type(tl.float32)) + offsets, mask)
    else:
        values = tl.load(base + offsets, mask).to(tl.float32)
    return values


@triton.jit
def column_bias(epilogue: tl.tuple, columns: tl.tensor, n: tl.tensor) -> tl.tensor:
    """The bias of each column. Apart from `finish`, so that a kernel can fetch it early."""
    bias = (columns * 0).to(epilogue.alpha.dtype)
    if (epilogue.bias_type != ABSENT) & (epilogue.bias_row_stride == 0):
        offsets = columns * epilogue.bias_column_stride
        bias = load_widened(epilogue.bias, epilogue.bias_type, offsets, columns < n).to(bias.dtype)
    return bias


@triton.jit
def is_plain(epilogue: tl.tuple, alpha: tl.tensor, beta: tl.tensor) -> tl.tensor:
    """Whether `affine` and then `activate` do all that `finish` would."""
    adds_nothing_else = (beta == 0) & (epilogue.bias_row_stride == 0)
    return (alpha != 0) & adds_nothing_else & ~is_clamped(epilogue)


@triton.jit
def is_clamped(epilogue: tl.tuple) -> tl.tensor:
    return (epilogue.clamp_low > -float("inf")) | (epilogue.clamp_high < float("inf"))


@triton.jit
def affine(product: tl.tensor, alpha: tl.tensor, bias: tl.tensor) -> tl.tensor:
    return product * alpha + bias[None, :]


@triton.jit
def finish(
    product: tl.tensor,
    epilogue: tl.tuple,
    alpha: tl.tensor,
    beta: tl.tensor,
    bias: tl.tensor,
    batch: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
) -> tl.tensor:
    """A tile of D, not yet rounded. `bias` comes from `column_bias`."""
    if alpha == 0:  # 0 * NaN would let A and B through
        product = tl.where(alpha == 0, 0.0, product)
    x = affine(product, alpha, bias)
    if epilogue.bias_row_stride != 0:
        x += load_widened(epilogue.bias, epilogue.bias_type, rows * epilogue.bias_row_stride, rows < m)[:, None]
    if beta != 0:
        # Rows past the edge read the last one, which leaves only the columns to mask.
        starts = batch * epilogue.c_batch_stride + tl.minimum(rows, m - 1) * epilogue.c_row_stride
        offsets = starts[:, None] + columns[None, :].to(tl.int64) * epilogue.c_column_stride
        x += beta * load_widened(epilogue.c, epilogue.c_type, offsets, (columns < n)[None, :])
    x = activate(x, epilogue.activation)
    if is_clamped(epilogue):
        x = at_most(at_least(x, epilogue.clamp_low), epilogue.clamp_high)
    return x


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
