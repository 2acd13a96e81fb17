"""Makes a constant operand ready once. Its split lies behind it in the same allocation, so a call needs one address."""

from typing import Any

import numpy as np
from msgspec.structs import replace

from hilt.handles import transfers
from hilt.handles.adapters import adapter_for
from hilt.handles.adapters.base import Description, DeviceAdapter
from hilt.handles.array import Array, empty_on
from hilt.handles.complexes import Conjugated, Planar, with_planes
from hilt.handles.encodings import Encoded
from hilt.handles.operands import operand_of
from hilt.handles.packing import pack, unpack
from hilt.library import driver
from hilt.library.launch import run_once
from hilt.manifest.schema import Operation
from hilt.manifest.vocabulary import PACKED, real_type
from hilt.planner.problem import alignment_of
from hilt.planner.ranking import Planner
from hilt.planner.splits import preparation


def prepare(context: driver.Context, planner: Planner, source: Any, is_b: bool, accuracy: str) -> Any:
    """`source` is made of NumPy's arrays, or of a device library's."""
    conjugate = isinstance(source, Conjugated)
    if isinstance(inner := source.array if conjugate else source, Encoded):
        with context:
            inner = with_planes(lambda x: transfers.upload(context, x, 0) if isinstance(x, np.ndarray) else x, inner)
        if inner.dtype in PACKED:  # its lines of bytes are prepared as any others
            lines = pack(inner, inner.dtype, -2 if is_b else -1)
            return with_planes(lambda data: _prepare(context, planner, data, is_b, None, False), lines)
        source = Conjugated(unpack(inner)) if conjugate else unpack(inner)
    if isinstance(source.array if conjugate else source, Planar):  # the parts of one plane would serve no product
        return with_planes(lambda plane: _prepare(context, planner, plane, is_b, None, False), source)
    users = (o for o in planner.operations if o.kind == "gemm" and o.split and o.accuracy == accuracy)
    return _prepare(context, planner, source.array if conjugate else source, is_b, next(users, None), conjugate)


def _prepare(
    context: driver.Context, planner: Planner, source: Any, is_b: bool, main: Operation | None, conjugate: bool
) -> Array:
    with context:
        if isinstance(source, np.ndarray):
            source = transfers.upload(context, source, driver.LEGACY_STREAM)
        adapter = adapter_for(type(source))
        assert isinstance(adapter, DeviceAdapter)
        pointer, form = adapter.probe(source)
        given, alignment = adapter.describe(form, "matrix"), alignment_of(pointer)
        stream = adapter.stream_of(source, context.index)
        if 0 in given.shape:
            memory = empty_on(context, given.shape, given.dtype, stream).memory
            return Array(0, Description(given.dtype, given.shape, given.strides, context.index, read_only=True), memory)

        conjugate = given.is_complex and conjugate != given.conjugate
        matrix = replace(
            operand_of("matrix", "a", given, (1, *given.shape), alignment), conjugate=conjugate, parts=None
        )
        main = main if main and main.precision.a == real_type(given.dtype) else None
        steps, copy, size = preparation(matrix, is_b, main, planner.router)

        whole = empty_on(context, (size // copy.element_bytes,), given.dtype, stream)
        adapter.await_writes(source, stream)
        run_once(context, planner.calls(steps), {"a": pointer, "workspace": whole.ptr}, stream)
        driver.synchronize(stream)  # so that the source may change, and any stream may read the copy
    in_bytes = tuple(stride * copy.element_bytes for stride in copy.strides[1:])
    description = Description(given.dtype, given.shape, in_bytes, context.index, read_only=True, parts=copy.parts)
    return Array(whole.ptr, description, whole.memory)
