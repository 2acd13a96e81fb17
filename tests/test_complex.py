"""Complex products: interleaved, planar, conjugated, and with one real factor."""

import itertools

import numpy as np
import pytest

import hilt
from hilt.library.reference import joined, numpy_type
from tests.support import assert_same, integers

TYPES = pytest.mark.parametrize("dtype", ["c64", "c128"])
SHAPES = pytest.mark.parametrize("shape", [(1, 1, 1), (5, 3, 7), (150, 130, 300)], ids=str)


def gaussian(*shape, dtype="c64", seed=0):
    return integers(*shape, dtype=dtype, seed=seed)


def planar(values, dtype):
    return hilt.Planar(*(part.astype(numpy_type(dtype)) for part in (values.real, values.imag)))


@TYPES
@SHAPES
@pytest.mark.parametrize("orders", ["CCC", "CFC", "FCF", "FFC"])
def test_the_whole_epilogue_is_complex(handle, dtype, shape, orders):
    m, n, k = shape
    a, b, c = (
        np.asarray(gaussian(*size, dtype=dtype), order=order)
        for size, order in zip(((m, k), (k, n), (m, n)), orders, strict=True)
    )
    bias, out = gaussian(n, dtype=dtype), np.empty_like(c)
    assert handle.gemm(a, b, c, alpha=2 - 1j, beta=0.5j, bias=bias, out=out) is out
    np.testing.assert_array_equal(out, (2 - 1j) * (a @ b) + 0.5j * c + bias)


@TYPES
@SHAPES
def test_any_operand_can_be_conjugated(handle, dtype, shape):
    m, n, k = shape
    arrays = [gaussian(*size, dtype=dtype) for size in ((m, k), (k, n), (m, n))]
    for flips in itertools.product([False, True], repeat=3):
        a, b, c = (x.conj() if flip else x for x, flip in zip(arrays, flips, strict=True))
        given = (hilt.conj(x) if flip else x for x, flip in zip(arrays, flips, strict=True))
        np.testing.assert_array_equal(handle.gemm(*given), a @ b + c, strict=True)


def test_conj_undoes_itself_and_leaves_real_arrays_alone(handle):
    a, real = gaussian(4, 4), integers(4, 4)
    assert hilt.conj(hilt.conj(a)) is a
    assert hilt.conj(1 + 2j) == 1 - 2j
    np.testing.assert_array_equal(handle.gemm(hilt.conj(real), real), real @ real, strict=True)


@SHAPES
@pytest.mark.parametrize(("real", "dtype"), [("f32", "c64"), ("f64", "c128")])
def test_a_real_matrix_multiplies_a_complex_one_from_either_side(handle, shape, real, dtype):
    m, n, k = shape
    bias = gaussian(n, dtype=dtype)
    for a, b in (
        (integers(m, k, dtype=real), gaussian(k, n, dtype=dtype)),
        (gaussian(2, m, k, dtype=dtype), integers(k, n, dtype=real)),
    ):
        np.testing.assert_array_equal(handle.gemm(a, b, alpha=1j, bias=bias), 1j * (a @ b) + bias, strict=True)


def test_a_real_factor_keeps_an_infinity_in_its_own_part(handle):
    result = handle.gemm(np.ones((1, 1), np.float32), np.array([[complex(np.inf, 2)]], np.complex64), alpha=3)
    assert result[0, 0] == complex(np.inf, 6)


@SHAPES
@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32", "f64"])
def test_planar_inputs_give_a_planar_result(handle, shape, dtype):
    m, n, k = shape
    a, b, c = gaussian(m, k), gaussian(k, n), gaussian(m, n)
    result = handle.gemm(planar(a, dtype), hilt.conj(planar(b, dtype)), planar(c, dtype), beta=1j)
    assert isinstance(result, hilt.Planar)
    for plane, expected in zip(result, planar(a @ b.conj() + 1j * c, dtype), strict=True):
        np.testing.assert_array_equal(plane, expected, strict=True)


def test_planar_and_interleaved_forms_mix(handle):
    a, b = gaussian(6, 9), gaussian(9, 4)
    np.testing.assert_array_equal(handle.gemm(planar(a, "f16"), planar(b, "f16"), out_dtype="c64"), a @ b, strict=True)
    assert handle.gemm(planar(a, "bf16"), planar(b, "bf16"), out_dtype="f32").im.dtype == np.float32
    out = planar(np.zeros((6, 4), complex), "f32")
    assert handle.gemm(a, b, out=out) is out
    np.testing.assert_array_equal(joined(*out), a @ b)
    np.testing.assert_array_equal(joined(*handle.gemm(hilt.Planar(a.real, a.imag), b)), a @ b)


def test_resident_planes_can_be_updated_in_place_or_overwrite_an_input(handle):
    a, b = gaussian(40, 40), gaussian(40, 40, seed=1)
    x, y = (hilt.Planar(*map(handle.to_device, planar(values, "f32"))) for values in (a, b))
    handle.gemm(y, y, x, beta=1j, out=x)
    a = b @ b + 1j * a
    handle.gemm(x, y, out=hilt.Planar(y.im, x.re))
    np.testing.assert_array_equal(joined(y.im.numpy(), x.re.numpy()), a @ b)
    with pytest.raises(hilt.ArgumentError, match="share memory"):
        handle.gemm(x, y, out=hilt.Planar(x.re, x.re))


@pytest.mark.parametrize("form", [lambda x: x, lambda x: planar(x, "f16")], ids=["interleaved", "planar"])
def test_no_form_needs_workspace(form):
    handle, a, b = hilt.Handle(device=0, workspace_limit=0), gaussian(70, 33), gaussian(33, 66)[:, ::-2]
    result = handle.gemm(hilt.conj(form(a)), form(b), bias=form(b[0]))
    np.testing.assert_array_equal(joined(*result) if isinstance(result, tuple) else result, a.conj() @ b + b[0])


def test_panels_keep_a_complex_split_under_the_limit():
    handle, a, b = hilt.Handle(device=0, workspace_limit=2**20), gaussian(600, 64), gaussian(64, 520)
    if not handle.operations(name="triple_f32_128x128"):
        pytest.skip("needs Hopper")
    (recipe,) = handle.explain(a, b, operation="triple_f32_128x128").recipes
    assert recipe.pieces > 1
    np.testing.assert_array_equal(handle.gemm(a, b, operation="triple_f32_128x128"), a @ b)


@pytest.mark.parametrize(("accuracy", "operation"), [("full", "triple_f32_128x128"), ("fast", "halves_f32_128x128")])
def test_a_prepared_matrix_is_not_split_again(device, accuracy, operation):
    if not device.operations(name=operation):
        pytest.skip("needs Hopper")
    a, b = gaussian(40, 70), gaussian(70, 36)
    left, right = device.prepare(a, "a", accuracy), device.prepare(hilt.conj(b), "b", accuracy)
    options = {"accuracy": accuracy, "operation": operation}
    for x, y, expected, splits in (
        (left, b, a @ b, 1),
        (a, right, a @ b.conj(), 1),
        (a, hilt.conj(right), a @ b, 2),
        (right.T, left.T, (a @ b.conj()).T, 2),
    ):
        np.testing.assert_array_equal(device.gemm(x, y, **options), expected)
        assert device.explain(x, y, **options).recipes[0].outline.count("split") == splits


def test_a_plan_takes_new_planes_and_scalars(handle):
    a, b = gaussian(8, 8), gaussian(8, 8, seed=1)
    x, y = (hilt.Planar(*map(handle.to_device, planar(values, "f32"))) for values in (a, b))
    plan = handle.plan(x, x)
    for operands, alpha, expected in (
        ((x, y), 1, a @ b),
        ((hilt.Planar(x.re, y.im), y), 2j, 2j * joined(a.real, b.imag) @ b),
    ):
        np.testing.assert_array_equal(joined(*(plane.numpy() for plane in plan(*operands, alpha=alpha))), expected)
    with pytest.raises(hilt.ArgumentError, match="this plan's a is planar f32"):
        plan(x.re, y)


def test_zero_scalars_hide_nan_and_imaginary_ones_do_not(handle):
    a, nan = gaussian(4, 4), np.full((4, 4), np.nan, np.complex64)
    np.testing.assert_array_equal(handle.gemm(nan, a, a, alpha=0j, beta=1j), 1j * a)
    np.testing.assert_array_equal(handle.gemm(a, a, nan, alpha=np.array(1j), beta=0j), 1j * a @ a)


Z, X = gaussian(4, 4), integers(4, 4)


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((Z, Z), {"activation": "relu"}, "relu has no meaning for complex"),
        ((Z, X), {"clamp": (0, 1)}, "clamp has no meaning for complex"),
        ((X, X), {"alpha": 1j}, "a and b are real"),
        ((X, X, X), {"beta": np.array(1j)}, "a and b are real"),
        ((Z, Z.astype(complex)), {}, "a is c64 and b is c128"),
        ((Z, Z), {"bias": X[0]}, "bias is f32: beside c64 inputs it must be c64 or planar f32"),
        ((Z, Z), {"out_dtype": "f32"}, "out_dtype is f32"),
        ((X, X), {"out": Z.copy()}, "out is c64"),
        ((Z, Z, 1j), {}, "c is 1j, and must be an array"),
        ((Z, Z), {"out": hilt.conj(Z.copy())}, "read-only"),
        ((Z, Z), {"alpha": hilt.conj(np.array(1j))}, "lazily conjugated"),
        ((hilt.Planar(X, X.T), Z), {}, "copy one, so that they agree"),
        ((hilt.Planar(X, X[:2]), Z), {}, r"a.im is a ndarray of f32 \(2, 4\)"),
        ((hilt.Planar(Z, Z), Z), {}, "plain, real array"),
        ((hilt.Planar(X, None), Z), {}, "needs arrays"),
        (((X, X), Z), {}, "a tuple is not an array"),
    ],
)
def test_what_has_no_meaning_is_refused(handle, arguments, keywords, message):
    with pytest.raises(hilt.ArgumentError, match=message):
        handle.gemm(*arguments, **keywords)


def test_a_real_kernel_with_a_column_major_c_leaves_a_complex_c_to_others(by_columns):
    a, b, c = gaussian(5, 7), gaussian(7, 3), gaussian(5, 3)
    assert_same(by_columns.gemm(a, b, operation="by_columns"), a @ b)
    with pytest.raises(hilt.ArgumentError, match="cannot add a complex one"):
        by_columns.gemm(a, b, c=c, beta=1, operation="by_columns")
    assert_same(by_columns.gemm(a, b, c=c, beta=1), a @ b + c)
