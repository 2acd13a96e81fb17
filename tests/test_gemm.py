"""What `gemm` computes, on the host and on the device."""

import math

import numpy as np
import pytest

import hilt
from hilt.library.reference import numpy_type
from hilt.manifest.vocabulary import FLOATS, is_complex
from tests.support import assert_same, integers, product

every_type = pytest.mark.parametrize("dtype", FLOATS)
real_types = pytest.mark.parametrize("dtype", [name for name in FLOATS if not is_complex(name)])


@every_type
@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((130, 72), (72, 200)),
        ((5,), (5, 3)),
        ((4, 5), (5,)),
        ((5,), (5,)),
        ((3, 4, 5), (5, 6)),
        ((5,), (2, 5, 6)),
        ((2, 1, 4, 5), (3, 5, 6)),
        ((3, 2, 0), (3, 0, 3)),
        ((0, 4), (4, 3)),
        ((0, 2, 4), (4, 3)),
    ],
)
def test_shapes_follow_numpy_matmul(handle, dtype, a_shape, b_shape):
    a, b = integers(*a_shape, dtype=dtype), integers(*b_shape, dtype=dtype, seed=1)
    result = handle.gemm(a, b)
    assert isinstance(result, np.ndarray)
    assert result.dtype == a.dtype
    assert_same(result, product(a, b))


def test_the_epilogue_is_applied_in_the_documented_order(handle):
    a, b, c, bias = integers(9, 8), integers(8, 7), integers(9, 7), integers(7)
    result = handle.gemm(a, b, c, alpha=0.5, beta=-2, bias=bias, activation="relu", clamp=(1, 6))
    assert_same(result, np.clip(np.maximum(0.5 * product(a, b) - 2 * c + bias, 0), 1, 6))


@pytest.mark.parametrize(("dtype", "tolerance"), [("f32", 1e-6), ("f64", 1e-14)])
@pytest.mark.parametrize(
    ("activation", "formula"),
    [
        ("gelu", lambda x: x * (1 + math.erf(x / math.sqrt(2))) / 2),
        ("gelu_tanh", lambda x: x * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2),
        ("silu", lambda x: x * (1 + math.tanh(x / 2)) / 2),
        ("sigmoid", lambda x: (1 + math.tanh(x / 2)) / 2),
    ],
)
def test_activations_follow_their_formulas_over_the_whole_range(handle, dtype, tolerance, activation, formula):
    x = np.concatenate([np.linspace(-20, 20, 4001), [-1e30, -200, 1e-20, 200, 1e30]]).astype(numpy_type(dtype))
    result = handle.gemm(x[:, None], np.ones((1, 1), x.dtype), activation=activation)[:, 0]
    np.testing.assert_allclose(result, [formula(float(value)) for value in x], rtol=tolerance, atol=tolerance / 4)


@real_types
@pytest.mark.parametrize("options", [{"activation": "relu"}, {"activation": "gelu"}, {"clamp": (0, 1)}])
def test_nan_passes_through_activations_and_clamps(handle, dtype, options):
    a = integers(64, 64, dtype=dtype)
    a[3, 5] = np.nan
    result = handle.gemm(a, integers(64, 64, dtype=dtype), **options)
    assert np.isnan(result).sum(axis=1).tolist() == [64 * (row == 3) for row in range(64)]


@every_type
def test_a_zero_scalar_hides_nan(handle, dtype):
    a, c, nan = (
        integers(64, 64, dtype=dtype),
        integers(64, 64, dtype=dtype, seed=1),
        np.full((64, 64), np.nan, numpy_type(dtype)),
    )
    assert_same(handle.gemm(a, a, nan, beta=0), product(a, a))
    assert_same(handle.gemm(nan, a, c, alpha=0, beta=2), 2 * c)


def test_an_empty_k_leaves_the_epilogue_on_zeros(handle):
    c = integers(3, 2, 3)
    assert_same(handle.gemm(integers(3, 2, 0), integers(3, 0, 3), c, bias=np.ones(3, "f")), c + 1)


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@pytest.mark.parametrize("shape", [(), (24,), (16, 1), (1, 24), (2, 16, 24)])
def test_c_broadcasts_and_is_never_written(handle, dtype, shape):
    a, b, c = integers(2, 16, 8, dtype=dtype), integers(8, 24, dtype=dtype), np.asarray(integers(*shape, dtype=dtype))
    resident = handle.to_device(c)
    assert_same(handle.gemm(a, b, resident), product(a, b) + c.astype(float))
    assert_same(resident, c)


def test_sixteen_bit_inputs_take_f32_for_d_c_and_bias(handle):
    a, b = integers(16, 8, dtype="bf16"), integers(8, 24, dtype="bf16")
    c, bias = integers(16, 24) / 1024, integers(24) + 1000
    result = handle.gemm(a, b, c, bias=bias, out_dtype="f32")
    assert result.dtype == np.float32
    assert_same(result, product(a, b) + c + bias)


def test_the_result_is_rounded_once_to_nearest_even(handle):
    ones = np.ones((2, 8), numpy_type("bf16"))
    a = np.zeros((8, 2), numpy_type("bf16"))
    a[:3] = [[256, 1], [256, 3], [256, 1]]
    c = np.zeros((8, 8), "f")
    c[2] = 2.0**-10
    assert handle.gemm(a, ones, c)[:3, 0].astype(float).tolist() == [256, 260, 258]


def test_f32_is_not_rounded_to_tf32(handle):
    a = np.full((256, 256), 1024.5, "f")
    assert_same(handle.gemm(a, np.eye(256, dtype="f")), a)


def test_inf_and_nan_stay_in_their_rows(handle):
    a = np.ones((70, 100), "f")
    a[1, 2], a[4, 50] = np.inf, np.nan
    expected = np.full((70, 70), 100.0)
    expected[1], expected[4] = np.inf, np.nan
    assert_same(handle.gemm(a, np.ones((100, 70), "f")), expected)


def test_the_identity_keeps_every_finite_f32(handle):
    bits = np.random.default_rng(0).integers(0, 2**32, (64, 64), np.uint32)
    a = np.nan_to_num(bits.view("f"), nan=1e-44)
    assert_same(handle.gemm(a, np.eye(64, dtype="f")), a)


@pytest.mark.parametrize("k", [16, 100, 4096, 300_000])
def test_the_error_of_f32_does_not_grow_with_k(handle, k):
    a, b = (np.random.default_rng(k).random(shape, "f") for shape in ((8, k), (k, 8)))
    assert np.abs(handle.gemm(a, b) / product(a, b) - 1).max() <= 2.0**-22


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[::-1],
        lambda x: x[:, ::-2],
        lambda x: x.T,
        lambda x: x[3:, 1:],
        lambda x: np.broadcast_to(x[0, 0], (9, 4)),
        lambda x: x.astype(x.dtype.newbyteorder()),
        np.asfortranarray,
    ],
)
def test_any_numpy_view_is_read_as_its_values(handle, view):
    a = view(integers(20, 18))
    assert_same(handle.gemm(a, a.T), product(a, a.T))


@pytest.mark.parametrize("view", [lambda x: x[2:12, 3:13], lambda x: x[:20:2, 9::-1], lambda x: x[:10, :10].T])
def test_only_the_elements_of_out_are_written(handle, view):
    a, whole, expected = integers(10, 10), np.full((24, 24), 7, "f"), np.full((24, 24), 7, "f")
    out = view(whole)
    assert handle.gemm(a, a, out=out) is out
    view(expected)[...] = product(a, a)
    assert_same(whole, expected)


@pytest.mark.parametrize("place", [np.copy, np.asfortranarray, "device"])
def test_out_may_be_c_or_an_input(handle, place):
    values = integers(2, 99, 99)
    a, c = (handle.to_device(values) if place == "device" else place(values) for _ in range(2))
    handle.gemm(a, a, c, out=c)
    assert_same(c, product(values, values) + values)
    handle.gemm(a, a, out=a)
    assert_same(a, product(values, values))


def test_out_may_be_the_transpose_of_c(handle):
    values = integers(80, 80, dtype="f16")
    a, c = handle.to_device(values), handle.to_device(values)
    handle.gemm(a, a, c, out=c.T)
    assert_same(c.T, product(values, values) + values)


@real_types
def test_scalars_may_be_arrays_of_any_float_type(handle, dtype):
    a = integers(8, 8, dtype="f16")
    alpha, beta = handle.to_device(np.array(2, numpy_type(dtype))), np.array([-1], numpy_type(dtype))
    assert_same(handle.gemm(a, a, a, alpha=alpha, beta=beta), 2 * product(a, a) - a)
    assert_same(handle.gemm(a, a, a, alpha=np.int64(3), beta=numpy_type(dtype).type(2)), 3 * product(a, a) + 2 * a)


def test_a_cached_plan_follows_new_scalars_and_arrays(handle):
    values = [integers(64, 64, dtype="bf16", seed=seed) for seed in range(2)]
    arrays, out = [handle.to_device(x) for x in values], handle.empty((64, 64), "f32")
    for which, alpha in [(0, 1), (0, 2), (1, 2), (1, 0), (0, 1), (0, 1)]:
        handle.gemm(arrays[which], arrays[0], alpha=alpha, out=out)
        assert_same(out, alpha * product(values[which], values[0]))


A, B = integers(128, 64), integers(64, 32)


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((A, integers(32, 256)), {}, r"a is \(128, 64\) and b is \(32, 256\): the inner sizes 64 and 32 differ"),
        ((integers(2, 3, 4), integers(3, 4, 5)), {}, "do not broadcast"),
        ((np.array(1, "f"), B), {}, "at least one axis"),
        ((A, B.astype("d")), {}, "a is f32 and b is f64"),
        ((A.astype("u8"), B.astype("u8")), {}, "a is u64 and b is u64, which hilt does not multiply"),
        ((A.astype("G"), B.astype("G")), {}, "a is complex256"),
        ((A.tolist(), B), {}, "a list is not an array"),
        ((A, None), {}, "b is None"),
        ((A, 2.0), {}, "b is 2.0"),
        ((np.ma.array(A), B), {}, "mask"),
        ((A, B, 1.0), {}, "c is 1.0"),
        ((A, B), {"bias": 1.0}, "bias is 1.0"),
        ((A, B, integers(3, 32)), {}, "does not broadcast"),
        ((A, B), {"beta": 1}, "beta is given without c"),
        ((A, B), {"bias": integers(128)}, r"must be \(32,\)"),
        ((A, B), {"out_dtype": "f16"}, "must be f32"),
        ((A, B), {"out_dtype": "f33"}, "out_dtype is f33, .* f32"),
        ((A, B), {"activation": "rleu"}, "use one of relu"),
        ((A, B), {"activation": ["relu"]}, "use one of relu"),
        ((A, B), {"accuracy": "best"}, "use one of full"),
        ((A, B), {"clamp": (2, 1)}, "low must not exceed high"),
        ((A, B), {"clamp": (math.nan, 1)}, "NaN"),
        ((A, B), {"clamp": 6}, r"give \(low, high\)"),
        ((A, B), {"alpha": 1j}, "a and b are real"),
        ((A, B), {"alpha": None}, "alpha is None"),
        ((A, B), {"alpha": integers(2)}, "single number"),
        ((A, B), {"operation": "nonsense"}, "nonsense"),
        ((A, B), {"operation": "hopper_f16_rr_64x64"}, "hopper_f16_rr_64x64"),
    ],
)
def test_a_bad_call_says_what_is_wrong_and_writes_nothing(handle, arguments, keywords, message):
    handle.gemm(A, B)  # a cached plan must not let it through
    with pytest.raises(hilt.ArgumentError, match=message):
        handle.gemm(*arguments, **keywords)
    out = np.full((128, 32), 7, "f")
    with pytest.raises(hilt.ArgumentError):
        handle.gemm(*arguments, out=out, **keywords)
    assert (out == 7).all()


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (np.empty((32, 128), "f"), r"the product is \(128, 32\)"),
        (1.0, "out is 1.0"),
        (np.empty((128, 32), "d"), "out is f64"),
        (np.broadcast_to(np.float32(0), (128, 32)), "read-only"),
        (np.lib.stride_tricks.as_strided(np.empty(4096, "f"), (128, 32), (0, 4)), "share memory"),
        (np.lib.stride_tricks.as_strided(np.empty(4096, "f"), (128, 32), (124, 4)), "share memory"),
    ],
)
def test_an_out_that_cannot_hold_the_result_is_refused(handle, out, message):
    with pytest.raises(hilt.ArgumentError, match=message):
        handle.gemm(A, B, out=out)
