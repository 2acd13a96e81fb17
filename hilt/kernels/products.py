"""A warp group's main loops on wgmma, over the stages of a ring."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from hilt.kernels import ptx, turned, wgmma
from hilt.kernels.elements import ABSENT
from hilt.kernels.pipeline import Input
from hilt.kernels.ring import Ring, Stages
from hilt.kernels.scaling import scale_offsets, scale_step

WIDEST_CHUNK = gl.constexpr(192)  # the most columns whose product fits in registers beside the totals


@gluon.aggregate
class Multiplier:
    """Either warp group. Both run one copy of the code, and learn which they are from their warp's number."""

    ring: Ring
    a: Input
    b: Input
    KIND: gl.constexpr  # from `wgmma.kind_of`
    ROWS: gl.constexpr  # of a tile, for each group
    WIDTH: gl.constexpr
    STRIP: gl.constexpr
    ALONE: gl.constexpr  # whether its stages are its block's own, whatever the cluster
    TURNS: gl.constexpr  # whether the two groups start their FP8 products strictly in turn

    @gluon.jit
    def corner(self) -> tuple[gl.tensor, gl.tensor]:
        """Of this group's part, in the tile."""
        which = ptx.warp() // 4
        return which * (self.a.EXTENT - self.ROWS), which * (self.b.EXTENT - self.WIDTH)

    @gluon.jit
    def own_part(self, origin: gl.tuple) -> gl.tuple:
        """The batch, row and column at which it starts, from the tile's."""
        return origin[0], origin[1] + self.corner()[0], origin[2] + self.corner()[1]

    @gluon.jit
    def operands(self, position: gl.tensor) -> tuple[gl.tensor, gl.tensor]:
        """Once they have come."""
        self.ring.wait_full(position)
        row, column = self.corner()
        return self.ring.operand(position, self.a.FIRST + row), self.ring.operand(position, self.b.FIRST + column)

    @gluon.jit
    def release(self, position: gl.tensor) -> None:
        if self.ALONE:
            ptx.arrive(self.ring.empty_barrier(position))
        else:
            self.ring.release(position)

    @gluon.jit
    def multiply(self, strips: gl.tuple, position: gl.tensor, ADD: gl.constexpr) -> gl.tuple:
        left, right = self.operands(position)
        if self.a.LINE == 32 and not self.a.K_MAJOR:
            lines = self.ring.line(position, self.a.FIRST + self.corner()[0])
            strips = turned.multiply(strips, lines, right, self.WIDTH, ADD)
        else:
            strips = wgmma.multiply(strips, left, right, self.KIND, self.WIDTH, self.a.K_MAJOR, self.b.K_MAJOR, ADD)
        return strips

    @gluon.jit
    def start(self, position: gl.tensor) -> gl.tuple:
        COUNT: gl.constexpr = self.ROWS // wgmma.STRIP_ROWS * self.WIDTH // self.STRIP
        return self.multiply(wgmma.undefined_strips(COUNT, self.STRIP), position, ADD=False)

    @gluon.jit
    def advance(self, strips: gl.tuple, position: gl.tensor, start: gl.tensor, stop: gl.tensor) -> gl.tuple:
        """Starts each step while the one before is in flight, then hands that one's stage back."""
        for _ in range(start, stop):
            strips = self.multiply(strips, self.ring.after(position), ADD=True)
            strips = wgmma.wait_for_products(strips, 1)
            self.release(position)
            position = self.ring.after(position)
        return strips, position

    @gluon.jit
    def finish(self, strips: gl.tuple, position: gl.tensor) -> gl.tuple:
        strips = wgmma.wait_for_products(strips, 0)
        self.release(position)
        return strips, self.ring.after(position)

    @gluon.jit
    def summed(self, position: gl.tensor, steps: gl.tensor, scales: gl.tuple | None, at: gl.tuple) -> gl.tuple:
        """The strips of a tile, and the position after. `at` is (batch, row, column, k, m, n), for the `scales`.

        Those are A's and B's for FP8 that is `promoted`, or empty if it has none, and otherwise None.
        """
        if scales is None:
            strips, position = self.advance(self.start(position), position, 1, steps)
            strips, position = self.finish(strips, position)
        else:
            strips, position = self.promoted(position, steps, scales, at)
        return strips, position

    @gluon.jit
    def skipped(self, position: gl.tensor, steps: gl.tensor) -> gl.tensor:
        """Hands a tile's stages back unread, and gives the position after."""
        for _ in range(steps):
            self.ring.wait_full(position)
            self.release(position)
            position = self.ring.after(position)
        return position

    @gluon.jit
    def promoted(self, position: gl.tensor, steps: gl.tensor, scales: gl.tuple, at: gl.tuple) -> gl.tuple:
        """For FP8, of which the tensor cores keep only 14 bits as they add. Each step is added in f32.

        One warp group multiplies while the other adds. Unless a group is alone, a chunk has one scale of B.
        """
        N: gl.constexpr = self.WIDTH if self.WIDTH <= WIDEST_CHUNK else self.WIDTH // 2
        COUNT: gl.constexpr = N // self.STRIP
        LAYOUT: gl.constexpr = wgmma.strip_layout(self.STRIP)
        batch, top, left, k, m, n = at
        rows = top + gl.arange(0, 2 * wgmma.STRIP_ROWS, gl.SliceLayout(1, LAYOUT))[:, None] % wgmma.STRIP_ROWS
        if self.ALONE:
            left += gl.arange(0, self.STRIP, gl.SliceLayout(0, LAYOUT))[None, :]
        offsets: gl.tuple = ()
        if len(scales) > 0:
            offsets += (scale_offsets(scales[0], batch, rows, m),)
            for first in gl.static_range(0, self.WIDTH, N):
                offsets += (scale_offsets(scales[1], batch, left + first, n),)

        totals = (gl.zeros([2 * wgmma.STRIP_ROWS, self.STRIP], gl.float32, LAYOUT),) * (self.WIDTH // self.STRIP)
        coming = _scales_at(scales, offsets, k)
        if self.TURNS and ptx.warp() >= 4:
            ptx.pass_turn()
        for _ in range(steps):
            # A load from L2 takes most of a step, so the next step's scales are asked for first.
            weights = _weights_of(coming)
            k += self.a.LINE
            coming = _scales_at(scales, offsets, k)
            x, y = self.operands(position)
            for chunk in gl.static_range(self.WIDTH // N):
                parts = wgmma.undefined_strips(COUNT, self.STRIP)
                if self.TURNS:
                    ptx.await_turn()
                parts = wgmma.multiply(parts, x, y + 8 * N * chunk, self.KIND, N, True, True, False)
                if self.TURNS:
                    ptx.pass_turn()
                parts = wgmma.wait_for_products(parts, 0)
                if N * (chunk + 1) == self.WIDTH:
                    self.release(position)
                totals = totals[COUNT:] + added(totals[:COUNT], parts, weights[chunk] if len(scales) > 0 else None)
            position = self.ring.after(position)
        if self.TURNS and ptx.warp() < 4:
            ptx.await_turn()
        return totals, position


@gluon.jit
def _scales_at(scales: gl.tuple, offsets: gl.tuple, k: gl.tensor) -> gl.tuple:
    """Of A's rows, and of each chunk of B. They are f32."""
    values: gl.tuple = ()
    for index in gl.static_range(len(offsets)):
        own = scales[min(index, 1)]
        start = own.pointer.to(gl.pointer_type(gl.float32))
        values += (gl.load(start + (offsets[index] + scale_step(own, k)), own.type_code != ABSENT, 1.0),)
    return values


@gluon.jit
def _weights_of(scales: gl.tuple) -> gl.tuple:
    """For each chunk."""
    weights: gl.tuple = ()
    for chunk in gl.static_range(1, len(scales)):
        weights += (scales[0] * scales[chunk],)
    return weights


@gluon.jit
def added(totals: gl.tuple, parts: gl.tuple, weights: gl.tensor) -> gl.tuple:
    """As PTX, which the compiler cannot put off until the next chunk needs these registers."""
    text: gl.constexpr = "add.f32 $0, $1, $2;" if weights is None else "fma.rn.f32 $0, $1, $3, $2;"
    sums: gl.tuple = ()
    for strip in gl.static_range(len(totals)):
        operands = [parts[strip], totals[strip]] + ([] if weights is None else [weights])
        sums += (gl.inline_asm_elementwise(text, "=f" + ",f" * len(operands), operands, gl.float32, False, 1),)
    return sums


@gluon.jit
def join(
    stages: Stages, a: Input, b: Input, output: gl.base_value, KIND: gl.constexpr, TURNS: gl.constexpr
) -> Multiplier:
    """For a warp group that has one row of the strips of `output`."""
    return Multiplier(
        stages.join(), a, b, KIND, wgmma.STRIP_ROWS, output.COLUMNS * output.WIDTH, output.WIDTH, False, TURNS
    )
