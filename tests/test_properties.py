"""Random products of random views, with poison around every array."""

import collections

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hilt
from hilt.handles.adapters.base import Description
from hilt.handles.memory import overlaps_itself
from hilt.manifest.vocabulary import ACTIVATIONS, FLOATS, is_complex, output_types, real_type
from hilt.profiler.bounds import Expectation
from hilt.profiler.guarded import Guarded
from tests.random_cases import handle_with, outcome
from tests.support import integers

sizes = st.sampled_from([1, 2, 7, 8, 64, 72, 129, 264, 520])
placements = st.builds(
    "{} {}".format, st.sampled_from(["row", "column"]), st.sampled_from(["", "aligned", "odd", "scattered"])
)


@settings(max_examples=300)
@given(st.data())
def test_any_product_of_any_views_is_right_and_writes_only_d(data):
    draw = data.draw
    dtype = draw(st.sampled_from(["bf16", *FLOATS]))
    handle = handle_with(draw(st.sampled_from([None, None, 0, 400_000])))
    m, n, k = draw(sizes), draw(sizes), draw(sizes)
    batch = draw(st.lists(st.integers(1, 3), max_size=3 if m * n < 5000 else 1))

    def array(shape, dtype):
        values = integers(*shape, dtype=dtype, seed=draw(st.integers(0, 3)))
        return values, Guarded(handle, values, draw(placements))

    def some_of(axes):
        return [draw(st.sampled_from([size, 1])) for size in axes]

    def output_type():
        return draw(st.sampled_from(output_types(dtype, dtype)))

    of_a, of_b = draw(st.permutations([dtype, draw(st.sampled_from([dtype, dtype, real_type(dtype)]))]))
    (a, left), (b, right) = array([*some_of(batch), m, k], of_a), array([*some_of(batch), k, n], of_b)
    shape, out_dtype = [*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), m, n], output_type()
    before, out = array(shape, out_dtype)
    c, added = draw(
        st.sampled_from([lambda: (None, None), lambda: (before, out), lambda: array(some_of(shape), output_type())])
    )()
    bias, offsets = array([n], output_type()) if draw(st.booleans()) else (None, None)
    options = {
        "alpha": draw(st.sampled_from([1, -0.25, 0, 2 - 1j if is_complex(dtype) else 2])),
        "accuracy": draw(st.sampled_from(["full", "fast", "tf32"])),
    } | ({} if c is None else {"beta": draw(st.sampled_from([1, -2, 0, 1j if is_complex(dtype) else 1]))})
    if not is_complex(dtype):
        options["activation"] = draw(st.none() | st.sampled_from(ACTIVATIONS))
        options["clamp"] = draw(st.none() | st.just((-2, 40)))
    arguments = [left.array, right.array, added and added.array]
    if draw(st.booleans()):
        a, arguments[0] = a.conj(), hilt.conj(left.array)
    if draw(st.booleans()):
        b, arguments[1] = b.conj(), hilt.conj(right.array)
    keywords = {"out": out.array, "bias": offsets and offsets.array, **options}
    names = [recipe.operation.name for recipe in handle.explain(*arguments, **keywords).recipes]

    handle.gemm(*arguments, **keywords, operation=draw(st.none() | st.sampled_from(names)))

    result, strays = out.read()
    assert strays == 0
    assert Expectation(a, b, (dtype, out_dtype), exact_sums=True, c=c, bias=bias, **options).worst(result) <= 1


@given(st.lists(st.tuples(st.integers(1, 4), st.integers(-9, 9)), max_size=4))
def test_self_overlap_is_found_exactly(axes):
    shape, steps = tuple(size for size, _ in axes), [step for _, step in axes]
    places = [int(np.dot(index, steps)) for index in np.ndindex(shape)]
    assert overlaps_itself(Description("f32", shape, tuple(4 * step for step in steps), 0)) == (
        len(set(places)) < len(places)
    )


@pytest.mark.parametrize("first", range(0, 600, 100))
def test_random_cases_of_every_kernel_are_right(first):
    found = collections.Counter(map(outcome, range(first, first + 100)))
    assert found.keys() <= {"right", "refused"}
    assert found["right"] > 60
