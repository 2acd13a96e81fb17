"""Takes a call with lists apart into its members, and checks them all before any runs."""

from collections.abc import Callable
from typing import Any

from hilt.errors import ArgumentError
from hilt.handles.complexes import Planar
from hilt.handles.request import ROLES
from hilt.handles.runner import Member
lazy from hilt.handles.lists import can_share, run_together


def is_list(x: object) -> bool:
    return isinstance(x, list | tuple) and not isinstance(x, Planar)


def run_list(given: dict[str, Any], resolve: Callable[..., tuple[Member, Any]], on_gpu: bool) -> list[Any]:
    """`given` has `gemm`'s arguments by name. `resolve` takes one member's, and also gives its stream."""
    lists = {role: x for role, x in given.items() if role in ROLES and is_list(x)}
    for role, items in lists.items():
        if len(items) != len(lists["a"]):
            raise ArgumentError(f"a has {len(lists['a'])} matrices, and {role} has {len(items)}")
    if given.get("out") is not None and "out" not in lists:
        raise ArgumentError("out must be a list, with an array for each product")
    members: list[Member] = []
    for index, items in enumerate(zip(*lists.values(), strict=True)):
        try:
            member, stream = resolve(**given | dict(zip(lists, items, strict=True)))
        except ArgumentError as error:
            raise ArgumentError(f"in product {index} of the list, {error}") from None
        members.append(member)
    if members and on_gpu and can_share(members):
        return run_together(members, stream)  # type: ignore[arg-type]
    return [runner.run(arrays, values, stream) for runner, arrays, values in members]
