"""`hilt.torch`: the operator under autograd, autocast and torch.compile, and the layers on it."""

import copy
import gc
import pickle

import pytest

import hilt
from tests.support import DATA, ROOT

torch = pytest.importorskip("torch")
from hilt.torch import Linear, convert, gemm  # noqa: E402

GEMM = torch.ops.hilt.gemm.default
HOST = hilt.Handle("host", manifests=DATA / "activations.yaml")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def new(request):
    torch.manual_seed(0)

    def new(*shape, dtype=torch.float64, grad=True):
        return torch.randn(shape, dtype=dtype, device=request.param, requires_grad=grad)

    new.device, new.handle = request.param, HOST if request.param == "cpu" else None
    return new


def assert_differentiable(function, *tensors):
    assert torch.autograd.gradcheck(function, tensors, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, tensors, fast_mode=True)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((3, 4), (4, 5)),
        ((2, 3, 4), (4, 5)),
        ((3, 4), (2, 4, 5)),
        ((2, 1, 3, 4), (3, 4, 5)),
        ((4,), (2, 4, 5)),
        ((2, 3, 4), (4,)),
        ((4,), (4,)),
        ((4,), (4, 5)),
        ((3, 0), (0, 5)),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_gradients_of_every_shape(new, a, b, dtype):
    shape, alpha = (torch.empty(a) @ torch.empty(b)).shape, 0.5 + 2j * dtype.is_complex if dtype.is_complex else 0.5
    tensors = [new(*x, dtype=dtype) for x in (a, b, shape[-1:], (b[-1] if len(b) > 1 else 1,))]

    def function(a, b, c, bias):
        return gemm(a, b, c, bias=bias, alpha=alpha, beta=3 * alpha, handle=new.handle)

    assert_differentiable(function, *tensors)


def test_gradients_of_transposes_conjugates_and_a_real_factor(new):
    x, y = new(4, 3), new(5, 4, dtype=torch.complex128)
    assert_differentiable(lambda x, y: gemm(x.T, y.mH, alpha=1j, handle=new.handle), x, y)
    assert_differentiable(lambda x, y: (new.handle or hilt.Handle()).gemm(hilt.conj(y), x), x, y)


@pytest.mark.parametrize("activation", [None, "relu", "gelu", "gelu_tanh", "silu", "sigmoid"])
@pytest.mark.parametrize("clamp", [None, (0.2, 1.5), (None, 0.7)])
def test_gradients_of_every_activation(new, activation, clamp):
    def function(a, b, bias):
        return gemm(a, b, bias=bias, activation=activation, clamp=clamp, handle=new.handle)

    assert_differentiable(function, new(3, 4), new(4, 5), new(5))


@pytest.mark.parametrize("name", ["leaky", "everything"])
def test_gradients_of_a_users_own_activation(name):
    torch.manual_seed(0)
    a, b = torch.randn(2, 4, 4, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda a, b: HOST.gemm(a, b, activation=name), (a, b))


def test_a_zero_scalar_hides_nan_from_the_result_and_a_weights_gradient_has_its_layout(new):
    x, weight = new(6, 4), new(5, 4)
    result = gemm(x, weight.T, torch.full_like(x[:, :1], torch.nan), beta=0, handle=new.handle)
    assert result.isfinite().all()
    assert torch.autograd.grad(result.sum(), weight)[0].is_contiguous()


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        (torch.float32, {}),
        (torch.bfloat16, {"activation": "gelu", "out_dtype": torch.float32, "alpha": 2.0}),
        (torch.complex64, {"alpha": 1j}),
        (torch.float32, {"activation": "relu", "high": 1.0}),
    ],
)
def test_opcheck(new, dtype, options):
    a, b, c, bias = (new(*shape, dtype=dtype) for shape in ((2, 3, 8), (5, 8), (3, 5), (5,)))
    torch.library.opcheck(GEMM, (a, b.detach().T.requires_grad_(), 0, c, bias), options)


@pytest.mark.parametrize("dtype", [torch.int8, torch.int64, torch.float8_e4m3fn])
def test_the_fake_kernel_knows_the_other_types(new, dtype):
    a = torch.ones(3, 3, device=new.device).to(dtype)
    torch.library.opcheck(GEMM, (a, a), test_utils="test_faketensor")


def model_on(device):
    torch.manual_seed(0)
    layers = [torch.nn.Linear(16, 33), torch.nn.GELU(), torch.nn.Linear(33, 16, bias=False), torch.nn.Linear(16, 33)]
    layers[3].weight = layers[0].weight
    return torch.nn.Sequential(*layers).to(device)


def results(model, x, is_mixed=False):
    model.zero_grad()
    with torch.autocast(x.device.type, torch.bfloat16, is_mixed):
        y = model(x)
    y.float().square().sum().backward()
    return [y, *(parameter.grad for parameter in model.parameters())]


@pytest.mark.parametrize("is_mixed", [False, True])
@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_converted_model_trains_as_it_did(new, is_mixed, is_compiled):
    stock = model_on(new.device)
    ours = convert(copy.deepcopy(stock))
    torch.compiler.reset()
    ours = torch.compile(ours, fullgraph=True, backend=backend_for(new)) if is_compiled else ours
    for rows in (5, 7):  # the second makes the size symbolic
        x = new(2, rows, 16, dtype=torch.float32, grad=False)
        for found, expected in zip(results(ours, x, is_mixed), results(stock, x, is_mixed), strict=True):
            assert found.dtype == expected.dtype
            assert (found - expected).norm() < expected.norm() * (2e-2 if is_mixed else 1e-6)


def backend_for(new):
    return "inductor" if new.device == "cuda" else "aot_eager"


def test_matmul_and_a_handle_compile_whole(new):
    handle, tensors = new.handle or hilt.Handle(), (new(3, 4, dtype=torch.float32), new(4, 4))

    def function(a, b):
        x = gemm(hilt.matmul(a, b), b, bias=b[0], activation="silu", clamp=(None, 2), out_dtype="f64", handle=handle)
        return hilt.matmul(x, b).sum()

    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True, backend=backend_for(new))
    torch.testing.assert_close(*(torch.autograd.grad(f(*tensors), tensors) for f in (compiled, function)))


def test_convert_keeps_parameters_and_hooks_and_leaves_subclasses():
    model = torch.nn.Sequential(model_on("cpu"), torch.nn.MultiheadAttention(4, 2))
    parameters, state, calls = list(model.parameters()), model.state_dict(), []
    model[0][0].register_forward_hook(lambda *_: calls.append(1))
    assert convert(model, "tf32") is model
    assert [type(x) is Linear for x in (model[0][0], model[0][2], model[1].out_proj)] == [True, True, False]
    assert all(x is y for x, y in zip(parameters, model.parameters(), strict=True))
    assert list(model.state_dict()) == list(state)
    assert (model[0](torch.ones(16)).shape, calls) == ((33,), [1])
    layer = pickle.loads(pickle.dumps(Linear(16, 33, accuracy="fast")))
    layer.load_state_dict(model[0][0].state_dict())
    assert (layer.accuracy, torch.equal(layer.bias, model[0][0].bias)) == ("fast", True)


@pytest.mark.gpu
def test_f32_follows_pytorchs_setting_for_tf32(monkeypatch):
    x = torch.full((256, 256), 1024.5, device="cuda")
    assert hilt.matmul(x, torch.eye(256, device="cuda"))[0, 0] == 1024.5
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    hilt.matmul(x.repeat(8, 8), x.repeat(8, 8))
    assert hilt.default_handle(0).last_operation.accuracy == "tf32"


def test_a_handle_keeps_its_types_under_autocast_and_lives_until_backward(new):
    a, handle = new(4, 4, dtype=torch.float32), hilt.Handle("host" if new.device == "cpu" else 0)
    with torch.autocast(new.device):
        result = handle.gemm(a, a, activation="silu")
    del handle
    gc.collect()
    expected = torch.nn.functional.silu(a @ a)
    torch.testing.assert_close(*((y, torch.autograd.grad(y.sum(), a)) for y in (result, expected)))


def test_matmul_takes_a_handles_options_for_tensors_too_and_beta_needs_c(new):
    a = new(4, 4, dtype=torch.float32).detach()
    torch.testing.assert_close(hilt.matmul(a, a, stream=0), gemm(a, a, handle=new.handle))
    with pytest.raises(hilt.ArgumentError, match="without c"):
        gemm(a, a, beta=2)


def test_what_cannot_be_differentiated_is_refused(new):
    a, handle = new(4, 4, dtype=torch.bfloat16), new.handle or hilt.Handle()
    whole = torch.ones_like(a, dtype=torch.int8)
    for arguments in (
        {"b": a, "alpha": a[0, 0]},
        {"b": whole},
        {"b": whole, "scale_b": 2.0},
        {"b": hilt.Planar(a, a)},
        {"b": a.detach().float().cpu().numpy()},
    ):
        with pytest.raises(hilt.ArgumentError, match="gradient"):
            handle.gemm(a, **arguments)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(hilt.ArgumentError, match="forward-mode"):
        gemm(torch.autograd.forward_ad.make_dual(a.detach(), a.detach()), a.detach())


@pytest.mark.gpu
def test_the_profiler_shows_each_kernel_under_its_operations_name(device):
    a, names = torch.ones(128, 128, device="cuda").half(), ["hopper_f16_rr_64x64_2x1", "general_f16_compute_80"]
    with torch.profiler.profile(acc_events=True) as profile:
        for name in names:
            device.gemm(a, a, operation=name, split_k=1)
        torch.cuda.synchronize()
    assert [event.name for event in profile.events() if event.device_type.name == "CUDA"] == names


@pytest.mark.parametrize(("backend", "size"), [("gloo", 2), pytest.param("nccl", 1, marks=pytest.mark.gpu)])
def test_sharded_products_equal_whole_ones(python, tmp_path, backend, size):
    python(ROOT / "tests" / "sharded.py", backend, size, tmp_path / "meeting", GLOO_SOCKET_IFNAME="lo")
