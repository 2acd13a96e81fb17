"""The Hopper kernel for many products in one launch: the rows of A in groups, or a list of separate products.

Every warp finds its block's tiles for itself, 32 groups at a time. D goes out by ordinary stores, since a box could
reach into the next group's rows.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from hilt.kernels import ptx, wgmma
from hilt.kernels.epilogue import scalars
from hilt.kernels.offsets import for_group, group_end
from hilt.kernels.output import ANY, Output
from hilt.kernels.pipeline import Input, fill
from hilt.kernels.products import join
from hilt.kernels.records import like
from hilt.kernels.ring import Stages
from hilt.kernels.scaled_output import allocate_output
from hilt.kernels.scaling import is_scaled

BAND = gl.constexpr(16)  # rows of tiles that are visited together, column by column
MAP_BYTES = gl.constexpr(128)


@gluon.jit
def loaded(group: gl.tuple, address: gl.tensor) -> gl.tuple:
    """Arguments of the same types from a row of the table, where each has eight bytes, and the address after them."""
    values: gl.tuple = ()
    for index in gl.static_range(len(group)):
        if isinstance(group[index], int):  # the layout fixes it
            values += (group[index],)
        elif group[index].dtype.is_ptr():
            values += (gl.load(address.to(gl.pointer_type(gl.int64))).to(group[index].dtype),)
            address += 8
        else:
            values += (gl.load(address.to(gl.pointer_type(group[index].dtype))),)
            address += 8
    return like(group, values), address


@gluon.aggregate
class Groups:
    """A place among the tiles is (first group of 32, tiles before those, their first row, group, tile, top, bottom).

    The rows past the last offset are one more group, with a product of zero.
    """

    offsets: gl.base_value  # the manifest's `groups`, or None
    table: gl.base_value  # its `members`, or None
    sizes: gl.tuple  # m, n and k, in a list those of its first member
    TILE_M: gl.constexpr
    TILE_N: gl.constexpr

    @gluon.jit
    def row_of(self, group: gl.tensor) -> gl.tensor:
        return self.table.pointer.to(gl.int64) + group.to(gl.int64) * self.table.stride

    @gluon.jit
    def sizes_of(self, group: gl.tensor) -> gl.tuple:
        return self.sizes if self.table is None else loaded(self.sizes, self.row_of(group) + 2 * MAP_BYTES)[0]

    @gluon.jit
    def find(self, place: gl.tuple, turn: gl.tensor) -> gl.tuple:
        """This block's tile for that turn, which must not lie before `place`. Past the last one, its group is -1."""
        index = gl.program_id(0) + turn * gl.num_programs(0)
        first, before, start, lane = place[0], place[1], place[2], ptx.thread() & 31
        count = self.offsets.count + 1 if self.table is None else self.table.count.to(gl.int32)
        group, tile, top, bottom = -1, 0, 0, 0
        while (group < 0) & (first < count):
            if self.table is None:
                end = ptx.scan_warp(gl.maximum(group_end(self.offsets, first + lane, self.sizes[0]), start), "max")
                begin, n = gl.where(lane == 0, start, ptx.of_lane(end, lane - 1)), self.sizes[1]
            else:
                end, n, _ = self.sizes_of(gl.minimum(first + lane, count - 1))
                begin = gl.where(first + lane < count, 0, end)
            tiles = gl.cdiv(end - begin, self.TILE_M) * gl.cdiv(n, self.TILE_N)
            through = before + ptx.scan_warp(tiles, "add")
            passed = ptx.count_in_warp(through <= index)
            if passed < 32:
                group, tile = first + passed, index - ptx.of_lane(through - tiles, passed)
                top, bottom = ptx.of_lane(begin, passed), ptx.of_lane(end, passed)
            else:
                first, before, start = first + 32, ptx.of_lane(through, 31), ptx.of_lane(end, 31)
        return first, before, start, ptx.of_lane(group, 0), ptx.of_lane(tile, 0), top, bottom

    @gluon.jit
    def work(self, place: gl.tuple, LINE: gl.constexpr) -> gl.tuple:
        """The batch, row, column and k at which this block's tile starts, and its steps."""
        _, _, _, group, tile, top, bottom = place
        _, n, k = self.sizes_of(group)
        band = tile // (BAND * gl.cdiv(n, self.TILE_N))
        tile -= band * BAND * gl.cdiv(n, self.TILE_N)
        height = gl.minimum(gl.cdiv(bottom - top, self.TILE_M) - band * BAND, BAND)
        row = top + (band * BAND + tile % height) * self.TILE_M
        column = tile // height * self.TILE_N
        batch, start, steps = 0, 0, gl.cdiv(k, LINE)
        if self.table is None:  # past K, the copy engine loads zeros
            batch, is_last = gl.minimum(group, self.offsets.count - 1), group >= self.offsets.count
            start, steps = gl.where(is_last, steps * LINE, 0), gl.where(is_last, 1, steps)
        return batch, row, column, start, steps

    @gluon.jit
    def own(self, place: gl.tuple, output: Output, scales: gl.tuple | None) -> gl.tuple:
        """The output and the scales of the group at this place."""
        if self.table is None:
            d, epilogue = for_group(self.offsets, place[3], place[6], output.d, output.epilogue)
        else:
            d, address = loaded(output.d, ptx.hidden(self.row_of(place[3])) + 2 * MAP_BYTES + 8 * len(self.sizes))
            epilogue, address = loaded(output.epilogue, address)
            if scales is not None:
                of_a, address = loaded(scales[0], address)
                scales = (of_a, loaded(scales[1], address)[0])
        return gl.aggregate_replace(output, d=d, epilogue=epilogue), scales


@gluon.jit
def consume(
    stages: Stages,
    groups: Groups,
    a: Input,
    b: Input,
    scales: gl.tuple | None,
    output: gl.base_value,
    KIND: gl.constexpr,
) -> None:
    multiplier = join(stages, a, b, output, KIND, False)
    IS_SCALED: gl.constexpr = is_scaled(output.epilogue.type)
    position, written, turn = 0, 0, 0
    place = groups.find((0, 0, 0), turn)
    while place[3] >= 0:
        batch, row, column, start, steps = groups.work(place, a.LINE)
        origin = multiplier.own_part((batch, row, column))
        if origin[1] < place[6]:
            early, own_scales = groups.own(place, output, scales)
            if not IS_SCALED:
                early.fetch(origin, wgmma.STRIP_ROWS, scalars(early.epilogue)[1], ANY)
            at = origin + (start, place[6], groups.sizes_of(place[3])[1])
            strips, position = multiplier.summed(position, steps, own_scales, at)
            if IS_SCALED:
                origin = multiplier.own_part(output.terms.wait(turn))
            # Worked out again, so that it holds no registers during the main loop.
            written = groups.own(place, output, scales)[0].write_now(strips, origin, written)
        else:  # the group ends in the tile's first half
            position = multiplier.skipped(position, steps)
            if IS_SCALED:
                output.terms.wait(turn)
        if IS_SCALED:
            output.terms.release()
        turn += 1
        place = groups.find(place, turn)


@gluon.jit
def produce(stages: Stages, groups: Groups, a: Input, b: Input, output: gl.base_value) -> None:
    """Two warps load the inputs, and two any terms."""
    IS_SCALED: gl.constexpr = is_scaled(output.epilogue.type)
    ring, loads = stages.join(), ptx.warp() % 4 < 2
    if IS_SCALED or loads:
        position, turn = 0, 0
        place = groups.find((0, 0, 0), turn)
        while place[3] >= 0:
            batch, row, column, start, steps = groups.work(place, a.LINE)
            if loads:
                own_a, own_b = a, b
                if groups.table is not None:
                    own_a = gl.aggregate_replace(a, tensor_map=ptx.acquired_map(groups.row_of(place[3])))
                    own_b = gl.aggregate_replace(b, tensor_map=ptx.acquired_map(groups.row_of(place[3]) + MAP_BYTES))
                for k in range(start, start + steps * a.LINE, a.LINE):
                    position = fill(ring, position, own_a, own_b, (batch, row, column, k), 2, None)
            elif IS_SCALED:
                own = groups.own(place, output, None)[0]
                output.terms.fill(turn, (gl.to_tensor(batch), row, column), own.d, own.epilogue)
            turn += 1
            place = groups.find(place, turn)


@gluon.jit
def grouped(
    a_map: gl.tensor,
    b_map: gl.tensor,
    m: gl.int32,
    n: gl.int32,
    k: gl.int32,
    d: gl.tuple,
    epilogue: gl.tuple,
    a_scales: gl.tuple | None,
    b_scales: gl.tuple | None,
    a_batches: gl.int32,
    b_batches: gl.int32,
    offsets: gl.tuple | None,
    table: gl.tuple | None,
    TILE_M: gl.constexpr,
    TILE_N: gl.constexpr,
    TILE_K: gl.constexpr,
    LAYOUT_A: gl.constexpr,
    LAYOUT_B: gl.constexpr,
    TYPE_A: gl.constexpr,
    TYPE_B: gl.constexpr,
    STAGES: gl.constexpr,
) -> None:
    KIND: gl.constexpr = wgmma.kind_of(TYPE_A, TYPE_B)
    zero = gl.to_tensor(0)
    a = Input(a_map, a_batches, zero, LAYOUT_A == "row", 0, TILE_M, TILE_K, 1)
    b = Input(b_map, b_batches, zero, LAYOUT_B == "column", TILE_M, TILE_N, TILE_K, 1)
    groups = Groups(offsets, table, (m, n, k), TILE_M, TILE_N)
    stages = Stages.allocate(gl.uint8, STAGES, TILE_M + TILE_N, 2)
    output = allocate_output(d, None, epilogue, (TILE_M, TILE_N), KIND)
    gl.warp_specialize(
        [
            (consume, (stages, groups, a, b, None if a_scales is None else (a_scales, b_scales), output, KIND)),
            (produce, (stages, groups, a, b, output)),
        ],
        [4],
        [40],
    )
