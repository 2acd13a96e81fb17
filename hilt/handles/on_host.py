"""Runs a request on the host reference."""

from typing import Any

from hilt.errors import ArgumentError
from hilt.handles.adapters import library_of
from hilt.handles.array import Array, wrap_host
from hilt.handles.complexes import Conjugated, Planar, planes_of, with_planes
from hilt.handles.request import Request
from hilt.handles.runner import Arrays, LastCall, Runner, Values, adopted
from hilt.library.reference import OPERATIONS, joined, reference, round_to
from hilt.library.registry import Registry
from hilt.manifest.schema import Operation
from hilt.manifest.vocabulary import COMPLEX, real_type
from hilt.planner.recipes import Choice, Explanation, Recipe


class HostRunner(Runner):
    def __init__(self, request: Request, last: LastCall, registry: Registry) -> None:
        super().__init__(request, last)
        self._registry, inputs = registry, real_type(request.arrays["a"].dtype)
        self._operation = OPERATIONS[COMPLEX.get(inputs, inputs) if request.result.is_complex else inputs]
        name = request.options.operation
        if name not in (None, self._operation.name):
            raise ArgumentError(f"operation is {name}, and on the host only {self._operation.name} can do this product")

    def run(self, arrays: Arrays, values: Values, stream: Any) -> Any:
        a, b, out, c, bias, alpha, beta = adopted(self.request, arrays, values)
        a, b, c, bias = map(_resolved, (a, b, c, bias))
        options = self.request.options
        exact = reference(
            a, b, c, alpha=alpha, beta=beta, bias=bias, activation=options.activation, clamp=options.clamp
        )
        parts = Planar(exact.real.copy(), exact.imag.copy()) if self.request.planar else exact
        result = with_planes(lambda plane: round_to(plane, self.request.dtype), parts)
        self._last.operation = self._operation
        if out is not None:
            for target, plane in zip(planes_of(out), planes_of(result), strict=True):
                target[...] = plane
            library_of(arrays[2]).wrote(planes_of(arrays[2]))
            return arrays[2]
        is_own = any(isinstance(planes_of(array)[0], Array) for array in arrays)
        return with_planes(wrap_host, result) if is_own else result

    def prepare(self, arrays: Arrays, values: Values) -> Operation | None:
        return self._operation

    def tune(self, arrays: Arrays, values: Values) -> Recipe | None:
        return self.explain(arrays, values).recipes[0]

    def explain(self, arrays: Arrays, values: Values) -> Explanation:
        rejections = {operation.name: "it needs a GPU" for operation in self._registry if operation.kind == "gemm"}
        return Explanation("the host", (Recipe(self._operation, Choice(self._operation.name)),), rejections)


def _resolved(array: Any) -> Any:
    if isinstance(array, Conjugated):
        return _resolved(array.array).conj()
    return joined(*array) if isinstance(array, Planar) else array
