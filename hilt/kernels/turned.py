"""tf32 products with a column-major A, which wgmma takes only from registers."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from hilt.kernels import ptx, wgmma


@gluon.constexpr_function
def _products(rows: int, n: int, add: bool) -> str:
    """PTX for 32 of K, in two halves, so that one's registers are loaded while the other's are in use."""
    size, halves = n // 2, []
    a, b = 2 * rows * size, 2 * rows * size + 1
    for steps in ((0, 1), (2, 3)):
        loads, products = [], []
        for step in steps:
            for row in range(rows):
                names = [f"a{16 * row + 4 * step + place}" for place in range(4)]
                for place, name in enumerate(names):  # eight rows on, then four lines on, as the swizzle has them
                    start = 8192 * row + 1024 * step + 512 * (place // 2)
                    loads.append(f"xor.b32 at, ${a}, {32 * place}; ld.shared.b32 {name}, [at + {start}];")
                products += [
                    wgmma.descriptor("y", b, 2 * step),
                    f"wgmma.mma_async.sync.aligned.m64n{n}k8.f32.tf32.tf32 {wgmma.registers(row * size, size)},"
                    f" {{{','.join(names)}}}, y, {int(add or step > 0)}, 1, 1;",
                ]
        halves.append("\n".join([*loads, wgmma.product_group(products)]))
    return f"{{.reg .b32 at, a<{16 * rows}>;" + "wgmma.wait_group.sync.aligned 1;".join(halves) + "}"


@gluon.jit
def multiply(strips: gl.tuple, a: gl.tensor, b: gl.tensor, N: gl.constexpr, ADD: gl.constexpr) -> gl.tuple:
    """As `wgmma.multiply`, but `a` is an address: an offset would point into the first block of the cluster.

    A loop must wait for all but the last group of products before it comes here again.
    """
    COLUMNS: gl.constexpr = len(strips) * strips[0].shape[1]
    thread = ptx.thread()
    # A box has 32 rows of A in each of its 32 lines.
    own = 64 * (thread & 64) + 128 * (thread & 3) + ((2 * (thread & 32) + (thread & 28)) ^ (16 * (thread & 3)))
    text: gl.constexpr = _products(COLUMNS // N, N, ADD)
    operands = strips + (a + own, b)
    return gl.inline_asm(text, wgmma.in_place(COLUMNS // 2, 32, ",r,r"), operands, [strip.type for strip in strips])
