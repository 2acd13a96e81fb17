"""Expands an entry with `for_each` into one entry for each combination of its values."""

import itertools
import math
import re
from collections.abc import Iterator
from typing import Any

from hilt.errors import suggestion
from hilt.manifest.documents import MAX_TEXT
from hilt.manifest.spelling import Fault

MAX_VALUES = 2000  # in one entry, with its aliases and variables written out
_PLACEHOLDER = re.compile(r"\$(\w+)|\$\{(\w+)\}")


def count(entry: dict[str, Any]) -> int:
    axes = entry.get("for_each", {})
    if not isinstance(axes, dict) or not all(isinstance(values, list) and values for values in axes.values()):
        raise Fault(("for_each",), "it must give each variable a list of values")
    return math.prod(map(len, axes.values()))


def expand(entry: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """`count` has checked it."""
    axes = entry.get("for_each", {})
    body = {key: value for key, value in entry.items() if key != "for_each"}
    for combination in itertools.product(*axes.values()):
        variables: dict[str, Any] = {}
        for name, value in zip(axes, combination, strict=True):
            variables |= value if isinstance(value, dict) else {name: value}
        fields, budget = {}, iter(range(MAX_VALUES))
        for key, value in body.items():
            try:
                fields[key] = _substitute(value, variables if axes else None, budget)
            except ValueError as error:
                raise Fault((key,), str(error)) from None
            except RecursionError:
                raise Fault((key,), "a variable contains itself") from None
        yield fields


def _substitute(node: Any, variables: dict[str, Any] | None, budget: Iterator[int]) -> Any:
    if next(budget, None) is None:
        raise ValueError(f"the entry holds more than {MAX_VALUES} values")
    if variables is not None and type(node) is str and node[:1] == "$" and node[1:] in variables:  # the usual case
        return _substitute(variables[node[1:]], variables, budget)
    if isinstance(node, dict):
        return {key: _substitute(value, variables, budget) for key, value in node.items()}
    if isinstance(node, list):
        return [_substitute(value, variables, budget) for value in node]
    if variables is None or not isinstance(node, str) or "$" not in node:
        return node

    def value_of(match: re.Match[str]) -> Any:
        name = match[1] or match[2]
        if name not in variables:
            raise ValueError(f"`${name}` is not in for_each{suggestion(name, map(str, variables))}")
        return _substitute(variables[name], variables, budget)

    whole = _PLACEHOLDER.fullmatch(node)  # alone, a placeholder keeps its value's type
    if whole:
        return value_of(whole)
    if len(text := _PLACEHOLDER.sub(lambda match: str(value_of(match)), node)) > MAX_TEXT:
        raise ValueError(f"with its variables written out, a value may have {MAX_TEXT} characters at most")
    return text
