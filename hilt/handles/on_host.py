"""Runs a request on the host reference."""

from collections.abc import Sequence
from typing import Any

from hilt.errors import ArgumentError
from hilt.handles.adapters.base import Adapter
from hilt.handles.array import Array, wrap_host
from hilt.handles.request import Request
from hilt.handles.runner import Arrays, LastCall, Runner, Values, adopted
from hilt.library.reference import OPERATIONS, reference, round_to
from hilt.library.registry import Registry
from hilt.manifest.schema import Operation
from hilt.planner.recipes import Explanation, Recipe


class HostRunner(Runner):
    def __init__(
        self, request: Request, last: LastCall, adapters: Sequence[Adapter | None], registry: Registry
    ) -> None:
        super().__init__(request, last)
        self._adapters, self._registry = adapters, registry
        self._operation = OPERATIONS[request.arrays["a"].dtype]
        name = request.options.operation
        if name not in (None, self._operation.name):
            raise ArgumentError(f"operation is {name}, and on the host only {self._operation.name} can do this product")

    def run(self, arrays: Arrays, values: Values, stream: Any) -> Any:
        a, b, out, c, bias, alpha, beta = adopted(arrays, self._adapters)
        options = self.request.options
        beta = values[6] if beta is None else beta
        exact = reference(
            a, b, c, alpha=alpha, beta=beta, bias=bias, activation=options.activation, clamp=options.clamp
        )
        result = round_to(exact, self.request.dtype)
        self._last.operation = self._operation
        if adapter := self._adapters[2]:
            out[...] = result
            adapter.wrote(arrays[2:3])
            return arrays[2]
        return wrap_host(result) if any(isinstance(array, Array) for array in arrays) else result

    def prepare(self, arrays: Arrays, values: Values) -> Operation | None:
        return self._operation

    def explain(self, arrays: Arrays, values: Values) -> Explanation:
        rejections = {operation.name: "it needs a GPU" for operation in self._registry if operation.kind == "gemm"}
        return Explanation("the host", (Recipe(self._operation),), rejections)
