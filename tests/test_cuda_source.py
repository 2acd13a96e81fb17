"""CUDA C++ as people write it: templates, headers, mangled names, structs and packed parameters."""

import struct

import numpy as np
import pytest

import hilt
from hilt.cubins import nvrtc
from hilt.cubins.builder import Builder
from hilt.cubins.entries import entry_among
from hilt.library import launch
from hilt.profiler.conformance import failures
from tests.support import assert_same, copy_example, integers, needs_nvrtc, product

pytestmark = needs_nvrtc

ENTRY = "[m, n, k, alpha, a, b, beta, d]"
SIGNATURE = "int m, int n, int k, float alpha, const float* a, const float* b, float beta, float* d"


def binary_of(manifest):
    (operation,) = hilt.load_manifest(manifest)
    return Builder([manifest.parent / "store"]).binary(operation, "sm_90a")


def test_headers_are_found_and_an_edit_to_any_is_compiled(tmp_path):
    (tmp_path / "inc" / "deep").mkdir(parents=True)
    (tmp_path / "inc" / "deep" / "one.h").write_text("#include CHOSEN\n")
    (tmp_path / "inc" / "two.h").write_text("#define START 0\n")
    top = "\ufeff#include <deep/one.h>\r\n#include <stdio.h>\n#include <cstdint>\n#include <cuda.h>\n"
    kernel = "{cuda: simt.cu, include: inc, defines: {CHOSEN: '\"two.h\"'}}"
    edits = [("{cuda: simt.cu}", kernel), ("sum = 0", "sum = std::uint8_t(START)"), ("// D =", top + "// D =")]
    manifest = copy_example(tmp_path, "simt", *edits)
    first = binary_of(manifest)
    assert binary_of(manifest) == first
    (tmp_path / "inc" / "two.h").write_text("#define START 1\n")
    assert binary_of(manifest).sha256 != first.sha256


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ([("sum += a", "sum += z")], r'simt.cu\(6\): error: identifier "z" is undefined'),
        ([("// D =", "#include <iostream>\n//")], "#ifndef __CUDACC_RTC__"),
        ([("__global__", "template <int> __global__")], "no kernel; a template needs `entry`"),
        ([("simt.cu}", "simt.cu, entry: segmm}")], "segmm"),
        ([("simt.cu}", "absent.cu}")], "absent.cu: No such file"),
        ([("simt.cu}", "simt.cu, options: [--quick]}")], "unrecognized option"),
        ([("__global__", "__global__ void other() {}\n__global__")], r"several kernels.*other\(\)"),
        ([("void sgemm", "void __launch_bounds__(128) sgemm")], "256 threads, and the kernel was compiled for 128"),
        ([("k, alpha, a, b", "alpha, k, a, b")], "parameter 3 of the kernel is a int, which cannot be `alpha`"),
        ([("a, b, beta, d]", "d, b, beta, a]")], r"is a float const\*, which cannot be `d`"),
        ([("[m, n, k,", "[int64_t m, n, k,")], "has 4 bytes, and `int64_t m` needs 8"),
        ([("[m, n, k,", "[{struct: [int m, int n]}, n, k,")], "has 4 bytes, and the struct needs 8"),
    ],
)
def test_source_that_does_not_compile_or_match_its_entry_is_reported(tmp_path, edits, message):
    with pytest.raises(hilt.BuildError, match=f"(?s){message}"):
        binary_of(copy_example(tmp_path, "simt", *edits))


def test_without_nvrtc_the_error_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setattr(nvrtc, "version", lambda: "none")
    with pytest.raises(hilt.BuildError, match="NVRTC is not installed: install hilt's extra `cuda`"):
        binary_of(copy_example(tmp_path, "simt"))


@pytest.fixture(scope="module")
def overloads(tmp_path_factory):
    folder = tmp_path_factory.mktemp("overloads")
    source = f"""
    __device__ __noinline__ float helper(float x) {{ return x * x; }}
    namespace fast {{
    template <unsigned N, class T, bool B> __global__ void gemm({SIGNATURE}) {{ *d = helper(N); }}
    template __global__ void gemm<32, float, true>({SIGNATURE});
    template __global__ void gemm<64, float, true>({SIGNATURE});
    __global__ void plain({SIGNATURE}) {{}}
    }}"""
    manifest = copy_example(folder, "simt", ("simt.cu}", "simt.cu, entry: fast::plain}"))
    (folder / "simt.cu").write_text(source)
    (folder / "all.cubin").write_bytes(binary_of(manifest).read())

    def symbol_for(entry):
        kernel = f"{{cubin: all.cubin, entry: {entry}}}"
        return binary_of(copy_example(folder, "simt", ("{cuda: simt.cu}", kernel))).entry

    return symbol_for


@pytest.mark.parametrize(
    ("entry", "part"),
    [
        ("plain", "5plain"),
        ("fast::plain", "5plain"),
        ("_ZN4fast5plainEiiifPKfS1_fPf", "5plain"),
        ("'gemm<32, float, true>'", "Lj32E"),
        ("'fast::gemm<64u,float,true>'", "Lj64E"),
        ("'fast::gemm<(unsigned int)64, float, (bool)1>'", "Lj64E"),
        (
            "'void fast::gemm<32u, float, true>(int, int, int, float, float const*, float const*, float, float*)'",
            "j32E",
        ),
    ],
)
def test_an_entry_may_be_demangled_and_shortened(overloads, entry, part):
    assert part in overloads(entry)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("gemm", "several kernels.*gemm<32u"),
        ("null", "several"),
        ("plane", "use one of .*fast::plain"),
        ("helper", "no"),
    ],
)
def test_an_entry_must_mean_one_kernel(overloads, entry, message):
    with pytest.raises(hilt.BuildError, match=message):
        overloads(entry)


def test_a_symbol_too_long_to_demangle_still_matches_by_its_bare_name():
    long = "_ZN7cutlass6KernelIJ" + "Li128E" * 200 + "EEEvv"
    assert entry_among([long, "_Z5otherv"], "cutlass::Kernel") == entry_among([long, "other"], "Kernel") == long


def test_a_struct_is_laid_out_as_the_compiler_does_it(tmp_path):
    source = """
    #include <cuda.h>
    struct Ref { const float* data; int ld; };
    struct P { char c; int m; Ref a, b; bool flag; int n; short s; long long k; float one; float* d; CUtensorMap map; };
    __global__ void kernel(P p, int last) {}
    """
    fields = (
        "[{struct: [char -2, int m, {struct: [float* a, int lda]}, {struct: [float* b, int ldb]}, bool true, int n,"
        " short 7, long long k, float 1.5f, float* d, CUtensorMap a.map]}, int 9]"
        "\n    tensor_maps: {a: {box: [8, 8]}}"
    )
    manifest = copy_example(tmp_path, "simt", (ENTRY, fields))
    (tmp_path / "simt.cu").write_text(source)
    binary = binary_of(manifest)
    start = binary.parameters[0].offset - 4
    members = {"m": "m", "a": "a.data", "lda": "a.ld", "b": "b.data", "ldb": "b.ld", "n": "n", "k": "k", "d": "d"}
    places = [((members | {"a.map": "map"})[word], offset - start) for word, offset, _ in binary.parameters]
    checks = "".join(f'static_assert(__INTADDR__(&((P*)0)->{name}) == {at}, "{name}");' for name, at in places)
    (tmp_path / "simt.cu").write_text(source + checks)
    assert binary_of(manifest).blank == binary.blank
    assert struct.unpack_from("<b39x?7xh14xf", binary.blank, start) == (-2, True, 7, 1.5)
    assert binary.blank[-4:] == struct.pack("<i", 9)


PACKER = """
import struct
from layout import FORMAT

def params(m, n, k, alpha, a, b, beta, d):
    assert m > 0
    return struct.pack(FORMAT, a, b, d, m, n, k, alpha, beta)
"""


def packed_example(folder, *edits):
    fields = "const float *a, *b; float* d; int m, n, k; float alpha, beta;"
    unpack = "auto [a, b, d, m, n, k, alpha, beta] = p;\n    int row"
    arguments = f"[{{function: {{python: packer.py, entry: params}}, takes: {ENTRY}}}]\n    priority: 1"
    (folder / "layout.py").write_text("FORMAT = 'QQQiiiff4x'")
    (folder / "packer.py").write_text(PACKER if not edits else PACKER.replace(*edits))
    own = [("__global__", f"struct Params {{ {fields} }};\n__global__"), (SIGNATURE, "Params p"), ("int row", unpack)]
    return copy_example(folder, "simt", *own, (ENTRY, arguments))


def test_a_function_makes_the_bytes_of_a_parameter(tmp_path, monkeypatch):
    handle = hilt.Handle(device=0, manifests=packed_example(tmp_path))
    assert failures(handle, handle.registry["simt_sgemm"]) == []
    a, b = integers(5, 7), integers(7, 3)
    x, y, d = handle.to_device(a), handle.to_device(b), handle.empty((5, 3), "f32")
    seen, filler = [], launch.filler
    monkeypatch.setattr(launch, "filler", lambda *given: seen.append(given[3]) or filler(*given))
    for alpha in (2, 3):
        assert_same(handle.gemm(x, y, out=d, alpha=alpha), alpha * product(a, b))
        assert struct.unpack("QQQiiiff4x", seen[0]) == (x.ptr, y.ptr, d.ptr, 5, 3, 7, alpha, 0)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("beta)", "beta)[:-4]", "params gave 44 bytes, and the kernel's parameter has 48"),
        ("return struct.pack", "return print", "params gave a NoneType"),
        ("m > 0", "1 / 0", "packer.py: line 6: ZeroDivisionError"),
        ("def params", "def parms", "no function named params"),
        ("import struct", "import absent", "line 2: ModuleNotFoundError"),
    ],
)
def test_a_function_that_fails_is_reported_before_anything_is_written(tmp_path, old, new, message):
    manifest = packed_example(tmp_path, old, new)
    handle = hilt.Handle(device=0, manifests=manifest)
    a, d = handle.to_device(integers(4, 4)), handle.to_device(np.ones((4, 4), np.float32))
    with pytest.raises(hilt.BuildError, match=message):
        handle.gemm(a.T, a, out=d)
    assert_same(d, np.ones((4, 4)))


def test_the_words_of_a_function_count_as_32_bits_unless_typed(tmp_path):
    handle = hilt.Handle(device=0, manifests=packed_example(tmp_path))
    a = handle.empty((1,), "f32")
    long = hilt.view(a.ptr, (1, 2**31), "f32")
    assert "32 bits" in handle.explain(long, long.T).rejections["simt_sgemm"]


def test_a_cubin_for_another_gpu_than_the_entry_says_is_an_error(sgemm_manifest):
    (operation,) = hilt.load_manifest(sgemm_manifest(architectures="[sm_70]"))
    with pytest.raises(hilt.BuildError, match="and `architectures` has sm_70"):
        Builder().binary(operation, "sm_70")
