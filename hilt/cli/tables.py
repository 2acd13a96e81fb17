"""Prints rows for people or as a JSON array, saves them, and shows progress."""

import csv
import io
import json
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table
from rich.text import Text

from hilt.cubins.store import write_whole
from hilt.errors import ArgumentError

_FORMULAS = ("=", "+", "-", "@", "\t", "\r")

Row = Mapping[str, object]


def show(rows: Sequence[Row], as_json: bool, title: str = "") -> None:
    if as_json:
        print(json.dumps(rows, indent=1))
        return
    if title:
        print(title)
    if not rows:
        return
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in rows[0]:
        numeric = any(type(row[name]) in (int, float) for row in rows)
        table.add_column(name.replace("_", " "), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(_cell(value)) for value in row.values()))  # as Text, so that no name is read as markup
    # Down a pipe, a row stays on one line for grep.
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)


def save(rows: Sequence[Row], path: Path) -> None:
    """As JSON or CSV, by the file's suffix. A text that a spreadsheet would run as a formula gets a quote in front."""
    text = io.StringIO()
    if path.suffix.lower() == ".json":
        json.dump(rows, text, indent=1)
    else:
        cells = (
            [f"'{x}" if isinstance(x, str) and x.startswith(_FORMULAS) else x for x in row.values()] for row in rows
        )
        csv.writer(text).writerows([list(rows[0]), *cells])
    try:
        write_whole(path, text.getvalue().encode())
    except OSError as error:
        raise ArgumentError(f"cannot write {path}: {error.strerror}") from None


def progress_bar() -> Progress:
    return Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())


def tracked[Item](items: Collection[Item], description: str) -> Iterator[Item]:
    with progress_bar() as progress:
        yield from progress.track(items, description=description)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if value >= 1000 else f"{value:.4g}"
    if isinstance(value, list | tuple):
        return " ".join(map(_cell, value))
    return "" if value is None else str(value)
