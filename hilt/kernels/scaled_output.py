"""`Output` for the narrow types, whose D may have elements of one, two or four bytes."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from hilt.kernels import ptx, wgmma
from hilt.kernels.elements import ABSENT, BF16, F16, F32, S32, encoded, rounded_to_integer, size_of
from hilt.kernels.epilogue import RELU, activate, affine, at_least, at_most, is_clamped
from hilt.kernels.output import Output, halved
from hilt.kernels.records import like
from hilt.kernels.scaling import counted, gain_of, is_scaled, kind_of_epilogue, result_bits, scaled_scalars
from hilt.kernels.staging import neighbours
from hilt.kernels.terms import Terms

PIECE = gl.constexpr(16)  # columns that the whole epilogue takes at a time, since on more it spills


@gluon.jit
def hidden_all(group: gl.tuple) -> gl.tuple:
    values: gl.tuple = ()
    for index in gl.static_range(len(group)):
        if isinstance(group[index], int) or not group[index].dtype.is_int():
            values += (group[index],)
        else:
            values += (ptx.hidden(group[index]),)
    return like(group, values)


@gluon.aggregate
class ScaledOutput(Output):
    """A warp group has one row of strips."""

    terms: Terms
    BY_ROWS: gl.constexpr  # or the groups halve a tile by columns
    INTEGERS: gl.constexpr  # whether the strips hold the bits of s32
    BITS: gl.constexpr  # whether the inputs are b1

    @gluon.jit
    def element_bytes(self) -> gl.tensor:
        return size_of(self.d.type_code)

    @gluon.jit
    def terms_at(self, first: gl.tensor, WIDTH: gl.constexpr) -> gl.tuple:
        """The factors and the bias for so many of this group's columns, from `first` on."""
        LAYOUT: gl.constexpr = wgmma.strip_layout(WIDTH)
        rows = gl.arange(0, 2 * wgmma.STRIP_ROWS, gl.SliceLayout(1, LAYOUT))
        if not self.BY_ROWS:
            rows, first = rows % wgmma.STRIP_ROWS, first + ptx.warp() // 4 * self.COLUMNS * self.WIDTH
        return self.terms.at(rows, self.staging.zero + first + gl.arange(0, WIDTH, gl.SliceLayout(0, LAYOUT)))

    @gluon.jit
    def sums_in(self, strip: gl.tensor) -> gl.tensor:
        return strip.to(gl.int32, bitcast=True) if self.INTEGERS else strip

    @gluon.jit
    def scaled(self, strip: gl.tensor, number: gl.tensor, alpha: gl.tuple) -> gl.tensor:
        factors, bias = self.terms_at(number * self.WIDTH, self.WIDTH)
        return affine(self.sums_in(strip).to(gl.float32) * factors, (alpha[0].to(gl.float32),), bias[None, :])

    @gluon.jit
    def write_now(self, strips: gl.tuple, origin: gl.tuple, written: gl.tensor) -> gl.tensor:
        """The terms must have come. The usual cases have the arithmetic of the whole epilogue, so the bits agree."""
        # Hidden, or all that follows from these would hold registers during the main loop.
        own = gl.aggregate_replace(self, staging=gl.aggregate_replace(self.staging, zero=ptx.hidden(gl.to_tensor(0))))
        (batch, row, left), epilogue, code = origin, self.epilogue, self.d.type_code
        alpha, beta = scaled_scalars(epilogue, epilogue.alpha.dtype)
        gain = gain_of(epilogue, epilogue.alpha.dtype)
        is_simple, is_affine, is_bare = kind_of_epilogue(epilogue, alpha, beta, gain)
        is_tabled = epilogue.bias_row_stride == 0
        is_affine &= is_tabled & (epilogue.a_count.to(gl.int64) == 0)
        is_whole = (epilogue.a_factor_type & epilogue.b_factor_type == ABSENT) & (alpha[0] == 1) & (gain == 1)
        is_whole &= (epilogue.bias_type == ABSENT) | (epilogue.bias_type == S32)
        if is_affine & (code == BF16):
            written = own.write_affine(strips, alpha, origin, written, gl.bfloat16)
        elif is_affine & (code == F16):
            written = own.write_affine(strips, alpha, origin, written, gl.float16)
        elif is_bare & (code == (S32 if self.INTEGERS else F32)):
            for index in gl.static_range(len(strips)):
                written = own.write_words(
                    own.counted(strips[index], origin, index), left + index * self.WIDTH, row, batch, written
                )
        elif is_simple & is_tabled & (code != S32):
            written = own.write_simple(strips, alpha, gain, origin, written)
        elif self.INTEGERS and (is_simple & is_tabled & is_whole):
            written = own.write_whole(strips, origin, written)
        else:
            veiled = gl.aggregate_replace(own, d=hidden_all(self.d), epilogue=hidden_all(epilogue))
            written = veiled.write_pieces(strips, origin, written)
        return written

    @gluon.jit
    def write_affine(
        self, strips: gl.tuple, alpha: gl.tuple, origin: gl.tuple, written: gl.tensor, dtype: gl.constexpr
    ) -> gl.tensor:
        batch, row, left = origin
        for index in gl.static_range(len(strips)):
            even, odd = neighbours(self.scaled(strips[index], index, alpha))
            pairs, buffer = ptx.rounded_pairs(even, odd, dtype), self.free_buffer(written + index)
            self.staging.put_rounded(buffer, pairs, 0)
            self.send(buffer, left + index * self.WIDTH, row, batch)
        return written + len(strips)

    @gluon.jit
    def write_simple(
        self, strips: gl.tuple, alpha: gl.tuple, gain: gl.tensor, origin: gl.tuple, written: gl.tensor
    ) -> gl.tensor:
        """With any activation and any type, from the table alone."""
        (batch, row, left), epilogue = origin, self.epilogue
        for number in range(len(strips)):
            x = self.scaled(self.counted(wgmma.pick(strips, number), origin, number), number, alpha)
            x = activate(x, epilogue.activation)
            if is_clamped(epilogue):
                x = at_most(at_least(x, epilogue.clamp_low.to(x.dtype)), epilogue.clamp_high.to(x.dtype))
            x, column = x * gain.to(x.dtype), left + number * self.WIDTH
            if self.d.type_code == F32:
                written = self.write_words(x, column, row, batch, written)
            else:
                buffer = self.free_buffer(written)
                self.put_narrow(buffer, encoded(x, self.d.type_code, self.INTEGERS), 0)
                self.send_columns(buffer, column, row, batch)
                written += 1
        return written

    @gluon.jit
    def write_whole(self, strips: gl.tuple, origin: gl.tuple, written: gl.tensor) -> gl.tensor:
        """An s32 result with no scales. Integers give what f64 would, several times faster."""
        (batch, row, left), epilogue = origin, self.epilogue
        low = gl.where(epilogue.activation == RELU, gl.maximum(epilogue.clamp_low, 0.0), epilogue.clamp_low)
        low, high = rounded_to_integer(low), rounded_to_integer(epilogue.clamp_high)
        for number in range(len(strips)):
            sums = self.sums_in(self.counted(wgmma.pick(strips, number), origin, number))
            bias = self.terms_at(number * self.WIDTH, self.WIDTH)[1].to(gl.int32, bitcast=True)[None, :]
            x = gl.inline_asm_elementwise("add.sat.s32 $0, $1, $2;", "=r,r,r", [sums, bias], gl.int32, True, 1)
            words = gl.minimum(gl.maximum(x, low), high).to(gl.float32, bitcast=True)
            written = self.write_words(words, left + number * self.WIDTH, row, batch, written)
        return written

    @gluon.jit
    def places(self, origin: gl.tuple, first: gl.tensor, WIDTH: gl.constexpr) -> gl.tuple:
        """The last five arguments of `finish`, for so many of this group's columns."""
        LAYOUT: gl.constexpr = wgmma.strip_layout(WIDTH)
        rows = ptx.hidden(origin[1]) + gl.arange(0, 2 * wgmma.STRIP_ROWS, gl.SliceLayout(1, LAYOUT)) % wgmma.STRIP_ROWS
        columns = origin[2] + first + gl.arange(0, WIDTH, gl.SliceLayout(0, LAYOUT))
        return origin[0], rows, columns, self.d.rows.to(gl.int32), self.d.columns.to(gl.int32)

    @gluon.jit
    def counted(self, strip: gl.tensor, origin: gl.tuple, number: gl.tensor) -> gl.tensor:
        if self.BITS:
            at = self.places(origin, number * self.WIDTH, self.WIDTH)
            strip = counted(self.sums_in(strip), self.epilogue, at).to(gl.float32, bitcast=True)
        return strip

    @gluon.jit
    def put_narrow(self, buffer: gl.tensor, bits: gl.tensor, first: gl.tensor) -> None:
        """Elements of one or two bytes, from the buffer's column `first` on."""
        if self.element_bytes() == 2:
            even, odd = neighbours(bits)
            self.staging.put_rounded(buffer, even | odd << 16, first)
        else:
            self.for_bytes().staging.put_bytes(buffer, bits, first)

    @gluon.jit
    def for_bytes(self) -> gl.base_value:
        """With one byte an element, the buffers and the boxes are half as wide."""
        return gl.aggregate_replace(self, staging=gl.aggregate_replace(self.staging, WIDTH=self.WIDTH // 2))

    @gluon.jit
    def send_columns(self, buffer: gl.tensor, column: gl.tensor, row: gl.tensor, batch: gl.tensor) -> None:
        word = (column >> 1) * self.element_bytes()
        if self.d_map is None and self.element_bytes() == 1:
            self.for_bytes().send(buffer, word, row, batch)
        else:
            self.send(buffer, word, row, batch)

    @gluon.jit
    def write_pieces(self, strips: gl.tuple, origin: gl.tuple, written: gl.tensor) -> gl.tensor:
        (batch, row, left), size = origin, self.element_bytes()
        held = gl.where(size == 4, self.WIDTH // 2, self.WIDTH)  # the columns in a buffer
        for first in range(0, len(strips) * self.WIDTH, PIECE):
            pieces = halved(strips) if self.WIDTH == 2 * PIECE else halved(halved(strips))
            factors, bias = self.terms_at(first, PIECE)
            at = self.places(origin, first, PIECE)
            sums = self.sums_in(wgmma.pick(pieces, first // PIECE))
            bits = result_bits(sums, factors, bias, self.epilogue, self.d.type_code, at)

            buffer, place = self.free_buffer(written), first & (held - 1)
            if size == 4:
                self.staging.put_f32(buffer, bits.to(gl.float32, bitcast=True), place)
            else:
                self.put_narrow(buffer, bits, place)
            if place + PIECE == held:
                self.send_columns(buffer, left + first - place, row, batch)
                written += 1
        return written


@gluon.jit
def allocate_output(
    d: gl.tuple, d_map: gl.tensor | None, epilogue: gl.tuple, TILE: gl.constexpr, KIND: gl.constexpr
) -> gl.base_value:
    WIDTH: gl.constexpr = TILE[1] if TILE[0] > wgmma.STRIP_ROWS else TILE[1] // 2
    STRIP: gl.constexpr = 64 if WIDTH % 64 == 0 else 32
    x = Output.allocate(d, d_map, epilogue, STRIP, WIDTH // STRIP, False, False, True)
    if is_scaled(epilogue.type):
        terms = Terms.allocate(x.bias)
        x = ScaledOutput(
            d, d_map, epilogue, x.staging, x.bias, STRIP, x.COLUMNS, False, False, False, True, False,
            terms, TILE[1] == WIDTH, wgmma.is_integer(KIND), wgmma.kind_of("b1", "b1") == KIND,
        )  # fmt: skip
    return x
