"""The claims of docs/numbers.md about f32 and c64, on each kind of operation."""

import pytest

import hilt

torch = pytest.importorskip("torch")
accuracy = pytest.importorskip("benchmarks.accuracy")
pytestmark = pytest.mark.gpu

SPLIT, WIDENED, THIN = "triple_f32_128x128_2x1", "dmma_f32_rr_128x128", "thin_f32_rr_64x32"
HALVES = {"operation": "halves_f32_128x128_2x1", "accuracy": "fast"}
each = pytest.mark.parametrize("operation", [SPLIT, WIDENED, THIN])
splits = pytest.mark.parametrize("options", [{"operation": SPLIT}, HALVES], ids=["full", "fast"])


@pytest.fixture(autouse=True)
def _on_hopper(device):
    if not device.operations(name=SPLIT):
        pytest.skip("needs Hopper")
    torch.manual_seed(0)


def exact(a, b):
    return (a.double() @ b.double()).float()


@pytest.mark.parametrize("is_complex", [False, True], ids=["f32", "c64"])
@pytest.mark.parametrize("kind", accuracy.INPUTS)
def test_the_default_is_as_accurate_as_cublas_and_fast_is_within_22_bits_of_that(device, kind, is_complex):
    for k in accuracy.DEPTHS[:-1]:  # the last takes 30 GB
        largest = {name: x[1] for name, x in accuracy.errors(device, *accuracy.drawn(kind, k, is_complex)).items()}
        bound = max(1.25 * largest["cuBLAS"], 2.0**-22)
        assert largest["full"] <= bound, k
        assert largest["fast"] <= bound + 3 * 2.0**-22, k


@pytest.mark.parametrize("kind", accuracy.INPUTS)
@pytest.mark.parametrize("operation", hilt.operations(name="thin_f32*"), ids=lambda operation: operation.name)
def test_the_thin_kernel_is_within_2_to_the_minus_22_at_any_depth(device, kind, operation):
    for k in (1, 40, 1000, 20_000):
        a, b = accuracy.INPUTS[kind](200, k)
        error = device.gemm(a, b, operation=operation) - a.double() @ b.double()
        assert (error.abs() <= (a.abs().double() @ b.abs().double()) * 2.0**-22 + 2.0**-145).all(), k


@pytest.mark.parametrize("operation", hilt.operations(name="thin_f32*"), ids=lambda operation: operation.name)
def test_inf_nan_and_tiny_values_in_some_steps_of_the_thin_kernel_spoil_only_their_own_lines(device, operation):
    a, b = (
        torch.randint(1, 4, (4000, 3000), device="cuda").float(),
        torch.randint(1, 4, (3000, 70), device="cuda").float(),
    )
    a[7, 100], a[70, 2999], b[1500, 69], b[5, 3] = torch.inf, torch.nan, -torch.inf, 2.0**-140
    a[::3, ::97] = 2.0**-100
    torch.testing.assert_close(device.gemm(a, b, operation=operation), exact(a, b), rtol=0, atol=0, equal_nan=True)


@each
@pytest.mark.parametrize(
    "exponents", [(0, 154), (78, 176), (0, 255)], ids=["that triple holds", "that thin holds", "all"]
)
def test_the_identity_keeps_every_finite_value(device, operation, exponents):
    a, identity = any_finite(exponents), torch.eye(512, device="cuda")
    assert torch.equal(device.gemm(a, identity, operation=operation), a)
    assert torch.equal(device.gemm(identity, a, operation=operation), a)


@each
@pytest.mark.parametrize(
    ("k", "a_limit", "b_limit"), [(2, 2047, 2047), (8, 2**18, 3), (1000, 1000, 8), (2**16, 11, 11)]
)
def test_integers_are_exact_while_the_sum_of_sizes_is_under_2_to_the_23(device, operation, k, a_limit, b_limit):
    a, b = (torch.randint(-limit, limit + 1, (256, k), device="cuda").float() for limit in (a_limit, b_limit))
    assert (a.abs().double() @ b.abs().double().T).max() < 2**23
    assert torch.equal(device.gemm(a, b.T, operation=operation), exact(a, b.T))


def any_finite(exponents):
    bits = torch.randint(exponents[0] << 23, exponents[1] << 23, (512, 512), dtype=torch.int32, device="cuda")
    return bits.view(torch.float32) * torch.randn(512, 512, device="cuda").sign()


@pytest.mark.parametrize("operation", [SPLIT, THIN, "dmma_c64_rr_128x64"])
@pytest.mark.parametrize(
    "exponents", [(0, 154), (78, 176), (0, 255)], ids=["that triple holds", "that thin holds", "all"]
)
def test_the_identity_keeps_every_finite_complex_value(device, operation, exponents):
    a, identity = torch.complex(any_finite(exponents), any_finite(exponents)), torch.eye(512, device="cuda").cfloat()
    assert torch.equal(device.gemm(a, identity, operation=operation), a)
    assert torch.equal(device.gemm(identity, a, operation=operation), a)


@pytest.mark.parametrize("exponents", [(110, 130), (20, 40), (100, 135), (220, 240), (0, 255)])
def test_fast_keeps_22_bits_of_every_finite_value(device, exponents):
    a, identity = any_finite(exponents), torch.eye(512, device="cuda")
    for operands in ((a, identity), (identity, a)):
        assert ((device.gemm(*operands, **HALVES).double() - a).abs() <= a.double().abs() * 2.0**-22).all()


def test_fast_is_never_the_default_and_rounds_rows_of_any_scale_alike(device):
    a, b = torch.rand(2048, 2048, device="cuda") + 1, torch.rand(2048, 2048, device="cuda") + 1
    scales = 2.0 ** torch.randint(-45, 46, (2048, 1), device="cuda")
    assert torch.equal(device.gemm(a * scales, b, accuracy="fast"), device.gemm(a, b, accuracy="fast") * scales)
    assert device.last_operation.accuracy == "fast"
    device.gemm(a, b)
    assert device.last_operation.accuracy == "full"


@pytest.mark.parametrize("accuracy", ["full", "fast"])
def test_inf_and_nan_spoil_only_their_own_rows(device, accuracy):
    a, b, expected = (torch.full((4096, 4096), value, device="cuda") for value in (1.0, 1.0, 4096.0))
    a[7, 100], a[3000, 5], expected[7], expected[3000] = torch.inf, torch.nan, torch.inf, torch.nan
    torch.testing.assert_close(device.gemm(a, b, accuracy=accuracy), expected, rtol=0, atol=0, equal_nan=True)
    assert device.last_operation.split


@splits
def test_a_flagged_row_leaves_the_bits_of_the_others_alone(device, options):
    a, b, c = (torch.randn(600, 600, device="cuda") for _ in range(3))
    before = device.gemm(a, b, c, **options)
    a[300, 1] = 1e30
    device.gemm(a, b, c, out=c, **options)
    assert (before != c).any(dim=1).nonzero().flatten().tolist() == [300]


@splits
def test_the_guard_is_decided_anew_in_each_replay_of_a_graph(device, options):
    a, b = (torch.randint(-3, 4, (520, 520), device="cuda").float() for _ in range(2))
    given, graph = a.clone(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = device.gemm(given, b, **options)
    for scale in (1, 2.0**-145, 1, 2.0**110):
        given[::7] = a[::7] * scale
        graph.replay()
        assert torch.equal(result, exact(given, b))


@pytest.mark.parametrize("accuracy", ["full", "fast"])
def test_a_split_of_any_size_stays_under_the_workspace_limit(device, accuracy):
    if torch.cuda.mem_get_info()[0] < 30 * 2**30:
        pytest.skip("needs 30 GiB of free device memory")
    a = torch.randint(-3, 4, (32768, 32768), dtype=torch.int8, device="cuda").float()
    out = torch.empty_like(a)
    torch.cuda.reset_peak_memory_stats()
    device.gemm(a, a, out=out, accuracy=accuracy)
    assert device.last_operation.split
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() <= 2**31
    assert torch.equal(out[::1021, ::13], exact(a[::1021], a[:, ::13]))
    del a, out
    torch.cuda.empty_cache()


@pytest.mark.parametrize("turned", [False, True])
def test_tf32_rounds_its_inputs_to_nearest_and_is_never_the_default(device, turned):
    a, identity = torch.randn(2048, 2048, device="cuda"), torch.eye(2048, device="cuda")
    a = a.T if turned else a
    for operands in ((a, identity), (identity, a)):
        rounded = device.gemm(*operands, accuracy="tf32")
        assert device.last_operation.accuracy == "tf32"
        assert not (rounded.view(torch.int32) & 0x1FFF).any()
        half_a_unit = torch.ldexp(torch.ones_like(a), torch.frexp(a).exponent - 12)
        assert ((rounded - a).abs() <= half_a_unit).all()
        assert torch.equal(device.gemm(*operands), a)
    with pytest.raises(hilt.ArgumentError, match="its accuracy is tf32"):
        device.gemm(a, a, operation="hopper_tf32_rc_128x128")


@pytest.mark.parametrize("scales", [(-70, -70), (-145, 20), (-100, -40), (-30, -110)])
def test_tiny_values_need_no_redo_to_be_right(device, scales):
    a, b = (torch.randn(512, 512, device="cuda").double().mul(2.0**x).float() for x in scales)
    error = device.gemm(a, b, operation=SPLIT, split_k=1) - a.double() @ b.double()
    assert (error.abs() <= (a.abs().double() @ b.abs().double()) * 2.0**-22 + 2.0**-150).all()
