"""Makes named tuples like those in which the manifest's groups of arguments arrive. Triton has no way of its own."""

from typing import Any

import triton.language as tl
from triton.language.core import builtin, tuple_type


@builtin
def like(group: tl.tuple, values: tl.tuple, _semantic: Any = None) -> tl.tuple:
    """These values, under the group's names."""
    return tl.tuple(list(values), tuple_type([value.type for value in values], group.type.fields))


@builtin
def changed(group: tl.tuple, _semantic: Any = None, **changes: tl.tensor) -> tl.tuple:
    values = [changes.get(name, value) for name, value in zip(group.type.fields, group, strict=True)]
    return like(group, values, _semantic=_semantic)
