"""The main loop of `thin` for f32, which it splits into three bf16 as it leaves shared memory.

The products are those of `parts`, but memory is read only once. The two warp groups take the steps of K in turn, and
each starts its own loads. A's parts stay in registers, and B's go back to shared memory. A step with a value that the
split cannot hold runs on the FP64 tensor cores. Steps are added in f64.

A lane has two neighbouring rows where wgmma expects two that are eight apart, so that either layout loads in pairs.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from hilt.kernels import ptx, wgmma
from hilt.kernels.combs import MMA, address_of
from hilt.kernels.pipeline import Input, boxes_in, fill
from hilt.kernels.ring import Ring
from hilt.kernels.split import REACH

PARTS = gl.constexpr(3)


@gluon.jit
def pairs(stage: gl.tensor, x: Input, own: gl.tuple, fixed: gl.tuple, RUN: gl.constexpr) -> gl.tuple:
    """The values at each (line, k), and those at k + 1. Runs of `RUN` places follow the contiguous axis."""
    addresses = address_of(stage, x, own, fixed)
    if x.K_MAJOR:
        text: gl.constexpr = "ld.shared.v2.f32 {$0, $1}, [$2];" if RUN == 1 else "ld.shared.v4.f32 {$0,$2,$1,$3}, [$4];"
        operands: gl.constexpr = "=f,=f,r" if RUN == 1 else "=f,=f,=f,=f,r,r"
        even, odd = gl.inline_asm_elementwise(text, operands, [addresses], (gl.float32, gl.float32), False, RUN)
    else:
        even = ptx.load_shared(addresses, gl.float32, RUN)
        odd = ptx.load_shared(address_of(stage, x, own, (fixed[0], fixed[1] + 1)), gl.float32, RUN)
    return even, odd


@gluon.jit
def fragment(stage: gl.tensor, a: Input, first: gl.tensor, EIGHTS: gl.constexpr) -> gl.tuple:
    """A lane's two rows by two of each eight of K, from k = `first` on."""
    place, lane = gl.arange(0, 2 * EIGHTS, ptx.own_values(2 * EIGHTS, 8)), ptx.thread() & 31
    own = (16 * (ptx.warp() & 3) + 2 * (lane >> 2), first + 2 * (lane & 3))
    return pairs(stage, a, own, (place & 1, 8 * (place >> 1)), 1 if a.K_MAJOR else 2)


@gluon.jit
def is_within_reach(even: gl.tensor, odd: gl.tensor) -> gl.tensor:
    """Of all this lane's values. A sum stands for the largest size, since it is cheaper and keeps a NaN."""
    # With the sign shifted out and one taken off, a zero wraps past every other size.
    least = gl.minimum(2 * even.to(gl.uint32, bitcast=True) - 1, 2 * odd.to(gl.uint32, bitcast=True) - 1)
    return (gl.sum(gl.abs(even) + gl.abs(odd), 0) < 2.0**REACH) & (gl.min(least, 0) >= ((127 - REACH) << 24) - 1)


@gluon.jit
def split_pairs(even: gl.tensor, odd: gl.tensor) -> gl.tuple:
    """The parts, largest first and two to a register, and whether they hold all of this lane's values."""
    fits = is_within_reach(even, odd)
    parts: gl.tuple = ()
    for _ in gl.static_range(PARTS):
        part = ptx.rounded_pairs(even, odd, gl.bfloat16)
        even -= (part << 16).to(gl.float32, bitcast=True)
        odd -= (part & -65536).to(gl.float32, bitcast=True)
        parts += (part,)
    return parts, fits


@gluon.jit
def put_parts(stage: gl.tensor, b: Input, planes: gl.tensor, half: gl.tensor) -> gl.tensor:
    """Each of B's parts has a plane of lines, whose halves are used in turn. Tells whether this lane's share fits."""
    place, lane = gl.arange(0, b.EXTENT // 8, ptx.own_values(b.EXTENT // 8, 8)), ptx.thread() & 31
    line, k = (lane & 7) + 8 * (lane >> 4), (lane >> 1 & 4) + 8 * (ptx.warp() & 3)
    even, odd = pairs(stage, b, (line, k), (16 * (place >> 1), 2 * (place & 1)), 2 if b.K_MAJOR else 1)
    parts, fits = split_pairs(even, odd)
    own = planes + ((128 * line) ^ (64 * half) ^ (2 * k) ^ (16 * (line & 7)))
    for part in gl.static_range(PARTS):
        addresses = own + 128 * (part * b.EXTENT + 16 * (place >> 1))
        ptx.store_shared(addresses, parts[part].to(gl.float32, bitcast=True))
    return fits


@gluon.constexpr_function
def _products(n: int) -> str:
    """PTX for 32 of K. The product of the largest parts goes to the first accumulator, and five more to the second."""
    size, lines = n // 2, []
    for place, (in_a, in_b) in enumerate([(0, 0), (2, 0), (0, 2), (1, 1), (1, 0), (0, 1)]):
        for step in (0, 1):
            d, a = wgmma.registers(size * (place > 0), size), wgmma.registers(2 * n + 8 * in_a + 4 * step, 4)
            adds = int(place > 1 or step > 0)
            lines += [
                wgmma.descriptor("y", 2 * n + 8 * PARTS, 8 * n * in_b + 2 * step),
                f"wgmma.mma_async.sync.aligned.m64n{n}k16.f32.bf16.bf16 {d}, {a}, y, {adds}, 1, 1, 0;",
            ]
    return str(wgmma.product_group(lines))


@gluon.constexpr_function
def _widened_products(n: int) -> str:
    """PTX for eight of K. Two rows of A's even values follow the accumulator, then its odd ones, and B's likewise."""
    a, b = wgmma.registers(n, 4), n + 4
    steps = ((wgmma.registers(4 * eight, 4), f"{{${b + eight},${b + n // 8 + eight}}}") for eight in range(n // 8))
    return "\n".join(f"{MMA.value} {d}, {a}, {column}, {d};" for d, column in steps)


@gluon.jit
def added_widened(totals: gl.tensor, stage: gl.tensor, a: Input, b: Input) -> gl.tensor:
    EIGHTS: gl.constexpr = b.EXTENT // 8
    place, lane = gl.arange(0, EIGHTS, ptx.own_values(EIGHTS, 8)), ptx.thread() & 31
    operands: gl.constexpr = wgmma.in_place(b.EXTENT // 2, 64, ",d" * (4 + 2 * EIGHTS))
    for first in range(0, a.LINE, 8):
        x, y = fragment(stage, a, first, 1), pairs(stage, b, (lane >> 2, first + 2 * (lane & 3)), (8 * place, 0), 1)
        values = [totals, x[0].to(gl.float64), x[1].to(gl.float64), y[0].to(gl.float64), y[1].to(gl.float64)]
        totals = gl.inline_asm(_widened_products(b.EXTENT), operands, values, totals.type)
    ptx.fence_copy_engine()
    return totals


@gluon.jit
def allocate_planes(WIDTH: gl.constexpr) -> ptx.Shared:
    return gl.allocate_shared_memory(gl.bfloat16, [2 * PARTS, WIDTH, 64], gl.NVMMASharedLayout(128, 16))


@gluon.jit
def summed(
    ring: Ring, memory: ptx.Shared, a: Input, b: Input, corner: gl.tuple, first: gl.tensor, stop: gl.tensor
) -> gl.tuple:
    """This warp group's sums over its steps from `first` to `stop`, and the tile's row for each line of them."""
    gl.static_assert(ring.STAGES % 2 == 0, "each stage belongs to one group")
    N: gl.constexpr = b.EXTENT
    LOADERS: gl.constexpr = boxes_in(a.K_MAJOR, a.EXTENT, a.LINE) + boxes_in(b.K_MAJOR, N, b.LINE)
    group, loads = ptx.warp() // 4, ptx.warp() % 4 < LOADERS
    if loads:
        for early in range(group, gl.minimum(ring.STAGES, stop - first), 2):
            fill(ring, early, a, b, corner + ((first + early) * a.LINE,), LOADERS, None)
    own = memory.index(PARTS * group)
    planes, sixteens = ptx.kept(ptx.address(own)), ptx.kept(ptx.offset(own) >> 4)
    totals, position = gl.zeros([2 * wgmma.STRIP_ROWS, N], gl.float64, wgmma.strip_layout(N)), ptx.warp() // 4
    for step in range(first + group, stop, 2):
        ring.wait_full(position)
        stage, half = ring.line(position, 0), step >> 1 & 1
        even, odd = fragment(stage, a, 0, 4)
        b_fits = put_parts(stage, b, planes, half)
        parts, a_fits = split_pairs(even, odd)
        ptx.fence_copy_engine()
        fits = ptx.all_in_group(a_fits & b_fits)
        if not fits:
            totals = added_widened(totals, stage, a, b)
        ptx.arrive(ring.empty_barrier(position))
        strips = wgmma.undefined_strips(2, N)
        operands: gl.constexpr = wgmma.in_place(N, 32, ",r" * (8 * PARTS + 1))
        strips = gl.inline_asm(
            _products(N), operands, strips + parts + (sixteens + 4 * half,), [x.type for x in strips]
        )
        if loads & (step + ring.STAGES < stop):
            fill(ring, ring.skip(position, ring.STAGES), a, b, corner + ((step + ring.STAGES) * a.LINE,), LOADERS, None)
        large, small = wgmma.wait_for_products(strips, 0)
        if fits:
            totals += (large + small).to(gl.float64)
        position = ring.after(ring.after(position))
    lines = gl.arange(0, 2 * wgmma.STRIP_ROWS, gl.SliceLayout(1, wgmma.strip_layout(N)))
    return totals, (lines & 48) + 2 * (lines & 7) + (lines >> 3 & 1)
