"""The benchmark's problems: read from a file, or drawn near those."""

import math
import random
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec.structs import replace

from hilt.manifest.vocabulary import TYPES, TypeName, output_types

SUITE = Path(__file__).with_name("cases.csv")
GROUP = 128  # of K, for the scales of `w4` and `blocks`
Epilogue = Literal["bias", "bias_relu", "bias_gelu", "add"]
Size = Annotated[int, msgspec.Meta(ge=1)]


class Case(msgspec.Struct, frozen=True):
    family: str
    dtype: TypeName
    m: Size
    n: Size
    k: Size
    layout: Literal["rr", "rc", "cr", "cc"]  # row- or column-major, for A and then B
    batch: Size = 1
    option: Epilogue | Literal["", "tf32", "fast", "rowwise", "blocks", "w4", "grouped", "even", "xor"] = ""

    @property
    def accuracy(self) -> str:
        return self.option if self.option in ("tf32", "fast") else "full"

    @property
    def activation(self) -> str | None:
        """cuBLAS's GELU is the tanh form."""
        return {"bias_gelu": "gelu_tanh", "bias_relu": "relu"}.get(self.option)

    @property
    def b_dtype(self) -> TypeName:
        return "s4" if self.option == "w4" else self.dtype

    @property
    def is_grouped(self) -> bool:
        """Each row has drawn its group at random, or if `even`, the groups are all alike."""
        return self.option in ("grouped", "even")

    @property
    def rows(self) -> int:
        """In all. With `grouped`, the batch is the number of groups."""
        return self.m * (1 if self.is_grouped else self.batch)

    @property
    def operations(self) -> int:
        return 2 * self.rows * self.n * self.k

    @property
    def bytes(self) -> int:
        a, b, d = (TYPES[x].bits for x in (self.dtype, self.b_dtype, output_types(self.dtype, self.b_dtype)[0]))
        return (self.rows * (self.k * a + self.n * d) + self.batch * self.k * self.n * b) // 8

    def __str__(self) -> str:
        batch = f"{self.batch}*" * (self.batch > 1)
        return f"{self.family} {self.dtype} {batch}{self.m}x{self.n}x{self.k} {self.layout} {self.option}".strip()


def nearby(case: Case, generator: random.Random) -> Case:
    """Each size within a factor of 1.4, and as aligned as it was, up to a multiple of 64."""

    def near(size: int) -> int:
        unit = math.gcd(size, 64)
        count = max(1, round(size * 1.4 ** generator.uniform(-1, 1) / unit))
        return size if size == 1 else unit * (count | (unit < 8))

    return replace(case, m=near(case.m), n=near(case.n), k=near(case.k), batch=near(case.batch))
