"""Every built-in compiles, and to the code that was meant."""

import re

import pytest

import hilt
from hilt.cubins.binary import ptx_places
from hilt.cubins.elf import Cubin
from hilt.library.device import H100
from hilt.manifest.vocabulary import FLOAT8, FLOATS, INTEGERS, WRAPPING, Architecture
from tests.support import tool

REGISTRY = hilt.Registry()
DISTINCT = {REGISTRY.builder.job(o, o.architectures[0]).key: o for o in REGISTRY}.values()
CUBINS = [operation for operation in DISTINCT if operation.architectures[0].startswith("sm_")]
PORTABLE = [operation for operation in DISTINCT if operation not in CUBINS]

# Bytes of stack. In each, values that are used once a tile live in memory. The main loops store none.
EXPLAINED_SPILLS = {
    r"hopper_.*_128x256_.x._unaligned": 120,  # a tile's results wait beside the next tile's accumulator
    r"hopper_tf32_ccc?_128x(256|192)_.x.": 120,  # A passes through registers, beside the accumulator
    r"hopper_.*_128x256_.x.": 48,  # a tile's results wait, as above
    r"hopper_.*_(128x224|128x160|192x192)_.x.": 16,  # the place in a cut of K
    r"hopper_.*_(128x128_.x.|64x128)_unaligned": 32,  # an unaligned store has an address for each of sixteen rows
    r"dmma_.*_128x(128|64)": 104,  # the accumulator and eight of K take 176 registers, and f64 activations need many
    r"dmma_.*_64x64": 16,  # the producer has several boxes to place
    r"spread_.*_32x16": 40,  # addresses, under the cap that lets two blocks share a multiprocessor
    r"little_f(32|64)_(2x4|16x16)": 80,  # f64 activations, under the cap that lets four blocks share a multiprocessor
    r"deep_f(32|64)_(4x4|32x32)": 192,  # the masks of the last step of K, under the cap that lets two
    r"grouped_e4m3_e4m3_128x256": 120,  # the f32 sum and the tensor cores' partial sum leave few registers
    r"narrow_.*_128x256_.*": 88,  # the scaled epilogue's many options, beside the largest accumulator
    r"(grouped|listed|narrow|thin_s8)_.*": 16,  # a value or two, outside the main loop
    r"weights_.*": 40,  # likewise
    r"convert_.*": 24,  # 64-bit offsets, under the cap that lets three blocks share a multiprocessor
}


def loops(code):
    """The text of each loop that has products on the tensor cores."""
    starts = {match[1]: match.start() for match in re.finditer(r"(?m)^(\.L_x_\d+):", code)}
    bodies = (code[starts[match[1]] : match.start()] for match in re.finditer(r"BRA.*\((\.L_x_\d+)\)", code))
    return [body for body in bodies if "MMA" in body]


def by_name(operation):
    return operation.name


@pytest.fixture(scope="module", autouse=True)
def _built():
    REGISTRY.builder.build(REGISTRY.builder.missing(REGISTRY))


def binary_of(operation):
    return REGISTRY.builder.binary(operation, operation.architectures[0])


def test_the_catalogue_covers_every_layout_and_type():
    keys = {
        (o.precision.a, o.layout.a, o.layout.b)
        for o in REGISTRY.operations(name="hopper_*f16*", precision={"d": "f32"})
    }
    orders = ("row", "column")
    assert keys == {(dtype, a, b) for dtype in ("f16", "bf16") for a in orders for b in orders}
    oldest = [o for o in PORTABLE if o.architectures == ("compute_70",) and o.kind == "gemm"]
    assert {name for o in oldest for name in o.precision.of("a")} == {*FLOATS[:4], *FLOAT8, *INTEGERS, *WRAPPING, "b1"}


@pytest.mark.parametrize("operation", CUBINS, ids=by_name)
def test_a_cubin_fits_the_h100_and_cuda_12_and_has_no_unexplained_spills(operation):
    binary = binary_of(operation)
    assert binary.shared_memory <= H100.shared_memory
    assert binary.read()[8] == 7, "CUDA 12 drivers read version 7 of the cubin format"
    stack = int(re.search(r"STACK:(\d+)", tool("cuobjdump", "-res-usage", binary.path))[1])
    assert stack <= next((size for name, size in EXPLAINED_SPILLS.items() if re.fullmatch(name, operation.name)), 0)


@pytest.mark.parametrize("operation", [o for o in CUBINS if o.is_scaled and o.tensor_maps], ids=by_name)
def test_a_narrow_cubin_multiplies_its_own_types_in_groups(operation):
    code, (a, *_), b = (
        tool("nvdisasm", "-c", binary_of(operation).path),
        operation.precision.of("a"),
        operation.precision.b,
    )
    suffix = {"f16": "16.F32", "bf16": "16.F32.BF16", "b1": "256.AND.POPC"}.get(b)
    suffix = suffix or f"32.{'F32.' * (a in FLOAT8)}{a}.{b}".upper()
    products = re.findall(r"\b[A-Z]GMMA\.64x\d+x(\S*)", code)
    assert set(products) == {suffix}
    # Where ptxas cannot keep products in flight, it makes each one end a group. A group of weights may have only two.
    assert (2 if a != b and b.endswith("16") else 4) * len(re.findall(r"GMMA.*gsb0", code)) <= len(products)
    assert "STL" not in min(loops(code), key=len), "the main loop spills"


@pytest.mark.parametrize(
    "operation", [o for o in CUBINS if o.kind == "gemm" and not (o.is_scaled and o.tensor_maps)], ids=by_name
)
def test_a_cubin_multiplies_with_the_intended_instruction(operation):
    code = tool("nvdisasm", "-c", binary_of(operation).path)
    products = set(re.findall(r"\b[A-Z]+MMA\S*", code))
    inputs = operation.split.type if operation.split else operation.precision.of("a")[0]
    suffix = {"bf16": ".F32.BF16", "f32": ".F32.TF32", "s32": ".S8.S8", "s64": ".S8.S8"}.get(inputs, ".F32")
    assert "STL" not in min(loops(code), key=len, default=""), "the main loop spills"
    if operation.kernel.entry in ("dmma", "spread") or (operation.staging and operation.opcode == "tensor_op"):
        assert products == {"DMMA.16x8x8" if operation.precision.accumulator != "f32" else f"HMMA.1688{suffix}"}
    elif operation.schedule == "split-k" and inputs == "f32":
        assert products == {f"HGMMA.64x{operation.tile[1]}x16.F32.BF16", "DMMA.16x8x8"}
        assert 12 * len(re.findall(r"HGMMA.*gsb0", code)) == code.count("HGMMA"), "a step's products are not one group"
    elif operation.tensor_maps:
        is_grouped = operation.schedule in ("grouped", "listed")
        width = operation.tile[1] // (2 if operation.tile[0] > 128 or (is_grouped and operation.tile[0] == 64) else 1)
        assert products == {f"HGMMA.64x{width}x{operation.tile[2] // 4}{suffix}"}
        assert "UTMALDG.3D" + ".MULTICAST" * (operation.schedule != "split-k") in code
        assert "R2UR" not in min(loops(code), key=len) or operation.tile[0] > 64, "the loop has left uniform registers"
        assert ("UTMASTG" in code) == ("d" in operation.tensor_maps)
        # Where ptxas cannot keep products in flight, it makes each one end a group.
        from_registers = inputs == "f32" and operation.layout.a == "column"  # where a step is two groups
        assert (2 if from_registers else 4) * len(re.findall(r"HGMMA.*gsb0", code)) <= code.count("HGMMA")
        steps = re.findall(r"(?s)WARPGROUP\.ARRIVE(?:(?!BRA).)*?DEPBAR\.LE gsb0, 0x1", code)
        assert steps
        assert not any("STL" in step for step in steps)
    elif operation.opcode == "tensor_op":
        assert products
        assert all(
            name.startswith("DMMA") if operation.precision.a == "f64" else name.endswith(suffix) for name in products
        )
    else:
        assert (products, any(name in code for name in (["IMAD"] if inputs in WRAPPING else ["FFMA", "DFMA"]))) == (
            set(),
            True,
        )


@pytest.mark.parametrize("capability", [75, 86, 89, 120])
@pytest.mark.parametrize("operation", PORTABLE, ids=by_name)
def test_the_ptx_assembles_for_other_gpus_with_the_parameters_where_hilt_puts_them(tmp_path, operation, capability):
    binary = binary_of(operation)
    ptx = binary.read().decode()
    assert binary.shared_memory <= 48 * 1024
    assert ("mma.sync" in ptx) == (operation.opcode == "tensor_op")
    assert float(re.search(r"\.version (\S+)", ptx)[1]) <= 8.0, "CUDA 12.0 reads PTX 8.0"
    if Architecture.parse(operation.architectures[0]).runs_on(capability):
        tool("ptxas", f"-arch=sm_{capability}", binary.path, "-o", tmp_path / "kernel.cubin")
        assert Cubin((tmp_path / "kernel.cubin").read_bytes()).places(binary.entry) == ptx_places(ptx, binary.entry)
