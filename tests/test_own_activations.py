"""A user's activation, written for NumPy and fused into the built-in kernels."""

import math

import numpy as np
import pytest

import hilt
from hilt.cubins import tracing, workers
from hilt.cubins.builder import Builder
from hilt.profiler.bounds import Expectation
from hilt.profiler.conformance import failures
from tests.support import DATA, EXAMPLES, HAS_PINNED_TRITON, copy_example, handle_with, integers, product

OWN = DATA / "activations.yaml"


def on_arrays(name, *operands):
    if name in ("erf", "erfc"):
        return np.vectorize(getattr(math, name))(*operands)
    return np.asarray(getattr(np, name)(*operands), float)


@pytest.mark.parametrize("name", ["everything", "leaky"])
@np.errstate(all="ignore")
def test_tracing_computes_what_numpy_does(name):
    function, x = hilt.Registry(OWN).activation(name), np.array([*np.linspace(-30, 30, 241), np.nan, np.inf, -np.inf])
    np.testing.assert_allclose(tracing.traced(function, x, on_arrays), function(x.copy()), rtol=1e-13)


@pytest.mark.parametrize("operation", hilt.load_manifest(OWN), ids=lambda operation: operation.name)
def test_each_kind_of_kernel_conforms_with_one(operation):
    handle = handle_with(OWN)
    assert failures(handle, handle.registry[operation.name]) == []


@pytest.mark.parametrize(("dtype", "sizes", "split"), [("f32", (200, 130, 70), None), ("bf16", (9, 70, 3000), 4)])
def test_it_follows_a_split_of_f32_or_of_k(dtype, sizes, split):
    (m, n, k), handle = sizes, handle_with(OWN)
    a, b = integers(m, k, dtype=dtype), integers(k, n, dtype=dtype)
    a[3] *= 2.0**60  # past what the split of f32 holds, so that it is redone
    options = {"split_k": split, "split_k_mode": "parallel"} if split else {"operation": "triple_f32_128x128_leaky"}
    exact, result = product(a, b), handle.gemm(a, b, activation="leaky", **options)
    np.testing.assert_array_equal(result, np.where(exact > 0, exact, exact / 8).astype(a.dtype))


def test_it_runs_on_the_host_and_only_where_it_is_asked_for(handle):
    own = (
        handle_with(EXAMPLES / "mish.yaml") if handle.device == 0 else hilt.Handle("host", None, EXAMPLES / "mish.yaml")
    )
    a, b = integers(70, 40, dtype="bf16"), integers(40, 90, dtype="bf16")
    mish = lambda x: x * np.tanh(np.logaddexp(0, x))  # noqa: E731
    expected = Expectation(a, b, ("bf16", "bf16"), exact_sums=True, alpha=0.25, activation=mish)
    assert expected.worst(own.gemm(a, b, alpha=0.25, activation="mish")) <= 1
    assert not any("mish" in recipe.operation.name for recipe in own.explain(a, b, activation="relu").recipes)
    with pytest.raises(hilt.ArgumentError, match="activation is 'mish'"):
        handle.gemm(a, b, activation="mish")


def test_a_product_that_the_entry_does_not_select_is_refused_with_the_remedy():
    with pytest.raises(hilt.ArgumentError, match="select more `operations`"):
        hilt.Handle(0, manifests=EXAMPLES / "mish.yaml").gemm(integers(4, 4), integers(4, 4), activation="mish")


def test_only_what_is_selected_is_built_and_ranking_compiles_nothing(tmp_path, monkeypatch):
    names = ["hopper_bf16_rc_128x128_2x1_mish", "hopper_bf16_rc_64x64_mish"]
    registry = hilt.Registry(copy_example(tmp_path, "mish", ("x, 20", "x, 21")))
    assert [operation.name for operation, _ in registry.builder.missing(registry)] == names
    monkeypatch.delattr(workers, "compile_all")
    everywhere = copy_example(tmp_path, "mish", ("x, 20", "x, 21"), ("    operations:", "    #"))
    a = integers(256, 256, dtype="f16")
    assert len(hilt.Handle(0, manifests=everywhere).explain(a, a, activation="mish").recipes) > 20


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("x if x > 0 else 0 * x", "line 3: .*use np.where"),
        ("math.exp(x)", "in place of `math`|only .*-(dimensional|1) arrays"),
        ("np.arcsinh(x)", "cannot use np.arcsinh in a kernel; did you mean"),
        ("x - np.mean(x)", "cannot use np.mean"),
        ("x * np.arange(3)", "must be single numbers"),
        ("(x > 0) + (x > 1)", "adds two conditions"),
        ("1.0", "must compute an array"),
    ],
)
def test_what_cannot_be_fused_is_named(tmp_path, body, message):
    manifest = copy_example(tmp_path, "mish")
    (tmp_path / "mish.py").write_text(f"import math, numpy as np\ndef mish(x):\n    return {body}\n")
    with pytest.raises(hilt.BuildError, match=message):
        tracing.traced(hilt.Registry(manifest).activation("mish"), None, lambda *_: None)


@pytest.mark.skipif(not HAS_PINNED_TRITON, reason="needs the pinned Triton")
def test_the_compiler_reports_the_users_line(tmp_path):
    operation = hilt.load_manifest(copy_example(tmp_path, "mish", ("np.exp(", "np.cbrt(")))[0]
    with pytest.raises(hilt.BuildError, match=r"mish.py: line 10: an activation cannot use np.cbrt"):
        Builder([tmp_path]).binary(operation, "sm_90a")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("name: mish", "name: GELU", "line 3: .*GELU is built in"),
        ("bf16_rc_64x64", "bf16_rc_64x46", r"line 5: .*operations\[1\]: .*did you mean hopper_bf16_rc_64x"),
        ("activations:", "activations:\n  - {name: mish, python: x.py}", "the activation mish is used twice"),
    ],
)
def test_a_wrong_entry_is_refused(tmp_path, old, new, message):
    with pytest.raises(hilt.ManifestError, match=message):
        hilt.load_manifest(copy_example(tmp_path, "mish", (old, new)))
