"""Hopper instructions in forms that Gluon does not offer.

Gluon's own multicast needs every tensor spread over the cluster, and its barrier operations synchronise the
whole partition first.
"""

from typing import TypeAlias

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

Shared: TypeAlias = gl.shared_memory_descriptor


@gluon.jit
def thread() -> gl.tensor:
    """Gluon takes a scalar to be the same in all threads, so code that depends on this must avoid its barriers."""
    return gl.inline_asm("mov.u32 $0, %tid.x;", "=r", [], gl.int32, is_pure=True)


@gluon.jit
def warp() -> gl.tensor:
    return _of_first_lane(thread()) >> 5 & 15


@gluon.jit
def _of_first_lane(value: gl.tensor) -> gl.tensor:
    """The shuffle shows ptxas that the warp agrees, so that it keeps what follows in uniform registers."""
    return gl.inline_asm("shfl.sync.idx.b32 $0, $1, 0, 31, 0xffffffff;", "=r,r", [value], gl.int32, is_pure=True)


@gluon.jit
def kept(value: gl.tensor) -> gl.tensor:
    """The same value, in a register. ptxas would rather work out an address again, at 100 cycles a time."""
    return _of_first_lane(value + (thread() & 31))


@gluon.jit
def meet_warp() -> None:
    gl.inline_asm("bar.warp.sync 0xffffffff;")


@gluon.jit
def any_in_warp(condition: gl.tensor) -> gl.tensor:
    text: gl.constexpr = "{.reg .pred p; setp.ne.u32 p, $1, 0; vote.sync.any.pred p, p, -1; selp.u32 $0, 1, 0, p;}"
    return gl.inline_asm(text, "=r,r", [condition.to(gl.int32)], gl.int32) != 0


@gluon.jit
def count_in_warp(condition: gl.tensor) -> gl.tensor:
    text: gl.constexpr = "{.reg .pred p; setp.ne.u32 p, $1, 0; vote.sync.ballot.b32 $0, p, -1; popc.b32 $0, $0;}"
    return gl.inline_asm(text, "=r,r", [condition.to(gl.int32)], gl.int32)


@gluon.jit
def of_lane(value: gl.tensor, lane: gl.tensor) -> gl.tensor:
    return gl.inline_asm("shfl.sync.idx.b32 $0, $1, $2, 31, -1;", "=r,r,r", [value, gl.to_tensor(lane)], gl.int32)


@gluon.jit
def scan_warp(value: gl.tensor, OPERATION: gl.constexpr) -> gl.tensor:
    """The `add` or `max` of each lane's value and those of the lanes before it."""
    text: gl.constexpr = (
        f"{{.reg .pred p; .reg .b32 t; shfl.sync.up.b32 t|p, $0, $2, 0, -1; @p {OPERATION}.s32 $0, $0, t;}}"
    )
    for bit in gl.static_range(5):
        value = gl.inline_asm(text, "=r,0,n", [value, 1 << bit], gl.int32)
    return value


@gluon.jit
def await_turn() -> None:
    """Until the other warp group has called `pass_turn`."""
    gl.inline_asm("bar.sync $0, 256;", "r", [11 + warp() // 4])


@gluon.jit
def pass_turn() -> None:
    gl.inline_asm("bar.arrive $0, 256;", "r", [12 - warp() // 4])


@gluon.jit
def meet_consumers() -> None:
    gl.inline_asm("bar.sync 10, 256;")


@gluon.jit
def meet_group() -> None:
    """A barrier for one consumer's four warps. Gluon's own have the lowest numbers."""
    gl.inline_asm("bar.sync $0, 128;", "r", [8 + warp() // 4])


@gluon.jit
def all_in_group(condition: gl.tensor) -> gl.tensor:
    """`meet_group`, with a vote."""
    text: gl.constexpr = "{.reg .pred p; setp.ne.u32 p, $2, 0; bar.red.and.pred p, $1, 128, p; selp.u32 $0, 1, 0, p;}"
    return gl.inline_asm(text, "=r,r,r", [8 + warp() // 4, condition.to(gl.int32)], gl.int32) != 0


@gluon.jit
def meet_block() -> None:
    gl.inline_asm("bar.sync 0;")


@gluon.jit
def meet_cluster() -> None:
    """Unlike `cluster_sync`, this publishes what the threads have stored in their own block's shared memory.

    A plain `arrive` would cover global memory too, by a fence that takes up to a microsecond.
    """
    gl.inline_asm("fence.release.sync_restrict::shared::cta.cluster; barrier.cluster.arrive.relaxed;")
    gl.inline_asm("barrier.cluster.wait;")


@gluon.jit
def sum_over_warp(x: gl.tensor) -> gl.tensor:
    SINGLE: gl.constexpr = "shfl.sync.bfly.b32 $0, $1, $2, 31, -1;"
    DOUBLE: gl.constexpr = (
        "{.reg .b32 x, y; mov.b64 {x, y}, $1; shfl.sync.bfly.b32 x, x, $2, 31, -1;"
        "shfl.sync.bfly.b32 y, y, $2, 31, -1; mov.b64 $0, {x, y};}"
    )
    for bit in gl.static_range(5):
        if x.dtype == gl.float32:
            x += gl.inline_asm_elementwise(SINGLE, "=f,f,r", [x, 1 << bit], x.dtype, False, 1)
        else:
            x += gl.inline_asm_elementwise(DOUBLE, "=d,d,r", [x, 1 << bit], x.dtype, False, 1)
    return x


@gluon.jit
def hidden(value: gl.tensor) -> gl.tensor:
    """An integer that the compiler cannot compute with ahead of time."""
    BITS: gl.constexpr = value.dtype.primitive_bitwidth
    return gl.inline_asm(f"mov.b{BITS} $0, $1;", "=l,l" if BITS == 64 else "=r,r", [value], value.dtype)


@gluon.jit
def rounded_pairs(even: gl.tensor, odd: gl.tensor, dtype: gl.constexpr) -> gl.tensor:
    """Two f32 as 16-bit values in one register."""
    text: gl.constexpr = "cvt.rn.bf16x2.f32 $0, $2, $1;" if dtype.is_bf16() else "cvt.rn.f16x2.f32 $0, $2, $1;"
    return gl.inline_asm_elementwise(text, "=r,f,f", [even, odd], gl.int32, is_pure=True, pack=1)


@gluon.jit
def load_shared(addresses: gl.tensor, dtype: gl.constexpr, COUNT: gl.constexpr = 2) -> gl.tensor:
    """f32 or f64 values, where each thread's lie in aligned runs of `COUNT`, which is 1 or 2."""
    kind: gl.constexpr = "f32" if dtype == gl.float32 else "f64"
    text: gl.constexpr = f"ld.shared.{kind} $0, [$1];" if COUNT == 1 else f"ld.shared.v2.{kind} {{$0, $1}}, [$2];"
    operands: gl.constexpr = ("=f," if dtype == gl.float32 else "=d,") * COUNT + ("r" if COUNT == 1 else "r,r")
    return gl.inline_asm_elementwise(text, operands, [addresses], dtype.value, is_pure=False, pack=COUNT)


@gluon.jit
def store_shared(addresses: gl.tensor, values: gl.tensor) -> None:
    """The counterpart of `load_shared`. Gluon wants a result, so there is one that nothing writes."""
    BITS: gl.constexpr = values.dtype.primitive_bitwidth
    text: gl.constexpr = f"st.shared.v2.f{BITS} [$4], {{$2, $3}};"
    operands: gl.constexpr = "=r,=r,f,f,r,r" if BITS == 32 else "=r,=r,d,d,r,r"
    gl.inline_asm_elementwise(text, operands, [values, addresses], gl.int32, is_pure=False, pack=2)


@gluon.jit
def gather(addresses: gl.tensor, dtype: gl.constexpr, wanted: gl.tensor | None) -> gl.tensor:
    """Single elements of shared memory, or zeros where not `wanted`. 16-bit ones come as the low bits of an integer."""
    BITS: gl.constexpr = dtype.primitive_bitwidth
    result: gl.constexpr = gl.int32 if BITS == 16 else dtype
    kind: gl.constexpr = "=r" if BITS == 16 else "=f" if BITS == 32 else "=d"
    load: gl.constexpr = f"ld.shared.b{BITS} $0, [$1];"
    if wanted is None:
        values = gl.inline_asm_elementwise(load, kind + ",r", [addresses], result.value, False, 1)
    else:
        text: gl.constexpr = f"{{.reg .pred p; setp.ne.u32 p, $2, 0; @p {load} @!p mov.b{max(BITS, 32)} $0, 0;}}"
        values = gl.inline_asm_elementwise(
            text, kind + ",r,r", [addresses, wanted.to(gl.int32)], result.value, False, 1
        )
    return values


@gluon.jit
def scatter(addresses: gl.tensor, values: gl.tensor, wanted: gl.tensor) -> None:
    """To shared memory, or at 64-bit addresses to global. Of `own_values`, Gluon would store only one thread's."""
    BITS: gl.constexpr = values.dtype.primitive_bitwidth
    space: gl.constexpr = "global" if addresses.dtype == gl.int64 else "shared"
    text: gl.constexpr = f"{{.reg .pred p; setp.ne.u32 p, $3, 0; @p st.{space}.b{BITS} [$2], $1;}}"
    value: gl.constexpr = "h" if BITS == 16 else "f" if BITS == 32 else "d"
    operands: gl.constexpr = f"=r,{value}," + ("l,r" if space == "global" else "r,r")
    gl.inline_asm_elementwise(text, operands, [values, addresses, wanted.to(gl.int32)], gl.int32, False, 1)


@gluon.jit
def scatter_pairs(addresses: gl.tensor, values: gl.tensor, wanted: gl.tensor) -> None:
    """`scatter` for 16-bit values that lie in aligned pairs, each wanted or not as a whole."""
    text: gl.constexpr = "{.reg .pred p; setp.ne.u32 p, $5, 0; @p st.shared.b32 [$3], $2;}"
    gl.inline_asm_elementwise(text, "=r,=r,r,r,r,r,r", [values, addresses, wanted.to(gl.int32)], gl.int32, False, 2)


@gluon.jit
def load_from_block(addresses: gl.tensor, rank: gl.tensor, wanted: gl.tensor, dtype: gl.constexpr) -> gl.tensor:
    """Pairs of f32 or f64 at these addresses in another block of the cluster, or zeros."""
    BITS: gl.constexpr = dtype.primitive_bitwidth
    text: gl.constexpr = (
        "{.reg .pred p; .reg .b32 at; setp.ne.u32 p, $4, 0; @p mapa.shared::cluster.u32 at, $2, $6;"
        f"@p ld.shared::cluster.v2.f{BITS} {{$0, $1}}, [at]; @!p mov.b{BITS} $0, 0; @!p mov.b{BITS} $1, 0;}}"
    )
    operands = [addresses, gl.to_tensor(wanted).to(gl.int32), gl.to_tensor(rank)]
    kinds: gl.constexpr = ("=f,=f" if BITS == 32 else "=d,=d") + ",r" * 6
    return gl.inline_asm_elementwise(text, kinds, operands, dtype.value, False, 2)


@gluon.constexpr_function
def _in_one_lane(instruction: str) -> str:
    """The whole warp must run this. The same lane is elected every time."""
    return f"{{.reg .pred p; elect.sync _|p, 0xffffffff; @p {instruction};}}"


@gluon.jit
def address(memory: Shared) -> gl.tensor:
    """Gluon hands inline PTX only an offset, which in a cluster would mean the first block's memory."""
    text: gl.constexpr = "{.reg .b32 rank; mov.u32 rank, %cluster_ctarank; mapa.shared::cluster.u32 $0, $1, rank;}"
    return gl.inline_asm(text, "=r,r", [offset(memory)], gl.int32, is_pure=True)


@gluon.jit
def offset(memory: Shared) -> gl.tensor:
    return gl.inline_asm("mov.u32 $0, $1;", "=r,r", [memory], gl.int32)


@gluon.jit
def pairing() -> tuple[gl.tensor, gl.tensor]:
    """Whether the cluster has two blocks along x, and whether along y, as 0 or 1."""
    x = gl.inline_asm("mov.u32 $0, %cluster_nctaid.x;", "=r", [], gl.int32, is_pure=True)
    y = gl.inline_asm("mov.u32 $0, %cluster_nctaid.y;", "=r", [], gl.int32, is_pure=True)
    return x >> 1, y >> 1


@gluon.jit
def cluster_size() -> gl.tensor:
    """The blocks that share their loads, which those along z do not."""
    tall, wide = pairing()
    return 1 + tall + wide


@gluon.jit
def initialise(barrier: Shared, count: gl.tensor, by: gl.tensor = 0) -> None:
    """By the thread with this number."""
    text: gl.constexpr = "{.reg .pred p; setp.eq.u32 p, $2, $3; @p mbarrier.init.shared::cta.b64 [$0], $1;}"
    gl.inline_asm(text, "r,r,r,r", [address(barrier), count, thread(), by])


@gluon.jit
def cluster_sync() -> None:
    """Publishes initialised barriers to the cluster. Every warp of the block must call it."""
    gl.inline_asm("fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed; barrier.cluster.wait;")


@gluon.jit
def follow_earlier_work(ADMITS: gl.constexpr = True) -> None:
    """Under dependent launch, global memory may be touched only after this. It may also `admit_later_work`."""
    gl.inline_asm("griddepcontrol.wait;", "~{memory}")
    if ADMITS:
        admit_later_work()


@gluon.jit
def admit_later_work() -> None:
    """The next kernel may start once every block has called this or ended."""
    gl.inline_asm("griddepcontrol.launch_dependents;")


@gluon.jit
def expect(barrier: gl.tensor, size: gl.tensor) -> None:
    gl.inline_asm(_in_one_lane("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1"), "r,r", [barrier, size])


@gluon.jit
def wait(barrier: gl.tensor, parity: gl.tensor) -> None:
    """Until the phase with this parity has ended."""
    text: gl.constexpr = (
        "{.reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [$0], $1; @!p bra.uni again;}"
    )
    gl.inline_asm(text, "r,r", [barrier, parity.to(gl.int32)])


@gluon.jit
def arrive(barrier: gl.tensor) -> None:
    """Once for the warp."""
    gl.inline_asm(_in_one_lane("mbarrier.arrive.shared::cta.b64 _, [$0]"), "r", [barrier])


@gluon.jit
def arrive_in_cluster(barrier: gl.tensor) -> None:
    """Once for the warp, at this barrier in every block."""
    text: gl.constexpr = (
        "{.reg .pred p; .reg .b32 at; setp.lt.u32 p, $1, $2; mapa.shared::cluster.u32 at, $0, $3;"
        "@p mbarrier.arrive.shared::cluster.b64 _, [at];}"
    )
    lane = thread() & 31
    gl.inline_asm(text, "r,r,r,r", [barrier, lane, cluster_size(), lane & (cluster_size() - 1)])


@gluon.jit
def prefetch_map(tensor_map: gl.tensor) -> None:
    gl.inline_asm("prefetch.tensormap [$0];", "l", [tensor_map.to(gl.int64)])


@gluon.jit
def acquired_map(address: gl.tensor) -> gl.tensor:
    """A tensor map that the host has copied to global memory, where the copy engine may remember an older one."""
    gl.inline_asm("fence.proxy.tensormap::generic.acquire.sys [$0], 128;", "l", [address])
    return address


@gluon.jit
def load_box(box: gl.tensor, tensor_map: gl.tensor, at: gl.tuple, barrier: gl.tensor, shared: gl.tensor) -> None:
    """`at` is (inner, outer, batch). If `shared`, both blocks of the cluster receive it."""
    copy: gl.constexpr = "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
    operands = (box, tensor_map.to(gl.int64), at[0], at[1], at[2], barrier)
    if shared == 0:
        gl.inline_asm(_in_one_lane(copy + " [$0], [$1, {$2, $3, $4}], [$5]"), "r,l,r,r,r,r", operands)
    else:
        text: gl.constexpr = _in_one_lane(copy + ".multicast::cluster [$0], [$1, {$2, $3, $4}], [$5], 3")
        gl.inline_asm(text, "r,l,r,r,r,r", operands)


@gluon.jit
def prefetch_box(tensor_map: gl.tensor, at: gl.tuple) -> None:
    """Into L2, which all writers share, so this is safe even before `follow_earlier_work`."""
    text: gl.constexpr = _in_one_lane("cp.async.bulk.prefetch.tensor.3d.L2.global [$0, {$1, $2, $3}]")
    gl.inline_asm(text, "l,r,r,r", [tensor_map.to(gl.int64), at[0], at[1], at[2]])


@gluon.jit
def prefetch_bytes(address: gl.tensor, size: gl.tensor) -> None:
    """Into L2. Both must be multiples of 16."""
    gl.inline_asm("cp.async.bulk.prefetch.L2.global [$0], $1;", "l,r", [address, size])


@gluon.jit
def prefetch_line(address: gl.tensor) -> None:
    gl.inline_asm("prefetch.global.L2 [$0];", "l", [address])


@gluon.jit
def cache_policy(evict_first: gl.tensor) -> gl.tensor:
    first = gl.inline_asm("createpolicy.fractional.L2::evict_first.b64 $0;", "=l", [], gl.int64, is_pure=True)
    normal = gl.inline_asm("createpolicy.fractional.L2::evict_normal.b64 $0;", "=l", [], gl.int64, is_pure=True)
    return gl.where(evict_first, first, normal)


@gluon.jit
def fence_copy_engine() -> None:
    """Orders the whole warp's loads and stores of shared memory before later copies."""
    gl.inline_asm("fence.proxy.async.shared::cta; bar.warp.sync 0xffffffff;")


@gluon.jit
def store_box(tensor_map: gl.tensor, at: gl.tuple, box: gl.tensor, policy: gl.tensor) -> None:
    """Copies what this warp has stored at the address `box`."""
    fence_copy_engine()
    copy: gl.constexpr = "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group.L2::cache_hint"
    text: gl.constexpr = _in_one_lane(copy + " [$0, {$1, $2, $3}], [$4], $5; @p cp.async.bulk.commit_group")
    gl.inline_asm(text, "l,r,r,r,r,l", [tensor_map.to(gl.int64), at[0], at[1], at[2], box, policy])


@gluon.jit
def wait_for_stores(PENDING: gl.constexpr) -> None:
    """Until at most `PENDING` stores still read shared memory."""
    gl.inline_asm("cp.async.bulk.wait_group.read $0;", "n", [PENDING])


@gluon.constexpr_function
def own_values(count: int, warps: int = 4) -> gl.BlockedLayout:
    """Every thread has its own value at each of `count` places."""
    return gl.BlockedLayout([count], [32], [warps], [0])
