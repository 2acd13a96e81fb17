"""`Output` for the narrow types, whose D may have elements of one, two or four bytes."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from hilt.kernels import ptx
from hilt.kernels.elements import ABSENT, BF16, F16, S32, decoded, encoded_byte, load_bits, size_of
from hilt.kernels.epilogue import RELU, affine, at_least, at_most, is_clamped, only_scales
from hilt.kernels.output import Output, halved
from hilt.kernels.records import like
from hilt.kernels.scaling import factor_bits, factor_from, gain_of, result_bits, scaled_scalars
from hilt.kernels.staging import neighbours

PIECE = gl.constexpr(16)  # columns that the whole epilogue takes at a time, since on more it spills
SPAN = gl.constexpr(128)  # columns whose factors and bias the table holds at a time: one for each thread of a group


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
    """A warp group has one row of strips. Its table of bias has the columns' factors too."""

    INTEGERS: gl.constexpr  # whether the strips hold the bits of s32

    @gluon.jit
    def element_bytes(self) -> gl.tensor:
        return size_of(self.d.type_code)

    @gluon.jit
    def fetch_now(self, origin: gl.tuple) -> gl.tuple:
        """Starts to load the rows' factors, and each span's factors and bias. Only `write_now` waits for them."""
        (batch, top, left), epilogue = origin, self.epilogue
        m, n = self.d.rows.to(gl.int32), self.d.columns.to(gl.int32)
        fetched: gl.tuple = (factor_bits(epilogue, batch, top + self.own_rows(self.WIDTH), m, False),)
        has_bias = (epilogue.bias_type != ABSENT) & (epilogue.bias_row_stride == 0)
        for first in gl.static_range(0, self.COLUMNS * self.WIDTH, SPAN):
            column = left + first + (ptx.thread() & (SPAN - 1))
            offset, wanted = column * epilogue.bias_column_stride, has_bias & (column < n)
            bias = load_bits(epilogue.bias, epilogue.bias_type, offset, wanted)
            fetched += ((factor_bits(epilogue, batch, column, n, True), bias),)
        return fetched

    @gluon.jit
    def own_rows(self, WIDTH: gl.constexpr) -> gl.tensor:
        return gl.arange(0, 2 * ptx.STRIP_ROWS, gl.SliceLayout(1, ptx.strip_layout(WIDTH))) % ptx.STRIP_ROWS

    @gluon.jit
    def publish(self, span: gl.tuple) -> None:
        factor = factor_from(span[0], self.epilogue.b_factor_type)
        bias = decoded(span[1], self.epilogue.bias_type, gl.float32)
        ptx.meet_group()  # until every warp has read the span before
        place = self.bias_table() + 4 * (ptx.thread() & (SPAN - 1))
        gl.inline_asm(
            "st.shared.f32 [$0], $1; st.shared.f32 [$0 + $3], $2;", "r,f,f,n", [place, factor, bias, 4 * SPAN]
        )
        ptx.meet_group()

    @gluon.jit
    def terms(self, of_rows: gl.tensor, first: gl.tensor, WIDTH: gl.constexpr) -> gl.tuple:
        """The factors and the bias for so many columns of the tile, from `first` on."""
        LAYOUT: gl.constexpr = ptx.strip_layout(WIDTH)
        places = self.bias_table() + 4 * (first & (SPAN - 1)) + 4 * gl.arange(0, WIDTH, gl.SliceLayout(0, LAYOUT))
        of_rows = gl.convert_layout(of_rows, gl.SliceLayout(1, LAYOUT), assert_trivial=True)
        factors = of_rows[:, None] * ptx.load_shared(places, gl.float32)[None, :]
        return factors, ptx.load_shared(places + 4 * SPAN, gl.float32)

    @gluon.jit
    def sums_in(self, strip: gl.tensor) -> gl.tensor:
        return strip.to(gl.int32, bitcast=True) if self.INTEGERS else strip

    @gluon.jit
    def write_now(self, strips: gl.tuple, origin: gl.tuple, written: gl.tensor, fetched: gl.tuple) -> gl.tensor:
        """With its arguments hidden, or what follows from them would hold registers during the main loop."""
        staging = gl.aggregate_replace(self.staging, zero=ptx.hidden(gl.to_tensor(0)))
        own = gl.aggregate_replace(self, d=hidden_all(self.d), epilogue=hidden_all(self.epilogue), staging=staging)
        return own.write_strips(strips, origin, written, fetched)

    @gluon.jit
    def write_strips(self, strips: gl.tuple, origin: gl.tuple, written: gl.tensor, fetched: gl.tuple) -> gl.tensor:
        """The usual cases are unrolled. Their arithmetic is that of the loop, so the bits agree."""
        (batch, row, left), epilogue, code = origin, self.epilogue, self.d.type_code
        alpha, beta = scaled_scalars(epilogue, epilogue.alpha.dtype)
        gain, is_uncounted = gain_of(epilogue, epilogue.alpha.dtype), epilogue.a_count.to(gl.int64) == 0
        is_bare = (
            (epilogue.a_factor_type == ABSENT) & (epilogue.b_factor_type == ABSENT) & (alpha[0] == 1) & (gain == 1)
        )
        is_simple = (alpha[0] != 0) & (beta[0] == 0) & (epilogue.bias_row_stride == 0) & (epilogue.activation <= RELU)
        of_rows = factor_from(fetched[0], epilogue.a_factor_type)
        if self.INTEGERS and ((code == S32) & is_bare & is_uncounted & only_scales(epilogue, alpha, beta)):
            for index in gl.static_range(len(strips)):
                written = self.write_words(strips[index], left + index * self.WIDTH, row, batch, written)
        elif is_simple & is_uncounted & (size_of(code) < 4):
            for index in gl.static_range(len(strips)):
                if index * self.WIDTH % SPAN == 0:
                    self.publish(fetched[1 + index * self.WIDTH // SPAN])
                factors, bias = self.terms(of_rows, index * self.WIDTH, self.WIDTH)
                product = self.sums_in(strips[index]).to(gl.float32) * factors
                x = self.bounded(affine(product, (alpha[0].to(gl.float32),), bias[None, :]), gain.to(gl.float32))
                buffer, (even, odd) = self.free_buffer(written), neighbours(x)
                if code == BF16:
                    self.staging.put_rounded(buffer, ptx.rounded_pairs(even, odd, gl.bfloat16), 0)
                elif code == F16:
                    self.staging.put_rounded(buffer, ptx.rounded_pairs(even, odd, gl.float16), 0)
                else:
                    self.for_bytes().staging.put_bytes(buffer, encoded_byte(x, code, self.INTEGERS), 0)
                self.send_columns(buffer, left + index * self.WIDTH, row, batch)
                written += 1
        else:
            written = self.write_pieces(strips, origin, written, of_rows, fetched[1:])
        return written

    @gluon.jit
    def bounded(self, x: gl.tensor, gain: gl.tensor) -> gl.tensor:
        if self.epilogue.activation == RELU:
            x = at_least(x, 0.0)
        if is_clamped(self.epilogue):
            x = at_most(at_least(x, self.epilogue.clamp_low.to(x.dtype)), self.epilogue.clamp_high.to(x.dtype))
        if gain != 1:
            x *= ptx.hidden(gain.to(gl.int32, bitcast=True)).to(gl.float32, bitcast=True)  # or this would not branch
        return x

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
    def write_pieces(
        self, strips: gl.tuple, origin: gl.tuple, written: gl.tensor, of_rows: gl.tensor, spans: gl.tuple
    ) -> gl.tensor:
        (batch, row, left), size = origin, self.element_bytes()
        m, n = self.d.rows.to(gl.int32), self.d.columns.to(gl.int32)
        held, span = gl.where(size == 4, self.WIDTH // 2, self.WIDTH), spans[0]  # the columns in a buffer
        for first in range(0, len(strips) * self.WIDTH, PIECE):
            if first % SPAN == 0:
                self.publish(span)
                span = spans[-1]
            pieces = halved(strips) if self.WIDTH == 2 * PIECE else halved(halved(strips))
            factors, bias = self.terms(of_rows, first, PIECE)
            columns = left + first + gl.arange(0, PIECE, gl.SliceLayout(0, ptx.strip_layout(PIECE)))
            at = (batch, ptx.hidden(row) + self.own_rows(PIECE), columns, m, n)
            sums = self.sums_in(ptx.pick(pieces, first // PIECE))
            bits = result_bits(sums, factors, bias, self.epilogue, self.d.type_code, at)

            buffer, place = self.free_buffer(written), first & (held - 1)
            if size == 4:
                self.staging.put_f32(buffer, bits.to(gl.float32, bitcast=True), place)
            elif size == 2:
                even, odd = neighbours(bits)
                self.staging.put_rounded(buffer, even | odd << 16, place)
            else:
                self.for_bytes().staging.put_bytes(buffer, bits, place)
            if place + PIECE == held:
                self.send_columns(buffer, left + first - place, row, batch)
                written += 1
        return written
