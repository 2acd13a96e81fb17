"""`hilt check` against kernels that are wrong in the usual ways."""

import json
import os
import time

import numpy as np
import pytest
from msgspec.structs import replace

import hilt
from hilt.profiler.cases import cases
from hilt.profiler.conformance import failures
from hilt.profiler.isolation import Stopped, isolated
from tests.support import EXAMPLES, copy_example, needs_nvrtc, needs_triton
from tests.test_cuda_source import packed_example

AS_TF32 = "__int_as_float(__float_as_int(a[row * k + i]) & 0xffffe000)"
SPIN = "for (auto start = clock64(); clock64() - start < 20000000000;);\n    float sum"
MISTAKES = {
    "tail": ([("i < k;", "i < k / 8 * 8;"), ("32, 1]", "32, 8]")], "drops the last 1 of K"),
    "edge": ([("row >= m ||", "row > m ||")], "bytes outside D were written"),
    "swapped": ([("alpha, a, b, beta", "alpha, b, a, beta")], "should be|faulted"),
    "sizes": ([("[m, n, k,", "[n, m, k,")], "should be|outside D|faulted"),
    "tf32": ([("a[row * k + i]", AS_TF32)], "keeps only TF32's 11 bits, and its `accuracy` is full"),
    "reads_c": ([("beta == 0 ? 0 : ", "")], "is nan and should be"),
    "fault": ([("float sum", "if (k > 1) __trap();\n    float sum")], "the kernel faulted"),
    "hang": ([("float sum", SPIN)], "1x1x1 f32: it did not end within 5 s"),
}


@needs_nvrtc
@pytest.mark.gpu
@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_wrong_kernel_is_reported_by_name_and_the_next_still_runs(tmp_path, run, mistake):
    edits, message = MISTAKES[mistake]
    manifest, right = copy_example(tmp_path, "simt", *edits), (EXAMPLES / "simt.yaml").read_text()
    right = right.split("operations:")[1].replace("simt_sgemm", "right").replace("simt.cu", str(EXAMPLES / "simt.cu"))
    manifest.write_text(manifest.read_text() + right)
    error = run(f"check --json --timeout {5 if mistake == 'hang' else 60}", manifest)
    assert error == "error: 1 of 2 operations failed, such as simt_sgemm"
    wrong, other = json.loads(run.printed)
    assert any(part in fault for fault in wrong["faults"] for part in message.split("|")), wrong
    assert (other["result"], other["cases"] > 10) == ("passed", True)


@needs_nvrtc
@pytest.mark.gpu
def test_an_unguarded_kernel_that_writes_past_its_tiles_is_caught(tmp_path):
    manifest = copy_example(
        tmp_path, "wmma", ("float* corner = p.d", "p.d[gridDim.y * 64 * p.ldd] = 0;\nfloat* corner = p.d")
    )
    handle = hilt.Handle(0, manifests=manifest)
    assert any("outside D" in fault for fault in failures(handle, handle.registry["wmma_hgemm_64"]))


@needs_triton
@pytest.mark.gpu
def test_tritons_default_dot_does_not_pass_for_full_f32(tmp_path):
    edits = [("[f16, bf16]", "[f32]"), ("[128, 128, 64]", "[64, 64, 32]")]
    for accuracy in ("full", "tf32"):
        manifest = copy_example(tmp_path, "tiled", *edits, ("ragged", f"accuracy: {accuracy}\n    ragged"))
        handle = hilt.Handle(0, manifests=manifest)
        faults = failures(handle, handle.registry["triton_f32_column"])
        assert any("TF32" in fault for fault in faults) if accuracy == "full" else faults == []


def as_tf32(x):
    return (np.ascontiguousarray(x).view(np.uint32) & 0xFFFFE000).view(np.float32)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a, b: (as_tf32(a), b), "keeps only TF32's 11 bits"),
        (lambda a, b: (a, as_tf32(b)), "keeps only TF32's 11 bits"),
        (lambda a, b: (a[..., : a.shape[-1] // 16 * 16], b[..., : a.shape[-1] // 16 * 16, :]), "drops the last 5 of K"),
        (lambda a, b: (b, a) if a.shape == b.shape else (a, b), "should be"),
        (lambda a, b: (a * (1 + np.float32(time.perf_counter_ns() % 997) * 2**-23), b), "different bits"),
    ],
)
def test_the_cases_show_each_mistake_on_the_host(monkeypatch, change, message):
    host, (simt,) = hilt.Handle(device="host"), hilt.load_manifest(EXAMPLES / "simt.yaml")
    operation, gemm = replace(simt, name="reference_f32", tile=(16, 16, 16)), host.gemm
    assert failures(host, operation) == []
    monkeypatch.setattr(host, "gemm", lambda a, b, **others: gemm(*change(a.numpy(), b.numpy()), **others))
    assert any(message in fault for fault in failures(host, operation))


def test_some_cases_reach_an_unguarded_kernel_with_no_copy():
    (operation, _) = hilt.load_manifest(EXAMPLES / "wmma.yaml")
    direct = [x for x in cases(operation) if x.manner == "" and not any(np.mod(x.shape, operation.granules))]
    assert [case.shape for case in direct] == [(192, 192, 48)]


@needs_nvrtc
def test_with_or_without_a_gpu_it_checks_parameters_and_functions(tmp_path, python):
    check = ("-m", "hilt", "check")
    manifest = copy_example(tmp_path, "simt", ("[m, n, k,", "[m, n,"))
    assert "arguments lists 7, and the kernel takes 8" in python(*check, manifest, status=1).stdout
    assert "gave 44 bytes" in python(*check, packed_example(tmp_path, "beta)\n", "beta)[4:]\n"), status=1).stdout


def start():
    def work(item, announce):
        announce(f"step of {item}")
        if item == "hang":
            time.sleep(60)
        if item == "crash":
            os._exit(7)
        return Stopped("gave up") if item == "stop" else [os.getpid()]

    return work


def test_a_hang_or_a_crash_ends_only_its_own_item():
    found = list(isolated(start, ["one", "two", "hang", "crash", "stop", "last"], 2))
    assert [steps for _, steps, _ in found] == [[f"step of {item}"] for item, _, _ in found]
    one, two, hang, crash, stop, last = (outcome for _, _, outcome in found)
    assert one == two != last
    assert (hang, crash) == (Stopped("it did not end within 2 s"), Stopped("its process ended with status 7"))
    assert stop == Stopped("gave up")
