"""PyTorch's tensors, streams and graphs."""

import pytest

import hilt
from tests.support import assert_same, integers, product

torch = pytest.importorskip("torch")
gpu = pytest.mark.gpu
SLEEP_CYCLES = 50_000_000


def tensor(*shape, dtype=torch.bfloat16, seed=0):
    return torch.from_numpy(integers(*shape, seed=seed)).to("cuda", dtype)


def assert_product(result, a, b, added=0):
    torch.testing.assert_close(result, (a.double() @ b.double() + added).to(result.dtype), rtol=0, atol=0)


def test_host_tensors_are_read_and_written_like_numpy_arrays(handle):
    a = torch.from_numpy(integers(8, 8)).bfloat16()
    result, out = handle.gemm(a, torch._neg_view(a).T), torch.empty(8, 8)
    assert (type(result), result.dtype) == (torch.Tensor, torch.bfloat16)
    assert_same(result.float(), -product(integers(8, 8), integers(8, 8).T))
    assert handle.gemm(a, a, out=out) is out
    assert_product(out, a, a)


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=gpu)])
def test_a_gradient_is_never_dropped(device, place):
    a, weight = torch.ones(8, 8, device=place), torch.nn.Parameter(torch.ones(8, 8, device=place))
    with torch.no_grad():
        for _ in range(3):
            assert device.gemm(a, weight)[0, 0] == 8
    device.gemm(a, weight).sum().backward()
    assert torch.equal(weight.grad, 8 * a)
    for call in (device.plan, lambda *x: device.gemm(*x, out=a.clone()), lambda x, y: device.grouped_gemm([x], [y])):
        with pytest.raises(hilt.ArgumentError, match="gradient"):
            call(a, weight)
    for _ in range(3):
        device.gemm(a, a)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(hilt.ArgumentError, match="gradient"):
        device.gemm(torch.autograd.forward_ad.make_dual(a, a), a)


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=gpu)])
def test_autograd_learns_that_out_has_changed(device, place):
    a, saved = torch.ones(8, 8, device=place), torch.ones(8, 8, device=place)
    for _ in range(3):
        loss = (torch.ones_like(a, requires_grad=True) * saved).sum()
        device.gemm(a, a, out=saved)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_tensors_that_are_not_plain_memory_are_refused(handle):
    a = torch.ones(4, 4)
    for other in (a.to_sparse(), a.to("meta")):
        with pytest.raises(hilt.ArgumentError, match=r"dense|meta"):
            handle.gemm(a, other)


@gpu
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_the_result_is_a_tensor_like_the_first_device_operand(device, dtype):
    a, b = tensor(2, 70, 40, dtype=dtype), tensor(40, 24, dtype=dtype)
    for left in (a, a.cpu()):
        result = device.gemm(left, b)
        assert (type(result), result.dtype, result.device, result.is_contiguous()) == (
            torch.Tensor,
            dtype,
            a.device,
            True,
        )
        assert_product(result, a, b)


@gpu
def test_repeated_calls_notice_every_change(device):
    a, b, out, bias = tensor(128, 128), tensor(128, 128, seed=1), tensor(128, 128), tensor(128)
    shifted = tensor(128 * 128 + 3)[3:].view(128, 128)
    plan = device.plan(a, b, out=out)
    for _ in range(3):
        for left in (a, a, a.clone(), shifted, torch._neg_view(a), a):
            assert_product(plan(left, b, out=out.zero_()), left, b)
        for left in (a, a, a.T, shifted, torch._neg_view(a), a[0].expand(128, 128)):
            assert_product(device.gemm(left, b, out=out.zero_()), left, b)
            assert_product(device.gemm(left, b), left, b)
            assert_product(device.gemm(left, b, bias=bias), left, b, bias)
            assert_product(device.gemm(left, b, a, out=out), left, b, a)
        for left, right in ((a, a), (a, a), (a, b), (b, b)):
            assert_product(device.gemm(left, right, out.zero_(), out=out), left, right)
        assert_product(plan(a, b, out=out, alpha=2), 2 * a, b)
        aliased = a.clone()
        assert_product(plan(aliased, b, out=aliased), a, b)
        a.t_()
        with pytest.raises(hilt.ArgumentError, match="this plan's a"):
            plan(a, b, out=out)
        a.t_()


@gpu
def test_lazy_negation_holds_for_every_operand(device):
    a, c, bias, out = tensor(72, 72), tensor(72, 72, seed=1), tensor(72), tensor(72, 72)
    negated = torch._neg_view
    device.gemm(a, negated(a), negated(c), bias=negated(bias), out=negated(out))
    assert_product(out, a, a, c + bias)


@gpu
def test_a_prepared_weight_is_read_in_stream_order_and_gives_tensors(device):
    x, weight = tensor(2048, 1027, dtype=torch.float32), tensor(2048, 1027, dtype=torch.float32, seed=1)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        torch.cuda._sleep(SLEEP_CYCLES)
        prepared = device.prepare(torch._neg_view(weight.neg_()).T)
    assert_product(device.gemm(x, prepared), x, -weight.T)


@gpu
def test_heads_of_attention_need_no_copy_by_the_caller(device):
    q, k = (tensor(2, 72, 3, 64, seed=seed).permute(0, 2, 1, 3) for seed in range(2))
    assert_product(device.gemm(q, k.mT), q, k.mT)


@gpu
def test_neighbouring_blocks_of_one_matrix_update_in_place(device):
    matrix = tensor(512, 512)
    before = matrix.clone()
    left, top, rest = matrix[128:, :128], matrix[:128, 128:], matrix[128:, 128:]
    assert device.explain(left, top, rest, out=rest).recipes[0].temporary == 0
    device.gemm(left, top, rest, alpha=-1, out=rest)
    assert_product(rest, -before[128:, :128], before[:128, 128:], before[128:, 128:])


@gpu
@pytest.mark.parametrize("k", [256, 1027], ids=["direct", "packed"])
def test_work_follows_the_current_stream_and_never_syncs(device, k):
    a, b, stream = tensor(512, k), tensor(k, 512), torch.cuda.Stream()
    alpha = torch.ones((), device="cuda")
    with torch.cuda.stream(stream):
        for cycles in (0, 0, 10 * SLEEP_CYCLES):  # the first rounds load kernels and fill the allocator's cache
            torch.cuda.synchronize()
            torch.cuda._sleep(cycles)
            result = device.gemm(a.neg_(), b, alpha=alpha)
        assert not stream.query()
        assert_product(result, a, b)


@gpu
@pytest.mark.parametrize("spell", [lambda s: s, lambda s: s.cuda_stream], ids=["object", "int"])
def test_operands_on_another_stream_are_awaited_and_kept_alive(device, spell):
    a, b, stream = tensor(512, 512), tensor(512, 512, seed=1), torch.cuda.Stream()
    device.gemm(a, b)
    torch.cuda._sleep(SLEEP_CYCLES)
    left, right = a * 2, b.clone()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(3 * SLEEP_CYCLES)
    result = device.gemm(left, right, stream=spell(stream))
    del left, right
    for _ in range(2):
        torch.full_like(a, torch.nan)
    stream.synchronize()
    assert_product(result, 2 * a, b)


@gpu
@pytest.mark.parametrize("k", [256, 1027], ids=["direct", "packed"])
@pytest.mark.parametrize("warm", [False, True])
def test_a_graph_replays_on_new_contents(k, warm):
    handle, a, b, graph = hilt.Handle(), tensor(515, k), tensor(k, 520), torch.cuda.CUDAGraph()
    alpha = torch.ones((), device="cuda")
    if warm:
        handle.gemm(a, b, alpha=alpha)
    with torch.cuda.graph(graph):
        result = handle.gemm(a, b, alpha=alpha)
    for seed in (1, 2):
        a.copy_(tensor(515, k, seed=seed))
        alpha.fill_(seed)
        handle.gemm(b.T, b)
        graph.replay()
        assert_product(result, seed * a, b)


@gpu
def test_each_product_of_a_chain_sees_the_one_before(device):
    """Dependent launch lets a kernel start early, and packs run beside each other."""
    for size in (1024, 1027):
        shift = torch.eye(size, dtype=torch.bfloat16, device="cuda").roll(1, 1)
        start = tensor(size, size)
        x, y = start.clone(), torch.empty_like(start)
        torch.cuda._sleep(SLEEP_CYCLES)
        for _ in range(100):
            device.gemm(x, shift, out=y)
            device.gemm(shift, y, out=x)
        assert torch.equal(x, start.roll((-100, 100), (0, 1)))


@gpu
def test_two_streams_do_not_share_workspace(device):
    streams, operands = [torch.cuda.Stream() for _ in range(2)], [tensor(256, 4099, seed=seed) for seed in range(2)]
    results = []
    torch.cuda.synchronize()
    for _ in range(50):
        for stream, a in zip(streams, operands, strict=True):
            with torch.cuda.stream(stream):
                results.append((device.gemm(a, a.T, out_dtype=torch.float32), a))
    torch.cuda.synchronize()
    for result, a in results:
        assert_product(result, a, a.T)


@gpu
def test_hilt_arrays_and_tensors_share_memory_in_stream_order(device):
    a, stream = tensor(256, 256), torch.cuda.Stream()
    x = device.to_device(integers(256, 256, dtype="bf16"))
    device.gemm(x, x)
    with torch.cuda.stream(stream):
        torch.cuda._sleep(SLEEP_CYCLES)
    result = device.gemm(x, x.T, stream=stream)
    shared = torch.from_dlpack(result)
    assert shared.data_ptr() == result.ptr
    del result
    assert_product(shared, a, a.T)


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=gpu)])
@pytest.mark.parametrize("dtype", ["c64", "c128"])
def test_a_lazy_conjugate_is_as_the_resolved_one(device, place, dtype):
    x = torch.from_numpy(integers(200, 200, dtype=dtype)).to(place)
    for _ in range(2):  # the second time, shortcuts exist for the other forms
        for b in (x.mT, x.mH, torch._neg_view(x.mH)):
            assert torch.equal(torch.as_tensor(device.gemm(x, b)), x @ b.resolve_conj())
        assert torch.equal(torch.as_tensor(device.gemm(x, hilt.conj(x.mH))), x @ x.mT)
        planes = device.gemm(x, hilt.Planar(x.conj().real, x.conj().imag))
        assert torch.equal(torch.complex(*map(torch.as_tensor, planes)), x @ x.conj())


@gpu
def test_a_lazily_conjugated_out_reads_back_as_the_product(device):
    x = torch.from_numpy(integers(200, 200, dtype="c64")).cuda()
    out = x.clone().conj()
    device.gemm(x, x, out, out=out)
    assert torch.equal(out, x @ x + x.conj())


@gpu
def test_planar_tensors_can_be_captured_and_autograd_learns_of_both_planes(device):
    a, out = (hilt.Planar(tensor(256, 256, seed=1), tensor(256, 256, seed=2)) for _ in range(2))
    graph, versions = torch.cuda.CUDAGraph(), [plane._version for plane in out]
    with torch.cuda.graph(graph):
        device.gemm(a, a, out=out)
    a.im.neg_()
    graph.replay()
    assert_product(out.re, a.re, a.re, -a.im.double() @ a.im.double())
    assert_product(out.im, a.re, a.im, a.im.double() @ a.re.double())
    assert all(plane._version > before for plane, before in zip(out, versions, strict=True))


@pytest.mark.gpu
def test_narrow_tensors_are_packed_quantised_and_multiplied_where_they_lie(device):
    x, whole = torch.randn(5, 256, device="cuda").bfloat16(), torch.randint(-8, 8, (256, 40), device="cuda")
    packed = hilt.pack(whole, "s4", axis=0)
    assert torch.equal(hilt.unpack(packed), whole.to(torch.int8))
    assert torch.equal(device.gemm(packed.T, packed), (whole.double().T @ whole.double()).int())
    assert device.gemm(packed.T, packed, out_dtype="u4").data.dtype == torch.uint8
    made = hilt.quantize(whole.bfloat16() / 8, "s8")
    torch.testing.assert_close(device.gemm(x, **made._asdict()), x @ (whole.bfloat16() / 8), rtol=0.02, atol=0.2)
    small = x.to(torch.float8_e4m3fn)
    d = device.gemm(small, small.T, scale_a=torch.tensor(0.5, device="cuda"))
    torch.testing.assert_close(d.double(), small.double() @ small.double().T / 2, rtol=0.01, atol=0.02)


@pytest.mark.gpu
def test_a_graph_follows_new_offsets_and_keeps_a_lists_table(device):
    a, b = (torch.randint(-3, 4, shape, device="cuda").half() for shape in ((200, 64), (2, 64, 48)))
    offsets, graph = torch.tensor([50, 200], device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        grouped, listed = device.grouped_gemm(a, b, offsets), device.grouped_gemm([a[:130], a[130:]], list(b))
    device.grouped_gemm([a, a], list(b))
    offsets[0] = 130
    a.neg_()
    graph.replay()
    expected = torch.cat([a[:130] @ b[0], a[130:] @ b[1]])
    assert torch.equal(grouped, expected)
    assert torch.equal(torch.cat(listed), expected)


def test_the_guard_of_the_shortcut_tells_every_other_form_apart():
    """It is private to PyTorch, and a form that slipped past it would run another's plan."""
    from hilt.handles.adapters.pytorch import ADAPTER

    a, b = torch.ones(2, 4, 4, dtype=torch.complex64)
    match = ADAPTER.matcher((a, b, None, None, None), 1, 0)
    assert match(b, a, None, None, None) == (b.data_ptr(), a.data_ptr(), 0, 0, 0, 1, 0)
    others = [a.T, a[:3], a[None], a.conj(), torch._neg_view(a), a.cdouble(), a.to("meta"), a.to_sparse(), a.numpy()]
    for other in (*others, a.clone().requires_grad_()):
        assert (match(other, b, None, None, None), match(b, other, None, None, None)) == (None, None)
