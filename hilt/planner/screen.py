"""Which operations could serve a problem, as far as that does not depend on its sizes."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from hilt.library.device import Device
from hilt.library.registry import Registry
from hilt.manifest.schema import Operation, Precision
from hilt.manifest.vocabulary import ACCURACIES, HALVES, Accuracy, TypeName, is_narrow, real_type
from hilt.planner.problem import Operand, Problem, for_other_side, varies_along_k

Candidates = list[tuple[Operation, bool]]  # each with whether the operands are swapped


class Traits(NamedTuple):
    """Types are those of the parts, where arrays are complex."""

    inputs: tuple[TypeName, TypeName]
    complex_inputs: tuple[bool, bool]  # A and B
    d: TypeName
    c: TypeName | None
    bias: TypeName | None
    scaled: bool
    device_alpha: bool
    device_beta: bool
    activation: str | None
    clamped: bool
    accuracy: Accuracy
    has_product: bool
    batch_invariant: bool
    d_orders: tuple[str, ...]  # a vector has both
    input_orders: tuple[tuple[str, str], ...]  # of A and B as they are, and when swapped
    extras: frozenset[tuple[str, int]]  # each with how many rows of A, or columns of B, share one
    numbers: frozenset[str]
    xor: bool
    grouped: bool
    listed: bool


def traits_of(problem: Problem) -> Traits:
    a, b, d = problem.a, problem.b, problem.d
    orders = ((_order(a), _order(b)), (_order(b.transposed()), _order(a.transposed())))
    if a.dtype != b.dtype and a.dtype in HALVES:  # a 16-bit copy of weights has K contiguous
        orders = ((orders[0][0], "column"), ("row", orders[1][1]))
    return Traits(
        (real_type(a.dtype), real_type(b.dtype)),
        (a.is_complex, b.is_complex),
        real_type(d.dtype),
        real_type(problem.c.dtype) if problem.c else None,
        real_type(problem.bias.dtype) if problem.bias else None,
        problem.scaled,
        problem.device_alpha is not None,
        problem.device_beta is not None,
        problem.activation,
        problem.clamped,
        problem.accuracy,
        a.shape[-1] > 0,
        problem.batch_invariant,
        ("row", "column") if 1 in d.shape[-2:] else (_order(d),),
        orders,
        frozenset((name, 1 << x.grain[name[0] == "b"]) for name, x in problem.extras),
        problem.numbers,
        problem.xor,
        problem.offsets is not None,
        problem.listed,
    )


def _order(operand: Operand) -> str:
    return "column" if operand.is_column_major else "row"


class Screen:
    def __init__(self, registry: Registry, runnable: Sequence[Operation], device: Device) -> None:
        self._registry, self._device = registry, device
        # For each operation that runs, the layouts of A and B among those that differ from it in nothing else.
        families: dict[object, set[tuple[str, str | None]]] = {}
        self._siblings = {operation: families.setdefault(_family(operation), set()) for operation in runnable}
        for operation, layouts in self._siblings.items():
            layouts.add((operation.layout.a, operation.layout.b))
        self.helpers = [operation for operation in runnable if operation.kind != "gemm"]
        numbers: dict[object, int] = {}  # which hash faster than the forms that they stand for
        self.form_of = functools.cache(lambda operation: numbers.setdefault(form := _form(operation), id(form)))
        self.candidates = functools.lru_cache(256)(self._candidates)

    def _candidates(self, traits: Traits, name: str | None) -> tuple[Candidates, dict[str, str]]:
        """Also the reason for each operation that is not among them."""
        named = self._registry[name] if name else None
        self._registry.check_activation(traits.activation)
        candidates: Candidates = []
        reasons = {}
        for operation in self._registry:
            if operation.kind != "gemm" and operation is not named:
                continue
            if reason := self._refusal(operation, traits, named):
                reasons[operation.name] = reason
            elif ways := self._orientations(operation, traits, named):
                candidates += [(operation, swapped) for swapped in ways]
            else:
                reasons[operation.name] = "the same kernel exists for the layouts that A and B have"
        return candidates, reasons

    def _refusal(self, operation: Operation, traits: Traits, named: Operation | None) -> str | None:
        if named and operation is not named:
            return f"the call names {named.name}"
        if operation.kind != "gemm":
            return f"it is a {operation.kind} operation"
        if operation not in self._siblings:
            built = ", ".join(self._registry.builder.architectures(operation))
            return f"it is built for {built}, and the device is sm_{self._device.capability}"
        if not (operation.deterministic or named):
            return "it is not deterministic, so it runs only when named"
        if operation.needs_activation and not traits.activation:
            return f"it serves only the activation {' or '.join(operation.activations)}"
        if reason := _wrong_types(operation.precision, traits.inputs, any(traits.complex_inputs)):
            return reason
        if traits.listed != (operation.schedule == "listed"):
            return "it takes no list" if traits.listed else "it serves only lists in grouped_gemm"
        if traits.grouped and "offsets" not in operation.words:
            return "it takes no offsets"
        if operation.schedule == "grouped" and not traits.grouped:
            return "it serves only offsets in grouped_gemm"
        reasons = [_wrong_inputs(operation, traits, swapped) for swapped in _ways(operation, traits)]
        return reasons[0] if all(reasons) else _missing_feature(operation, traits)

    def _orientations(self, operation: Operation, traits: Traits, named: Operation | None) -> list[bool]:
        """Whether to swap the operands, which turns D's layout into the other, and its bias with it."""
        layout = operation.layout
        written = "column" if layout.d == "column" else "row"
        possible = [swapped for swapped in _ways(operation, traits) if not _wrong_inputs(operation, traits, swapped)]
        can_swap = True in possible
        ways = sorted({can_swap and order != written for order in traits.d_orders})
        if can_swap and layout.d == "any" and operation.tile[0] != operation.tile[1]:
            ways = [False, True]
        if traits.batch_invariant and "flags" in operation.arguments:
            # Swapped, a split would add its small products in another order. Its redo must be able to follow.
            ways = [False] if operation.split else sorted({False, *ways})
        if sum(traits.complex_inputs) == 1:  # the real one goes on the left
            ways = [traits.complex_inputs[0]]
        ways = [swapped for swapped in ways if swapped in possible] or possible
        others = set() if named else self._siblings[operation] - {(layout.a, layout.b)}
        if operation.schedule == "split-k" and layout.b == "column":  # a thin B is cheap to turn, and slow as it is
            others = {pair for pair in others if pair != (layout.a, "row")}
        return [swapped for swapped in ways if traits.input_orders[swapped] not in others]


def _ways(operation: Operation, traits: Traits) -> tuple[bool, ...]:
    can_swap = not traits.grouped and (not traits.bias or "bias.row_stride" in operation.words)
    return (False, True) if can_swap else (False,)


@functools.lru_cache(1024)
def _wrong_types(precision: Precision, inputs: tuple[TypeName, TypeName], is_complex: bool) -> str | None:
    """In either order. Hundreds of operations share a few precisions."""
    if any(_takes(precision, "a", a, b) and _takes(precision, "b", b, a) for a, b in (inputs, inputs[::-1])):
        return None
    own, given = ("|".join(precision.of(side)) for side in "ab"), "complex " * is_complex + _pair(*inputs)
    return f"it multiplies {_pair(*own)}, not {given}"


def _takes(precision: Precision, side: str, own: TypeName, other: TypeName) -> bool:
    """A pack widens 4-bit integers to s8, or weights to the other input's type."""
    types = tuple(map(real_type, precision.of(side)))
    if own in types:
        return True
    return (own in ("s4", "u4") and types == ("s8",)) if is_narrow(other) else (is_narrow(own) and types == (other,))


def _wrong_inputs(operation: Operation, traits: Traits, swapped: bool) -> str | None:
    (a, b), precision = traits.inputs[:: -1 if swapped else 1], operation.precision
    words = {for_other_side(name) if swapped else name: lines for name, lines in traits.extras}
    words |= dict.fromkeys(traits.numbers, 1)
    if not (_takes(precision, "a", a, b) and _takes(precision, "b", b, a)):
        return "it takes these inputs only the other way round"
    if a != b and {a, b} & {*HALVES} and not (a in precision.of("a") and b in precision.of("b")):
        if not operation.tensor_maps:
            return "it is not for the large products that a 16-bit copy of the weights serves"
        # The copy has the scales in it.
        words = {word: lines for word, lines in words.items() if word != "zero" and not varies_along_k(word)}
    for word, lines in sorted(words.items()):
        if word not in operation.words:
            return f"it takes no `{word}`"
        if any(word == f"{side}.scale" and lines % least for side, least in operation.scale_lines.items()):
            return f"its `{word}` cannot differ every {lines} lines"
    return None


def _pair(a: str, b: str) -> str:
    return a if a == b else f"{a} by {b}"


def _form(operation: Operation) -> tuple[object, ...]:
    """Operations with the same form take the same route."""
    words = operation.words & {"beta", "c.type", "bias", "bias.type", "bias.column_stride", "paired", "xor"}
    split = operation.split and (operation.split, operation.tile[-1])
    return (*operation.needs.items(), operation.granules, words, operation.precision, split, operation.skips_c)


def _family(operation: Operation) -> object:
    kernel = operation.kernel
    file = kernel.python or kernel.cubin or kernel.cuda
    source = (file, kernel.entry, operation.needs_activation, operation.tile, operation.launch, operation.arguments)
    standing = (operation.priority, operation.accuracy, operation.deterministic, operation.activations)
    return (*source, *standing, operation.precision, operation.layout.d, operation.cost, *operation.limits.items())


def _missing_feature(operation: Operation, traits: Traits) -> str | None:
    precision, words = operation.precision, operation.words
    if traits.xor and not {"xor", "a.count"} & words:
        return "it takes neither `xor` nor `a.count`"
    if operation.is_complex and not all(traits.complex_inputs):
        return "it needs both A and B to be complex"
    if any(traits.complex_inputs) and not (operation.is_complex or "epilogue" in operation.arguments):
        return "it is real, and without the whole `epilogue` it cannot serve a complex product"
    if any(traits.complex_inputs) and traits.c and operation.refuses_complex_c:
        return "it is real, and with a column-major C it cannot add a complex one"
    if traits.d not in map(real_type, precision.outputs):
        return f"it writes {' or '.join(precision.outputs)}, not {traits.d}"
    if ACCURACIES.index(operation.accuracy) > ACCURACIES.index(traits.accuracy):
        return f"its accuracy is {operation.accuracy}, and the call asks for {traits.accuracy}"
    always_loads = operation.staging or not operation.ragged or any(needs.mapped for needs in operation.needs.values())
    if always_loads and not traits.has_product:
        return "k or alpha is 0, and it needs a product to compute"
    if traits.activation and traits.activation not in operation.activations:
        return f"it has no {traits.activation} activation"
    for wanted, word, feature in (
        (traits.scaled, "alpha", "alpha"),
        (traits.c, "beta", "beta and C"),
        (traits.bias, "bias", "bias"),
        (traits.clamped, "clamp_low", "clamp"),
        (traits.device_alpha, "device_alpha", "alpha from the device"),
        (traits.device_beta, "device_beta", "beta from the device"),
    ):
        if wanted and word not in words:
            return f"it takes no {feature}"
    for name, dtype in (("c", traits.c), ("bias", traits.bias)):
        # Told no type, a kernel reads the one that it writes.
        fixed = real_type(precision.outputs[0]) if name in words else traits.d
        if dtype and f"{name}.type" not in words and dtype != fixed:
            return f"it reads {name} as {fixed}, not {dtype}"
    return None
