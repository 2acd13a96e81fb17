"""Inputs of the kinds that have broken other GEMM libraries, in each family of kernels that can meet them."""

import shutil
import subprocess
import sys
import threading

import numpy as np
import pytest
from msgspec.structs import replace

import hilt
from hilt.library import driver, timer
from hilt.library.reference import numpy_type, round_to, widened
from hilt.manifest.vocabulary import TYPES
from tests.families import NAMES, OPERATIONS, inputs, multiplier, splits_of
from tests.support import ROOT, assert_same, integers, product

each_family = pytest.mark.parametrize("operation", OPERATIONS, ids=lambda operation: operation.name)
PLAIN = [x for x in OPERATIONS if x.schedule not in ("grouped", "listed") and x.kernel.entry != "weights"]
each_plain_family = pytest.mark.parametrize("operation", PLAIN, ids=lambda operation: operation.name)


@pytest.fixture(autouse=True)
def _runs_here(request, device):
    operation = getattr(request.node, "callspec", None) and request.node.callspec.params.get("operation")
    if operation and not device.operations(name=operation.name):
        pytest.skip("built for another GPU")


def named(operation):
    return {"operation": operation, "accuracy": operation.accuracy}


def test_every_main_loop_has_a_family():
    assert [operation.name for operation in OPERATIONS] == NAMES
    assert {x.kernel.entry for x in OPERATIONS} == {x.kernel.entry for x in hilt.operations() if x.kind == "gemm"}


@each_family
def test_odd_sizes_down_to_one_row(device, operation):
    for shape in [(8, 1024, 1024)] if operation.schedule == "listed" else [(1, 1024, 1024), (7, 5, 10)]:
        a, b = inputs(operation, *(shape if not operation.staging else np.minimum(shape, 64)))
        assert_same(multiplier(device, operation, a, b)(), product(a, b))


@each_plain_family
def test_zero_strides_and_the_strides_of_lone_axes(device, operation):
    a, b = inputs(operation, 2, 1, 77)
    row, column = device.to_device(a[:1].copy()), device.to_device(b[:1].copy())
    lone = hilt.Array(row.ptr, replace(row.description, strides=(a.itemsize,) * 2), row.memory)
    repeated = hilt.Array(column.ptr, replace(column.description, shape=(77, 1), strides=(0, 0)), column.memory)
    assert_same(device.gemm(lone, repeated, **named(operation)), product(a[:1], np.broadcast_to(b[:1], (77, 1))))


@each_plain_family
def test_out_may_lie_over_its_input(device, operation):
    a = inputs(operation, 72, 72, 72)[0]
    expected = device.gemm(a, a, **named(operation))
    memory = device.to_device(np.concatenate([a.ravel().view("u1"), np.zeros(expected.nbytes, "u1")]))
    x, out = (hilt.view(memory.ptr, a.shape, dtype) for dtype in (a.dtype, expected.dtype))
    assert_same(device.gemm(x, x, out=out, **named(operation)), product(a, a))


@each_family
def test_an_empty_k_and_a_zero_alpha_are_served_or_refused_and_never_wrong(device, operation):
    for k, options in ((0, {}), (16, {"alpha": 0})):
        a, b = inputs(operation, 16, 16, k)
        a = np.full_like(a, np.nan) if TYPES[operation.precision.of("a")[0]].digits else a
        try:
            assert not widened(multiplier(device, operation, a, b)(**options).numpy()).any()
        except hilt.ArgumentError as error:
            assert "cannot do this product" in str(error)  # noqa: PT017


def test_aliased_batches_and_unaligned_views_of_the_usual_choice(device):
    ones = device.to_device(np.ones((2, 999, 999), "f"))
    assert (device.gemm(ones, ones, out=ones).numpy() == 999).all()
    for dtype, start, ld in (("f16", 0, 65), ("bf16", 3, 64)):
        flat = integers(start + 64 * ld, dtype=dtype)
        memory, matrix = device.to_device(flat), flat[start:].reshape(64, ld)[:, :64]
        x = hilt.view(memory.ptr + 2 * start, (64, 64), dtype, ld=ld)
        assert_same(device.gemm(x, x), round_to(product(matrix, matrix), dtype))


@pytest.mark.parametrize("library", ["numpy", "torch", "jax.numpy"])
def test_bf16_from_each_library(device, library):
    module = pytest.importorskip(library)
    x = module.ones((2, 2), dtype=getattr(module, "bfloat16", numpy_type("bf16")))
    result = device.gemm(x, x)
    assert (type(result), result.dtype, bool((result == 2).all())) == (type(x), x.dtype, True)


def test_a_batch_of_rows_that_shares_b_has_the_recipe_of_one_product(device):
    memory = device.empty(1, "bf16")
    b, shapes = hilt.view(memory.ptr, (1024, 48000), "bf16"), ((1024, 1, 1024), (1024, 1024))
    batched, whole = (device.explain(hilt.view(memory.ptr, shape, "bf16"), b).recipes[0] for shape in shapes)
    assert batched.piece == whole.piece


def test_arrays_on_another_device_run_there_and_on_two_are_refused(device):
    if driver.device_count() < 2:
        pytest.skip("needs two GPUs")
    a, follower = integers(64, 64), hilt.Handle()
    here, there = device.to_device(a), hilt.Handle(device=1).to_device(a)
    with driver.context(0):
        result = follower.gemm(there, there)
        assert int(driver.cuda.cuCtxGetCurrent()[1]) == driver.context(0).address
    assert result.device == 1
    assert_same(result, product(a, a))
    with pytest.raises(hilt.ArgumentError, match="a on device 0, b on device 1"):
        follower.gemm(here, there)


@each_family
def test_the_first_call_of_a_new_thread(device, operation):
    (a, b), results = inputs(operation, 16, 16, 32), []
    thread = threading.Thread(target=lambda: results.append(multiplier(device, operation, a, b)().numpy()))
    thread.start()
    thread.join()
    assert_same(results[0], product(a, b))


@pytest.mark.gpu
@each_plain_family
def test_offsets_and_batch_strides_past_32_bits(device, operation):
    a, b = inputs(operation, 48, 48, 48)
    expected = device.gemm(a, b, **named(operation))
    with driver.context(0):
        if driver.context(0).free_bytes() < (size := 2**32 * expected.itemsize + 2**24) + 2**30:
            pytest.skip("needs more free device memory")
        memory = device.empty(size, "u8")

        def spread(values, start, shape, strides):
            """`strides` are in elements, and each line is copied to its place."""
            lines, steps = values.reshape(-1, 48), np.array(strides) * values.itemsize
            for index, line in zip(np.ndindex(shape[:-1]), lines, strict=True):
                place = memory.ptr + start + int(np.dot(index, steps[:-1]))
                driver.check(driver.cuda.cuMemcpyHtoD(place, np.ascontiguousarray(line).ctypes.data, line.nbytes), "")
            view = hilt.view(memory.ptr + start, shape[-2:], values.dtype)
            return hilt.Array(
                view.ptr, replace(view.description, shape=shape, strides=(*map(int, steps),)), view.memory
            )

        far = 2**32 // 47 // 256 * 256 + 256
        for shape, strides in (((48, 48), (far, 1)), ((2, 48, 48), (2**32, 64, 1))):
            start, arrays = 2**18, (a, b, np.zeros_like(expected))
            x, y, out = (spread(np.broadcast_to(v, shape), i * start, shape, strides) for i, v in enumerate(arrays))
            device.gemm(x, y, out=out, **named(operation))
            for index in np.ndindex(shape[:-1]):
                line = hilt.view(out.ptr + int(np.dot(index, out.strides[:-1])), 48, expected.dtype)
                assert_same(line, product(a, b)[index[-1]])


@pytest.mark.gpu
@each_plain_family
def test_more_batches_than_a_grid_has_rows(device, operation):
    a = np.resize(inputs(operation, 997 * 16, 16, 16)[0], (70000, 16, 16))
    result = device.gemm(a, a[::-1].copy(), **named(operation))
    assert_same(result[::7], product(a[::7], a[::-1][::7]))
    assert_same(result[-1], product(a[-1], a[0]))


@pytest.mark.gpu
@each_family
def test_a_thousand_runs_beside_another_stream_give_the_same_bits(device, operation):
    """From a graph that was captured on another stream than the first call's."""
    (m, n, k), rival = operation.tile, device.to_device(integers(1024, 1024, dtype="bf16"))
    depth = 2 * k + 16 if operation.schedule == "batched" else 4096
    multiply, scratch = (
        multiplier(device, operation, *inputs(operation, 2 * m + 16, n + 16, depth, False)),
        device.empty((1024, 1024), "bf16"),
    )
    splits = splits_of(operation)
    firsts = [multiply(**options).numpy() for options in splits]
    outs = [device.empty(firsts[0].shape, firsts[0].dtype) for _ in range(50)]
    device.synchronize()
    with driver.context(0), timer.new_stream() as stream, timer.new_stream() as other:

        def ours():
            for index, out in enumerate(outs):
                multiply(out=out, stream=stream, **splits[index % len(splits)])

        def theirs():
            for _ in range(200):
                device.gemm(rival, rival, out=scratch, stream=other)

        with timer.captured(ours, stream) as replay, timer.captured(theirs, other) as compete:
            for _ in range(20):
                compete()
                replay()
                device.synchronize()
                assert all(out.numpy().tobytes() == firsts[i % len(splits)].tobytes() for i, out in enumerate(outs))


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs compute-sanitizer")
@pytest.mark.parametrize("part", range(4))
@pytest.mark.parametrize("tool", ["memcheck", "synccheck"])
def test_every_main_loop_is_clean_under_the_sanitizer(tool, part):
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
    command += [sys.executable, "-m", "tests.families", str(part), "4"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, check=False)
    assert (done.returncode, "0 errors" in done.stdout) == (0, True), (done.stdout + done.stderr)[:6000]
    assert OPERATIONS[part::4][-1].name in done.stdout
