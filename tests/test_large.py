"""Sizes past 32 bits and past CUDA's grids, and long runs of tiles."""

import pytest

import hilt
from hilt.library import driver
from tests.support import assert_same, integers, product

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def _room():
    if torch.cuda.mem_get_info()[0] < 30 * 2**30:
        pytest.skip("needs 30 GiB of free device memory")
    yield
    torch.cuda.empty_cache()


def ones(*shape, dtype=torch.float16):
    return torch.ones(shape, dtype=dtype, device="cuda")


def small_integers(*shape, dtype=torch.bfloat16):
    generator = torch.Generator("cuda").manual_seed(sum(shape))
    return torch.randint(-3, 4, shape, generator=generator, dtype=torch.int8, device="cuda").to(dtype)


def test_offsets_past_32_bits(device):
    assert (device.gemm(ones(35783, 65133, dtype=torch.float32), ones(65133, 1, dtype=torch.float32)) == 65133).all()


def test_a_batch_stride_past_32_bits(device):
    assert (device.gemm(ones(2, 2**30 + 1, 2), ones(2, 2, 1)) == 2).all()


def test_more_batches_than_a_grid_has_rows(device):
    a, b = small_integers(70000, 16, 8, dtype=torch.float32), small_integers(70000, 8, 16, dtype=torch.float32)
    assert torch.equal(device.gemm(a, b).double(), a.double() @ b.double())


@pytest.mark.parametrize("n", [70000, 70001])
def test_a_d_of_more_than_2_to_the_32_elements(device, n):
    a, b = small_integers(66000, 16), small_integers(16, n)
    result = device.gemm(a, b)
    for rows in (slice(0, 300), slice(30500, 31000), slice(-300, None)):
        assert torch.equal(result[rows].double(), a[rows].double() @ b.double())


def test_an_unaligned_operand_larger_than_the_workspace_goes_in_panels(device):
    a, b = small_integers(40001, 60001), small_integers(60001, 256)
    recipe = device.explain(a, b, out_dtype="f32").recipes[0]
    assert recipe.workspace <= 2**31
    result = device.gemm(a, b, out_dtype="f32")
    assert torch.equal(result[::97].double(), a[::97].double() @ b.double())


@pytest.mark.parametrize("operation", hilt.operations(layout="rc", name="hopper_bf16*"), ids=lambda o: o.name)
@pytest.mark.parametrize("k", [64, 192, 1000])
def test_every_tile_of_many_waves_is_right_in_each_kind_of_epilogue(device, operation, k):
    if operation not in device.operations():
        pytest.skip("built for another GPU")
    a, b, c, bias = small_integers(4200, k), small_integers(5000, k).T, small_integers(4200, 5000), small_integers(5000)
    exact = a.double() @ b.double() + bias
    for keywords, expected in [({}, exact), ({"activation": "relu"}, exact.relu()), ({"c": c}, exact + c)]:
        assert torch.equal(device.gemm(a, b, bias=bias, operation=operation, **keywords), expected.bfloat16())


def test_the_same_call_gives_the_same_bits(device):
    a, b = torch.randn(16, 65536, device="cuda").bfloat16(), torch.randn(65536, 16, device="cuda").bfloat16()
    first = device.gemm(a, b)
    assert all(torch.equal(device.gemm(a, b), first) for _ in range(100))


@pytest.mark.gpu
def test_a_device_that_is_really_almost_full(device):
    a = integers(8192, 8192)
    with (context := driver.context(0)):
        context.synchronize()
        ballast = device.empty(max(context.free_bytes() - 2**29, 0) // 4, "f32")
    result = device.gemm(a, a.T)
    del ballast
    assert_same(result[::511], product(a[::511], a.T))
