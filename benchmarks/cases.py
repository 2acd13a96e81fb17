"""The benchmark's problems: read from a file, or drawn near those."""

import math
import random
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec.structs import replace

from hilt.manifest.vocabulary import TypeName

SUITE = Path(__file__).with_name("cases.csv")
Size = Annotated[int, msgspec.Meta(ge=1)]


class Case(msgspec.Struct, frozen=True):
    family: str
    dtype: TypeName
    m: Size
    n: Size
    k: Size
    layout: Literal["rr", "rc", "cr", "cc"]  # row- or column-major, for A and then B
    batch: Size = 1
    option: Literal["", "bias", "bias_relu", "bias_gelu", "add", "tf32", "fast"] = ""

    @property
    def accuracy(self) -> str:
        return self.option if self.option in ("tf32", "fast") else "full"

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
