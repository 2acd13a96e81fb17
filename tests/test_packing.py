"""Packed and blocked matrices, and the making of quantised weights."""

import ml_dtypes
import numpy as np
import pytest

import hilt
from hilt.handles.encodings import LAYOUTS
from hilt.library.reference import numpy_type, widened
from hilt.manifest.vocabulary import PACKED
from tests.support import assert_same, integers, product, whole_range

# As CUTLASS's layout/matrix.h has them.
OFFSETS = {
    "column_interleaved": lambda r, c, ld: c // 8 * ld + r * 8 + c % 8,
    "row_interleaved": lambda r, c, ld: r // 8 * ld + c * 8 + r % 8,
    "column_block_linear": lambda r, c, ld: r % 4 + c % 6 * 4 + r // 4 * 24 + c // 6 * ld,
    "row_block_linear": lambda r, c, ld: c % 6 + r % 4 * 6 + c // 6 * 24 + r // 4 * ld,
}
LD = 408


@pytest.fixture(params=["numpy", "device"])
def put(request, device):
    return np.asarray if request.param == "numpy" else device.to_device


def block_of(layout):
    return 8 if layout.endswith("interleaved") else (4, 6)


def laid_out(values, layout, filler=9):
    flat = np.full(20 * LD, filler, values.dtype)
    flat[OFFSETS[layout](*np.indices(values.shape), LD)] = values
    return flat


def test_the_first_element_is_in_the_lowest_bits(put):
    assert np.asarray(hilt.pack(put(np.array([[1, -2, 7]])), "s4").data).tolist() == [[0xE1, 0x07]]
    assert np.asarray(hilt.pack(put(np.arange(10) % 3 == 0), "b1").data).tolist() == [0b01001001, 0b10]
    assert np.asarray(hilt.pack(put(np.array([[1.0, 2], [3, 4]])), "u4", axis=0).data).tolist() == [[0x31, 0x42]]


@pytest.mark.parametrize("dtype", PACKED)
@pytest.mark.parametrize("axis", [-1, -2])
@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), (67, 131), (3, 1, 5), (2, 3, 5, 17), (0, 4)])
def test_unpacking_gives_back_what_was_packed(put, dtype, axis, shape):
    values = whole_range(dtype, *shape)
    packed = hilt.pack(put(values), dtype, axis)
    assert (packed.shape, packed.dtype, type(packed.data)) == (shape, dtype, type(put(values)))
    np.testing.assert_array_equal(np.asarray(hilt.unpack(packed)), values, strict=True)
    np.testing.assert_array_equal(np.asarray(hilt.unpack(packed.T)), values.mT)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("s4", np.int8(8)),
        ("s4", np.int64(2**32)),
        ("u4", np.int8(-1)),
        ("b1", np.uint8(2)),
        ("u4", 1 + 2**-40),
        ("b1", np.float16("nan")),
    ],
)
def test_a_value_that_does_not_fit_is_refused(put, dtype, value):
    values = np.zeros((40, 70), type(value))
    values[33, 68] = value
    with pytest.raises(hilt.ArgumentError, match=f"does not fit {dtype}"):
        hilt.pack(put(values), dtype)


def test_an_array_with_a_byte_for_each_int4_is_packed_and_never_misread(handle):
    values = whole_range("s4", 4, 4).astype(ml_dtypes.int4)
    assert_same(hilt.unpack(hilt.pack(values, "s4")), values.astype(np.int8))
    with pytest.raises(hilt.ArgumentError, match="only packed"):
        handle.gemm(values, values)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("axis", [0, 1])
def test_ready_bytes_serve_in_either_order_as_operand_and_as_out(handle, order, axis):
    a, x = whole_range("s4", 21, 35), integers(35, 13).astype(np.int8)
    wrapped, out = (hilt.pack(values, "s4", axis) for values in (a, np.ones((21, 13))))
    wrapped, out = (hilt.Packed(np.array(y.data, order=order), "s4", y.shape, axis) for y in (wrapped, out))
    assert handle.gemm(wrapped, x, alpha=0.125, out=out) is out
    assert_same(hilt.unpack(out), np.rint(product(a, x) / 8).clip(-8, 7))
    assert_same(handle.gemm(x.T.astype(np.float16), wrapped.T), product(a, x).T)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["s8", "bf16", "f64", "c64", "c128"])
def test_blocked_layouts_serve_every_matrix_and_keep_their_padding(handle, layout, dtype):
    result = "s32" if dtype == "s8" else dtype
    a, b, c = integers(19, 30, dtype=dtype), integers(30, 43, dtype=dtype), integers(19, 43, dtype=result)
    x, y, z = (hilt.Blocked(laid_out(v, layout), v.shape, layout, block_of(layout), LD) for v in (a, b, c))
    expected = (product(a, b) + widened(c)).astype(c.dtype)
    assert_same(handle.gemm(y.T, hilt.conj(x.T)), product(b.T, a.T.conj()))
    assert_same(handle.gemm(a, handle.prepare(y)), product(a, b))
    assert handle.gemm(x, y, z, out=z) is z
    assert_same(z.data, laid_out(expected, layout))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [None, "s4"])
def test_pack_makes_a_blocked_batch(handle, put, layout, dtype):
    a, b = whole_range("s4", 3, 19, 30), whole_range("s8", 2, 1, 30, 5)
    blocked = hilt.pack(put(a), dtype, layout=layout, block=block_of(layout))
    assert_same(blocked.data, hilt.pack(a, dtype, layout=layout, block=block_of(layout)).data)
    assert_same(hilt.unpack(blocked), a)
    if put is np.asarray or handle.device == 0:
        assert_same(handle.gemm(blocked, b), product(a, b))


def test_a_blocked_row_broadcasts_as_c(handle):
    a, row = integers(20, 5), integers(1, 20)
    c = hilt.pack(row, layout="row_interleaved", block=8)
    assert_same(handle.gemm(a, a.T, c), product(a, a.T) + row)


BYTES = np.zeros((4, 8), np.uint8)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: hilt.Packed(BYTES, "s8"), "the packed types are s4, u4, b1"),
        (lambda: hilt.Packed(BYTES, "s4", (4, 14)), r"hold \(4, 16\) s4"),
        (lambda: hilt.Packed(BYTES, "s4", axis=2), "one of the last two"),
        (lambda: hilt.unpack(hilt.Packed(BYTES.astype(np.int32), "s4")), "must be bytes"),
        (lambda: hilt.unpack(BYTES), "takes a hilt.Packed"),
        (lambda: hilt.pack([1, 2], "s4"), "not an array"),
        (lambda: hilt.Blocked(BYTES, (4, 8), "interleaved", 4), "row_interleaved"),
        (lambda: hilt.Blocked(BYTES, (4, 8), "row_block_linear", 4), r"\(rows, columns\)"),
        (lambda: hilt.Blocked(BYTES, (4, 8), "row_interleaved", 4, ld=31), "has 32 elements"),
        (lambda: hilt.Blocked(BYTES, (4, 8), "row_interleaved", 3, dtype="u4"), "whole bytes"),
        (
            lambda: hilt.unpack(hilt.Blocked(BYTES, (5, 8), "row_interleaved", 4)),
            "holds 32 elements, and its blocks span 64",
        ),
        (lambda: hilt.unpack(hilt.Blocked(BYTES.T, (4, 8), "row_interleaved", 4)), "not contiguous"),
        (lambda: hilt.quantize(np.ones((8, 8)), group=100), "128, 64, 32 or None"),
        (lambda: hilt.quantize(np.ones((8, 8)), "u4", zero_point=False), "need one"),
        (lambda: hilt.quantize(np.full((8, 8), np.nan)), "not finite"),
        (lambda: hilt.quantize(BYTES), "real numbers"),
    ],
)
def test_what_cannot_be_a_matrix_is_refused(make, message):
    with pytest.raises(hilt.ArgumentError, match=message):
        make()


@pytest.mark.parametrize("source", ["f16", "bf16", "f32"])
@pytest.mark.parametrize(
    ("dtype", "group", "zero_point"),
    [("s4", 128, None), ("s4", 64, True), ("u4", 32, None), ("s8", None, None), ("e4m3", 128, None)],
)
def test_quantised_weights_are_within_half_a_step(device, put, source, dtype, group, zero_point):
    sizes = np.logspace(-6, 2, 24) * (np.arange(24) != 3)
    weights = ((np.random.default_rng(0).standard_normal((200, 24)) + 1) * sizes).astype(numpy_type(source))
    made = hilt.quantize(put(weights), dtype, group, zero_point)
    back = np.asarray(
        device.gemm(np.eye(200, dtype=np.float16), **made._asdict(), out_dtype="f32", batch_invariant=True)
    )
    steps = widened(np.asarray(made.scale_b)).repeat(group or 200, axis=0)[:200]
    allowed = steps / 2 if dtype != "e4m3" else np.maximum(np.abs(widened(weights)) / 16, steps / 1024)
    assert (np.abs(back - widened(weights)) <= 1.0001 * allowed).all()
    assert (steps[:, 9:] <= 2.1 * np.abs(widened(weights)).max(axis=0)[9:] / 14).all()
