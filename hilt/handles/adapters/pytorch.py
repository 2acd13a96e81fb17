"""PyTorch's tensors."""

import functools
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

import torch
from torch.autograd import forward_ad

from hilt.errors import ArgumentError, OutOfMemoryError
from hilt.handles.adapters.base import Allocate, Description, DeviceAdapter
from hilt.library.reference import numpy_type
from hilt.manifest.vocabulary import TYPES, TypeName, type_name

if TYPE_CHECKING:
    from hilt.library.driver import Context

_grad_enabled = torch.is_grad_enabled


class TorchAdapter(DeviceAdapter):
    # The public torch.cuda.current_stream costs more than a launch. A CPU build has neither.
    current_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)

    @staticmethod
    def probe(array: Any) -> tuple[int, Hashable]:
        if (array.requires_grad and _grad_enabled()) or (forward_ad._current_level >= 0 and _has_tangent(array)):
            raise ArgumentError(
                "a tensor needs a gradient, which hilt does not compute: detach it, or call under torch.no_grad()"
            )
        try:
            return array.data_ptr(), (array.shape, array.stride(), array.dtype, array.device, array.is_neg())
        except RuntimeError as error:
            raise ArgumentError(f"a tensor is not a dense, strided array: {error}") from None

    def describe(self, form: Any, role: str) -> Description:
        shape, strides, dtype, device, negate = form
        if device.type not in ("cpu", "cuda"):
            raise ArgumentError(f"{role} is on the device {device}, and hilt reads only CPU and CUDA tensors")
        name = type_name(dtype, role)
        in_bytes = tuple(stride * TYPES[name].size for stride in strides)
        on_host = device.type == "cpu"
        # NumPy has no lazy negation, so such a host tensor can only be read, from a copy.
        return Description(name, tuple(shape), in_bytes, None if on_host else device.index, negate, negate and on_host)

    def adopt(self, array: Any) -> Any:
        if array.is_cuda:
            return array
        array = array.detach().resolve_neg()
        if array.dtype == torch.bfloat16:
            return array.view(torch.int16).numpy().view(numpy_type("bf16"))
        return array.numpy()

    # Autograd must learn that a tensor which it saved has changed.
    wrote = staticmethod(torch.autograd.graph.increment_version)  # type: ignore[assignment]

    def allocator(self, shape: tuple[int, ...], dtype: TypeName, context: "Context") -> Allocate:
        like = torch.empty(0, dtype=getattr(torch, TYPES[dtype].long_name), device=torch.device("cuda", context.index))
        new_empty = like.new_empty

        def allocate(_: int) -> tuple[Any, int]:
            try:
                array = new_empty(shape)
            except torch.OutOfMemoryError as error:
                raise OutOfMemoryError(str(error)) from None
            return array, array.data_ptr()

        return allocate

    def take_workspace(self, size: int, stream: int, context: "Context") -> tuple[int, Callable[[], object]]:
        if stream != self.stream_of(None, context.index):
            from hilt.library.driver import is_capturing

            if is_capturing(stream):  # PyTorch's allocator knows only of the captures that PyTorch began
                return super().take_workspace(size, stream, context)
        try:
            pointer = torch._C._cuda_cudaCachingAllocator_raw_alloc(size, stream)
        except torch.OutOfMemoryError as error:
            raise OutOfMemoryError(str(error)) from None
        return pointer, functools.partial(torch._C._cuda_cudaCachingAllocator_raw_delete, pointer)


def _has_tangent(array: Any) -> bool:
    return forward_ad.unpack_dual(array).tangent is not None


ADAPTER = TorchAdapter()
