"""One product, described by its sizes, as the command line gives it."""

from msgspec import Struct

from hilt.errors import ArgumentError
from hilt.handles.adapters.base import Description
from hilt.handles.adapters.encoded import described
from hilt.handles.encodings import Encoding, as_shape
from hilt.handles.options import Options
from hilt.handles.request import Request, Situation
from hilt.manifest.vocabulary import HALVES, PACKED, TYPES, TypeName, is_narrow, output_types
from hilt.planner.problem import Problem

GROUP = 128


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
    accuracy: str = "full"
    b_dtype: TypeName | None = None  # where it is not A's. Quantised weights have a scale for each `GROUP` of K

    def __post_init__(self) -> None:
        if len(self.layout) not in (2, 3) or set(self.layout) - {"r", "c"}:
            raise ArgumentError(f"layout is {self.layout}: give r or c for A and B, and for D if you like, as in rc")
        for rows, columns in ((self.m, self.k), (self.k, self.n), (self.m, self.n)):
            as_shape((self.batch, rows, columns))

    def __str__(self) -> str:
        usual = output_types(self.dtype, self.b_dtype or self.dtype)[:1]
        extras = ["bias"] * self.bias + [self.activation or "", f"to {self.out_dtype}" * (self.out_dtype not in usual)]
        extras += [self.accuracy] * (self.accuracy != "full")
        sizes = f"{self.batch}*" * (self.batch > 1) + f"{self.m}x{self.n}x{self.k}"
        return " ".join(filter(None, [self.dtype, self.b_dtype and f"by {self.b_dtype}", sizes, self.layout, *extras]))

    @property
    def operations(self) -> int:
        return 2 * self.batch * self.m * self.n * self.k

    @property
    def bytes(self) -> int:
        a, b, d = (TYPES[name].bits for name in (self.dtype, self.b_dtype or self.dtype, self.out_dtype))
        return self.batch * (self.m * self.k * a + self.k * self.n * b + self.m * self.n * d) // 8

    def arrays(self) -> dict[str, Description]:
        """By `gemm`'s names for them."""

        def matrix(rows: int, columns: int, order: str, dtype: TypeName) -> Description:
            if dtype in PACKED:
                sizes, axis = [rows, columns], -1 if order == "r" else -2
                sizes[axis] = TYPES[dtype].bytes_of(sizes[axis])
                return described(
                    Encoding(dtype, (self.batch, rows, columns), axis), matrix(sizes[0], sizes[1], order, "u8"), ""
                )
            steps = (rows * columns, columns, 1) if order == "r" else (rows * columns, 1, rows)
            return Description(dtype, (self.batch, rows, columns), tuple(TYPES[dtype].size * s for s in steps), None)

        a, b, d = list(self.layout + "r")[:3]
        arrays = {
            "a": matrix(self.m, self.k, a, self.dtype),
            "b": matrix(self.k, self.n, b, self.b_dtype or self.dtype),
            "out": matrix(self.m, self.n, d, self.out_dtype),
        }
        if self.dtype in HALVES and is_narrow(arrays["b"].dtype):
            arrays["scale_b"] = matrix(-(-self.k // GROUP), self.n, "r", self.dtype)
        added: TypeName = "s32" if self.out_dtype in PACKED else self.out_dtype
        bias = Description(added, (self.n,), (TYPES[added].size,), None)
        return arrays | {"bias": bias} if self.bias else arrays

    def request(self) -> Request:
        return Request.checked(self.arrays(), Options(None, self.activation, None, self.accuracy, None))

    def problem(self) -> Problem:
        return self.request().problem(Situation())
