"""A kernel that someone else compiled, described by the smallest useful entry."""

import numpy as np
import pytest

import hilt
from hilt.library.device import H100
from hilt.planner.ranking import Planner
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
    assert handle.last_operation.name.startswith("general")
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
    assert explanation.recipes[0].operation.name.startswith("general")


def test_a_lower_accuracy_serves_calls_that_allow_it(sgemm_manifest):
    handle, a = hilt.Handle(device=0, manifests=[sgemm_manifest(accuracy="tf32")]), integers(32, 32)
    assert handle.plan(a, a, accuracy="tf32").operation.name == "my_sgemm"
    assert handle.plan(a, a, accuracy="fast").operation.name != "my_sgemm"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("entry: sgemm", "entry: segmm", "no kernel named segmm; use one of sgemm"),
        ("[m, n, k, alpha,", "[m, n, alpha,", "arguments lists 7, and sgemm takes 8"),
        ("alpha, a, b,", "a, alpha, b,", "parameter 4 of sgemm has 4 bytes, and `a` needs 8"),
        ("cubin: my_sgemm.cubin", "cubin: absent.cubin", "No such file"),
        ("cubin: my_sgemm.cubin", "cubin: my_sgemm.yaml", "not a cubin"),
    ],
)
def test_an_entry_that_does_not_match_its_cubin_is_an_error(sgemm_manifest, old, new, message):
    with pytest.raises(hilt.BuildError, match=message):
        hilt.Handle(device=0, manifests=[sgemm_manifest(old, new)]).gemm(integers(4, 4), integers(4, 4))
