"""Reads the rows of a CSV file as typed records."""

import csv
import difflib
import re
from collections.abc import Callable
from pathlib import Path

import msgspec

from hilt.errors import ArgumentError

MAX_ROWS = 100_000


def read_rows[Row: msgspec.Struct, Item](path: Path, kind: type[Row], build: Callable[[Row], Item]) -> list[Item]:
    """`build` makes each row into an item, and may refuse it. An empty cell takes its default."""
    found: list[Item] = []
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            lines = csv.reader(file)
            rows = (cells for line in lines if any(cells := [cell.strip().lower() for cell in line]))
            names = _columns(next(rows, []), kind)
            for cells in rows:
                if any(cells[len(names) :]) or any(
                    re.fullmatch(r"[\d.,]*[.,][\d.,]*", cell) for name, cell in zip(names, cells, strict=False) if name
                ):
                    raise ArgumentError("it has more cells than the header, or a number that is not plain digits")
                fields = {name: cell for name, cell in zip(names, cells, strict=False) if name and cell}
                found.append(build(msgspec.convert(fields, kind, strict=False)))
                if len(found) > MAX_ROWS:
                    raise ArgumentError(f"it may have {MAX_ROWS} rows at most")
    except OSError as error:
        raise ArgumentError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ArgumentError(f"{path} is not UTF-8 text: save it as CSV UTF-8") from None
    except (msgspec.ValidationError, csv.Error, ArgumentError) as error:
        raise ArgumentError(f"{path}: line {lines.line_num}: {error}") from None
    if not found:
        raise ArgumentError(f"{path} has no rows under its header")
    return found


def _columns(header: list[str], kind: type[msgspec.Struct]) -> list[str]:
    """The field of each column, or nothing for one that is to be ignored."""
    names, known = [re.sub(r"[\s-]+", "_", name) for name in header], kind.__struct_fields__
    required = [field.name for field in msgspec.structs.fields(kind) if field.required]
    if not set(required) <= set(names):
        raise ArgumentError(f"the header is {header}, and needs the columns {','.join(required)}, with commas")
    for name in names:
        if name in known and names.count(name) > 1:
            raise ArgumentError(f"the column {name} is given twice")
        if name not in known and (near := difflib.get_close_matches(name, known, n=1, cutoff=0.75)):
            raise ArgumentError(f"there is no column {name}; did you mean {near[0]}?")
    return [name if name in known else "" for name in names]
