"""Expands an entry with `for_each` into one entry for each combination of its values."""

import itertools
import math
import re
from collections.abc import Iterator
from typing import Any

from hilt.errors import ManifestError, suggestion

MAX_OPERATIONS = 20_000
MAX_VALUES = 2000  # in one entry, with its aliases and variables written out
_PLACEHOLDER = re.compile(r"\$(\w+)|\$\{(\w+)\}")


def expand(entry: dict[str, Any], before: int) -> Iterator[dict[str, Any]]:
    """`before` is how many operations the manifest has so far."""
    axes = entry.get("for_each", {})
    if not isinstance(axes, dict) or not all(isinstance(values, list) and values for values in axes.values()):
        raise ManifestError("`for_each` must give each variable a list of values")
    if before + math.prod(map(len, axes.values())) > MAX_OPERATIONS:
        raise ManifestError(f"a manifest may hold {MAX_OPERATIONS} operations at most")
    body = {key: value for key, value in entry.items() if key != "for_each"}
    for combination in itertools.product(*axes.values()):
        variables: dict[str, Any] = {}
        for name, value in zip(axes, combination, strict=True):
            variables |= value if isinstance(value, dict) else {name: value}
        yield _substitute(body, variables if axes else None, iter(range(MAX_VALUES)))


def _substitute(node: Any, variables: dict[str, Any] | None, budget: Iterator[int]) -> Any:
    if next(budget, None) is None:
        raise ManifestError(f"the entry holds more than {MAX_VALUES} values")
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
            raise ManifestError(f"`${name}` is not in for_each{suggestion(name, map(str, variables))}")
        return _substitute(variables[name], variables, budget)

    whole = _PLACEHOLDER.fullmatch(node)  # alone, a placeholder keeps its value's type
    return value_of(whole) if whole else _PLACEHOLDER.sub(lambda match: str(value_of(match)), node)
