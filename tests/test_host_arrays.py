"""NumPy arrays through pinned buffers, and in panels."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hilt
from hilt.handles import panels, pinned
from hilt.library import driver
from hilt.planner import residency
from hilt.planner.residency import Resident
from tests.support import assert_same, integers, product


@pytest.fixture
def small_buffers(monkeypatch):
    for name, value in (("LEAST_BYTES", 1), ("_LEAST_SLAB", 1)):
        monkeypatch.setattr(pinned, name, value)


@settings(max_examples=60)
@given(
    shape=st.lists(st.integers(1, 9), min_size=1, max_size=4),
    dtype=st.sampled_from(["bf16", "e4m3", "f32", "c128", "s8"]),
    data=st.data(),
)
def test_any_view_goes_up_and_comes_down(device, small_buffers, shape, dtype, data):
    steps = tuple(slice(None, None, data.draw(st.sampled_from([1, 2, -1]))) for _ in shape)
    x = integers(*shape, dtype=dtype)[steps].transpose(data.draw(st.permutations(range(len(shape)))))
    x = x.astype(x.dtype.newbyteorder(), "K") if dtype == "f32" and data.draw(st.booleans()) else x
    assert_same(device.to_device(x), x)


def test_pinned_memory_is_bounded_and_used_again(device, monkeypatch):
    sizes, allocate = [], driver.cuda.cuMemHostAlloc
    monkeypatch.setattr(driver.cuda, "cuMemHostAlloc", lambda size, flags: sizes.append(size) or allocate(size, flags))
    x = np.arange(30_000_000, dtype="f")
    for _ in range(3):
        np.testing.assert_array_equal(device.to_device(x).numpy(), x)
    assert sum(sizes) <= pinned.MOST_THREADS * pinned.BUFFER_BYTES < x.nbytes


def test_panels_cover_the_product_and_fit_the_room():
    sizes, axes = {"m": 9000, "n": 9000, "k": 9000}, [frozenset(pair) for pair in ("mk", "kn", "mn")]
    arrays = [Resident(4 * 9000**2, pair) for pair in axes]
    assert [set(panel) for panel in residency.panels(sizes, arrays, 2**40)] == [{"m"}] * 4
    for room in (5e8, 5e7):
        cuts = residency.panels(sizes, arrays, room)
        lengths = [{x: len(range(9000)[panel.get(x, slice(None))]) for x in sizes} for panel in cuts]
        assert sum(x["m"] * x["n"] * x["k"] for x in lengths) == 9000**3
        assert all(4 * (x["m"] * x["k"] + x["k"] * x["n"] + x["m"] * x["n"]) < room for x in lengths)


@pytest.fixture
def cramped(monkeypatch):
    """A handle that believes in 1 MB of free memory, and the panels that it has cut."""
    seen, run = [], panels.Panelled.run
    monkeypatch.setattr(residency, "OVERLAPPED_BYTES", 1)
    monkeypatch.setattr(driver.Context, "free_bytes", lambda _: 1_000_000)
    monkeypatch.setattr(panels.Panelled, "run", lambda self, x, cuts: seen.extend(cuts) or run(self, x, cuts))
    return hilt.Handle(0), seen


@pytest.mark.parametrize("dtype", ["f32", "bf16", "c64"])
def test_matrices_that_exceed_the_device_run_in_panels(cramped, dtype):
    (handle, seen), host = cramped, hilt.Handle("host")
    a, b, c = (integers(*shape, dtype=dtype) for shape in ((2, 300, 600), (600, 520), (300, 1)))
    options = {"alpha": 2, "beta": 3, "bias": b[0]} | ({} if dtype == "c64" else {"activation": "relu"})
    a = hilt.conj(a) if dtype == "c64" else np.asfortranarray(a)
    assert handle.plan(a, b, c, **options).operation
    np.testing.assert_array_equal(handle.gemm(a, b, c, **options), host.gemm(a, b, c, **options), strict=True)
    assert set(seen[0]) == {-1, "m", "n", "k"}


def test_vectors_planes_scales_and_packed_weights_are_cut_as_far_as_they_can_be(cramped):
    (handle, seen), host = cramped, hilt.Handle("host")
    a, tiny, powers = integers(600, 600), integers(600, 600, dtype="e4m3"), 2.0 ** integers(600, 5)
    half, weights = a.astype("f2"), hilt.quantize(a.astype("f2"))._asdict()
    for arguments in (
        {"a": a, "b": a[0], "c": a[1], "bias": a[0, :1]},
        {"a": a[0], "b": a, "bias": a[1]},
        {"a": hilt.Planar(a, a[::-1].copy()), "b": a},
        {"a": tiny, "b": tiny.T, "scale_a": powers, "scale_b": powers[:5], "out_dtype": "f32"},
        {"a": half, "b": weights["b"], "out_dtype": "f32"},
        {"a": half, "b": half, "batch_invariant": True},
    ):
        seen.clear()
        np.testing.assert_array_equal(handle.gemm(**arguments), host.gemm(**arguments), strict=True)
        assert len(seen) > 1
    assert set(seen[0]) == {"m"}


def test_panels_never_read_what_an_earlier_one_wrote(cramped):
    handle, start = cramped[0], integers(600, 600)
    for choose in (
        lambda x: (x, x, None),
        lambda x: (start, start, x),
        lambda x: (start, start, x.T),
        lambda x: (x, x, x),
    ):
        a, b, c = choose(out := start.copy())
        expected = product(a, b) + (0 if c is None else c)
        assert handle.gemm(a, b, c, out=out) is out
        assert_same(out, expected)
