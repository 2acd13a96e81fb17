"""The kernel for quantised weights against a few rows of 16-bit activations. The weights are A, and widen in registers.

Each group of K is summed on the tensor cores with its zeros taken off, which is exact, and is then scaled in f32. The
producer's warps take the stages in turn, and put each one's scales and zeros beside it. K is split as in `thin`.

An integer is widened by reading its bits as a subnormal, so one fused multiply-add gives two weights less their zero.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from hilt.kernels import ptx, wgmma
from hilt.kernels.cluster import Sums, leave, own_steps
from hilt.kernels.direct import Direct, is_direct, whole_factors
from hilt.kernels.elements import ABSENT, E4M3, E5M2, sign_of, size_of
from hilt.kernels.pipeline import Input
from hilt.kernels.products import added
from hilt.kernels.ring import Ring, Stages
from hilt.kernels.scaling import load_scales, scale_offsets, scale_step
from hilt.kernels.views import corner_of_block

TILE_M = gl.constexpr(128)
PREFETCHED_STEPS = gl.constexpr(2)
LEAST_GROUP = gl.constexpr(32)
TABLE_BYTES = gl.constexpr(8 * TILE_M)  # for one group: each row's scale, and what the widening adds
LOAD_PAIR = gl.constexpr("ld.shared.v2.b32 {$0, $1}, [$2];")


@gluon.constexpr_function
def shrinkage(wide: str) -> int:
    """Widened integers are so many times too small, since no 16-bit factor is large enough to undo a subnormal's."""
    return 64 if wide == "bf16" else 512


@gluon.constexpr_function
def _widening(weight: str, wide: str, target: str, source: str, addend: str, signs: str) -> str:
    """PTX from the two weights at the low end of `source`, or for nibbles, in the byte that `pick` selects."""
    if weight in ("e4m3", "e5m2"):
        text = f"cvt.u16.u32 h, {source}; cvt.rn.f16x2.{weight}x2 {target}, h;"
        halves = f"mov.b32 {{h, g}}, {target}; cvt.f32.f16 u, h; cvt.f32.f16 v, g; cvt.rn.bf16x2.f32 {target}, v, u;"
        return text + halves * (wide == "bf16")
    # The largest power of two, and for a high nibble a sixteenth of that.
    largest, sixteenth = (0x7F00, 0x7D00) if wide == "bf16" else (0x7800, 0x6800)
    mask, high = (0x00F0000F, sixteenth) if weight == "nibble" else (0x00FF00FF, largest)
    return (
        f"prmt.b32 {target}, {source}, 0, pick; lop3.b32 {target}, {target}, {mask}, {signs}, 0x6A;"
        f"mov.b32 t, {high << 16 | largest}; fma.rn.{wide}x2 {target}, {target}, t, {addend};"
    )


@gluon.constexpr_function
def _products(weight: str, wide: str, n: int, count: int) -> str:
    """PTX for `count` of K. A lane has two rows, eight apart.

    After the sums come the operands: its first row's swizzled address, B, each row's addend, the signs, and `pick`.
    """
    address, _, *addends, signs, pick = (f"${n + index}" for index in range(6))
    lines = [f"{{.reg .b32 pick, u, v, w<8>, a<{count // 4}>; .reg .b16 h, g; mov.b32 pick, {pick};"]
    for start in range(0, count, 64):  # each run's products start while the next is widened
        steps = range(start // 16, min(start + 64, count) // 16)
        for step in steps:
            k = 16 * step
            if weight != "nibble":
                lines.append(f"xor.b32 t, {address}, {k};")
                lines += [
                    f"ld.shared.u16 w{4 * row + i}, [t + {1024 * row + 8 * i}];" for row in (0, 1) for i in (0, 1)
                ]
            elif step % 2 == 0:
                lines.append(f"xor.b32 t, {address}, {k // 2};")
                for row in (0, 1):
                    lines.append(
                        f"ld.shared.v4.b32 {{{','.join(f'w{4 * row + i}' for i in range(4))}}}, [t + {1024 * row}];"
                    )
            for place in range(4):
                row, word = place % 2, place // 2 + 2 * (weight == "nibble" and step % 2)
                lines.append(_widening(weight, wide, f"a{4 * step + place}", f"w{4 * row + word}", addends[row], signs))
        lines.append("wgmma.fence.sync.aligned;")
        for step in steps:
            k, a = 16 * step, ",".join(f"a{4 * step + place}" for place in range(4))
            lines += [
                wgmma.descriptor("y", n + 1, k // 64 * 8 * n + k % 64 // 8),
                f"wgmma.mma_async.sync.aligned.m64n{n}k16.f32.{wide}.{wide} {wgmma.registers(0, n // 2)}, {{{a}}}, y,"
                f" {int(step > 0)}, 1, 1, 0;",
            ]
    return "\n".join(
        ["{.reg .b32 t; .reg .b64 y;", *lines, "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;}}"]
    )


@gluon.aggregate
class Quantised:
    """How the weights stand for numbers, and the tables in which a stage has that."""

    code: gl.tensor
    scales: gl.tuple
    zeros: gl.tuple
    zero: gl.tensor
    tables: gl.shared_memory_descriptor
    WIDE: gl.constexpr

    @gluon.jit
    def group(self) -> gl.tensor:
        """The K that has one scale and one zero, up to 128."""
        return 1 << gl.minimum(gl.minimum(self.scales.k_shift, self.zeros.k_shift), 7)

    @gluon.jit
    def is_integer(self) -> gl.tensor:
        return (self.code != E4M3) & (self.code != E5M2)

    @gluon.jit
    def table(self, ring: Ring, position: gl.tensor) -> gl.tensor:
        return ptx.address(self.tables.index(ring.stage(position)))

    @gluon.jit
    def offsets(self, own: gl.tuple, at: gl.tuple, first: gl.tensor, m: gl.tensor) -> gl.tensor:
        """For one warp: in the scales or the zeros, of two groups from `first` on, for the stage at (batch, row, k)."""
        (batch, top, start), place = at, gl.arange(0, 8, ptx.own_values(8, gl.num_warps()))
        rows, k = top + 32 * (place & 3) + (ptx.thread() & 31), start + (first + (place >> 2)) * self.group()
        return scale_offsets(own, batch, ptx.hidden(gl.to_tensor(0)) + rows, m) + scale_step(own, k)

    @gluon.jit
    def prefetch(self, at: gl.tuple, first: gl.tensor, m: gl.tensor) -> None:
        for index in gl.static_range(2):
            own = (self.scales, self.zeros)[index]
            if own.type_code != ABSENT:
                offsets = self.offsets(own, at, first, m).to(gl.int64)
                places = own.pointer.to(gl.int64) + offsets * size_of(own.type_code)
                gl.inline_asm_elementwise("prefetch.global.L2 [$1];", "=r,l", [places], gl.int32, False, 1)

    @gluon.jit
    def read(self, at: gl.tuple, first: gl.tensor, m: gl.tensor) -> gl.tuple:
        """The table of those groups."""
        values: gl.tuple = ()
        for index in gl.static_range(2):
            own, found = (self.scales, self.zeros)[index], gl.full([8], 1 - index, gl.float32, ptx.own_values(8))
            if own.type_code != ABSENT:
                found = load_scales(own, self.offsets(own, at, first, m), 0.0)
            values += (found,)
        addend = (values[1] + (self.zero + sign_of(self.code))) * (-1 / shrinkage(self.WIDE))
        pairs = ptx.rounded_pairs(addend, addend, gl.bfloat16 if self.WIDE == "bf16" else gl.float16)
        return values[0] * gl.where(self.is_integer(), shrinkage(self.WIDE), 1), pairs


@gluon.jit
def put_groups(table: gl.tensor, scales: gl.tensor, addends: gl.tensor) -> None:
    """What `Quantised.read` gave."""
    addresses = table + 8 * (ptx.thread() & 31) + 8 * 32 * gl.arange(0, 8, ptx.own_values(8))
    text: gl.constexpr = "st.shared.v2.b32 [$1], {$2, $3};"
    gl.inline_asm_elementwise(text, "=r,r,f,r", [addresses, scales, addends], gl.int32, False, 1)


@gluon.jit
def sum_up(
    ring: Ring,
    quantised: Quantised,
    a: Input,
    b: Input,
    sums: Sums,
    steps: gl.tensor,
    WEIGHT: gl.constexpr,
    GROUP: gl.constexpr,
) -> None:
    N: gl.constexpr = b.EXTENT
    LAYOUT: gl.constexpr = wgmma.strip_layout(N)
    row, member, sign = 16 * ptx.warp() + (ptx.thread() >> 2 & 7), ptx.thread() & 3, sign_of(quantised.code)
    own = 128 * row + 16 * (row & 7)
    if WEIGHT == "nibble":
        signs, pick = sign * 0x100001, 0x4040 + 0x101 * member
    else:
        own, signs, pick = own + 2 * member, sign * 0x10001, gl.to_tensor(0x4140)
    rows = gl.arange(0, TILE_M, gl.SliceLayout(1, LAYOUT))
    totals, position = gl.zeros([TILE_M, N], gl.float32, LAYOUT), gl.to_tensor(0)
    for _ in range(steps):
        ring.wait_full(position)
        table, address, activations = (
            quantised.table(ring, position),
            ring.line(position, 0) + own,
            ring.operand(position, TILE_M),
        )
        for group in range(ptx.hidden(gl.to_tensor(a.LINE // GROUP))):
            places = table + TABLE_BYTES * group + 8 * rows
            scales, addends = gl.inline_asm_elementwise(
                LOAD_PAIR, "=f,=r,r", [places], (gl.float32, gl.int32), False, 1
            )
            k = group * GROUP
            lines = (address ^ (k * 128 // a.LINE), activations + (k >> 6) * 8 * N + (k >> 3 & 7))
            operands = wgmma.undefined_strips(1, N) + lines + (addends, signs, pick)
            part = gl.inline_asm(
                _products(WEIGHT, quantised.WIDE, N, GROUP),
                wgmma.in_place(N // 2, 32, ",r" * 6),
                operands,
                totals.type,
            )
            totals = added((totals,), (part,), scales[:, None])[0]
        ptx.arrive(ring.empty_barrier(position))
        position = ring.after(position)
    # Here, since ptxas spills totals that leave several loops for one place.
    ptx.meet_consumers()  # the other group may still be reading the stages
    sums.put(totals)


@gluon.jit
def sum_up_by_group(
    ring: Ring, quantised: Quantised, a: Input, b: Input, sums: Sums, steps: gl.tensor, WEIGHT: gl.constexpr
) -> None:
    if quantised.group() == 128:
        sum_up(ring, quantised, a, b, sums, steps, WEIGHT, 128)
    elif quantised.group() == 64:
        sum_up(ring, quantised, a, b, sums, steps, WEIGHT, 64)
    else:
        sum_up(ring, quantised, a, b, sums, steps, WEIGHT, LEAST_GROUP)


@gluon.jit
def consume(
    stages: Stages,
    quantised: Quantised,
    a: Input,
    b: Input,
    work: gl.tuple,
    d: gl.tuple,
    epilogue: gl.tuple,
) -> None:
    # While the kernel before this one ends. The first scales would otherwise queue behind all the first weights.
    (corner, first, stop), k = work, (work[1] + ptx.warp()) * a.LINE
    if ptx.warp() < 4:
        quantised.prefetch((corner[0], corner[1], k + corner[0] * a.shift), 0, d.rows.to(gl.int32))
    if ptx.warp() < PREFETCHED_STEPS:
        a.fetch_box(None, None, (corner[0], corner[1], k), 0, 0)
    goes_direct, ring = is_direct(epilogue, d.type_code, False), stages.join()
    sums = Sums(ring.memory, d, TILE_M, b.EXTENT)
    if a.LINE > 128:
        sum_up_by_group(ring, quantised, a, b, sums, stop - first, "nibble")
    elif quantised.code == E4M3:
        sum_up_by_group(ring, quantised, a, b, sums, stop - first, "e4m3")
    elif quantised.code == E5M2:
        sum_up_by_group(ring, quantised, a, b, sums, stop - first, "e5m2")
    else:
        sum_up_by_group(ring, quantised, a, b, sums, stop - first, "byte")
    direct = Direct.start(sums, corner)  # the main loop has no registers to spare
    # With no cluster, its barrier becomes the block's, which all warps should reach at one instruction.
    if gl.num_programs(2) > 1:
        ptx.meet_cluster()
    else:
        ptx.meet_consumers()
    if goes_direct != 0:
        direct.write(epilogue, whole_factors(epilogue, corner[0]), d.type_code, gl.float32)
    else:
        sums.write(epilogue, corner, gl.float32)
    leave()


@gluon.jit
def load_stage(ring: Ring, position: gl.tensor, a: Input, b: Input, at: gl.tuple) -> None:
    batch, top, left, k = at
    ring.wait_empty(position)
    a.fetch_box(ring, position, (batch, top, k), 0, 0)
    for box in gl.static_range(a.LINE // b.LINE):
        part = gl.aggregate_replace(b, FIRST=TILE_M + box * b.EXTENT)
        part.fetch_box(ring, position, (batch, left, k + box * b.LINE), 0, 0)


@gluon.jit
def produce(
    stages: Stages,
    quantised: Quantised,
    a: Input,
    b: Input,
    work: gl.tuple,
    m: gl.tensor,
    absent: gl.tensor,
) -> None:
    """Each warp keeps to its own stages, so it cannot fall two phases behind a barrier."""
    WARPS: gl.constexpr = 3 if stages.COUNT % 3 == 0 else 4
    gl.static_assert(stages.COUNT % WARPS == 0)
    ((batch, top, left), first, stop), ring = work, stages.join()
    position = ptx.warp() % 4
    for step in range(first + position, gl.where(position < WARPS, stop, 0), WARPS):
        # The first step's loads go out at once. For any other, the scales are read while the stage is not yet needed.
        k, is_first = step * a.LINE, step == first
        if is_first:
            load_stage(ring, position, a, b, (batch, top, left, k))
        at, table = (batch, top, k + batch * a.shift), quantised.table(ring, position)
        scales, addends = quantised.read(at, 0, m)
        if not is_first:
            load_stage(ring, position, a, b, (batch, top, left, k))
        put_groups(table, scales, addends)
        for group in range(2, a.LINE // quantised.group(), 2):
            quantised.prefetch((batch, top, at[2] + WARPS * a.LINE), group, m)
            put_groups(table + group * TABLE_BYTES, *quantised.read(at, group, m))
        ptx.meet_warp()
        ring.start_filling(position, absent * (a.LINE // b.LINE))
        position = ring.skip(position, WARPS)
    if gl.num_programs(2) > 1:
        ptx.meet_cluster()
    leave()


@gluon.jit
def weights(
    a_map: gl.tensor,
    b_map: gl.tensor,
    a_batches: gl.int32,
    b_batches: gl.int32,
    code: gl.int32,
    k: gl.int32,
    shift: gl.int32,
    d: gl.tuple,
    epilogue: gl.tuple,
    scales: gl.tuple,
    zeros: gl.tuple,
    zero: gl.tensor,
    absent: gl.int32,
    TILE_N: gl.constexpr,
    TILE_K: gl.constexpr,
    TYPE_B: gl.constexpr,
    STAGES: gl.constexpr,
) -> None:
    a = Input(a_map, a_batches, shift, True, 0, TILE_M, TILE_K, 1)
    b = Input(b_map, b_batches, shift, True, TILE_M, TILE_N, 64, 1)
    stages = Stages.allocate(gl.uint8, STAGES, TILE_M + TILE_K // 64 * TILE_N, 2)
    SHAPE: gl.constexpr = [STAGES, TILE_K // LEAST_GROUP * TABLE_BYTES]
    tables = gl.allocate_shared_memory(gl.uint8, SHAPE, gl.SwizzledSharedLayout(1, 1, 1, [0]))
    quantised = Quantised(code, scales, zeros, zero, tables, TYPE_B)
    batch, top, left = corner_of_block(d, gl.program_id(0), TILE_M, TILE_N)
    work = ((batch.to(gl.int32), top.to(gl.int32), left.to(gl.int32)),) + own_steps(gl.cdiv(k, TILE_K))
    ptx.prefetch_map(a_map)
    ptx.prefetch_map(b_map)
    SPARE: gl.constexpr = 48 if TILE_N == 16 else 64  # registers for the producer: fewer where two blocks share them
    gl.warp_specialize(
        [
            (consume, (stages, quantised, a, b, work, d, epilogue)),
            (produce, (stages, quantised, a, b, work, d.rows.to(gl.int32), absent)),
        ],
        [4],
        [SPARE],
    )
