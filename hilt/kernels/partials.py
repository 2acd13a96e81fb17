"""Adds up the pieces of a tile whose K was cut, inside the kernel.

Each warp leaves its sums in the workspace and counts itself in. The last to arrive adds them in the order of K. Nobody
waits, so this cannot deadlock however few blocks run at once, and the bits do not depend on who is last.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from hilt.kernels import ptx, wgmma
from hilt.kernels.pipeline import Tiles


@gluon.constexpr_function
def _transfer(registers: int, bits: int, adds: bool, integers: bool) -> str:
    """PTX that stores a thread's sums, or adds stored ones to them. A warp moves 512 contiguous bytes at a time."""
    count, address = 128 // bits, f"${2 * registers}"
    kind = "s32" if integers else f"f{bits}"
    lines = [f"{{.reg .b{bits} t<{count}>;"]
    for first in range(0, registers, count):
        own, place = [f"${first + index}" for index in range(count)], f"[{address} + {first // count * 512}]"
        if adds:
            lines.append(f"ld.global.cg.v{count}.f{bits} {{{','.join(f't{i}' for i in range(count))}}}, {place};")
            lines += [f"add.{kind} {name}, {name}, t{index};" for index, name in enumerate(own)]
        else:
            lines.append(f"st.global.cg.v{count}.f{bits} {place}, {{{','.join(own)}}};")
    return "\n".join(lines) + "}"


@gluon.jit
def transfer(sums: gl.tuple, address: gl.tensor, ADDS: gl.constexpr, INTEGERS: gl.constexpr = False) -> gl.tuple:
    REGISTERS: gl.constexpr = len(sums) * sums[0].numel // 256
    BITS: gl.constexpr = sums[0].dtype.primitive_bitwidth
    text: gl.constexpr = _transfer(REGISTERS, BITS, ADDS, INTEGERS)
    return gl.inline_asm(text, wgmma.in_place(REGISTERS, BITS, ",l"), sums + (address,), [part.type for part in sums])


@gluon.jit
def has_counted(counter: gl.tensor, count: gl.tensor) -> gl.tensor:
    seen = gl.inline_asm("ld.acquire.gpu.global.u32 $0, [$1];", "=r,l", [counter], gl.int32)
    return ~ptx.any_in_warp(seen != count)


@gluon.jit
def count_in(counter: gl.tensor) -> gl.tensor:
    """How many came before. The warp's barriers extend one lane's release and acquire to them all."""
    text: gl.constexpr = (
        "{.reg .pred p; .reg .b32 lane; bar.warp.sync -1; elect.sync lane|p, -1;"
        "@p atom.acq_rel.gpu.global.add.u32 $0, [$1], 1; shfl.sync.idx.b32 $0, $0, lane, 31, -1; bar.warp.sync -1;}"
    )
    return gl.inline_asm(text, "=r,l", [counter], gl.int32)


@gluon.jit
def merged(sums: gl.tuple, tiles: Tiles, unit: gl.tensor, INTEGERS: gl.constexpr = False) -> gl.tuple:
    """The sums, and whether they are now the whole tile's. All eight warps of a block must share the tile."""
    cut = tiles.cut
    is_whole = unit < cut.whole
    if not is_whole:
        tile, piece, _, _ = tiles.work(unit)
        BYTES: gl.constexpr = len(sums) * sums[0].numel * sums[0].dtype.primitive_bitwidth // 64  # of a warp
        below, beside = tiles.place()
        slot = ((tile - cut.whole) * ptx.cluster_size() + below + beside) * 8 + ptx.warp()
        counter = cut.counters.to(gl.int64) + 4 * slot
        first = cut.partials.to(gl.int64) + slot.to(gl.int64) * cut.pieces * BYTES + 16 * (ptx.thread() & 31)
        # Addition commutes, so either of the first two pieces can stay in its registers.
        stays = piece < 2
        is_whole = stays & has_counted(counter, cut.pieces - 1)
        if not is_whole:
            sums = transfer(sums, first + piece * BYTES, ADDS=False)
            is_whole = count_in(counter) == cut.pieces - 1
        if is_whole:
            if not stays:
                sums = (gl.zeros_like(sums[0]),) * len(sums)
            for turn in range(cut.pieces - stays.to(gl.int32)):
                other = turn + (stays & (turn >= piece)).to(gl.int32)
                sums = transfer(sums, first + other * BYTES, True, INTEGERS)
    return sums, is_whole
