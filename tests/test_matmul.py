"""`hilt.matmul` against `numpy.matmul`."""

import logging
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import hilt
from hilt.handles import defaults
from hilt.library.reference import numpy_type
from tests.support import ROOT, assert_same, integers, product

NAMES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16"]


@pytest.fixture(autouse=True)
def default(handle, monkeypatch):
    monkeypatch.setattr(defaults, "default_handle", lambda _: handle)


def drawn(shape, dtype, is_whole, seed):
    """Any value if the result is an integer, and otherwise ones whose sums are exact."""
    random, dtype = np.random.default_rng([seed, *shape]), np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(random.random(shape) < 0.2)
    if is_whole:
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    real, imag = random.integers(-3 * (dtype.kind != "u"), 4, (2, *shape))
    return np.asarray(real + 1j * imag if dtype.kind == "c" else real).astype(dtype)


@settings(max_examples=250)
@given(
    shapes=mutually_broadcastable_shapes(signature=np.matmul.signature, max_dims=2, min_side=0, max_side=5),
    types=st.tuples(*[st.sampled_from(NAMES)] * 2),
    orders=st.tuples(*[st.sampled_from("CF")] * 2),
    resident=st.tuples(st.booleans(), st.booleans()),
)
def test_shapes_types_and_values_are_numpys(handle, shapes, types, orders, resident):
    is_whole = np.promote_types(*types).kind in "iub"
    a, b = (np.asarray(drawn(shapes.input_shapes[i], types[i], is_whole, i), order=orders[i]) for i in range(2))
    result = hilt.matmul(*(handle.to_device(x) if moved else x for x, moved in zip((a, b), resident, strict=True)))
    assert isinstance(result, hilt.Array if any(resident) else type(a @ b))
    np.testing.assert_array_equal(np.asarray(result), a @ b, strict=True)


@pytest.mark.parametrize("dtype", NAMES[:9])
@pytest.mark.parametrize("sizes", [(70, 130, 333), (3, 2, 300_001)], ids=["tiles", "deep"])
def test_integers_of_every_width_wrap(handle, dtype, sizes):
    (m, n, k), ends = sizes, (0, 1) if dtype == "?" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    a, b = drawn((m, k), dtype, True, 0), drawn((n, k), dtype, True, 1).T
    a[0], b[:, 0], a[1], b[:, 1] = ends[0], ends[0], ends[1], ends[1]
    np.testing.assert_array_equal(hilt.matmul(handle.to_device(a), b).numpy(), a @ b, strict=True)


def test_256_true_terms_are_true():
    assert hilt.matmul(np.ones(256, bool), np.ones(256, bool)) is np.True_


@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize(("types", "out", "dtype"), [("i1", "f8", None), ("f4", "f2", None), ("i1", "i8", "i4")])
def test_out_and_dtype_cast_as_in_numpy(handle, resident, types, out, dtype):
    place = handle.to_device if resident else np.array
    a, expected = drawn((9, 9), types, types == "i1", 0), np.zeros((9, 9), out)
    target = place(expected.T)
    assert hilt.matmul(place(a), a, target, dtype=dtype) is target
    np.testing.assert_array_equal(np.asarray(target), np.matmul(a, a, expected, dtype=dtype), strict=True)


@pytest.mark.parametrize("dtype", ["u8", "i4", "f8", "d", "c16", "float", float, int, complex, np.longlong])
def test_a_dtype_means_what_it_does_to_numpy(dtype):
    a = np.full((2, 2), 200, np.uint8)
    np.testing.assert_array_equal(hilt.matmul(a, a, dtype=dtype), np.matmul(a, a, dtype=dtype), strict=True)


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32", "c64", "s32", "u16"])
def test_hilts_other_names_are_dtypes_too(dtype):
    assert hilt.matmul(*[np.ones((2, 2), np.uint8)] * 2, dtype=dtype).dtype == numpy_type(dtype)


def test_lists_options_and_the_types_of_ml_dtypes():
    np.testing.assert_array_equal(hilt.matmul([[1, 2]], (3.0, 4.0)), np.array([11.0]), strict=True)
    half, tiny = (integers(4, 4, dtype=dtype) for dtype in ("bf16", "e4m3"))
    assert hilt.matmul(half, half).dtype == numpy_type("bf16")
    for a, b in ((tiny, tiny), (half, tiny), (half, half.astype("f2"))):
        np.testing.assert_array_equal(hilt.matmul(a, b), product(a, b).astype("f"), strict=True)
    assert_same(hilt.matmul(half, half, activation="relu"), np.maximum(product(half, half), 0))


SQUARE = np.ones((2, 2))


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((SQUARE, 2), {}, "b is 2, and must be an array"),
        ((SQUARE, np.ones(())), {}, "at least one axis"),
        ((SQUARE, [[1], [2, 3]]), {}, "b is no array"),
        ((SQUARE, SQUARE.astype(object)), {}, "b is object"),
        ((SQUARE, np.ones((3, 2), int)), {}, "inner sizes 2 and 3"),
        ((SQUARE, SQUARE, np.ones((2, 2), int)), {}, "narrower kind"),
        ((SQUARE, SQUARE, np.ones((2, 3), "f")), {}, "the product's shape"),
        ((SQUARE, SQUARE), {"dtype": "int8"}, "narrower kind"),
        ((SQUARE.astype("i1"), SQUARE.astype("i1")), {"alpha": 2}, "alpha is for"),
    ],
)
def test_what_numpy_refuses_is_refused(arguments, keywords, message):
    with pytest.raises(hilt.ArgumentError, match=message):
        hilt.matmul(*arguments, **keywords)


def test_the_log_has_each_new_problem_once_with_its_choice(handle, caplog):
    a = integers(13, 57)
    with caplog.at_level(logging.DEBUG, "hilt"):
        for _ in range(2):
            hilt.matmul(a, a.T)
    (message,) = caplog.messages
    assert handle.last_operation.name in message
    assert "13x57" in message or "(13, 57)" in message


class Interface:
    def __init__(self, array):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__


def test_a_producer_of_the_cuda_array_interface_gets_a_result_that_has_it(handle):
    a = handle.to_device(values := drawn((5, 5), "i2", True, 0))
    if handle.device == "host":
        assert not hasattr(a, "__cuda_array_interface__")
    else:
        result = Interface(hilt.matmul(Interface(a), Interface(a.T)))
        assert_same(hilt.matmul(result, np.eye(5, dtype="i2")), values @ values.T)


@pytest.mark.parametrize("dtype", ["bf16", "f32", "c64", "s8"])
def test_jax_arrays_give_one(handle, dtype):
    jax = pytest.importorskip("jax")
    a = integers(9, 9, dtype=dtype)
    x = jax.device_put(a, jax.devices("cpu" if handle.device == "host" else None)[0])
    result = hilt.matmul(x, x)
    assert (isinstance(result, jax.Array), result.dtype, result.devices()) == (True, a.dtype, x.devices())
    assert_same(result, product(a, a))
    assert_same(jax.jit(lambda y: y + hilt.matmul(x, x))(x), product(a, a) + a)
    for traced in (jax.jit, jax.vmap):
        with pytest.raises(hilt.ArgumentError, match=r"traced arrays of jax\.jit"):
            traced(lambda y: hilt.matmul(y, x))(x)


def test_tensors_follow_numpys_promotion_and_keep_their_gradients():
    torch = pytest.importorskip("torch")
    whole, real = torch.full((2, 2), 100, dtype=torch.int8), torch.ones(2, 2, requires_grad=True)
    assert torch.equal(hilt.matmul(whole, whole), whole @ whole)
    with warnings.catch_warnings(action="ignore"):
        hilt.matmul(whole, real).sum().backward()
    assert torch.equal(real.grad, torch.full((2, 2), 200.0))


@pytest.mark.parametrize("name", ["gpt2_step", "llama_decode", "randomised_svd"])
def test_an_example_agrees_with_the_program_that_it_changes(python, handle, name):
    if name != "randomised_svd":
        pytest.importorskip("torch")
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if handle.device == "host" else {}
    assert "hilt" in python(ROOT / "examples" / f"{name}.py", "--small", **hidden).stdout.splitlines()[-1]
