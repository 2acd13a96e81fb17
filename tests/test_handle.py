"""Plans, explanations, arrays, threads and memory."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hilt
from hilt.handles.handle import CACHED_REQUESTS
from hilt.handles.runner import BoundedCache
from hilt.library import driver
from hilt.library.reference import numpy_type
from hilt.manifest.vocabulary import FLOATS
from tests.support import assert_same, integers, product


@pytest.mark.parametrize("resident", [False, True])
def test_a_plan_takes_new_arrays_and_scalars(handle, resident):
    place = handle.to_device if resident else np.asarray
    a, other, c = (integers(16, 16, seed=seed) for seed in range(3))
    out = place(np.zeros_like(a))
    plan = handle.plan(place(a), place(a), place(c), out=out, alpha=2, activation="relu")
    assert not np.asarray(out).any()
    assert plan(place(other), place(a), place(c), out=out) is out
    assert_same(out, np.maximum(2 * product(other, a) + c, 0))
    assert handle.last_operation is plan.operation
    plan(place(a), place(other), place(c), out=out, alpha=1, beta=-1)
    assert_same(out, np.maximum(product(a, other) - c, 0))


@pytest.mark.parametrize(
    ("change", "role"),
    [
        ({"a": integers(8, 16)}, "a"),
        ({"b": integers(16, 16).T}, "b"),
        ({"bias": integers(16)}, "bias"),
        ({"out": None}, "out"),
    ],
)
def test_a_plan_refuses_another_form(handle, change, role):
    arrays = {"a": integers(16, 16), "b": integers(16, 16), "out": integers(16, 16)}
    with pytest.raises(hilt.ArgumentError, match=f"this plan's {role} is"):
        handle.plan(**arrays)(**arrays | change)


def test_explain_ranks_first_what_gemm_runs_and_accounts_for_every_operation(handle):
    a = integers(300, 200, dtype="f16")
    explanation = handle.explain(a, a.T)
    handle.gemm(a, a.T)
    assert explanation.recipes[0].operation is handle.last_operation
    mentioned = {recipe.operation.name for recipe in explanation.recipes} | set(explanation.rejections)
    assert mentioned >= {operation.name for operation in hilt.operations() if operation.kind == "gemm"}
    assert handle.last_operation.name in str(explanation)


def test_operations_are_found_by_key():
    found = hilt.operations(opcode="tensor_op", layout="rc", precision=np.float16)
    assert {(o.layout.a, o.layout.b) for o in found} == {("row", "column"), ("any", "any")}
    assert {(o.opcode, "f16" in o.precision.of("a")) for o in found} == {("tensor_op", True)}
    assert found == hilt.operations("tensor_op", {"a": "row", "b": "column"}, ("float16", "f16", "f32", "f32"))
    with pytest.raises(hilt.ArgumentError, match="use one of simt"):
        hilt.operations(opcode="tensor")
    with pytest.raises(hilt.ArgumentError, match="may give a value for a, b, d"):
        hilt.operations(layout={"x": "row"})


def test_the_host_lists_only_the_reference():
    assert [operation.name for operation in hilt.Handle(device="host").operations(precision="f32")] == ["reference_f32"]


@pytest.mark.parametrize("dtype", FLOATS)
def test_an_array_stays_on_the_device_between_products(handle, dtype):
    a = integers(24, 16, dtype=dtype)
    x = handle.to_device(a)
    result = handle.gemm(x.T, x)
    assert isinstance(result, hilt.Array)
    assert (result.shape, result.dtype, x.T.ptr) == ((16, 16), dtype, x.ptr)
    assert result.numpy().dtype == numpy_type(dtype)
    assert_same(result, product(a.T, a))
    assert_same(x.T, a.T)


def test_to_device_copies(handle):
    a = integers(4, 4)
    x, before = handle.to_device(a), a.copy()
    a[...] = 9
    assert_same(x, before)


def test_a_view_reads_and_writes_blas_style_memory(device):
    stored = integers(12, 20)  # as column-major: 20 rows in each of 12 columns
    memory, target = device.to_device(stored), device.to_device(np.full((9, 11), 7, "f"))
    a = hilt.view(memory.ptr + 4, (7, 12), "float32", layout="column", ld=20)
    b = hilt.view(memory.ptr, (12, 9), "f32", ld=20)
    out = hilt.view(target.ptr, (7, 9), np.float32, layout="column", ld=11)
    device.gemm(a, b, out=out)
    assert_same(out, product(stored.T[1:8], stored[:, :9]))
    assert (target.numpy()[:, 7:] == 7).all()
    assert_same(hilt.view(memory.ptr, (12,), "f32", ld=20), stored[:, 0])
    assert_same(hilt.view(memory.ptr, (3, 2, 5), "f32", ld=20, batch_stride=80), stored.reshape(3, 4, 20)[:, :2, :5])


def test_a_view_whose_matrices_interleave_is_copied_out_by_its_strides(device):
    memory = device.to_device(np.arange(8, dtype="f"))
    assert_same(hilt.view(memory.ptr, (2, 2, 2), "f32", ld=5, batch_stride=1), [[[0, 1], [5, 6]], [[1, 2], [6, 7]]])


def test_a_bad_view_is_refused(device):
    memory = device.empty((8, 8), "f32")
    with pytest.raises(hilt.ArgumentError, match="ld of at least 8"):
        hilt.view(memory.ptr, (4, 8), "f32", ld=4)
    with pytest.raises(hilt.ArgumentError, match="not an address of device memory"):
        hilt.view(np.ones(4).ctypes.data, (2, 2), "f64")
    with pytest.raises(hilt.ArgumentError, match="not aligned"):
        device.gemm(hilt.view(memory.ptr + 2, (2, 2), "f32"), integers(2, 2))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(37, 21), (1, 5), (64, 64), (0, 3)])
def test_a_prepared_matrix_is_a_read_only_copy_that_serves_on_either_side(handle, dtype, shape):
    values = integers(*shape, dtype=dtype)
    for operand, source in (("a", values.copy()), ("b", handle.to_device(values.T).T)):
        prepared = handle.prepare(source, operand=operand)
        assert_same(prepared, values)
        assert_same(handle.gemm(values.T, prepared), product(values.T, values))
        assert_same(handle.gemm(prepared, values.T), product(values, values.T))
    with pytest.raises(hilt.ArgumentError, match="read-only"):
        handle.gemm(values, np.eye(shape[1], dtype=values.dtype), out=prepared)


@pytest.mark.parametrize("limit", [None, 700_000])
@pytest.mark.parametrize("scale", [1, 2.0**-140])
def test_a_prepared_f32_matrix_is_not_split_again_and_keeps_its_guard(scale, limit):
    handle, name = hilt.Handle(device=0, workspace_limit=limit), "triple_f32_128x128"
    if not handle.operations(name=name):
        pytest.skip("needs Hopper")
    x, weight = integers(3, 300, 200), integers(200, 200)
    weight[:, 150] *= np.float32(scale)
    prepared, tall = handle.prepare(weight), handle.prepare(np.tile(weight.T, (4, 1)), operand="a")
    assert "split b" not in handle.explain(x, prepared, operation=name).recipes[0].outline
    assert "split a" not in handle.explain(tall, x[0].T, operation=name).recipes[0].outline
    for a, b in [(x, prepared), (prepared.T, x[0].T), (tall, np.tile(x[0].T, 3)), (tall, handle.prepare(x[0].T))]:
        assert_same(handle.gemm(a, b, operation=name), product(np.asarray(a), np.asarray(b)))
    identity = np.eye(200, dtype="f")
    assert_same(handle.gemm(identity, prepared.T, operation=name), weight.T)


@pytest.mark.parametrize("shape", [(1, 1), (1, 7), (7, 1), (4, 4), (130, 1), (1, 130), (2, 65)])
def test_a_thin_prepared_f32_matrix_is_right_on_either_side_and_turned(shape):
    handle, name = hilt.Handle(device=0), "triple_f32_128x128"
    if not handle.operations(name=name):
        pytest.skip("needs Hopper")
    values = integers(*shape)
    for operand in "ab":
        prepared = handle.prepare(values, operand=operand)
        for given, plain in ((prepared, values), (prepared.T, values.T)):
            left, right = integers(5, plain.shape[0]), integers(plain.shape[1], 5)
            assert_same(handle.gemm(left, given, operation=name), product(left, plain))
            assert_same(handle.gemm(given, right, operation=name), product(plain, right))


def test_prepare_takes_one_matrix(handle):
    with pytest.raises(hilt.ArgumentError, match="one matrix"):
        handle.prepare(integers(2, 3, 4))
    with pytest.raises(hilt.ArgumentError, match="use one of a, b"):
        handle.prepare(integers(3, 4), operand="c")


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("dtype", FLOATS)
def test_any_dlpack_producer_is_an_operand_or_an_out(handle, dtype):
    a = integers(24, 16, dtype=dtype)
    x, out = handle.to_device(a), handle.empty((16, 16), dtype)
    assert_same(handle.gemm(OnlyDLPack(x.T), OnlyDLPack(x)), product(a.T, a))
    handle.gemm(a.T, a, out=OnlyDLPack(out))
    assert_same(out, product(a.T, a))


def test_the_cuda_array_interface_is_an_operand(device):
    a = integers(24, 16)
    x = device.to_device(a)

    class Foreign:
        __cuda_array_interface__ = {"shape": a.shape, "typestr": "<f4", "data": (x.ptr, True), "version": 3}  # noqa: RUF012

    result = device.gemm(Foreign(), x.T)
    assert isinstance(result, hilt.Array)
    assert_same(result, product(a, a.T))
    with pytest.raises(hilt.ArgumentError, match="read-only"):
        device.gemm(a, integers(16, 16), out=Foreign())


def test_an_exported_array_outlives_its_name():
    exported = np.from_dlpack(hilt.Handle(device="host").to_device(integers(50, 50)).T)
    gc.collect()
    np.full(2500, 9, "f")
    assert_same(exported, integers(50, 50).T)


def test_a_host_handle_refuses_device_arrays(device):
    x = device.empty((2, 2), "f32")
    with pytest.raises(hilt.ArgumentError, match="on device 0, and this handle has device='host'"):
        hilt.Handle(device="host").gemm(x, x)


@pytest.mark.parametrize("keywords", [{"device": "cuda"}, {"device": 99}, {"device": -1}, {"workspace_limit": -1}])
def test_a_bad_handle_is_refused(keywords):
    with pytest.raises(hilt.HiltError, match=r"device|workspace_limit"):
        hilt.Handle(**keywords)


def test_a_bad_stream_is_refused(device):
    x = device.empty((2, 2), "f32")
    for stream in ("default", 7, -1, 1.0):
        with pytest.raises(hilt.ArgumentError, match="stream is"):
            device.gemm(x, x, stream=stream)


def test_threads_share_a_handle_and_keep_their_own_context_and_last_operation(handle):
    barrier = threading.Barrier(4)

    def work(seed):
        dtype = ("f16", "f32")[seed % 2]
        assert handle.last_operation is None
        barrier.wait()
        for round_number in range(20):
            a = integers(64, 64, dtype=dtype, seed=100 * seed + round_number)
            assert_same(handle.gemm(handle.to_device(a), a), product(a, a))
            assert handle.last_operation.precision.a == dtype
        assert int(driver.cuda.cuCtxGetCurrent()[1]) == 0

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))


def test_short_of_memory_it_warns_and_needs_no_workspace(monkeypatch):
    handle, a = hilt.Handle(device=0), integers(515, 1027, dtype="f16")
    x, out = handle.to_device(a), handle.empty((515, 515), "f32")
    if not (best := handle.explain(x, x.T, out=out).recipes[0]).workspace:
        pytest.skip("this GPU has no operation that packs")

    def refuse(*_):
        raise hilt.OutOfMemoryError

    with monkeypatch.context() as patch, pytest.warns(hilt.HiltWarning, match="no room"):  # noqa: PT031
        patch.setattr(driver.Context, "allocate", refuse)
        handle.gemm(x, x.T, out=out)
    assert handle.last_operation is not best.operation
    assert_same(out, product(a, a.T))
    handle.gemm(x, x.T, out=out)
    assert handle.last_operation is best.operation


def test_an_array_too_large_for_the_device_is_an_error_and_the_next_call_works(device):
    with pytest.raises(hilt.OutOfMemoryError):
        device.empty((2**20, 2**20), "f32")
    assert_same(device.gemm(integers(3, 3), integers(3, 3)), product(integers(3, 3), integers(3, 3)))


def test_the_plan_cache_forgets_its_oldest():
    cache = BoundedCache(CACHED_REQUESTS)
    for key in range(CACHED_REQUESTS + 2):
        cache.add(key, key)
    assert list(cache) == list(range(2, CACHED_REQUESTS + 2))
