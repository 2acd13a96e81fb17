"""Runs a list of separate products on one GPU, with one launch for all those that a `listed` operation takes.

Each member is planned as if alone. Its kernel's arguments then become a row of a table, which is copied to the device.
"""

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from hilt.handles.on_device import DeviceRunner
from hilt.handles.request import ROLES
from hilt.handles.runner import Member
from hilt.library.driver import check, cuda, is_capturing, kept_by_graph
from hilt.library.launch import Program
from hilt.manifest.schema import Operation

_COPY_BYTES = 2**16  # up to which the driver takes pageable memory at once, with no wait for the stream


def can_share(members: Sequence[Member]) -> bool:
    """Whether they lie on one GPU, and none may write what another uses."""
    runners = [runner for runner, _, _ in members if isinstance(runner, DeviceRunner)]
    if len(runners) < len(members) or any(x.context is not runners[0].context or not x.may_join for x in runners):
        return False
    spans = [
        (values[place] + low, values[place] + high, ROLES[place] == "out", index)
        for index, (runner, (_, _, values)) in enumerate(zip(runners, members, strict=True))
        for place, low, high in runner.extents
    ]
    written: dict[int, int] = {}  # by member, the furthest end so far of its output
    used: dict[int, int] = {}  # and of any of its arrays
    for start, end, is_out, index in sorted(spans):
        earlier = used if is_out else written
        for other in list(earlier):
            if earlier[other] <= start:
                del earlier[other]
            elif other != index:
                return False
        for ends in (used, written)[: 1 + is_out]:
            ends[index] = max(ends.get(index, 0), end)
    return True


def run_together(members: Sequence[tuple[DeviceRunner, Any, Any]], given: Any) -> list[Any]:
    lead, arrays, _ = members[0]
    with lead.context, contextlib.ExitStack() as orderings:
        stream = lead.stream_for(arrays, given)
        rows: dict[Operation, list[np.ndarray[Any, Any]]] = defaultdict(list)
        launches: dict[Operation, tuple[Program, tuple[Any, ...]]] = {}
        outs, alone = [], []
        for runner, arrays, values in members:
            out, values = runner.with_out(arrays[2], values, stream)
            orderings.enter_context(runner.ordered(arrays, out, stream, given))
            outs.append(out)
            if joined := runner.joined(values):
                operation, program, slots = joined
                rows[operation].append(program.as_row())
                launches[operation] = (program, slots)
            else:
                alone.append((runner, out, values))
        for runner, out, values in alone:
            runner.launch(out, values, stream)
        for operation, (program, slots) in launches.items():
            table = np.stack(rows[operation])
            pointer, free = lead.take_workspace(table.nbytes, stream)
            try:
                _upload(table.reshape(-1), pointer, stream)
                program.bind((*slots[:-2], pointer, len(table)))
                program.launch(stream)
            finally:
                free()
            lead.note_operation(operation)
    return outs


def _upload(table: np.ndarray[Any, Any], pointer: int, stream: int) -> None:
    # A graph copies its tables anew each time.
    source = kept_by_graph(table.tobytes(), stream) if is_capturing(stream) else table.ctypes.data
    for start in range(0, len(table), _COPY_BYTES):
        size = min(_COPY_BYTES, len(table) - start)
        check(cuda.cuMemcpyHtoDAsync(pointer + start, source + start, size, stream), "copy a list's table")
