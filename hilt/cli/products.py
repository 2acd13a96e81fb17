"""The products that a command's options, a sweep of sizes or a CSV file describe."""

import itertools
import math
import re
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import asdict

from hilt.cli import options
from hilt.errors import ArgumentError
from hilt.library.registry import Registry
from hilt.profiler.sheets import MAX_ROWS, read_rows
from hilt.profiler.workload import Workload


class Product(Struct):
    m: options.Size
    n: options.Size
    k: options.Size
    dtype: str | None = None
    out_dtype: str | None = None
    layout: str | None = None
    batch: options.Size | None = None
    bias: bool | None = None
    activation: str | None = None
    accuracy: str | None = None


def workloads(given: Sequence[Product], sheet: Path | None, registry: Registry) -> list[Workload]:
    """Or with a sheet, its rows. What a row leaves out comes from the first product. All are checked now."""
    spellings = {name.lower(): name for name in registry.activations}

    def checked(*layers: Product) -> Workload:
        fields = {name: value for layer in layers for name, value in asdict(layer).items() if value is not None}
        fields = {name: x.lower() if isinstance(x, str) else x for name, x in fields.items()}
        fields["activation"] = spellings.get(fields.get("activation", ""), fields.get("activation"))
        workload = Workload(**fields | options.types(fields.get("dtype"), fields.get("out_dtype")))
        registry.check_activation(workload.activation)
        workload.request()
        return workload

    return read_rows(sheet, Product, lambda row: checked(given[0], row)) if sheet else list(map(checked, given))


def swept(texts: dict[str, str | None], default: int) -> list[tuple[int, int, int]]:
    """Every combination of `m`, `n` and `k`. Those that are not given follow `size` together."""
    ranges = {name: _ranges(name, text) for name, text in texts.items() if text is not None}
    if "size" in ranges and len(ranges) == len(texts):
        raise ArgumentError("--size sets those of -m, -n and -k that are left out, and all three are given")
    if (count := math.prod(sum(map(len, parts)) for parts in ranges.values())) > MAX_ROWS:
        raise ArgumentError(f"the sweep has {count} products, and may have {MAX_ROWS}; --size moves sizes together")
    points = (
        dict(zip(ranges, x, strict=True)) for x in itertools.product(*(itertools.chain(*r) for r in ranges.values()))
    )
    return [(x.get("m", size), x.get("n", size), x.get("k", size)) for x in points for size in [x.get("size", default)]]


def _ranges(name: str, text: str) -> list[range]:
    found = []
    for part in text.split(","):
        match = re.fullmatch(r"([1-9]\d{0,12})(?::([1-9]\d{0,12})(?::([1-9]\d{0,12}))?)?", "".join(part.split()))
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise ArgumentError(f"--{name} is {text}: give positive sizes, as in 512, 64,96 or first:last:step")
        found.append(range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1)))
    return found
