"""The one conformance runner. Most inputs are small integers and scales are powers of two, so sums are exact."""

from collections.abc import Callable
from typing import Any

import numpy as np
from msgspec.structs import replace

from hilt.errors import ArgumentError
from hilt.handles.complexes import Planar, conj, with_planes
from hilt.handles.handle import Handle
from hilt.library.reference import HostArray, joined, numpy_type, round_to, widened
from hilt.manifest.schema import Operation
from hilt.manifest.vocabulary import COMPLEX, TYPES, Accuracy, TypeName, array_type, integer_range, real_type
from hilt.profiler.bounds import Expectation
from hilt.profiler.cases import Case, cases, input_pairs
from hilt.profiler.guarded import guarded_as, read_back
lazy from hilt.profiler.packs import cast_failures, pack_failures
lazy from hilt.profiler.reduces import reduce_failures

_MANNERS = ("", "aligned", "aligned", "odd", "scattered")


def failures(handle: Handle, operation: Operation, announce: Callable[[Case], object] = lambda _: None) -> list[str]:
    """What the operation gets wrong on edge shapes: nothing, if it conforms. Each case is announced before it runs."""
    if operation.kind == "pack":
        return pack_failures(handle, operation)
    if operation.kind == "cast":
        return cast_failures(handle, operation)
    if operation.kind == "reduce":
        return reduce_failures(handle, operation)
    if operation.kind != "gemm":  # its results mean something only to the operations that take them
        others = handle.operations()
        if operation.kind == "count":
            users = [o for o in others if o.kind == "gemm" and o.precision.a == operation.precision.a]
        else:
            users = [o for o in others if o.kind == "gemm" and o.split == operation.split]
        return failures(handle, users[0], announce) if users else ["no operation takes what it makes"]
    found, tried = [], list(cases(operation))
    for case in tried:
        announce(case)
        try:
            if fault := run_case(handle, operation, case):
                found.append(f"{case}: {fault}")
        except ArgumentError:
            if not (operation.needs_activation and case.split_k_mode == "parallel"):  # no reduce need have it too
                raise
    return found if tried else ["its `limits` leave no case to try"]


def run_case(handle: Handle, operation: Operation, case: Case, is_forced: bool = True) -> str | None:
    """What is wrong, if anything. Unless `is_forced`, the operation gives only the types and the layouts."""
    trials = [Trial(handle, operation, case)]
    options: dict[str, Any] = {"activation": case.activation, "clamp": case.clamp, "accuracy": operation.accuracy}
    options |= {"split_k": case.split_k, "split_k_mode": case.split_k_mode, "math": case.math}
    options["operation"] = operation.name if is_forced else None
    if operation.schedule == "listed":
        m, n, k = case.shape
        trials += [Trial(handle, operation, replace(case, shape=x)) for x in ((n + 1, k + 2, m + 7), (3, 2 * n, 9))]
        lists = {role: [trial.arguments[role] for trial in trials] for role in trials[0].arguments}
        handle.grouped_gemm(**lists, **options)
    else:
        call = handle.grouped_gemm if case.offsets else handle.gemm
        call(**trials[0].arguments, **options)
        if case.fine and operation.deterministic:
            first = trials[0].result()[0].tobytes()
            call(**trials[0].arguments, **options)
            if trials[0].result()[0].tobytes() != first:
                return "two runs gave different bits: declare `deterministic: false`"
    return next(filter(None, (trial.fault(operation) for trial in trials)), None)


class Trial:
    """The guarded arrays of one case, and their values. What a zero scalar should hide is NaN."""

    def __init__(self, handle: Handle, operation: Operation, case: Case) -> None:
        self._handle, self._case, self._random = handle, case, np.random.default_rng([*case.shape, case.seed])
        (m, n, k), layout = case.shape, operation.layout
        self._types = dict(zip("ab", case.inputs or input_pairs(operation)[0], strict=True))
        batch_a, batch_b, batch = ((count,) if count else () for count in (*case.batches, max(case.batches)))
        groups = (len(case.offsets),) if case.offsets else ()
        a, b = self._draw("a", (*batch_a, m, k), case.alpha == 0), self._draw("b", (*batch_b, *groups, k, n))
        if case.extremes:  # exact all the same, since a power of two scales a whole row or column
            a[..., -1, 1::5, :] *= 2.0**-140
            a[..., 0, -1, :] *= 2.0**60
            b[..., 2] *= 2.0**55
        self._values: dict[str, Any] = {"a": a, "b": b}
        placed = {"a": self._place("a", a, layout.a), "b": self._place("b", b, layout.b)}
        before = self._draw("d", (*batch, m, n), True)
        if case.beta is not None:
            self._values["c"] = c = self._draw("c", (*batch, m, n), case.beta == 0)
            placed["c"] = self._place("d", c, layout.d) if case.in_place else self._place("c", c, layout.c or layout.d)
        self._out = placed["out"] = (
            placed["c"] if "c" in placed and case.in_place else self._place("d", before, layout.d)
        )
        if case.bias:
            self._values["bias"] = self._draw("bias", (*groups, n))
            placed["bias"] = self._place("bias", self._values["bias"], "row")
        self.arguments = {role: with_planes(lambda guarded: guarded.array, x) for role, x in placed.items()}

        scalars: dict[str, Any] = {"alpha": case.alpha} | ({} if case.beta is None else {"beta": case.beta})
        output = real_type(case.output)
        dtype = numpy_type(
            COMPLEX.get(output, "c64") if case.complexes else output if TYPES[output].digits > 4 else "f32"
        )
        self._values |= scalars
        self.arguments |= {
            name: handle.to_device(np.array(x, dtype)) if case.device_scalars else x for name, x in scalars.items()
        }
        self._draw_scales({"a": (*batch_a, m, k), "b": (*batch_b, *groups, k, n)})
        if case.offsets:
            self.arguments["offsets"] = handle.to_device(np.array(case.offsets, np.int64 if m % 2 else np.int32))
            self._values["offsets"] = np.maximum.accumulate(np.clip(case.offsets, 0, m))

    def _type_of(self, name: str) -> TypeName:
        return self._types.get(name) or real_type(self._case.output)

    def _draw(self, name: str, shape: tuple[int, ...], hidden: bool = False) -> HostArray:
        """In float64 or complex128, or for an integer type in that."""
        dtype, case = self._type_of(name), self._case
        if not TYPES[dtype].digits:
            low, high = integer_range(dtype)
            low, high = (low, high) if hidden or (case.full_range and name in "ab") else (max(low, -3), min(high, 3))
            return self._random.integers(low, high + 1, shape, numpy_type(dtype))
        parts = np.full((2, *shape), np.nan) if hidden else self._random.integers(-3, 4, (2, *shape), np.int8)
        if name == case.fine:
            parts = widened(round_to(self._random.standard_normal(parts.shape), dtype))
        is_complex = name in case.complexes if name in "ab" else case.complexes
        return joined(*parts) if is_complex else np.asarray(parts[0], float)

    def _placement(self, order: str | None) -> str:
        if self._case.manner != "random":
            return f"{'column' if (order == 'column') != self._case.turned else 'row'} {self._case.manner}"
        options = ([order or "row"] * 2 + ["row", "column"], _MANNERS, ["+0"] * 4 + ["+1", "+2", "+4", "+8", "+16"])
        return " ".join(map(self._random.choice, options))

    def _place(self, name: str, values: HostArray, order: str | None) -> Any:
        """Guarded planes, which give these values once they have been conjugated as the case says."""
        dtype, case = self._type_of(name), self._case
        stored: Any = values.conj() if name in case.conjugates else values
        if np.iscomplexobj(values):
            stored, dtype = (Planar(stored.real, stored.imag), dtype) if case.planar else (stored, COMPLEX[dtype])
        placement = self._placement(order)
        placed = with_planes(lambda x: guarded_as(self._handle, x, dtype, placement), stored)
        return conj(placed) if name in case.conjugates else placed

    def _draw_scales(self, shapes: dict[str, tuple[int, ...]]) -> None:
        words, whole = self._case.scales.split(), 2**40
        spans = {  # the rows and columns that each element serves
            "scale_a": {"rows": (1, whole), "scalars": (whole, whole), "blocks_a": (1, 128)},
            "scale_b": {"columns": (whole, 1), "scalars": (whole, whole), "blocks_b": (128, 128)}
            | {f"group{size}": (size, 1) for size in (32, 64, 128)},
        }
        spans["zero_b"] = spans["scale_b"] if "zeros" in words else {}
        for role, options in spans.items():
            for down, across in (options[word] for word in words if word in options):
                *batch, rows, columns = shapes[role[-1]]
                shape = (*batch, -(-rows // down), -(-columns // across))
                drawn = self._draw("b", shape) if role == "zero_b" else 2.0 ** self._random.integers(-3, 1, shape)
                dtype = numpy_type("f16" if "halves" in words else "f32")
                stored = drawn if role == "zero_b" and "halves" not in words else drawn.astype(dtype)
                self.arguments[role] = guarded_as(
                    self._handle, stored, array_type(stored.dtype), self._placement("row")
                ).array
                for axis, size, span in ((-2, rows, down), (-1, columns, across)):
                    drawn = drawn if span == whole else drawn.take(np.arange(size) // span, axis)
                self._values[role] = drawn
        if "numbers" in words:
            numbers = {"scale_a": 0.5, "scale_b": 0.25, "scale_d": 2} | ({"zero_b": 2} if "zeros" in words else {})
            self._values |= numbers
            self.arguments |= numbers
        if "d" in words:
            self._values["scale_d"], self.arguments["scale_d"] = (
                0.5,
                self._handle.to_device(np.array([0.5], np.float32)),
            )

    def result(self) -> tuple[HostArray, int]:
        """D, and how many bytes around it have changed."""
        return read_back(self._out)

    def fault(self, operation: Operation) -> str | None:
        case, (result, strays) = self._case, self.result()
        if strays:
            return f"{strays} bytes outside D were written"

        def complaint(accuracy: Accuracy = operation.accuracy, k: int | None = None) -> str | None:
            activation = self._handle.registry.activation(case.activation)
            terms = {"activation": activation, "clamp": case.clamp, "xor": case.math == "xor_popc", **self._values}
            a, b, types = terms.pop("a")[..., :k], terms.pop("b")[..., :k, :], (self._types["a"], case.output)
            return Expectation(a, b, types, not case.fine, accuracy, **terms).complaint(result)

        if not (found := complaint()):
            return None
        if case.fine and not complaint("tf32"):
            return f"it keeps only TF32's 11 bits, and its `accuracy` is {operation.accuracy}: {found}"
        tail = case.shape[2] % operation.tile[2]
        if tail and not case.scales and not complaint(k=case.shape[2] - tail):
            return f"it drops the last {tail} of K, though it is `ragged`: {found}"
        return found
