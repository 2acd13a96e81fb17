"""Hopper instructions in forms that Gluon does not offer.

Gluon's own multicast needs every tensor spread over the cluster, its barrier operations synchronise the
whole partition first, and its wgmma takes only widths that are powers of two.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

Shared = gl.shared_memory_descriptor
Operands = tuple[tuple[str, ...], ...]

# Shared memory moves in square blocks: 64 rows of 128 bytes, the span of the widest swizzle.
BLOCK = gl.constexpr(64)
BLOCK_BYTES = gl.constexpr(64 * 128)
BLOCK_LAYOUT = gl.constexpr(gl.NVMMASharedLayout(128, 16))
# An accumulator is a tuple of block-sized strips, row by row.
STRIP_LAYOUT = gl.constexpr(gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16]))


@gluon.jit
def thread_in_group() -> gl.tensor:
    """0 to 127. Not uniform: use it only to choose which threads run instructions of this module."""
    return gl.inline_asm("mov.u32 $0, %tid.x;", "=r", [], gl.int32, is_pure=True) & 127


@gluon.jit
def warp_in_group() -> gl.tensor:
    """0 to 3. The shuffle shows ptxas that the warp agrees, so it keeps addresses in uniform registers."""
    return gl.inline_asm("shfl.sync.idx.b32 $0, $1, 0, 31, 0xffffffff;", "=r,r", [thread_in_group() >> 5], gl.int32)


@gluon.constexpr_function
def _in_one_lane(instruction: str) -> str:
    """The whole warp must run this. The same lane is elected every time."""
    return f"{{.reg .pred p; elect.sync _|p, 0xffffffff; @p {instruction};}}"


@gluon.jit
def _address(memory: Shared) -> gl.tensor:
    """Gluon hands inline PTX only an offset, which in a cluster would mean the first block's memory."""
    text: gl.constexpr = "{.reg .b32 rank; mov.u32 rank, %cluster_ctarank; mapa.shared::cluster.u32 $0, $1, rank;}"
    return gl.inline_asm(text, "=r,r", [_offset(memory)], gl.int32, is_pure=True)


@gluon.jit
def _offset(memory: Shared) -> gl.tensor:
    return gl.inline_asm("mov.u32 $0, $1;", "=r,r", [memory], gl.int32)


@gluon.jit
def cluster_sync() -> None:
    """Publishes initialised barriers to the cluster. Every warp of the block must call it."""
    gl.inline_asm("fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed; barrier.cluster.wait;")


@gluon.jit
def follow_earlier_work() -> None:
    """Under dependent launch, global memory may be touched only after this."""
    gl.inline_asm("griddepcontrol.wait; griddepcontrol.launch_dependents;", "~{memory}")


@gluon.jit
def expect(barrier: Shared, size: gl.constexpr) -> None:
    gl.inline_asm(_in_one_lane("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1"), "r,n", [_address(barrier), size])


@gluon.jit
def wait(barrier: Shared, parity: gl.tensor) -> None:
    """Until the phase with this parity has ended."""
    text: gl.constexpr = (
        "{.reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [$0], $1; @!p bra.uni again;}"
    )
    gl.inline_asm(text, "r,r", [_address(barrier), parity.to(gl.int32)])


@gluon.jit
def arrive(barrier: Shared, BLOCKS: gl.constexpr) -> None:
    """Each warp arrives once at this barrier in each of the cluster's `BLOCKS` blocks."""
    lane = thread_in_group() & 31
    if BLOCKS == 1:
        text: gl.constexpr = "{.reg .pred p; setp.lt.u32 p, $1, $2; @p mbarrier.arrive.shared::cta.b64 _, [$0];}"
    else:
        text: gl.constexpr = (  # type: ignore[no-redef]
            "{.reg .pred p; .reg .b32 remote; setp.lt.u32 p, $1, $2; @p mapa.shared::cluster.u32 remote, $0, $1;"
            "@p mbarrier.arrive.shared::cluster.b64 _, [remote];}"
        )
    gl.inline_asm(text, "r,r,n", [_address(barrier), lane, BLOCKS])


@gluon.jit
def prefetch_map(tensor_map: gl.tensor) -> None:
    gl.inline_asm("prefetch.tensormap [$0];", "l", [tensor_map.to(gl.int64)])


@gluon.jit
def load_block(
    block: Shared, tensor_map: gl.tensor, at: gl.tuple, barrier: Shared, receivers: gl.tensor | None
) -> None:
    """`at` is (inner, outer, batch). `receivers` is a mask of blocks in the cluster, or None for this one."""
    copy: gl.constexpr = "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
    operands = (_address(block), tensor_map.to(gl.int64), at[0], at[1], at[2], _address(barrier))
    if receivers is None:
        gl.inline_asm(_in_one_lane(copy + " [$0], [$1, {$2, $3, $4}], [$5]"), "r,l,r,r,r,r", operands)
    else:
        text: gl.constexpr = _in_one_lane(copy + ".multicast::cluster [$0], [$1, {$2, $3, $4}], [$5], $6")
        gl.inline_asm(text, "r,l,r,r,r,r,h", operands + (receivers.to(gl.int16),))  # noqa: RUF005


@gluon.jit
def store_block(tensor_map: gl.tensor, at: gl.tuple, block: Shared) -> None:
    """Call from one warp, the one that `wait_for_stores` then holds back."""
    copy: gl.constexpr = "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [$0, {$1, $2, $3}], [$4];"
    text: gl.constexpr = _in_one_lane(copy + "@p cp.async.bulk.commit_group")
    gl.inline_asm(text, "l,r,r,r,r", [tensor_map.to(gl.int64), at[0], at[1], at[2], _address(block)])


@gluon.jit
def wait_for_stores(PENDING: gl.constexpr) -> None:
    """Until at most `PENDING` stores still read shared memory."""
    gl.inline_asm("cp.async.bulk.wait_group.read $0;", "n", [PENDING])


@gluon.constexpr_function
def _tied(strips: int, others: str) -> str:
    """Constraints that update the accumulator in place: a copy would make ptxas serialise the products."""
    registers = range(strips * 32)
    return ",".join(["=f" for _ in registers] + [str(register) for register in registers]) + others


@gluon.constexpr_function
def _products(rows: int, columns: int, dtype: gl.dtype, k_major_a: bool, k_major_b: bool, add: bool) -> str:
    """PTX for one block's depth of an accumulator of `rows` by `columns` strips."""
    size = columns * 32
    a, b = 2 * rows * size, 2 * rows * size + 1
    name = "bf16" if dtype.is_bf16() else "f16"
    # A descriptor counts in 16 bytes: the address, then 8192 bytes between blocks along M or N (unused
    # when K is contiguous), 1024 between groups of eight rows, and the 128-byte swizzle.
    low, high = (8192 // 16) << 16, 1024 // 16 | 1 << 30
    lines = ["{.reg .b32 t; .reg .b64 x, y;", "wgmma.fence.sync.aligned;"]
    for step in range(4):
        for row in range(rows):
            registers = ",".join(f"${row * size + index}" for index in range(size))
            lines += [
                f"add.u32 t, ${a}, {low + row * 512 + step * (2 if k_major_a else 128)}; mov.b64 x, {{t, {high}}};",
                f"add.u32 t, ${b}, {low + step * (2 if k_major_b else 128)}; mov.b64 y, {{t, {high}}};",
                f"wgmma.mma_async.sync.aligned.m64n{columns * 64}k16.f32.{name}.{name} {{{registers}}}, x, y,"
                f" {int(add or step > 0)}, 1, 1, {int(not k_major_a)}, {int(not k_major_b)};",
            ]
    return "\n".join([*lines, "wgmma.commit_group.sync.aligned;}"])


@gluon.jit
def multiply(
    strips: gl.tuple,
    a: Shared,
    b: Shared,
    COLUMNS: gl.constexpr,
    K_MAJOR_A: gl.constexpr,
    K_MAJOR_B: gl.constexpr,
    ADD: gl.constexpr,
) -> gl.tuple:
    """Starts strips (+)= A @ B, where `a` and `b` are the first of consecutive blocks."""
    text: gl.constexpr = _products(len(strips) // COLUMNS, COLUMNS, a.dtype, K_MAJOR_A, K_MAJOR_B, ADD)
    operands = strips + (_offset(a) >> 4, _offset(b) >> 4)  # noqa: RUF005
    return gl.inline_asm(text, _tied(len(strips), ",r,r"), operands, [strip.type for strip in strips])


@gluon.jit
def wait_for_products(strips: gl.tuple, PENDING: gl.constexpr) -> gl.tuple:
    text: gl.constexpr = f"wgmma.wait_group.sync.aligned {PENDING};"
    return gl.inline_asm(text, _tied(len(strips), ""), strips, [strip.type for strip in strips])


@gluon.jit
def undefined_strips(COUNT: gl.constexpr) -> gl.tuple:
    """Registers for a first product to overwrite, at no cost in instructions."""
    model = gl.zeros([BLOCK, BLOCK], gl.float32, STRIP_LAYOUT)
    strips = ()
    for _ in gl.static_range(COUNT):
        strips += (gl.inline_asm("", ("=f",), [], model.type),)  # type: ignore[assignment]
    return strips


@gluon.jit
def copy(strip: gl.tensor) -> gl.tensor:
    """Opaque to the compiler, so that a branch around it is not turned into a select for every element."""
    return gl.inline_asm_elementwise("mov.f32 $0, $1;", "=f,f", [strip], gl.float32, is_pure=False, pack=1)
