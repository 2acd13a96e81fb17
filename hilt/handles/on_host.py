"""Runs a request on the host reference."""

import logging
from typing import Any

import numpy as np

from hilt.errors import ArgumentError
from hilt.handles.adapters import library_of
from hilt.handles.complexes import Conjugated, Planar, planes_of, with_planes
from hilt.handles.decoding import decoded, encode, to_bytes
from hilt.handles.encodings import Encoded, Packed
from hilt.handles.request import NO_EPILOGUE, ROLES, Request
from hilt.handles.runner import Arrays, LastCall, Runner, Values, adopted, owner_of
from hilt.library.reference import OPERATIONS, HostArray, grouped_reference, joined, reference, round_to
from hilt.library.registry import Registry
from hilt.manifest.schema import Operation
from hilt.manifest.vocabulary import COMPLEX, PACKED, WRAPPING, real_type
from hilt.planner.recipes import Choice, Explanation, Recipe


class HostRunner(Runner):
    def __init__(self, request: Request, last: LastCall, registry: Registry) -> None:
        super().__init__(request, last)
        self._registry, inputs = registry, real_type(request.arrays["a"].dtype)
        self._operation = OPERATIONS[COMPLEX.get(inputs, inputs) if request.result.is_complex else inputs]
        self._activation, name = registry.activation(request.options.activation), request.options.operation
        if name not in (None, self._operation.name):
            raise ArgumentError(f"operation is {name}, and on the host only {self._operation.name} can do this product")
        arrays = "; ".join(f"{role} {array}" for role, array in request.arrays.items())
        logging.getLogger("hilt").debug("On the host, %s. Chose %s", arrays, self._operation.name)

    def run(self, arrays: Arrays, values: Values, stream: Any) -> Any:
        request, given = self.request, dict(zip(ROLES, adopted(self.request, arrays, values), strict=False))
        out, offsets = given.pop("out"), given.pop("offsets", None)
        terms: dict[str, Any] = {
            role: self._spread(role, x) if role in request.modes else _resolved(x) for role, x in given.items()
        }
        options = request.options
        terms |= {"activation": self._activation, "clamp": options.clamp, "xor": options.math == "xor_popc"}
        if request.arrays["a"].dtype not in WRAPPING:
            exact = reference(**terms) if offsets is None else grouped_reference(offsets, **terms)
        elif terms["alpha"] == 1:
            exact = np.asarray(np.matmul(terms["a"], terms["b"], order="C"))
        else:
            raise ArgumentError(NO_EPILOGUE)
        parts = Planar(exact.real.copy(), exact.imag.copy()) if request.planar else exact
        result = with_planes(lambda plane: round_to(plane, request.dtype), parts)
        self._last.operation = self._operation
        if isinstance(out, Encoded):
            encode(result, out)
        elif out is not None:
            for target, plane in zip(planes_of(out), planes_of(result), strict=True):
                target[...] = plane
        if out is not None:
            library_of(arrays[2]).wrote(planes_of(arrays[2]))
            return arrays[2]
        if request.dtype in PACKED:
            result = Packed(to_bytes(result, request.dtype), request.dtype, request.shape)
        return with_planes(owner_of(request, arrays).native, result)

    def _spread(self, role: str, scale: HostArray) -> HostArray:
        """With an element for each row and column that it varies along."""
        if role == "scale_d":
            return scale.reshape(())
        (m, n, k), scale = self.request.sizes, np.atleast_2d(scale)
        for axis, size, shift in zip(
            (-2, -1), (m, k) if role == "scale_a" else (k, n), self.request.modes[role].grain, strict=True
        ):
            scale = scale.take(np.arange(size) >> shift, axis) if shift else scale
        return scale

    def prepare(self, arrays: Arrays, values: Values) -> Operation | None:
        return self._operation

    def tune(self, arrays: Arrays, values: Values) -> Recipe | None:
        return self.explain(arrays, values).recipes[0]

    def explain(self, arrays: Arrays, values: Values) -> Explanation:
        rejections = {operation.name: "it needs a GPU" for operation in self._registry if operation.kind == "gemm"}
        return Explanation("the host", (Recipe(self._operation, Choice(self._operation.name)),), rejections)


def _resolved(array: Any) -> Any:
    if isinstance(array, Encoded):
        return decoded(array)
    if isinstance(array, Conjugated):
        return _resolved(array.array).conj()
    return joined(*array) if isinstance(array, Planar) else array
