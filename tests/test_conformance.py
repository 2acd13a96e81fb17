"""Every operation in the manifest against the reference, and the runner against wrong kernels."""

import numpy as np
import pytest
from msgspec.structs import replace

import hilt
from hilt.profiler.cases import Case
from hilt.profiler.conformance import failures, run_case

OPERATIONS = hilt.operations()


@pytest.mark.gpu
@pytest.mark.parametrize("operation", OPERATIONS, ids=lambda operation: operation.name)
def test_the_kernel_agrees_with_the_reference_on_edge_shapes(device, operation):
    if operation not in device.operations():
        pytest.skip("built for another GPU")
    assert failures(device, operation) == []


@pytest.mark.parametrize(
    "name",
    [
        "hopper_bf16_cr_64x64",
        "hopper_f16_rc_64x128_unaligned",
        "general_f64_16x16_compute_70",
        "dmma_f64_cr_32x64",
        "dmma_c128_rr_32x32",
        "spread_f32_cr_32x32",
        "spread_f32_cc_32x8",
        "spread_c64_rc_32x16",
        "hopper_tf32_ccc_64x128",
        "triple_f32_128x128",
        "halves_f32_128x128",
        "general_bf16_compute_80",
        "pack_32_column_planes",
        "thin_bf16_rr_64x16",
        "thin_f32_cr_64x16",
        "little_f16_4x4",
        "little_f32_16x8",
        "deep_f64_32x32",
        "deep_bf16_4x4",
        "reduce_bf16_narrow_sm_90a",
        "hopper_tf32_rc_64x128",
        "pack_16_any_compute_70",
        "vector_f32_cc_8x2",
        "narrow_s8_s8_64x64",
        "narrow_e4m3_e4m3_64x64_blocks",
        "thin_b1_b1_64x32",
        "thin_e4m3_e5m2_64x32_blocks",
        "weights_4_f16_128x16",
        "grouped_bf16_rr_64x128",
        "grouped_e4m3_e4m3_64x128",
        "listed_f16_cr_128x128",
        "listed_e4m3_e5m2_128x128",
        "mixed_s32_compute_70",
        "mixed_f16_compute_80",
        "convert_compute_70",
        "pack_1_row",
        "cast_compute_70",
        "wrapping_s64_compute_80",
        "reduce_wrapping_s64_sm_90a",
        "widen_4_s8_column",
        "widen_8_bf16_row",
        "reduce_scaled_s32_middle_sm_90a",
    ],
)
def test_the_arguments_packed_for_each_kind_of_kernel_describe_the_product(device, name):
    if device.registry[name] not in device.operations():
        pytest.skip("built for another GPU")
    assert failures(device, device.registry[name]) == []


def drop_the_last_of_k(gemm, a, b, c, out, **keywords):
    gemm(a[..., :-1], b[..., :-1, :], c, out=out, **keywords)


def write_past_the_edge(gemm, a, b, c, out, **keywords):
    gemm(a, b, c, out=out, **keywords)
    np.lib.stride_tricks.as_strided(out, (1, out.shape[1] + 1))[0, -1] = 0


def skip_the_last_row(gemm, a, b, c, out, **keywords):
    gemm(a[:-1], b, c, out=out[:-1], **keywords)


@pytest.mark.parametrize(
    ("fault", "message"),
    [(drop_the_last_of_k, "off by"), (write_past_the_edge, "outside D"), (skip_the_last_row, "off by inf")],
)
def test_the_runner_reports_a_wrong_kernel(monkeypatch, fault, message):
    host = hilt.Handle(device="host")
    operation = replace(host.registry["general_f32_16x16_compute_70"], name="reference_f32")
    case, gemm = Case((9, 7, 5), "f32"), host.gemm
    assert run_case(host, operation, case) is None

    def faulty(a, b, out, c=None, **keywords):
        fault(gemm, a.as_numpy_view(), b.as_numpy_view(), c, out.as_numpy_view(), **keywords)

    monkeypatch.setattr(host, "gemm", faulty)
    assert message in run_case(host, operation, case)
