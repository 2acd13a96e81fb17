"""One product, described by its sizes, as the command line gives it."""

import numpy as np
from msgspec import Struct

from hilt.errors import ArgumentError
from hilt.handles.adapters.base import Description
from hilt.handles.memory import as_shape
from hilt.handles.request import Options, Request, Situation
from hilt.library.reference import HostArray, numpy_type
from hilt.manifest.vocabulary import TYPES, TypeName, real_type
from hilt.planner.problem import Problem


class Workload(Struct, frozen=True):
    m: int
    n: int
    k: int
    dtype: TypeName
    out_dtype: TypeName
    layout: str = "rc"  # r or c for A, for B, and optionally for D
    batch: int = 1
    bias: bool = False
    activation: str | None = None
    operation: str | None = None
    accuracy: str = "full"

    def __post_init__(self) -> None:
        if len(self.layout) not in (2, 3) or set(self.layout) - {"r", "c"}:
            raise ArgumentError(f"layout is {self.layout}: give r or c for A and B, and for D if you like, as in rc")
        for rows, columns in ((self.m, self.k), (self.k, self.n), (self.m, self.n)):
            as_shape((self.batch, rows, columns))

    def __str__(self) -> str:
        extras = ["bias"] * self.bias + [self.activation or "", f"to {self.out_dtype}" * (self.out_dtype != self.dtype)]
        extras += [self.accuracy] * (self.accuracy != "full")
        sizes = f"{self.batch}*" * (self.batch > 1) + f"{self.m}x{self.n}x{self.k}"
        return " ".join(filter(None, [self.dtype, sizes, self.layout, *extras]))

    @property
    def operations(self) -> int:
        return 2 * self.batch * self.m * self.n * self.k

    @property
    def bytes(self) -> int:
        inputs = (self.m + self.n) * self.k * TYPES[self.dtype].size
        return self.batch * (inputs + self.m * self.n * TYPES[self.out_dtype].size)

    def arrays(self) -> dict[str, Description]:
        """By `gemm`'s names for them."""

        def matrix(rows: int, columns: int, order: str, dtype: TypeName) -> Description:
            steps = (rows * columns, columns, 1) if order == "r" else (rows * columns, 1, rows)
            return Description(dtype, (self.batch, rows, columns), tuple(TYPES[dtype].size * s for s in steps), None)

        a, b, d = list(self.layout + "r")[:3]
        arrays = {
            "a": matrix(self.m, self.k, a, self.dtype),
            "b": matrix(self.k, self.n, b, self.dtype),
            "out": matrix(self.m, self.n, d, self.out_dtype),
        }
        bias = Description(self.out_dtype, (self.n,), (TYPES[self.out_dtype].size,), None)
        return arrays | {"bias": bias} if self.bias else arrays

    def request(self) -> Request:
        return Request.checked(self.arrays(), Options(None, self.activation, None, self.accuracy, self.operation))

    def problem(self) -> Problem:
        return self.request().problem(Situation())

    def draw(self, seed: int) -> dict[str, HostArray]:
        """Normal inputs, and an output full of NaN."""
        random, drawn = np.random.default_rng(seed), {}
        for role, array in self.arrays().items():
            count = int(np.prod(array.shape)) * (1 + array.is_complex)
            values = np.full(count, np.nan, np.float32) if role == "out" else random.standard_normal(count, np.float32)
            stored = values.astype(numpy_type(real_type(array.dtype))).view(np.uint8)
            drawn[role] = np.ndarray(array.shape, numpy_type(array.dtype), stored, 0, array.strides)
        return drawn
