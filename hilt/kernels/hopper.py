"""The Hopper main loop for 16-bit and tf32 inputs: a producer loads by TMA, and two warp groups multiply with wgmma.

The groups halve each tile between them: by rows if it has 128, and otherwise by columns. Or, with `ALTERNATE`, they
take whole tiles in turn, so that one's epilogue runs under the other's main loop.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier

from hilt.kernels import ptx, wgmma
from hilt.kernels.epilogue import scalars
from hilt.kernels.output import ANY, PLAIN, PLAIN_ACTIVATED, Output
from hilt.kernels.partials import merged
from hilt.kernels.pipeline import Input, Tiles, produce
from hilt.kernels.products import Multiplier
from hilt.kernels.ring import Stages


@gluon.aggregate
class Consumer(Multiplier):
    tiles: Tiles
    output: Output
    turns: gl.tensor  # the address of a barrier for each group, on which the other lets it go ahead
    ALTERNATE: gl.constexpr

    @gluon.jit
    def take_turns(self, alpha: gl.tuple, beta: gl.tuple, MODE: gl.constexpr) -> None:
        which = ptx.warp() // 4
        first, count, stride = self.tiles.share()
        steps = gl.cdiv(self.tiles.k, self.a.LINE)
        position, written, phase = self.ring.skip(0, which * steps), 0, 1 - which
        for index in range(first + which * stride, count, 2 * stride):
            origin = self.tiles.origin(index)
            self.output.fetch(origin, self.ROWS, beta, MODE)
            # A barrier has only two phases, so a group must not wait on stages that are a lap ahead.
            ptx.wait(self.turns + 8 * which, phase)
            strips, position = self.advance(self.start(position), position, 1, steps)
            ptx.arrive(self.turns + 8 * (1 - which))
            strips, position = self.finish(strips, position)
            position, phase = self.ring.skip(position, steps), phase ^ 1
            written = self.output.write(strips, alpha, beta, origin, written, gl.to_tensor(True), MODE)[1]

    @gluon.jit
    def share_tiles(self, alpha: gl.tuple, beta: gl.tuple, MODE: gl.constexpr) -> None:
        """What the epilogue leaves of one tile waits in registers, and goes out a strip a step during the next."""
        output, which = self.output, ptx.warp() // 4
        unit, end = self.tiles.units()
        position, written, waiting, origin = 0, 0, 0, (unit, unit, unit)
        late = output.nothing_late(MODE)
        while unit < end:
            strips = self.start(position)
            index, _, _, depth = self.tiles.work(unit)
            steps = gl.cdiv(depth, self.a.LINE)
            if len(late) > 0:
                for step in range(waiting):
                    written = output.write_late(late[0], output.COLUMNS - len(late) + step, origin, written, MODE)
                    late = late[1:] + late[-1:]
                    strips, position = self.advance(strips, position, step + 1, gl.minimum(step + 2, steps))
            origin = self.own_part(self.tiles.origin(index))
            output.fetch(origin, self.ROWS, beta, MODE)

            # No tile follows the last to hide its epilogue. So the second group lets the first run ahead, as far as
            # the ring allows, and multiplies while the first writes.
            last = self.tiles.after(unit) >= end
            pause = gl.where(last, gl.maximum(steps - (self.ring.STAGES - 1), waiting + 1), steps)
            strips, position = self.advance(strips, position, waiting + 1, pause)
            if last & (which == 1):
                ptx.wait(self.turns + 8, gl.to_tensor(0))
            strips, position = self.advance(strips, position, pause, steps)
            if last & (which == 0):
                ptx.arrive(self.turns + 8)

            strips, position = self.finish(strips, position)
            unit = ptx.hidden(unit)  # so that what follows from it holds no registers during the main loop
            strips, is_whole = merged(strips, self.tiles, unit)
            at_once = (self.tiles.after(unit) >= end) | (unit >= self.tiles.cut.whole)
            late, waiting = output.nothing_late(MODE), gl.where(at_once, 0, len(late))
            if is_whole:
                late, written = output.write(strips, alpha, beta, origin, written, at_once, MODE)
            unit = self.tiles.after(unit)

    @gluon.jit
    def run(self, alpha: gl.tuple, beta: gl.tuple, MODE: gl.constexpr) -> None:
        if self.ALTERNATE:
            self.take_turns(alpha, beta, MODE)
        else:
            self.share_tiles(alpha, beta, MODE)


@gluon.jit
def consume(
    stages: Stages,
    tiles: Tiles,
    a: Input,
    b: Input,
    output: Output,
    turns: gl.shared_memory_descriptor,
    ALTERNATE: gl.constexpr,
    ROWS: gl.constexpr,
    WIDTH: gl.constexpr,
    KIND: gl.constexpr,
) -> None:
    """Each kind of epilogue has a loop over tiles to itself, so that none holds registers for another."""
    ring, first_turn = stages.join(), ptx.address(turns.index(0))
    consumer = Consumer(ring, a, b, KIND, ROWS, WIDTH, output.WIDTH, False, False, tiles, output, first_turn, ALTERNATE)
    alpha, beta = scalars(output.epilogue)
    if not output.is_plain(alpha, beta):
        consumer.run(alpha, beta, ANY)
    elif not output.ALWAYS_F32 and output.epilogue.activation == 0:
        consumer.run(alpha, beta, PLAIN)
    else:
        consumer.run(alpha, beta, PLAIN_ACTIVATED)
    output.close()


@gluon.jit
def hopper(
    a_map: gl.tensor,
    b_map: gl.tensor,
    d_map: gl.tensor | None,
    a_batches: gl.int32,
    b_batches: gl.int32,
    m: gl.int32,
    n: gl.int32,
    k: gl.int32,
    shift: gl.int32,
    d: gl.tuple,
    epilogue: gl.tuple,
    cut: gl.tuple,
    edge: gl.tuple | None,
    TILE_M: gl.constexpr,
    TILE_N: gl.constexpr,
    TILE_K: gl.constexpr,
    LAYOUT_A: gl.constexpr,
    LAYOUT_B: gl.constexpr,
    LAYOUT_D: gl.constexpr,
    TYPE_A: gl.constexpr,
    STAGES: gl.constexpr,
    STRIP: gl.constexpr,
    ALTERNATE: gl.constexpr,
    ROTATE: gl.constexpr = False,
) -> None:
    BY_ROWS: gl.constexpr = not ALTERNATE and TILE_M == 2 * wgmma.STRIP_ROWS
    ROWS: gl.constexpr = TILE_M // 2 if BY_ROWS else TILE_M
    WIDTH: gl.constexpr = TILE_N if BY_ROWS or ALTERNATE else TILE_N // 2
    gl.static_assert(WIDTH == TILE_N or WIDTH % 64 == 0 or LAYOUT_B == "column", "wgmma cannot start inside a line")
    a = Input(a_map, a_batches, gl.to_tensor(shift), LAYOUT_A == "row", 0, TILE_M, TILE_K, 1)
    b = Input(b_map, b_batches, gl.to_tensor(shift), LAYOUT_B == "column", TILE_M, TILE_N, TILE_K, 1)
    tiles = Tiles(m, n, k, cut, edge, TILE_M, TILE_N)
    LINES: gl.constexpr = TILE_M + (TILE_N if b.K_MAJOR else (TILE_N + 63) // 64 * 64)
    stages = Stages.allocate(d.pointer.dtype.element_ty, STAGES, LINES, 1 if ALTERNATE else 2)
    output = Output.allocate(d, d_map, epilogue, STRIP, WIDTH // STRIP, BY_ROWS, ROTATE, False, LAYOUT_D == "column")
    turns = mbarrier.allocate_mbarrier(2)
    for which in gl.static_range(2):
        ptx.initialise(turns.index(which), 4)
    ptx.prefetch_map(a_map)
    ptx.prefetch_map(b_map)
    if d_map is not None:
        ptx.prefetch_map(d_map)
    LOADERS: gl.constexpr = 2 if a.K_MAJOR or TILE_M > 64 else 1  # of a pair that shares one box, one block has none
    gl.warp_specialize(
        [
            (consume, (stages, tiles, a, b, output, turns, ALTERNATE, ROWS, WIDTH, wgmma.kind_of(TYPE_A, TYPE_A))),
            (produce, (stages, tiles, a, b, None, LOADERS)),
        ],
        [4],
        [40],
    )
