"""Many threads for a long time, and machines on which something is broken. `HILT_SOAK_SECONDS` sets the time."""

import contextlib
import gc
import itertools
import os
import random
import resource
import shutil
import subprocess
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import hilt
from hilt.cubins import store, workers
from hilt.cubins.sources import hash_sources
from hilt.handles import handle as handles
from hilt.library import driver, timer
from hilt.library.driver import check, cuda
from hilt.library.reference import numpy_type
from tests.conftest import NO_GPU
from tests.support import EXAMPLES, HAS_PINNED_TRITON, assert_same, integers, needs_nvrtc, product


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def replay_once(work, stream):
    """In the mode that leaves other threads free."""
    check(cuda.cuStreamBeginCapture(stream, cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL), "capture")
    work()
    graph = check(cuda.cuStreamEndCapture(stream), "end the capture")
    executable = check(cuda.cuGraphInstantiate(graph, 0), "instantiate")
    check(cuda.cuGraphLaunch(executable, stream), "replay")
    driver.synchronize(stream)
    cuda.cuGraphExecDestroy(executable)
    cuda.cuGraphDestroy(graph)


def test_eight_threads_and_streams_share_a_handle_in_flat_memory(monkeypatch):
    monkeypatch.setattr(handles, "CACHED_REQUESTS", 64)
    handle, context, seconds = hilt.Handle(0), driver.context(0), float(os.environ.get("HILT_SOAK_SECONDS", 3))
    counts = itertools.count()

    def work(seed, end):
        generator = random.Random(seed)
        with context, timer.new_stream() as stream:
            while time.monotonic() < end:
                dtype = generator.choice(["bf16", "f16", "f32", "f64", "s8"])
                m, n, k = generator.choice([(64, 64, 4096), *[[generator.randint(1, 200) for _ in range(3)]] * 3])
                a, b = integers(m, k, dtype=dtype), integers(k, n, dtype=dtype)
                x, y, kind = handle.to_device(a), handle.to_device(b), {"f64": "f64", "s8": "s32"}.get(dtype, "f32")
                out = handle.empty((m, n), kind)
                call = lambda x=x, y=y, out=out: handle.gemm(x, y, out=out, stream=stream)  # noqa: E731
                if generator.random() < 0.3:
                    call = lambda x=x, y=y, out=out: handle.grouped_gemm([x], [y], out=[out], stream=stream)  # noqa: E731
                if generator.random() < 0.3 and not NO_GPU:
                    driver.synchronize(driver.LEGACY_STREAM)  # on which `out` was allocated
                    replay_once(call, stream)
                else:
                    call()
                del x, y, call
                assert_same(out, product(a, b).astype(numpy_type(kind)))
                next(counts)

    def run(share, first_seed):
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(work, range(first_seed, first_seed + 8), [time.monotonic() + share * seconds] * 8))
        handle.synchronize()
        with context:
            return resident_bytes(), context.free_bytes()

    (host, free), (later_host, later_free) = run(0.5, 0), run(0.5, 8)
    print(f"{next(counts)} products; host {later_host - host} bytes more, device {free - later_free}")
    if seconds >= 60:  # before that the planner's caches are still filling, and other tests may share the GPU
        assert (later_host - host < 2**25, free - later_free < 2**26) == (True, True)


@contextlib.contextmanager
def nearly_full(handle):
    ballast, size = [], 2**36
    while size >= 2**24:
        try:
            ballast.append(handle.empty(size, "u8"))
        except hilt.OutOfMemoryError:
            size //= 2
    yield
    ballast.clear()


@pytest.mark.gpu
def test_on_a_full_device_a_call_needs_no_workspace_or_fails_clearly_and_the_next_works(device):
    a = integers(4096, 4096)
    x, out = device.to_device(a), device.empty(a.shape, "f32")
    for handle in (device, hilt.Handle(0, workspace_limit=0)):  # loading a kernel takes memory too
        handle.plan(x, x, out=out)
    with nearly_full(device):
        with pytest.warns(hilt.HiltWarning, match="no room"):
            device.gemm(x, x, out=out)
        with pytest.raises(hilt.OutOfMemoryError, match="cannot allocate"):
            device.gemm(x, x)
    for result in (out, device.gemm(x, x)):
        assert_same(result.numpy()[::255], product(a[::255], a))


@pytest.mark.parametrize(
    "has_compiler",
    [False, pytest.param(True, marks=pytest.mark.skipif(not HAS_PINNED_TRITON, reason="needs the pinned Triton"))],
)
def test_a_damaged_cubin_is_compiled_again_or_named(tmp_path, monkeypatch, has_compiler):
    name, a = "general_f64_16x16_compute_70", integers(9, 9, dtype="f64")
    registry = hilt.Registry()
    shutil.copytree(store.SHIPPED, tmp_path / "shipped", copy_function=os.symlink)
    image = tmp_path / "shipped" / Path(registry.builder.binary(registry[name], "compute_70").path).name
    damaged = image.read_bytes().replace(b"fma", b"mul")
    image.unlink()
    image.write_bytes(damaged)
    monkeypatch.setattr(store, "SHIPPED", tmp_path / "shipped")
    monkeypatch.setenv("HILT_CACHE_DIR", str(tmp_path / "cache"))
    if has_compiler:
        assert_same(hilt.Handle(0).gemm(a, a, operation=name), product(a, a))
    else:
        monkeypatch.setattr(workers, "installed_version", lambda _: None)
        with pytest.raises(hilt.BuildError, match=f"{name} has no binary, or one that is out of date or damaged"):
            hilt.Handle(0).gemm(a, a, operation=name)


@needs_nvrtc
@pytest.mark.parametrize("home", ["unwritable", "unknown"])
def test_with_no_home_to_write_in_built_ins_run_and_compiling_says_why_not(tmp_path, monkeypatch, home):
    (tmp_path / "file").touch()  # under which not even root can write
    for name in ("HILT_CACHE_DIR", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    if home == "unwritable":
        monkeypatch.setenv("HOME", str(tmp_path / "file"))
    else:
        monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    handle, a = hilt.Handle(0, manifests=EXAMPLES / "simt.yaml"), integers(9, 9)
    assert_same(handle.gemm(a, a), product(a, a))
    with pytest.raises(hilt.BuildError, match="HILT_CACHE_DIR chooses another folder"):
        handle.gemm(a, a, operation="simt_sgemm")
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_a_driver_that_is_too_old_is_named(monkeypatch):
    monkeypatch.setattr(cuda, "cuDriverGetVersion", lambda: (0, 11080))
    with pytest.raises(hilt.DeviceError, match=r"supports CUDA 11\.8, and hilt needs 12\.0"):
        driver.Context(0)
    handles._warn_once.cache_clear()
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert hilt.Handle().gemm(np.ones(3), np.ones(3)) == 3
    assert "supports CUDA 11.8" in str(caught[0].message)


def test_a_function_that_the_driver_lacks_is_named(device, monkeypatch):
    def missing(*_):
        raise RuntimeError('Function "cuEventElapsedTime_v2" not found')

    monkeypatch.setattr(cuda, "cuEventElapsedTime", missing)
    with driver.context(0), pytest.raises(hilt.DeviceError, match="update the driver"):
        driver.Event(0, timed=True).microseconds_since(driver.Event(0, timed=True))


@needs_nvrtc
def test_processes_that_build_at_once_all_succeed(tmp_path):
    manifests = [word for stem in ("wmma", "simt") for word in ("--manifest", EXAMPLES / f"{stem}.yaml")]
    command = [sys.executable, "-m", "hilt", "build", "--output", tmp_path / "built", *manifests]
    environment = os.environ | {"HILT_CACHE_DIR": str(tmp_path / "cache")}
    builders = [subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) for _ in range(3)]
    assert [builder.wait() for builder in builders] == [0, 0, 0]
    a = integers(40, 40)
    assert_same(hilt.Handle(0, manifests=tmp_path / "built").gemm(a, a, operation="simt_sgemm"), product(a, a))


def test_threads_hash_kernels_while_the_collector_switches_between_them():
    def hashed(depth):
        return hashed(depth - 1) if depth else hash_sources(Path(hilt.__file__).parent / "kernels" / "little.py")

    def switch(*_):
        time.sleep(0.0005)

    expected = hashed(0)
    gc.callbacks.append(switch)
    try:
        with ThreadPoolExecutor(4) as threads:
            assert list(threads.map(hashed, range(8))) == [expected] * 8
    finally:
        gc.callbacks.remove(switch)
