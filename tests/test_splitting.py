"""Splits of K, and the promise of `batch_invariant`."""

import functools
import threading

import numpy as np
import pytest

import hilt
from hilt.library import driver, timer
from hilt.library.reference import numpy_type
from hilt.manifest.vocabulary import FLOATS, TYPES
from tests.support import assert_same, integers, product

gpu = pytest.mark.gpu
modes = pytest.mark.parametrize("mode", ["serial", "parallel"])


@pytest.fixture
def hopper(device):
    if not device.operations(name="hopper*"):
        pytest.skip("needs Hopper")
    return device


def normal(*shape, dtype, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32).astype(numpy_type(dtype))


@modes
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("count", [2, 7, 20])
def test_a_split_is_as_asked_and_runs_the_epilogue_once(hopper, dtype, count, mode):
    a, b, c = (integers(*shape, dtype=dtype) for shape in ((40, 20_500), (20_500, 24), (40, 24)))
    options = {"alpha": 0.5, "beta": 2, "bias": c[0], "split_k": count, "split_k_mode": mode}
    assert_same(hopper.gemm(a, b, c, **options), 0.5 * product(a, b) + 2 * c + c[0])
    outline = hopper.explain(a, b, c, **options).recipes[0].outline
    assert (f"k in {count} pieces" if mode == "serial" else f"{count} slices of k, reduce") in outline


@modes
@pytest.mark.parametrize("k", [0, 1, 100])
def test_a_short_k_has_fewer_pieces_than_asked(hopper, k, mode):
    a, b = integers(2, 9, k, dtype="bf16"), integers(2, k, 8, dtype="bf16")
    assert_same(hopper.gemm(a, b, split_k=64, split_k_mode=mode), product(a, b))


def test_a_long_k_is_split_unless_the_call_or_the_workspace_limit_forbids(device):
    a = np.broadcast_to(np.float16(1), (8, 2**20))
    assert "reduce" in device.explain(a, a.T).recipes[0].outline
    assert not any("reduce" in x.outline or "pieces" in x.outline for x in device.explain(a, a.T, split_k=1).recipes)
    assert hilt.Handle(device=0, workspace_limit=0).explain(a, a.T).recipes[0].workspace == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split_k": 0}, "from 1 to 65536"),
        ({"split_k": 2.5}, "from 1 to 65536"),
        ({"split_k": 10**9}, "from 1 to 65536"),
        ({"split_k_mode": "atomic"}, "use one of serial, parallel"),
        ({"batch_invariant": "yes"}, "True or False"),
        ({"batch_invariant": True, "split_k": 2}, "leave out split_k"),
    ],
)
def test_a_bad_option_is_refused(handle, options, message):
    with pytest.raises(hilt.ArgumentError, match=message):
        handle.gemm(integers(4, 4), integers(4, 4), **options)


def test_complex_types_refuse_batch_invariance(handle):
    with pytest.raises(hilt.ArgumentError, match="this product is complex"):
        handle.gemm(integers(4, 4, dtype="c64"), integers(4, 4), batch_invariant=True)


@gpu
@modes
@pytest.mark.parametrize(("dtype", "size", "count"), [("bf16", 16, 8), ("bf16", 512, 20), ("f32", 64, 16)])
def test_two_streams_get_the_same_bits_every_time(hopper, dtype, size, count, mode):
    a = hopper.to_device(normal(size, 65536, dtype=dtype))
    options, results = {"split_k": count, "split_k_mode": mode, "out_dtype": "f32"}, []

    def work():
        with driver.context(0), timer.new_stream() as stream:
            results.extend([hopper.gemm(a, a.T, stream=stream, **options) for _ in range(50)])

    threads = [threading.Thread(target=work) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(results) == 100
    assert {result.numpy().tobytes() for result in results} == {hopper.gemm(a, a.T, **options).numpy().tobytes()}


@pytest.mark.parametrize("pieces", [1, 2, 5])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("name", "dtype", "other", "outputs"),
    [
        ("thin_f16_rc_64x16", "f16", "f16", ["f16", "f32"]),
        ("thin_bf16_rc_64x128", "bf16", "bf16", ["bf16", "f32"]),
        ("thin_f32_rc_64x32", "f32", "f32", ["f32"]),
        ("spread_f32_rc_32x8", "f32", "f32", ["f32"]),
        ("thin_s8_s8_64x64", "s8", "s8", ["s32", "bf16"]),
        ("thin_e4m3_e4m3_64x32", "e4m3", "e4m3", ["f16", "f32"]),
        ("weights_8_bf16_128x16", "bf16", "s8", ["bf16", "f32"]),
    ],
)
def test_a_clamp_that_does_nothing_changes_no_bit(hopper, name, dtype, other, outputs, order, pieces):
    """It takes a cluster's sums the long way to D."""
    a, b = integers(2, 141, 1280, dtype=dtype), integers(2, 203, 1280, dtype=other).mT
    for output in outputs:
        options = {"operation": name, "split_k": pieces, "split_k_mode": "serial"}
        if TYPES[output].size == 2:
            options["alpha"] = 0.3
            if TYPES[other].size == 1:
                options["scale_b"] = hopper.to_device(np.float32([0.7, 1.9]).reshape(2, 1, 1))
        short, long = (np.zeros((2, 203, 141) if order == "F" else (2, 141, 203), numpy_type(output)) for _ in range(2))
        for out, clamp in ((short, None), (long, (-1e9, None))):
            hopper.gemm(a, b, out=out.mT if order == "F" else out, clamp=clamp, **options)
        assert short.any()
        assert short.tobytes() == long.tobytes()


SHAPES = [(4096, 1024), (256, 7168), (24, 40), (8, 30_000), (1001, 515), (20_000, 1024)]


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32", "f64"])
@pytest.mark.parametrize(("n", "k"), SHAPES)
def test_batch_invariance_has_one_order_of_addition_for_every_m(device, dtype, n, k):
    one, methods = numpy_type(dtype).type(1), set()
    for m in (1, 7, 64, 300, 5000):
        a, b = (np.empty(shape, one.dtype) for shape in ((m, k), (n, k)))
        out = np.empty((m, n), one.dtype, order="F" if m in (7, 300) else "C")
        recipes = device.explain(a, b.T, out=out, batch_invariant=True).recipes
        assert recipes
        methods |= {(recipe.operation.summation, recipe.choice.slices, recipe.choice.pieces) for recipe in recipes}
    assert len(methods) == 1


@gpu
@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32", "f64"])
@pytest.mark.parametrize(("n", "k"), SHAPES)
@pytest.mark.parametrize("activation", [None, "gelu", "silu"])
def test_a_rows_bits_depend_neither_on_m_nor_on_its_neighbours(device, dtype, n, k, activation):
    rows, b = normal(1500 if k > 9000 else 4000, k, dtype=dtype), device.to_device(normal(n, k, dtype=dtype)).T
    rows[900, 5] = np.inf
    options = {"alpha": 0.03, "bias": normal(n, dtype=dtype), "activation": activation, "batch_invariant": True}
    options["out_dtype"] = None if activation == "silu" else TYPES[dtype].accumulator
    expected = device.gemm(rows, b, **options).numpy()
    for some in (np.s_[7], np.s_[3:19], np.s_[100:200], np.s_[:700]):
        for order in "CF":
            result = device.gemm(np.asarray(rows[some], order=order), b, **options).numpy()
            assert result.tobytes() == expected[some].tobytes(), (some, order, device.last_operation)


@pytest.mark.parametrize("scale", [1, 2.0**60], ids=["usual", "flagged"])
def test_an_unaligned_f32_input_is_copied_only_for_a_redo(device, scale):
    a, b, options = integers(600, 601), integers(600, 601).T, {"operation": "triple_f32_128x128"}
    a[7] *= scale
    assert "pack a if flagged, pack b if flagged" in device.explain(a, b, **options).recipes[0].outline
    assert_same(device.gemm(a, b, **options), product(a, b))


@pytest.mark.parametrize("m", [1, 8])
def test_a_kernel_with_a_column_major_d_gives_no_partial_sums(by_columns, m):
    a, b = integers(m, 256), integers(256, 8)
    multiply = functools.partial(by_columns.gemm, a, b, operation="by_columns")
    assert_same(multiply(), product(a, b))
    with pytest.raises(hilt.ArgumentError, match="partial sums are row-major"):
        multiply(split_k=2, split_k_mode="parallel")
