"""The operations that exist, and their binaries."""

import fnmatch
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from hilt.cubins.binary import Binary
from hilt.cubins.builder import Builder
from hilt.cubins.functions import load_function
from hilt.errors import ArgumentError, suggestion
from hilt.library.device import Device
from hilt.manifest.builtin import builtin_operations
from hilt.manifest.discovery import ambient_manifests
from hilt.manifest.paths import PathLike, manifest_file
from hilt.manifest.schema import Function, Operation
from hilt.manifest.vocabulary import ACTIVATIONS, OPCODES, ORDERS, Architecture, type_name
lazy from hilt.manifest.loader import read_manifests  # most processes read no YAML

Key = object  # one value, several in order, or a mapping by operand


class Registry:
    """The built-in operations, and those of installed packages, of `HILT_MANIFESTS` and of `manifests`.

    A binary is opened only when it is first needed.
    """

    def __init__(self, manifests: Iterable[PathLike] | PathLike = ()) -> None:
        given = [manifests] if isinstance(manifests, str | os.PathLike) else manifests or ()
        self.files = list({os.path.realpath(x): x for x in map(manifest_file, [*ambient_manifests(), *given])}.values())
        self._operations = {operation.name: operation for operation in builtin_operations()}
        self.activations: dict[str, Function] = {}  # the users' own
        if self.files:
            added, self.activations = read_manifests(self.files)
            self._operations |= {operation.name: operation for operation in added}
        self.builder = Builder()
        self._binaries: dict[tuple[Operation, str], Binary] = {}

    def __iter__(self) -> Iterator[Operation]:
        return iter(self._operations.values())

    def __contains__(self, name: object) -> bool:
        return name in self._operations

    def __len__(self) -> int:
        return len(self._operations)

    def __getitem__(self, name: str) -> Operation:
        if name not in self._operations:
            raise ArgumentError(f"there is no operation named {name}{suggestion(name, self._operations)}")
        return self._operations[name]

    def operations(
        self, opcode: str | None = None, layout: Key = None, precision: Key = None, name: str = "*"
    ) -> list[Operation]:
        return select(self, opcode, layout, precision, name)

    def check_activation(self, name: object) -> None:
        if name is not None and name not in (known := (*ACTIVATIONS, *self.activations)):
            raise ArgumentError(f"activation is {name!r}{suggestion(name, known)}")

    def activation(self, name: str | None) -> str | Callable[[Any], Any] | None:
        """As the reference takes it. For a user's own, this runs their file."""
        return load_function(self.activations[name]) if name in self.activations else name

    def architecture(self, operation: Operation, device: Device) -> str | None:
        """Which of the operation's architectures the device runs: machine code before PTX, and the newest."""
        parsed = {name: Architecture.parse(name) for name in self.builder.architectures(operation, device.capability)}
        usable = [name for name in parsed if parsed[name].runs_on(device.capability)]
        return max(usable, key=lambda name: (not parsed[name].virtual, parsed[name].capability), default=None)

    def binary(self, operation: Operation, device: Device) -> Binary:
        architecture = self.architecture(operation, device)
        if architecture is None:
            raise ArgumentError(f"{operation.name} does not run on {device.name}")
        if (operation, architecture) not in self._binaries:
            self._binaries[operation, architecture] = self.builder.binary(operation, architecture)
        return self._binaries[operation, architecture]


def select(
    operations: Iterable[Operation], opcode: str | None, layout: Key, precision: Key, name: str
) -> list[Operation]:
    """Those that match every part of the key that is given. A layout of `any` matches every layout."""
    if opcode is not None and opcode not in OPCODES:
        raise ArgumentError(f"opcode is {opcode}{suggestion(opcode, OPCODES)}")
    if isinstance(layout, str) and set(layout) <= {"r", "c"}:
        layout = [{"r": "row", "c": "column"}[letter] for letter in layout]
    orders = _by_operand("layout", layout, ("a", "b", "d"))
    for order in orders.values():
        if order not in ORDERS:
            raise ArgumentError(f"layout is {order}{suggestion(order, ORDERS)}")
    given = _by_operand("precision", precision, ("a", "b", "accumulator", "d"))
    types = {operand: type_name(dtype, "precision") for operand, dtype in given.items()}

    def matches(operation: Operation) -> bool:
        precision = operation.precision
        return (
            opcode in (None, operation.opcode)
            and fnmatch.fnmatchcase(operation.name, name)
            and all(getattr(operation.layout, operand) in (order, "any") for operand, order in orders.items())
            and all(dtype in precision.of(operand) for operand, dtype in types.items())
        )

    return [operation for operation in operations if matches(operation)]


def _by_operand(role: str, key: Key, operands: tuple[str, ...]) -> dict[str, object]:
    if key is None:
        return {}
    if isinstance(key, str) and "," in key:
        key = [part.strip() for part in key.split(",")]
    if isinstance(key, str) or not isinstance(key, Mapping | Sequence):
        return {"a": key, "b": key}
    found = dict(key) if isinstance(key, Mapping) else dict(zip(operands, key, strict=False))
    if len(found) < len(key) or not set(found) <= set(operands):
        raise ArgumentError(f"{role} is {key}, and may give a value for {', '.join(operands)}")
    return found
