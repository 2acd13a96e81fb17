"""Reads the rows of a CSV file as typed records."""

import csv
from pathlib import Path
from typing import TypeVar

import msgspec

from hilt.errors import ArgumentError

MAX_ROWS = 100_000

Row = TypeVar("Row", bound=msgspec.Struct)


def read_rows(path: Path, kind: type[Row]) -> list[Row]:
    """Columns that `kind` does not have are ignored, and an empty cell takes its default."""
    found: list[Row] = []
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = csv.DictReader(file)
            for row in rows:
                cells = {name.strip().lower(): (value or "").strip().lower() for name, value in row.items() if name}
                if fields := {name: value for name, value in cells.items() if value}:
                    found.append(msgspec.convert(fields, kind, strict=False))
                if len(found) > MAX_ROWS:
                    raise ArgumentError(f"it may have {MAX_ROWS} rows at most")
    except OSError as error:
        raise ArgumentError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ArgumentError(f"{path} is not UTF-8 text: save it as CSV UTF-8") from None
    except (msgspec.ValidationError, csv.Error, ArgumentError) as error:
        columns = ",".join(kind.__struct_fields__)
        raise ArgumentError(f"{path}: line {rows.line_num}: {error}; the columns are {columns}, with commas") from None
    if not found:
        raise ArgumentError(f"{path} has no rows under its header")
    return found
