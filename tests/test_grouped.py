"""`grouped_gemm`, with offsets and with lists."""

import numpy as np
import pytest

import hilt
from hilt.library.launch import Program
from tests.support import assert_same, integers, product

ENDS = [0, 5, 5, 140, 141, 290]
SHAPES = [(130, 72, 40), (1, 8, 8), (64, 264, 136), (7, 16, 24)]


def by_groups(a, b, ends):
    d = np.zeros((len(a), b.shape[2]))
    for start, end, matrix in zip([0, *ends], ends, b, strict=False):
        d[start:end] = product(a[start:end], matrix)
    return d


@pytest.fixture
def launches(monkeypatch):
    """The names of the operations that have been launched."""
    names, launch = [], Program.launch

    def counted(program, stream):
        names.extend(name for *_, name in program._launches)
        launch(program, stream)

    monkeypatch.setattr(Program, "launch", counted)
    return names


@pytest.mark.parametrize("dtype", ["f16", "bf16", "e4m3"])
@pytest.mark.parametrize("order", "CF")
def test_each_group_of_rows_meets_its_own_matrix_and_bias(handle, dtype, order):
    a, b, bias = integers(300, 75, dtype=dtype), integers(6, 75, 90, dtype=dtype), integers(6, 90)
    out = np.full((300, 90), np.nan, np.float32, order)
    handle.grouped_gemm(np.asarray(a, order=order), b, ENDS, bias=bias, out=out, alpha=2)
    assert_same(out, 2 * by_groups(a, b, ENDS) + bias[np.searchsorted(ENDS, range(300), "right").clip(0, 5)])


def test_each_group_has_its_own_scales(handle):
    a, b = integers(300, 200, dtype="e4m3"), integers(6, 200, 130, dtype="e5m2")
    of_a, of_b = 2.0 ** integers(300, 2), 2.0 ** integers(6, 2, 2)
    d = handle.grouped_gemm(a, b, ENDS, scale_a=of_a, scale_b=of_b, out_dtype="f32")
    full_b = of_b.repeat(128, 1).repeat(128, 2)[:, :200, :130]
    assert_same(d, by_groups(a.astype(float) * of_a.repeat(128, 1)[:, :200], b.astype(float) * full_b, ENDS))


@pytest.mark.parametrize("limit", [None, 0])
def test_offsets_on_the_device_take_one_launch_and_never_reach_outside(launches, limit):
    handle, a, b = (
        hilt.Handle(device=0, workspace_limit=limit),
        integers(300, 72, dtype="bf16"),
        integers(4, 72, 40, dtype="bf16"),
    )
    offsets = handle.to_device(np.array([-7, 200, 100, 2**40]))
    assert_same(handle.grouped_gemm(a, b, offsets), by_groups(a, b, [0, 200, 200, 300]))
    assert len(launches) == 1


@pytest.mark.parametrize("dtype", ["f16", "e4m3"])
def test_a_list_of_different_sizes_takes_one_launch(device, launches, dtype):
    a = [integers(m, 2 * k, dtype=dtype) for m, _, k in SHAPES] * 30
    b = [integers(n + 1, 2 * k, dtype=dtype).T for _, n, k in SHAPES] * 30
    biases, alphas = [integers(x.shape[1]) for x in b], list(range(1, 121))
    arrays = [list(map(device.to_device, x)) for x in (a, b, biases)]
    results = device.grouped_gemm(*arrays[:2], bias=arrays[2], alpha=alphas, out_dtype="f32")
    for d, x, y, bias, alpha in zip(results, a, b, biases, alphas, strict=True):
        assert_same(d, alpha * product(x, y) + bias)
    assert launches == [device.last_operation.name]


def test_members_that_cannot_share_a_launch_are_right_too(handle):
    pairs = [
        ((9, 16), "f16"),
        ((9, 7), "f16"),
        ((0, 8), "f16"),
        ((4, 0), "f16"),
        ((2, 9, 16), "f16"),
        ((9, 16), "f32"),
        ((9, 16), "s8"),
    ]
    a = [integers(*shape, dtype=dtype) for shape, dtype in pairs]
    for put in (np.asarray, handle.to_device):
        results = handle.grouped_gemm([put(x) for x in a], [put(x.mT) for x in a])
        for d, x in zip(results, a, strict=True):
            assert_same(d, product(x, x.mT))
    assert handle.grouped_gemm([], []) == []


def test_a_list_whose_members_feed_each_other_runs_in_order(handle):
    a = integers(16, 16, dtype="f16")
    x, middle, last = handle.to_device(a), handle.empty((16, 16), "f16"), handle.empty((16, 16), "f16")
    handle.grouped_gemm([x, middle], x.T, out=[middle, last], alpha=[1, 0.25])
    assert_same(last, product(product(a, a.T), a.T) / 4)


A, B = integers(8, 8, dtype="f16"), integers(2, 8, 8, dtype="f16")


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((A, B), {}, "either one matrix a with offsets, or a list"),
        ((A, B, [5, 3]), {}, "must rise from 0 to at most the 8 rows"),
        ((A, B, [5, 9]), {}, "must rise"),
        ((A, B, [0, 4, 8]), {}, r"must be \(2,\) of s32 or s64"),
        ((A, B, [4.0, 8.0]), {}, "offsets is f64"),
        ((A, A, [8]), {}, r"\(groups, k, n\)"),
        ((A.astype("f"), B.astype("f"), [4, 8]), {}, "offsets are for f16, bf16 and FP8"),
        ((A, B, [4, 8]), {"split_k": 2}, "cannot be split"),
        (([A, A], [A]), {}, "a has 2 matrices, and b has 1"),
        (([A, A], [A, A[1:]]), {}, "in product 1 of the list, .* inner sizes"),
        (([A, A], A), {"out": A}, "out must be a list"),
    ],
)
def test_bad_groups_are_refused(handle, arguments, keywords, message):
    with pytest.raises(hilt.ArgumentError, match=message):
        handle.grouped_gemm(*arguments, **keywords)
