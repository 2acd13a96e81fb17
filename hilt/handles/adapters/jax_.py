"""JAX's arrays, through DLPack.

JAX frees a buffer as soon as the work that reads it is queued, and counts on its own stream to order the next use. So a
result lies in memory from JAX's allocator, and is then imported as a new array, which makes JAX wait for the product.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from msgspec.structs import replace

from hilt.errors import ArgumentError, OutOfMemoryError
from hilt.handles.adapters.base import Description
from hilt.handles.adapters.foreign import ForeignAdapter
from hilt.handles.array import Array
from hilt.handles.memory import dense_strides
from hilt.manifest.vocabulary import TYPES, TypeName


class JaxAdapter(ForeignAdapter):
    def imported(self, array: Any) -> Array:
        if isinstance(array, jax.core.Tracer):
            raise ArgumentError(
                "hilt runs at once, so it cannot take the traced arrays of jax.jit, jax.grad or jax.vmap: call it"
                " outside them, or use jax.numpy.matmul inside"
            )
        if array.is_deleted():
            raise ArgumentError("a JAX array has been deleted or donated")
        found = super().imported(array)
        # JAX promises that its arrays never change, but its capsules do not say so.
        return Array(found.ptr, replace(found.description, read_only=True), found.memory)

    def result_memory(self, shape: tuple[int, ...], dtype: TypeName, device: int | None) -> Array:
        home = next(found for found in jax.local_devices(backend="gpu") if found.local_hardware_id == device)
        size = TYPES[dtype].size
        try:
            with jax.ensure_compile_time_eval():  # under jax.jit, a product of constants is one too
                block = super().imported(jnp.empty(math.prod(shape) * size + 16, jnp.uint8, device=home))
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            raise OutOfMemoryError(str(error)) from None
        return Array(block.ptr, Description(dtype, shape, dense_strides(shape, size), device), block.memory)

    def native(self, result: Any) -> Any:
        with jax.ensure_compile_time_eval():
            if isinstance(result, np.ndarray):
                return jax.device_put(result, jax.local_devices(backend="cpu")[0])
            return jnp.from_dlpack(result)


ADAPTER = JaxAdapter()
