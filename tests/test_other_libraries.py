"""CuPy and JAX, and hilt's own arrays under raw streams and graphs."""

import numpy as np
import pytest

import hilt
from hilt.library import driver, timer
from tests.support import assert_same, integers, product

pytestmark = pytest.mark.gpu


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.mark.parametrize("dtype", ["f16", "f32", "f64", "c64", "c128"])
def test_cupy_views_give_a_cupy_array(device, cupy, dtype):
    a = integers(70, 96, dtype=dtype)
    x = cupy.asarray(a)
    result = device.gemm(x[::-1, ::2], x.T[1::2], alpha=cupy.asarray(2.0))
    assert isinstance(result, cupy.ndarray)
    assert_same(result.get(), 2 * product(a[::-1, ::2], a.T[1::2]))


def test_under_cupys_capture_the_graph_owns_its_workspace(device, cupy):
    a = integers(515, 1027, dtype="f16")
    x, out = cupy.zeros(a.shape, a.dtype), cupy.empty((515, 515), "f")
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        device.gemm(x, x.T, out=out)
        graph = stream.end_capture()
        x.set(a)
        for _ in range(3):
            out.fill(0)
            device.gemm(x.T, x)
            graph.launch()
            assert_same(out.get(), product(a, a.T))


def test_libraries_on_different_streams_are_ordered(device, cupy):
    torch = pytest.importorskip("torch")
    a = integers(256, 256)
    x, out = cupy.asarray(a), cupy.zeros((256, 256), "f")
    with torch.cuda.stream(torch.cuda.Stream()):
        left = torch.from_numpy(a).cuda()
        device.gemm(left, x)
        torch.cuda._sleep(100_000_000)
        device.gemm(left.neg_(), x, out=out)
    assert_same(out.get(), -product(a, a))


@pytest.mark.parametrize("dtype", ["bf16", "f32", "c64"])
def test_jax_arrays_are_read_and_never_written(device, dtype):
    jnp = pytest.importorskip("jax.numpy")
    a = integers(64, 64, dtype=dtype)
    x = jnp.asarray(a)
    assert_same(device.gemm(x, x), product(a, a))
    with pytest.raises(hilt.ArgumentError, match="read-only"):
        device.gemm(x, x, out=x)


def test_products_are_ordered_with_jaxs_work_before_and_after_them(device):
    jax = pytest.importorskip("jax")
    start, shift = integers(2048, 2048), jax.numpy.roll(jax.numpy.eye(2048), 1, 1)
    slowly = jax.jit(lambda x: jax.lax.fori_loop(0, 400, lambda _, y: -y[::-1], x))
    donating, x = jax.jit(lambda y: 0 * y, donate_argnums=0), jax.numpy.asarray(start)
    for _ in range(30):
        spent = slowly(x)
        x = slowly(device.gemm(spent, shift))
        donating(spent)
    assert_same(x, np.roll(start, 30, 1))


def test_cupy_and_numba_import_a_result_and_mixed_types_are_promoted_on_the_device(cupy):
    a = integers(70, 70).astype("i2")
    x = cupy.asarray(a)
    for result, expected in ((hilt.matmul(x, x.T), a @ a.T), (hilt.matmul(x, x.astype("f")), a @ a.astype("f"))):
        np.testing.assert_array_equal(result.get(), expected, strict=True)
    cuda = pytest.importorskip("numba.cuda")
    y = cuda.to_device(a)
    result = hilt.matmul(y, y)
    for copy in (cuda.as_cuda_array(result).copy_to_host(), cupy.asarray(result).get()):
        np.testing.assert_array_equal(copy, a @ a, strict=True)


def test_an_array_outlives_the_stream_that_made_it(device):
    a = integers(1027, 1027, dtype="f16")
    x = device.to_device(a)
    with driver.context(0), timer.new_stream() as stream:
        result = device.gemm(x, x.T, out_dtype="f32", stream=driver.cuda.CUstream(stream))
    assert_same(result, product(a, a.T))


def test_what_a_graph_cannot_hold_is_refused_without_spoiling_the_capture():
    a = integers(515, 1027, dtype="f16")
    with driver.context(0), timer.new_stream() as stream:
        handle = hilt.Handle(stream=stream)
        x, out, garbage = handle.to_device(a), handle.empty((515, 515), "f32"), [handle.empty(9, "f32")]

        def work():
            garbage.clear()
            with pytest.raises(hilt.ArgumentError, match="host arrays"):
                handle.gemm(a, x.T, out=out)
            with pytest.raises(hilt.ArgumentError, match="pass it as out"):
                handle.gemm(x, x.T)
            handle.gemm(x, x.T, out=out)

        with timer.captured(work, stream) as replay:
            replay()
            handle.synchronize()
    assert_same(out, product(a, a.T))


def test_another_context_stays_current(device):
    driver.context(0)
    arguments = (None, 0, 0) if driver.cuda.CUDA_VERSION >= 13000 else (0, 0)
    other = driver.check(driver.cuda.cuCtxCreate(*arguments), "make a context")
    try:
        assert_same(device.gemm(integers(9, 9), integers(9, 9)), product(integers(9, 9), integers(9, 9)))
        assert int(driver.cuda.cuCtxGetCurrent()[1]) == int(other)
    finally:
        driver.cuda.cuCtxDestroy(other)


@pytest.mark.parametrize("own_stream", [False, True])
def test_results_that_are_dropped_give_their_memory_back(device, own_stream):
    x = device.to_device(np.ones((16384, 8), "f"))
    with driver.context(0), timer.new_stream() as stream:
        for _ in range(200):  # 200 GiB in all
            device.gemm(x, x.T, stream=stream if own_stream else None)
    assert device.gemm(x.T, x).numpy()[0, 0] == 16384
