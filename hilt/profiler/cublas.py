"""cuBLAS through PyTorch, as the peer that is timed beside hilt. Importing this imports PyTorch."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from hilt.manifest.vocabulary import FLOAT8, FLOATS
from hilt.profiler.workload import Workload


def set_accuracy(accuracy: str) -> None:
    torch.backends.cuda.matmul.allow_tf32 = accuracy == "tf32"
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False


def multiply(a: Any, b: Any, out: Any, activation: str | None = None, **others: Any) -> None:
    """PyTorch's fastest call for the work. `others` are `gemm`'s `c`, `bias` and scales."""
    added = others.get("bias", others.get("c"))
    if "scale_a" in others:
        torch._scaled_mm(a, b, others["scale_a"], others["scale_b"], out_dtype=out.dtype, out=out)
    elif a.dtype == torch.int8:
        torch._int_mm(a, b, out=out)
    elif added is None:
        torch.matmul(a, b, out=out)
    elif activation is None:
        torch.addmm(added, a, b, out=out)
    else:
        torch._addmm_activation(added, a, b, use_gelu=activation == "gelu_tanh", out=out)


def captured(call: Callable[[Any], object], operands: Sequence[Any]) -> Callable[[], object]:
    """What replays a call on each, on PyTorch's current stream."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for x in operands:
            call(x)
    replay: Callable[[], object] = graph.replay
    return replay


@contextlib.contextmanager
def stream_on(device: int) -> Iterator[int]:
    with torch.cuda.device(device), torch.cuda.stream(stream := torch.cuda.Stream()):
        yield stream.cuda_stream


def replay_of(workload: Workload, sets: Sequence[dict[str, Any]], laps: int) -> Callable[[], object] | None:
    """On hilt's arrays. None if no one call of PyTorch's does the same work."""
    is_float, is_fused = workload.dtype in FLOATS, workload.activation in (None, "relu", "gelu_tanh") and workload.bias
    if workload.b_dtype or not (is_float or workload.dtype in ("s8", *FLOAT8)):
        return None
    if (workload.bias or workload.activation) and not (is_float and is_fused):
        return None
    set_accuracy(workload.accuracy)
    scales = dict.fromkeys(("scale_a", "scale_b"), torch.ones((), device="cuda")) if workload.dtype in FLOAT8 else {}
    tensors = [{role: torch.from_dlpack(x) for role, x in arrays.items()} for arrays in sets]
    if workload.batch == 1:
        tensors = [{role: x[0] if x.ndim == 3 else x for role, x in arrays.items()} for arrays in tensors]

    def call(arrays: dict[str, Any]) -> None:
        multiply(**arrays, **scales, activation=workload.activation)

    try:
        call(tensors[0])
    except RuntimeError, ValueError:  # how it refuses a type, a shape or a layout
        return None
    return captured(call, tensors * laps)
