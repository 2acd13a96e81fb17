"""PyTorch's tensors."""

import functools
import operator
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from hilt.errors import ArgumentError, OutOfMemoryError
from hilt.handles.adapters.base import Allocate, Description, DeviceAdapter, Match, NeedsOperatorError
from hilt.handles.memory import dense_strides
from hilt.library.reference import numpy_type
from hilt.manifest.vocabulary import FLOAT8, TYPES, TypeName, array_type
lazy from hilt.library.driver import Context, is_capturing

_grad_enabled = torch.is_grad_enabled
_NO_DISPATCH = torch.Tensor.__torch_dispatch__


class TorchAdapter(DeviceAdapter):
    # The public torch.cuda.current_stream costs more than a launch. A CPU build has neither.
    current_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)

    @staticmethod
    def probe(array: Any) -> tuple[int, Hashable]:
        if (array.requires_grad and _grad_enabled()) or (forward_ad._current_level >= 0 and _has_tangent(array)):
            raise NeedsOperatorError(
                "a tensor needs a gradient, which only gemm and matmul compute, with no out: detach it"
            )
        if type(array).__torch_dispatch__ is not _NO_DISPATCH:
            raise NeedsOperatorError(f"a {type(array).__name__} has no memory of its own: use gemm or matmul")
        try:
            form = (array.shape, array.stride(), array.dtype, array.device, array.is_neg(), array.is_conj())
            return array.data_ptr(), form
        except RuntimeError as error:
            raise ArgumentError(f"a tensor is not a dense, strided array: {error}") from None

    def describe(self, form: Any, role: str) -> Description:
        shape, strides, dtype, device, negate, conjugate = form
        if device.type not in ("cpu", "cuda"):
            raise ArgumentError(f"{role} is on the device {device}, and hilt reads only CPU and CUDA tensors")
        name = array_type(dtype, role)
        in_bytes = tuple(stride * TYPES[name].size for stride in strides)
        on_host = device.type == "cpu"
        # NumPy has no lazy flags, so a host tensor with one can only be read, from a copy.
        read_only, place = on_host and (negate or conjugate), None if on_host else device.index
        return Description(name, tuple(shape), in_bytes, place, negate, read_only, conjugate=conjugate)

    def adopt(self, array: Any) -> Any:
        if array.is_cuda:
            return array
        array = array.detach().resolve_neg().resolve_conj()
        if (name := array_type(array.dtype)) in ("bf16", *FLOAT8):
            return array.view(torch.int16 if name == "bf16" else torch.int8).numpy().view(numpy_type(name))
        return array.numpy()

    def native(self, result: Any, sources: Iterable[Any] = ()) -> Any:
        if not isinstance(result, np.ndarray):
            return result
        if array_type(result.dtype.name) in ("bf16", *FLOAT8):
            return torch.from_numpy(result.view(f"i{result.itemsize}")).view(getattr(torch, result.dtype.name))
        return torch.from_numpy(result)

    # Autograd must learn that a tensor which it saved has changed.
    wrote = staticmethod(torch._C._increment_version)

    def matcher(self, arrays: tuple[Any, ...], alpha: float, beta: float) -> Match | None:
        """torch.compile's guard: one call that compares class, type, device, shape, strides and every lazy flag."""
        # It refuses a tensor that comes twice, so it gets each once, and the repeats are compared here.
        first: dict[int, int] = {}
        for place, array in enumerate(arrays):
            if array is not None:
                first.setdefault(id(array), place)
        repeats = [(place, first[id(x)]) for place, x in enumerate(arrays) if first.get(id(x), place) != place]
        given = [arrays[place] for place in first.values()]
        guards = torch._C._dynamo.guards.TensorGuards(*given, dynamic_dims_sizes=None, dynamic_dims_strides=None)
        same, has_parameters = guards.check, any(array.requires_grad for array in given)
        distinct = operator.itemgetter(*first.values()) if len(given) > 1 else operator.itemgetter(slice(1))
        no_out, no_c, no_bias = (array is None for array in arrays[2:])

        def match_any(a: Any, b: Any, out: Any, c: Any, bias: Any) -> tuple[Any, ...] | None:
            arrays = (a, b, out, c, bias)
            if (
                ((out is None) is no_out and (c is None) is no_c and (bias is None) is no_bias)
                and same(*distinct(arrays))
                and not (repeats and any(arrays[place] is not arrays[earlier] for place, earlier in repeats))
                and not (forward_ad._current_level >= 0 or (has_parameters and _grad_enabled()))
            ):
                at_out, at_c = 0 if no_out else out.data_ptr(), 0 if no_c else c.data_ptr()
                return a.data_ptr(), b.data_ptr(), at_out, at_c, 0 if no_bias else bias.data_ptr(), alpha, beta
            return None

        def match_plain(a: Any, b: Any, out: Any, c: Any, bias: Any) -> tuple[Any, ...] | None:
            if (c is None and bias is None and forward_ad._current_level < 0) and (
                out is None and same(a, b) if no_out else same(a, b, out)
            ):
                return a.data_ptr(), b.data_ptr(), 0 if no_out else out.data_ptr(), 0, 0, alpha, beta
            return None

        return match_plain if no_c and no_bias and not (has_parameters or repeats) else match_any

    def allocator(self, shape: tuple[int, ...], dtype: TypeName, context: Context) -> Allocate:
        element, strides = getattr(torch, TYPES[dtype].long_name), dense_strides(shape, 1)
        # What torch.compile's programs allocate with, in a third of torch.empty's time.
        empty = functools.partial(torch._C._dynamo.guards._empty_strided_cuda, shape, strides, element)
        return _on_device(context, empty, torch.Tensor.data_ptr)

    def take_workspace(self, size: int, stream: int, context: Context) -> tuple[int, Callable[[], object]]:
        # PyTorch's allocator knows only of the captures that PyTorch began.
        if stream != self.stream_of(None, context.index) and is_capturing(stream):
            return super().take_workspace(size, stream, context)
        allocate = functools.partial(torch._C._cuda_cudaCachingAllocator_raw_alloc, size, stream)
        _, pointer = _on_device(context, allocate, int)(stream)
        return pointer, functools.partial(torch._C._cuda_cudaCachingAllocator_raw_delete, pointer)


def _on_device(context: Context, allocate: Callable[[], Any], address_of: Callable[[Any], int]) -> Allocate:
    current_device, index = torch._C._cuda_getDevice, context.index

    def call(_: int) -> tuple[Any, int]:
        try:
            if current_device() == index:
                made = allocate()
            else:  # PyTorch may remember another device than the current context's
                with context, torch.cuda.device(index):
                    made = allocate()
        except torch.OutOfMemoryError as error:
            raise OutOfMemoryError(str(error)) from None
        return made, address_of(made)

    return call


def _has_tangent(array: Any) -> bool:
    return forward_ad.unpack_dual(array).tangent is not None


ADAPTER = TorchAdapter()
