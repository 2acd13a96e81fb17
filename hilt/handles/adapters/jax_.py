"""JAX's arrays, through DLPack.

JAX frees or overwrites a buffer once the work that reads it is queued, and counts on its own stream for the order. So a
result lies in an array that JAX made, and then passes through a computation that waits for the product. All of JAX's
later work comes after that.
"""

import functools
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from msgspec.structs import replace

from hilt.errors import ArgumentError, OutOfMemoryError
from hilt.handles.adapters.base import Description
from hilt.handles.adapters.foreign import ForeignAdapter
from hilt.handles.array import Array, Memory, empty_on
from hilt.handles.memory import dense_strides
from hilt.library.reference import numpy_type
from hilt.manifest.vocabulary import TYPES, TypeName, array_type
lazy from hilt.library.driver import LEGACY_STREAM, context

_after = jax.jit(lambda *both: jax.lax.optimization_barrier(both)[0], donate_argnums=0, keep_unused=True)


class _Loan(NamedTuple):
    capsule: object  # while which lives, JAX refuses to donate the array


class JaxAdapter(ForeignAdapter):
    def probe(self, array: Any) -> tuple[int, Hashable]:
        if isinstance(array, jax.core.Tracer):
            raise ArgumentError(
                "hilt runs at once, so it cannot take the traced arrays of jax.jit, jax.grad or jax.vmap: call it"
                " outside them, or use jax.numpy.matmul inside"
            )
        if array.is_deleted():
            raise ArgumentError("a JAX array has been deleted or donated")
        return 0, (array.shape, array.dtype, array.sharding)

    def describe(self, form: Any, role: str) -> Description:
        """JAX promises that its arrays never change. The true strides come with `imported`."""
        shape, dtype, sharding = form
        (home, *others), name = sharding.device_set, array_type(dtype.name, role)
        if others:
            raise ArgumentError(f"{role} lies on {len(others) + 1} devices: pass one of its addressable shards")
        device = None if home.platform == "cpu" else home.local_hardware_id
        return Description(name, shape, dense_strides(shape, TYPES[name].size), device, read_only=True)

    def imported(self, array: Any) -> Array:
        found = super().imported(array)
        found.memory.owner = _Loan(found.memory.owner)
        return Array(found.ptr, replace(found.description, read_only=True), found.memory)

    def result_memory(self, shape: tuple[int, ...], dtype: TypeName, device: int | None) -> Array:
        try:
            with jax.ensure_compile_time_eval():  # under jax.jit, a product of constants is one too
                array = _maker(shape, dtype, device)()
            found = super().imported(array)
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            if isinstance(error, ArgumentError) or "RESOURCE_EXHAUSTED" not in str(error):
                raise
            raise OutOfMemoryError(str(error)) from None
        return Array(found.ptr, replace(found.description, read_only=False), Memory(array, borrowed=True))

    def native(self, result: Any, sources: Iterable[Any] = ()) -> Any:
        with jax.ensure_compile_time_eval():
            if isinstance(result, np.ndarray):
                _check_type(array_type(result.dtype.name))
                return jax.device_put(result, jax.local_devices(backend="cpu")[0])
            ready = _after(result.memory.owner, jnp.from_dlpack(_token(result.device)))
        for source in sources:
            if isinstance(source, Array) and isinstance(source.memory.owner, _Loan):
                source.memory.owner = None
        return ready


def _check_type(dtype: TypeName) -> None:
    if jax.dtypes.canonicalize_dtype(numpy_type(dtype)) != numpy_type(dtype):
        raise ArgumentError(f"the product needs {dtype}, which JAX has only with jax_enable_x64: convert a and b")


@functools.lru_cache(4096)
def _maker(shape: tuple[int, ...], dtype: TypeName, device: int) -> Any:
    _check_type(dtype)
    home = next(found for found in jax.local_devices(backend="gpu") if found.local_hardware_id == device)
    return jax.jit(lambda: jnp.empty(shape, numpy_type(dtype)), out_shardings=jax.sharding.SingleDeviceSharding(home))


@functools.cache
def _token(device: int) -> Array:
    """Each import of it waits for the legacy default stream, which waits for every write to a result."""
    with context(device):
        return empty_on(context(device), (1,), "f32", LEGACY_STREAM)


ADAPTER = JaxAdapter()
