"""Multiplies small tiles out of boxes in shared memory, gathering one element at a time, so that any layout serves.

A team makes a tile. It is a warp on the tensor cores, or one thread for the smallest tiles. Tensors here hold one
thread's own values: Gluon takes every thread to have the same, and each adds its own offsets.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from hilt.kernels import ptx, wgmma
from hilt.kernels.boxes import Box
from hilt.kernels.views import pairing, signed


@gluon.constexpr_function
def own_layout(rows: int, columns: int, warps: int) -> gl.BlockedLayout:
    return gl.BlockedLayout([rows, columns], [32, 1], [warps, 1], [1, 0])


@gluon.constexpr_function
def _products(rows: int, columns: int, dtype: gl.dtype) -> str:
    """PTX for eight of K. The operands are the sums, then A and B at a lane's first k and at its second."""
    a = [2 * rows * columns + rows * second for second in (0, 1)]
    b = [2 * rows * (columns + 1) + columns // 2 * second for second in (0, 1)]
    lines = ["{.reg .b32 x, y, z;"]
    for row in range(0, rows, 2):
        for eight in range(columns // 2):
            sums = ",".join(f"${(row + i) * columns + 2 * eight + j}" for i in (0, 1) for j in (0, 1))
            pairs = [[f"${first + place}" for first in side] for side, place in ((a, row), (a, row + 1), (b, eight))]
            if dtype.primitive_bitwidth == 16:
                lines += [
                    f"prmt.b32 {name}, {low}, {high}, 0x5410;" for name, (low, high) in zip("xyz", pairs, strict=True)
                ]
                types, left, right = f"f32.{'bf16.bf16' if dtype.is_bf16() else 'f16.f16'}.f32", "x,y", "z"
            else:
                types, right = "f64.f64.f64.f64", ",".join(pairs[2])
                left = ",".join(pair[second] for second in (0, 1) for pair in pairs[:2])
            lines.append(f"mma.sync.aligned.m16n8k8.row.col.{types} {{{sums}}}, {{{left}}}, {{{right}}}, {{{sums}}};")
    return "\n".join(lines) + "}"


@gluon.aggregate
class Side:
    """Where a thread's elements of A, or of B, lie in a box. It has two places along K in each step."""

    view: gl.tuple
    lines: gl.tensor  # its rows of A, or columns of B
    depths: gl.tuple
    offsets: gl.tuple  # in bytes, for each depth
    step: gl.tensor  # the bytes along two of K
    IS_B: gl.constexpr

    @staticmethod
    @gluon.jit
    def of(view: gl.tuple, box: Box, lines: gl.tensor, depths: gl.tuple, IS_B: gl.constexpr) -> "Side":
        SIZE: gl.constexpr = view.pointer.dtype.element_ty.primitive_bitwidth // 8
        down, across = pairing(view)
        offsets: gl.tuple = ()
        for second in gl.static_range(2):
            rows, columns = (depths[second], lines) if IS_B else (lines, depths[second])
            plane = (rows & down) ^ (columns & across)
            offsets += (
                (rows >> down) * box.place.row_step + (columns >> across) * box.place.column_step + SIZE * plane,
            )
        step = (2 >> down) * box.place.row_step if IS_B else (2 >> across) * box.place.column_step
        return Side(view, lines, depths, offsets, step, IS_B)

    @gluon.jit
    def gather(self, first: gl.tensor, k: gl.tensor, remaining: gl.tensor | None, WIDEN: gl.constexpr) -> gl.tuple:
        """The step at `k` of the box at `first`, with zeros past the `remaining` of K. mma takes 16 bits raw."""
        dtype: gl.constexpr = self.view.pointer.dtype.element_ty
        gathered: gl.tuple = ()
        for second in gl.static_range(2):
            depth = self.depths[second]
            addresses = first + (k >> 1) * self.step + self.offsets[second]
            values = ptx.gather(addresses, dtype, None if remaining is None else depth < remaining)
            if dtype.primitive_bitwidth > 16:
                rows, columns = (depth, self.lines) if self.IS_B else (self.lines, depth)
                values = signed(self.view, values, rows, columns).to(gl.float64)
            elif WIDEN:
                values = values.to(gl.int16).to(dtype, bitcast=True).to(gl.float32)
            gathered += (values,)
        return gathered


@gluon.aggregate
class Team:
    """A thread's part in a tile. Rows and columns count from the corner of the box."""

    rows: gl.tensor
    columns: gl.tensor
    a: Side
    b: Side
    SIZE: gl.constexpr  # in threads
    STEP: gl.constexpr  # of K

    @staticmethod
    @gluon.jit
    def join(
        views: gl.tuple, boxes: gl.tuple, corner: gl.tuple, end: gl.tuple, TILE: gl.constexpr, SIZE: gl.constexpr
    ) -> "Team":
        """For the tile at `corner`. Rows and columns from `end` on read the last ones, and their sums mean nothing."""
        R: gl.constexpr = TILE[0] if SIZE == 1 else TILE[0] // 8
        C: gl.constexpr = TILE[1] if SIZE == 1 else TILE[1] // 4
        LAYOUT: gl.constexpr = own_layout(R, C, gl.num_warps())
        rows, columns = gl.arange(0, R, gl.SliceLayout(1, LAYOUT)), gl.arange(0, C, gl.SliceLayout(0, LAYOUT))
        if SIZE == 1:
            of_b, depths = columns, (gl.to_tensor(0), gl.to_tensor(1))
        else:  # as mma lays them out
            group, member = ptx.thread() >> 2 & 7, ptx.thread() & 3
            rows, columns = 8 * rows + group, 4 * (columns & -2) + 2 * member + (columns & 1)
            of_b = 8 * gl.arange(0, C // 2, gl.SliceLayout(0, own_layout(1, C // 2, gl.num_warps()))) + group
            depths = (member, member + 4)
        a = Side.of(views[0], boxes[0], gl.minimum(corner[0] + rows, end[0] - 1), depths, False)
        b = Side.of(views[1], boxes[1], gl.minimum(corner[1] + of_b, end[1] - 1), depths, True)
        return Team(corner[0] + rows, corner[1] + columns, a, b, SIZE, 2 if SIZE == 1 else 8)

    @gluon.jit
    def zeros(self, dtype: gl.constexpr) -> gl.tensor:
        return gl.zeros([self.rows.numel, self.columns.numel], dtype, self.rows.type.layout.parent)

    @gluon.jit
    def multiply(
        self, sums: gl.tensor, firsts: gl.tuple, start: gl.tensor, stop: gl.tensor, EVERY: gl.constexpr
    ) -> gl.tensor:
        """Adds one step in `EVERY` of K from `start` to `stop`, for the boxes at `firsts`."""
        k = start
        while k + self.STEP <= stop:
            sums = self.add_step(sums, firsts, k, None)
            k += EVERY * self.STEP
        if k < stop:
            sums = self.add_step(sums, firsts, k, stop - k)
        return sums

    @gluon.jit
    def add_step(self, sums: gl.tensor, firsts: gl.tuple, k: gl.tensor, remaining: gl.tensor | None) -> gl.tensor:
        left = self.a.gather(firsts[0], k, remaining, self.SIZE == 1)
        right = self.b.gather(firsts[1], k, remaining, self.SIZE == 1)
        if self.SIZE == 1:
            for second in gl.static_range(2):
                sums += left[second][:, None] * right[second][None, :]
        else:
            BITS: gl.constexpr = sums.dtype.primitive_bitwidth
            others: gl.constexpr = (",r" if BITS == 32 else ",d") * (2 * sums.shape[0] + sums.shape[1])
            text: gl.constexpr = _products(sums.shape[0], sums.shape[1], self.a.view.pointer.dtype.element_ty)
            sums = gl.inline_asm(text, wgmma.in_place(sums.numel, BITS, others), (sums,) + left + right, sums.type)
        return sums
