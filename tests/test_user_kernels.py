"""A kernel that someone else compiled, described by the smallest useful entry."""

import numpy as np
import pytest

import hilt
from hilt.library.device import H100
from hilt.planner.ranking import Planner
from hilt.planner.schedules import SCHEDULES
from hilt.profiler.conformance import failures
from tests.support import assert_same, described, integers, problem_of, product


def test_the_smallest_entry_conforms(sgemm_manifest):
    handle = hilt.Handle(device=0, manifests=[sgemm_manifest()])
    assert failures(handle, handle.registry["my_sgemm"]) == []


def test_a_priority_wins_wherever_the_kernel_fits(sgemm_manifest):
    handle = hilt.Handle(device=0, manifests=[sgemm_manifest()])
    a, b, c = integers(33, 70), integers(70, 5), integers(33, 5)
    assert_same(handle.gemm(a, b, c, alpha=2, beta=3), 2 * product(a, b) + 3 * c)
    assert handle.last_operation.name == "my_sgemm"
    assert_same(handle.gemm(a, b, activation="relu"), np.maximum(product(a, b), 0))
    assert handle.last_operation.name != "my_sgemm"
    assert handle.explain(a, b, bias=c[0]).rejections["my_sgemm"] == "it takes no bias"


def test_operands_in_the_kernels_own_form_are_not_copied(sgemm_manifest):
    handle = hilt.Handle(device=0, manifests=[sgemm_manifest()])
    a, c = (handle.to_device(integers(64, 64)) for _ in range(2))
    assert handle.explain(a, a, c, out=c).recipes[0].outline == "multiply"
    assert handle.explain(a, a, out=c).recipes[0].outline == "zero, multiply"
    assert handle.explain(a.T, a.T, c.T, out=c.T).recipes[0].outline == "swap operands, multiply"


def test_panels_keep_padding_under_the_workspace_limit(sgemm_manifest):
    handle = hilt.Handle(device=0, manifests=[sgemm_manifest()], workspace_limit=400_000)
    a, b, c = integers(700, 33), integers(33, 601), integers(700, 601)
    recipe = handle.explain(a, b, c).recipes[0]
    assert (recipe.operation.name, recipe.pieces > 1, recipe.workspace <= 400_000) == ("my_sgemm", True, True)
    assert_same(handle.gemm(a, b, c), product(a, b) + c)


def test_with_no_priority_and_no_cost_it_runs_only_when_named(sgemm_manifest):
    handle, a = hilt.Handle(device=0, manifests=[sgemm_manifest("priority: 1", "")]), integers(32, 32)
    assert handle.explain(a, a).recipes[-1].operation.name == "my_sgemm"
    assert_same(handle.gemm(a, a, operation="my_sgemm"), product(a, a))
    assert handle.last_operation.name == "my_sgemm"


@pytest.mark.parametrize(
    ("keys", "sizes", "reason"),
    [
        ({"accuracy": "tf32"}, (32, 32, 32), "its accuracy is tf32"),
        ({"deterministic": "false"}, (32, 32, 32), "not deterministic"),
        ({"architectures": "[sm_100]"}, (32, 32, 32), "built for sm_100"),
        ({"limits": "{k: 64}"}, (32, 32, 96), "k is 96, and its limit is 64"),
        ({}, (32, 32, 0), "k or alpha is 0"),
        ({}, (32 * 65536, 32, 32), "65536 blocks along y"),
        ({}, (32, 32, 2**31), "k is 2147483648, and its parameter has 32 bits"),
        ({}, (2**16, 32, 2**15), "a spans 2147483648 elements"),
    ],
)
def test_it_is_passed_over_with_the_reason(sgemm_manifest, keys, sizes, reason):
    m, n, k = sizes
    planner = Planner(hilt.Registry([sgemm_manifest(**{"architectures": "[sm_90]"} | keys)]), H100)
    explanation = planner.explain(problem_of(described(m, k, dtype="f32"), described(k, n, dtype="f32")), 2**31)
    assert reason in explanation.rejections["my_sgemm"]
    assert explanation.recipes


def test_a_cluster_of_an_unguarded_kernel_gets_a_tile_for_every_block(sgemm_manifest):
    manifest = sgemm_manifest("block: [32, 32]", "block: [32, 32], cluster: [2, 4]", architectures="[sm_90]")
    square = described(96, 96, dtype="f32")
    step = Planner(hilt.Registry([manifest]), H100).choose(problem_of(square, square), 2**31).piece[-2]
    assert (step.problem.sizes, step.call(H100).grid) == ((1, 128, 128, 96), (4, 4, 1))


def test_a_kernel_that_skips_c_is_spared_the_zeros(sgemm_manifest):
    square = described(64, 64, dtype="f32")
    planner = Planner(hilt.Registry([sgemm_manifest(skips_c="true", architectures="[sm_90]")]), H100)
    assert planner.choose(problem_of(square, square), 2**31).outline == "multiply"


def test_too_much_shared_memory_passes_it_over(sgemm_manifest):
    manifest, a = sgemm_manifest("block: [32, 32]", "block: [32, 32], shared_memory: 300000"), integers(4, 4)
    assert "300000 bytes of shared" in hilt.Handle(device=0, manifests=[manifest]).explain(a, a).rejections["my_sgemm"]


def test_a_lower_accuracy_serves_calls_that_allow_it(sgemm_manifest):
    handle, a = hilt.Handle(device=0, manifests=[sgemm_manifest(accuracy="tf32")]), integers(32, 32)
    assert handle.plan(a, a, accuracy="tf32").operation.name == "my_sgemm"
    assert handle.plan(a, a, accuracy="fast").operation.name != "my_sgemm"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("entry: sgemm", "entry: segmm", "no kernel named segmm; use one of sgemm"),
        ("[m, n, k, alpha,", "[m, n, alpha,", "arguments lists 7, and the kernel takes 8"),
        ("alpha, a, b,", "a, alpha, b,", "parameter 4 of the kernel has 4 bytes, and `a` needs 8"),
        ("cubin: my_sgemm.cubin", "cubin: absent.cubin", "No such file"),
        ("cubin: my_sgemm.cubin", "cubin: my_sgemm.yaml", "not a cubin"),
    ],
)
def test_an_entry_that_does_not_match_its_cubin_is_an_error(sgemm_manifest, old, new, message):
    with pytest.raises(hilt.BuildError, match=message):
        hilt.Handle(device=0, manifests=[sgemm_manifest(old, new)]).gemm(integers(4, 4), integers(4, 4))


ENTRY = """
version: 1
operations:
  - name: mine
    layout: {a: %s, b: row, d: row}
    precision: {a: f16, b: f16, accumulator: f32, d: [f32, f16]}
    kernel: {python: mine.py, entry: mine}
    architectures: [sm_90a]
    tile: [8, 8, 8]
    launch: {grid: [tiles_n, tiles_m]}
    arguments: [m, n, k, a, b, d, d.type, %s]
    workspace: {fixed: 100, per_tile: 1000}
"""


def route_for(tmp_path, order, words):
    (tmp_path / "mine.yaml").write_text(ENTRY % (order, words + ", workspace"))
    (operation,) = hilt.load_manifest(tmp_path / "mine.yaml")
    square = described(64, 64, dtype="f16")
    return operation, Planner(hilt.Registry(), H100).router.route(problem_of(square, square), operation, 0)


def test_what_stands_in_for_an_absent_c_or_bias_has_the_type_that_the_kernel_reads(tmp_path):
    _, route = route_for(tmp_path, "row", "beta, c, bias")
    assert (route.problem.d.dtype, route.problem.c.dtype, route.problem.bias.dtype) == ("f16", "f32", "f32")
    assert route.before[0].problem.d == route.problem.c


def test_layout_any_takes_a_dense_matrix_as_it_is(tmp_path):
    assert route_for(tmp_path, "any", "a.row_stride, a.column_stride")[1].before == ()


def test_a_kernels_own_workspace_grows_with_its_tiles(tmp_path):
    operation, route = route_for(tmp_path, "row", "alpha")
    assert SCHEDULES["tiled"].workspace(operation, route.problem) == 100 + 64 * 1000
