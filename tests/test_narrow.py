"""Integers, bits, FP8 and quantised weights, against NumPy alone."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hilt
from hilt.library.reference import numpy_type
from hilt.manifest.vocabulary import INTEGERS, PACKED, integer_range
from tests.support import assert_same, integers, product, whole_range

SIZES = st.integers(1, 300)
E4M3, BF16 = numpy_type("e4m3"), numpy_type("bf16")


def operand(values, dtype, order, axis):
    """For a packed type, `axis` is that of K, and the other order packs across it."""
    if dtype in PACKED:
        return hilt.pack(values, dtype, axis if order == "C" else -3 - axis)
    return np.asarray(values, order=order)


def every_recipe(handle, a, b, **keywords):
    """The result of the best operation of each kernel that can do it."""
    recipes = {x.operation.kernel.entry: x for x in handle.explain(a, b, **keywords).recipes[::-1]}
    return [handle.gemm(a, b, **keywords, operation=x.operation.name) for x in recipes.values()]


@settings(max_examples=40)
@given(st.data(), SIZES, SIZES, SIZES, st.sampled_from([(), (2,)]))
def test_integer_products_equal_numpys_in_any_mix_shape_and_layout(handle, data, m, n, k, batch):
    types = data.draw(st.tuples(*[st.sampled_from(INTEGERS)] * 2))
    orders = data.draw(st.tuples(*[st.sampled_from("CF")] * 2))
    a, b = whole_range(types[0], *batch, m, k), whole_range(types[1], k, n)
    d = handle.gemm(*map(operand, (a, b), types, orders, (-1, -2), strict=True))
    np.testing.assert_array_equal(d, a.astype(np.int32) @ b.astype(np.int32), strict=True)


@settings(max_examples=25)
@given(SIZES, SIZES, st.integers(1, 3000), st.tuples(*[st.sampled_from("CF")] * 2))
def test_bits_are_counted_for_any_k(handle, m, n, k, orders):
    a, b = whole_range("b1", m, k), whole_range("b1", k, n)
    packed = list(map(operand, (a, b), ("b1", "b1"), orders, (-1, -2), strict=True))
    both = product(a, b)
    assert_same(handle.gemm(*packed), both)
    assert_same(handle.gemm(*packed, math="xor_popc"), product(a, 1 - b) + product(1 - a, b))


@pytest.mark.parametrize(
    "splitting", [{}, {"split_k": 3, "split_k_mode": "serial"}, {"split_k": 3, "split_k_mode": "parallel"}]
)
def test_every_kernel_wraps_alike_past_the_range_of_s32(handle, splitting):
    a = np.full((3, 70_001), 255, np.uint8)
    for d in every_recipe(handle, a, a.T, **splitting):
        assert (d == 255 * 255 * 70_001 - 2**32).all()


def test_an_s32_result_keeps_every_bit_through_the_epilogue(handle):
    a, b = np.full((5, 2001), 127, np.int8), np.full((2001, 3), 127, np.int8)
    c, bias, top = np.full((5, 3), 2**30 + 1, np.int32), np.array([0, 1, 2**30], np.int32), 2**31 - 3
    for d in every_recipe(handle, a, b, c=c, bias=bias, activation="relu", clamp=(None, top)):
        assert d.tolist() == [[127 * 127 * 2001 + 2**30 + 1 + x for x in (0, 1)] + [top]] * 5


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [("s8", [0, 2, 2, 127, -128]), ("u8", [0, 2, 2, 254, 0]), ("s4", [0, 2, 2, 7, -8]), ("u4", [0, 2, 2, 15, 0])],
)
def test_integer_results_round_to_even_and_saturate(handle, dtype, expected):
    a, b = np.array([[1, 4]], np.int8), np.array([[1, 3, 5, 0, 0], [0, 0, 0, 127, -127]], np.int8)
    for d in every_recipe(handle, a, b, alpha=0.5, out_dtype=dtype):
        assert (hilt.unpack(d) if dtype in PACKED else d).tolist() == [expected]


@pytest.mark.parametrize(("dtype", "top"), [("e4m3", 448), ("e5m2", 57344)])
def test_fp8_results_round_to_even_saturate_and_keep_nan(handle, dtype, top):
    steps = np.arange(256, dtype=np.uint8).view(numpy_type(dtype)).astype(np.float32)
    steps = np.sort(steps[np.isfinite(steps)])
    ties = (steps[1:] + steps[:-1]) / 2
    c = np.concatenate(
        [steps, ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties), [1e30, -np.inf, np.nan]], dtype="f"
    )
    zero = np.zeros((len(c), 1), E4M3)
    for d in every_recipe(handle, zero[:1], zero.T, c=c, out_dtype=dtype):
        assert_same(d[0], np.clip(c, -top, top))


@pytest.mark.parametrize("dtype", ["e4m3", "e5m2"])
@pytest.mark.parametrize("other", ["e4m3", "f16", "bf16"])
def test_every_fp8_value_is_read_exactly(handle, dtype, other):
    b = np.arange(256, dtype=np.uint8).view(numpy_type(dtype))[None]
    for d in every_recipe(handle, np.ones((70, 1), numpy_type(other)), b, out_dtype="f32"):
        assert_same(d, b.astype(np.float32).repeat(70, 0))


def test_fp8_does_not_lose_small_terms_behind_a_large_one(handle):
    a = np.ones((2, 16384), E4M3)
    a[:, 0] = 256
    for d in every_recipe(handle, a, a.T, out_dtype="f32"):
        assert np.abs(d - 81919).max() <= 256


def spread(scale, down, across, shape):
    return np.kron(scale, np.ones((down, across)))[: shape[0], : shape[1]]


def powers(*shape):
    return 2.0 ** integers(*shape, seed=5)


@pytest.mark.parametrize("order", "CF")
def test_a_scales_shape_gives_its_mode(handle, order):
    a, b = integers(130, 300, dtype="e4m3"), integers(300, 260, dtype="e4m3")
    of_a = [(0.5, 0.5), (powers(130, 1),) * 2, (powers(130, 3), spread(powers(130, 3), 1, 128, a.shape))]
    of_b = [(np.array(4.0),) * 2, (powers(260),) * 2, (powers(3, 3), spread(powers(3, 3), 128, 128, b.shape))]
    for scale_a, full_a in of_a:
        for scale_b, full_b in of_b:
            out = np.empty((130, 260), np.float32, order)
            handle.gemm(a, b, out=out, scale_a=scale_a, scale_b=scale_b, scale_d=0.25)
            assert_same(out, product(a.astype(float) * full_a, b.astype(float) * full_b) / 4)
    assert handle.gemm(a, b).dtype == BF16


@pytest.mark.parametrize("m", [1, 16, 40, 700])
@pytest.mark.parametrize(("dtype", "group"), [("s4", 128), ("u4", 32), ("s8", 64), ("u8", 333)])
def test_weights_are_widened_with_their_zeros_and_scales(handle, m, dtype, group):
    a, b, groups = integers(m, 333, dtype="bf16"), whole_range(dtype, 333, 270), -(-333 // group)
    zero, scale = whole_range(dtype, groups, 270), powers(groups, 270)
    wide = (b - spread(zero, group, 1, b.shape)) * spread(scale, group, 1, b.shape)
    weights = handle.prepare(operand(b, dtype, "F", -2))
    for d in every_recipe(handle, a, weights, scale_b=scale, zero_b=zero, out_dtype="f32"):
        assert_same(d, product(a, wide))


def test_weights_get_a_16_bit_copy_only_for_many_rows(device):
    weights = hilt.Packed(device.empty((4096, 2048), "u8"), "s4").T
    scale = device.empty((32, 4096), "bf16")
    few, many = (device.explain(device.empty((m, 4096), "bf16"), weights, scale_b=scale).recipes for m in (64, 4096))
    assert all(recipe.workspace < 4096 * 4096 for recipe in few[:1])
    assert all(step.operation.kernel.entry != "widen" for recipe in few for step in recipe.piece)
    assert many[0].outline.startswith("pack b, ")


def test_panels_keep_their_own_scales(device):
    a, b = integers(600, 261, dtype="e4m3"), integers(261, 700, dtype="e4m3")
    scales = {"scale_a": powers(600, 3), "scale_b": powers(3, 6), "out_dtype": "f32"}
    small, name = hilt.Handle(device=0, workspace_limit=160_000), "narrow_e4m3_e4m3_64x64_blocks"
    assert small.explain(a, b, **scales, operation=name).recipes[0].pieces > 4
    assert_same(small.gemm(a, b, **scales, operation=name), device.gemm(a, b, **scales))


@pytest.mark.parametrize("m", [1, 5])
def test_each_matrix_of_a_batch_keeps_its_scales_when_b_is_shared(handle, m):
    a, b, scale_a, scale_b = whole_range("s8", 4, m, 9), whole_range("s8", 9, 7), powers(4, 1, 1), powers(4, 1, 7)
    assert_same(handle.gemm(a, b, scale_a=scale_a, out_dtype="f32"), product(a, b) * scale_a)
    assert_same(handle.gemm(a, b, scale_b=scale_b, out_dtype="f32"), product(a, b) * scale_b)


def test_vectors_empty_sums_and_a_zero_alpha_follow_the_other_types(handle):
    x, b, scale = whole_range("s8", 9), whole_range("s4", 9, 7), powers(7)
    assert_same(handle.gemm(x, hilt.pack(b, "s4", 0), scale_b=scale, out_dtype="f32"), product(x, b) * scale)
    assert_same(handle.gemm(hilt.pack(b[:, 0], "s4"), x), product(b[:, 0], x))
    assert_same(handle.gemm(b[:, :0], b.T[:0], bias=x), np.tile(x, (9, 1)))
    nan = np.full((3, 200), np.nan, E4M3)
    assert_same(handle.gemm(nan, nan.T, alpha=0, scale_a=np.full((3, 2), np.nan)), np.zeros((3, 3)))


def test_a_plan_takes_new_scales_and_remembers_those_left_out(handle):
    a = handle.to_device(whole_range("s8", 6, 40))
    first, second = (handle.to_device(powers(6, 1) * x) for x in (1, 3))
    plan, exact = handle.plan(a, a.T, scale_a=first, scale_d=2, out_dtype="f32"), product(a.numpy(), a.numpy().T)
    assert_same(plan(a, a.T, scale_a=second, scale_d=0.5), exact * powers(6, 1) * 1.5)
    assert_same(plan(a, a.T), exact * powers(6, 1) * 2)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["s8", "e4m3", "blocks", "weights"])
def test_a_rows_bits_do_not_depend_on_the_other_rows(device, kind):
    random = np.random.default_rng(0)
    a, b = random.standard_normal((700, 4100)), random.standard_normal((4100, 300))
    rows, others = random.random((700, 33 if kind == "blocks" else 1)), {"out_dtype": "f32", "batch_invariant": True}
    if kind == "weights":
        a, others = a.astype(BF16), others | hilt.quantize(b, "u4")._asdict()
    else:
        a, b = ((20 * x).astype(np.int8 if kind == "s8" else E4M3) for x in (a, b))
        others |= {
            "b": b,
            "scale_b": random.random((33, 3) if kind == "blocks" else 300),
            "bias": rows[:300, 0].astype("f"),
        }
    results = [device.gemm(a[:m], scale_a=rows[:m], alpha=0.3, **others)[0] for m in (1, 17, 130, 700)]
    assert all(np.array_equal(results[0], other) for other in results)


S8, HALF = np.zeros((4, 200), np.int8), np.zeros((4, 200), np.float16)


@pytest.mark.parametrize(
    ("a", "b", "keywords", "message"),
    [
        (S8, HALF.T, {}, "weights must be b, so multiply b.T by a.T"),
        (S8, S8.T.astype(E4M3), {}, "a is s8 and b is e4m3, which hilt does not multiply"),
        (S8.astype(np.int16), S8.T.astype(np.int16), {}, "a is s16 and b is s16"),
        (S8.astype(np.int32), S8.T.astype(np.int32), {"activation": "relu"}, "wraps, and has no alpha"),
        (S8.astype(np.int32), S8.T.astype(np.int32), {"alpha": 2}, "no alpha"),
        (S8, S8.T, {"out_dtype": "e4m3"}, "beside s8 inputs it must be s32 or"),
        (S8, S8.T, {"math": "xor_popc"}, "math is for b1"),
        (S8, S8.T, {"math": "xor"}, "xor_popc"),
        (S8, S8.T, {"activation": "gelu"}, "an s32 result takes only relu"),
        (S8, S8.T, {"scale_a": np.ones(4)}, r"scale_a is \(4,\), and .* \(4, 1\)"),
        (S8, S8.T, {"scale_a": np.ones((4, 2))}, r"scale_a is \(4, 2\)"),
        (S8, S8.T, {"scale_a": np.ones((2, 4, 1))}, r"scale_a is \(2, 4, 1\)"),
        (S8, S8.T, {"scale_d": np.ones((1, 4))}, "scale_d is"),
        (S8, S8.T, {"scale_b": 1j}, "a real number"),
        (S8, S8.T, {"zero_b": 3}, "zero_b is for integer weights"),
        (HALF, HALF.T, {"scale_b": 2}, "scale_b is for integers, FP8 and quantised weights"),
        (HALF, S8.T, {"scale_b": np.ones((3, 4))}, r"\(2, 4\) or \(4, 4\) or \(7, 4\)"),
    ],
)
def test_a_call_with_no_meaning_is_refused_by_name(handle, a, b, keywords, message):
    with pytest.raises(hilt.ArgumentError, match=message):
        handle.gemm(a, b, **keywords)


@pytest.mark.parametrize("dtype", PACKED)
def test_spare_bits_in_ready_bytes_are_ignored(handle, dtype):
    data = np.full((3, 17), 255, np.uint8)
    k = 33 if dtype != "b1" else 131
    ones = hilt.Packed(data, dtype, (3, k))
    assert_same(handle.gemm(ones, ones.T), np.full((3, 3), k * (integer_range(dtype)[1] if dtype != "s4" else -1) ** 2))
