"""Selection and argument values, against described GPUs."""

import math
import random

import pytest
from msgspec.structs import replace

import hilt
from hilt.handles.request import Situation
from hilt.library.calls import Address, TiledMap
from hilt.library.device import H100, Device
from hilt.planner.problem import Operand
from hilt.planner.ranking import Planner, _Ranking
from hilt.profiler.sampling import random_workload
from hilt.profiler.workload import Workload
from tests.support import described, problem_of

REGISTRY = hilt.Registry()
PLANNER = Planner(REGISTRY, H100)
LIMIT = 2**31


def choose(a, b, limit=LIMIT, operation=None, **keywords):
    return PLANNER.choose(problem_of(a, b, **keywords), limit, operation)


def square(size, order="r"):
    return described(size, size, strides=(size, 1) if order == "r" else (1, size))


@pytest.mark.parametrize("layout", ["rr", "rc", "cr", "cc"])
def test_every_layout_reaches_a_wide_tile_with_no_copy(layout):
    a, b = (square(4096, order) for order in layout)
    recipe = choose(a, b)
    assert (recipe.operation.name[:-4], recipe.outline) == (f"hopper_bf16_{layout}_128x256", "multiply")
    recipe = choose(a, b, out=square(4096, "c"))
    swapped = layout[::-1].translate(str.maketrans("rc", "cr"))
    assert (recipe.operation.name[:-4], recipe.outline) == (f"hopper_bf16_{swapped}_128x256", "swap operands, multiply")


@pytest.mark.parametrize(("m", "n"), [(512, 4096), (1024, 1024), (64, 8192), (2048, 2048)])
def test_the_tile_is_small_enough_to_fill_the_card(m, n):
    (step,) = choose(described(m, 4096), described(4096, n)).steps()
    assert math.prod(step.call(H100).grid) >= 128


def test_an_odd_number_of_tile_rows_pairs_tiles_side_by_side():
    assert choose(described(640, 4096), described(4096, 6144)).operation.cluster == (1, 2, 1)


def test_misaligned_inputs_are_packed_beside_each_other_and_d_is_written_in_place():
    steps = list(choose(square(4095), square(4095, "c")).steps())
    assert [step.operation.name for step in steps[:2]] == ["pack_16_row"] * 2
    assert [step.independent for step in steps] == [False, True, False]
    assert steps[2].call(H100).arguments["d"] == Address("d", 0)


def test_an_odd_start_is_enough_to_need_a_pack():
    assert (
        choose(square(4096), square(4096), situation=Situation((2, 256, 256, 256, 256))).outline == "pack a, multiply"
    )


def test_a_d_whose_rows_end_inside_a_vector_is_not_written_by_the_copy_engine():
    out = described(4096, 4001, strides=(4096, 1))
    recipe = choose(square(4096), described(4096, 4001, strides=(1, 4096)), out=out)
    assert "d.map" not in recipe.operation.words


def test_an_empty_k_has_nothing_to_pack():
    odd = Situation((2, 2, 256, 256, 256), alpha_is_zero=True, alpha_is_one=False)
    assert choose(square(9), square(9), operation="general_bf16_rc_compute_80", situation=odd).outline == "multiply"


def test_the_stride_of_a_lone_row_does_not_matter():
    assert (
        choose(described(1, 77, strides=(1, 1)), described(77, 4096), operation="hopper_bf16_rr_64x64").outline
        == "multiply"
    )


def test_a_batch_that_shares_b_is_one_product():
    (step,) = choose(described(1024, 1, 1024), described(1024, 48000)).steps()
    assert step.problem.sizes == (1, 1024, 48000, 1024)


def test_the_maps_and_sizes_describe_the_operands():
    a, b = described(1, 200, 72, strides=(0, 80, 1)), described(5, 72, 520, strides=(40000, 1, 72))
    (step,) = choose(a, b, out=described(5, 200, 520, dtype="f32"), operation="hopper_bf16_rc_128x256_2x1").steps()
    call = step.call(H100)
    assert call.arguments["a.map"] == TiledMap(Address("a", 0), 2, (72, 200, 1), (160, 160), (64, 128, 1), 128)
    assert call.arguments["b.map"] == TiledMap(Address("b", 0), 2, (72, 520, 5), (144, 80000), (64, 128, 1), 128)
    assert call.arguments["d.map"] == TiledMap(Address("d", 0), 2, (1040, 200, 5), (2080, 416000), (64, 16, 1), 128)
    assert [call.arguments[word] for word in ("m", "n", "k", "cut.rectangles", "a.batches", "b.batches")] == [
        200,
        520,
        72,
        15,
        1,
        5,
    ]
    assert call.grid == (30, 1, 1)


def edge_of(m, n, k, operation="hopper_bf16_rc_128x256_2x1", **keywords):
    arguments = choose(described(m, k), described(k, n, strides=(1, k)), operation=operation, **keywords)
    arguments = arguments.main.call(H100).arguments
    return [arguments[f"edge.{field}"] for field in ("last_row", "last_column", "absent")], arguments["a.map"].box[1]


def test_the_last_tiles_move_inside_and_a_box_shrinks_to_a_smaller_input():
    assert edge_of(1001, 4008, 1024) == ([1001 - 128, 3776, 0], 128)
    assert edge_of(5, 16384, 1024) == ([0, 16384 - 256, 123], 5)


def test_tiles_never_overlap_where_they_read_c_or_add_in_different_orders():
    still = ([2**31 - 1, 2**31 - 1, 0], 128)
    assert edge_of(1001, 4008, 1024, c=described(1001, 4008), situation=Situation(beta_is_zero=False)) == still
    assert edge_of(2300, 2040, 16384) == still  # K is cut in the last wave only


def test_the_cheap_bounds_never_put_a_recipe_behind_a_slower_one():
    generator = random.Random(0)
    for workload in (random_workload(generator) for _ in range(60)):
        drafts = _Ranking(PLANNER, workload.problem(), LIMIT, None).drafts()
        times = [draft.time for draft in drafts]
        assert times == sorted(times), workload


@pytest.mark.parametrize("limit", [0, 2**24, 2**28, 2**31])
def test_workspace_stays_under_the_limit(limit):
    recipe = choose(square(32767), square(32767), limit)
    assert recipe.workspace <= limit
    assert (recipe.workspace > 0) == recipe.operation.name.startswith("hopper") == (limit >= 2**28)
    assert (
        sum(math.prod(step.problem.sizes) for step in recipe.steps() if step.operation is recipe.operation) == 32767**3
    )


def test_large_f32_is_split_behind_a_guard_and_small_or_without_workspace_is_widened():
    large, small = (described(size, size, dtype="f32") for size in (4096, 256))
    steps = list(choose(large, large).steps())
    assert [step.operation.kernel.entry for step in steps if step.problem.flags] == ["split", "split", "parts", "dmma"]
    assert steps[-2].problem.flags == steps[-1].problem.flags
    assert choose(small, small).operation.precision.accumulator == "f64"
    assert choose(large, large, limit=0).operation.kernel.entry == "dmma"


def test_a_split_goes_in_panels_under_the_limit():
    huge = described(32768, 32768, dtype="f32")
    recipe = choose(huge, huge)
    assert (recipe.operation.kernel.entry, recipe.pieces > 1, recipe.workspace <= LIMIT) == ("parts", True, True)


def test_an_aliased_d_goes_through_a_temporary_outside_the_limit():
    recipe = choose(square(1024), square(1024), 0, out=square(1024), situation=Situation(aliased=True))
    assert (recipe.workspace, recipe.temporary) == (0, 2 * 1024**2)
    assert [step.problem.d.buffer for step in recipe.steps()] == ["workspace", "d"]


@pytest.mark.parametrize(("m", "n", "k"), [(2**31 + 8, 8, 8), (8, 2**31 + 8, 8), (8, 8, 2**32)])
def test_sizes_past_32_bits_reach_only_kernels_that_take_64(m, n, k):
    explanation = PLANNER.explain(problem_of(described(m, k), described(k, n)), LIMIT)
    kernels = {recipe.operation.kernel.entry for recipe in explanation.recipes if recipe.pieces == 1}
    assert {"general"} <= kernels <= {"general", "mixed", "vector"}
    assert "its limit is" in explanation.rejections["hopper_bf16_rr_64x64"]


def test_batches_that_do_not_fold_take_a_launch_each_up_to_a_limit():
    assert choose(described(3, 1, 8, 8), described(1000, 8, 8)).pieces == 3
    with pytest.raises(hilt.ArgumentError, match="90000 launches, and the limit is 65536"):
        choose(described(300, 1, 300, 8, 8), described(300, 300, 300, 8, 8))


@pytest.mark.parametrize(
    ("capability", "target"), [(70, "compute_70"), (75, "compute_70"), (86, "compute_80"), (120, "compute_80")]
)
def test_other_gpus_get_the_general_kernel_as_ptx(capability, target):
    planner = Planner(REGISTRY, Device("another GPU", capability, 80, 65536, 2**22, 9e5))
    assert all(operation.architectures[0].startswith("compute") for operation in planner.operations)
    recipe = planner.choose(problem_of(square(4096), square(4096), situation=Situation(aliased=True)), LIMIT)
    assert recipe.operation.architectures == (target,)
    assert list(recipe.steps())[-1].operation.architectures == ("compute_70",)


def test_a_gpu_too_old_for_any_kernel_is_a_clear_error():
    with pytest.raises(hilt.ArgumentError, match="the device is sm_61"):
        Planner(REGISTRY, replace(H100, capability=61)).choose(problem_of(square(8), square(8)), LIMIT)


def test_a_batch_invariant_order_splits_a_long_k_under_a_small_n():
    problem = replace(Workload(2, 128, 6144, "f32", "f32").problem(), batch_invariant=True)
    assert PLANNER.choose(problem, LIMIT).choice.slices > 1


@pytest.mark.parametrize(("shape", "strides", "span"), [((1,), (0,), 1), ((5,), (-2,), 9), ((2, 3, 4), (20, 5, 1), 34)])
def test_an_operand_of_any_rank_has_a_span(shape, strides, span):
    assert Operand("a", "f32", shape, strides).span == span
