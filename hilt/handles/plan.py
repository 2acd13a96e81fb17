"""`Plan`: a product whose form is fixed."""

import functools
from typing import Any

from hilt.errors import ArgumentError
from hilt.handles.adapters.base import Description
from hilt.handles.request import ROLES, USUAL_ROLES
from hilt.handles.runner import Arrays, Forms, Resolve, Runner, describe, read
from hilt.manifest.schema import Operation

_AS_PLANNED = sentinel("_AS_PLANNED")


class Plan(functools.partial[Any]):
    """Made by `Handle.plan`. Shapes, strides, types and options are fixed; arrays, scalars and the stream are not.

    Call it as `plan(a, b, c=None, *, out=None, bias=None, alpha=..., beta=..., stream=...)`, and with any scales. A
    scalar, scale or stream that is left out is the one that the plan was made with.

    It is a `partial` because those are the cheapest objects to call.
    """

    operation: Operation | None
    """What runs for the arrays that it was made with. Less aligned ones may take another recipe."""

    def __repr__(self) -> str:
        return f"<Plan for {self.operation.name if self.operation else 'an empty product'}>"


def make_plan(arrays: Arrays, resolve: Resolve, stream: Any) -> Plan:
    runner, values = resolve(arrays)
    call = _CheckedCall(runner, arrays, resolve, stream).call
    plan = Plan((stream is None and runner.shortcut(arrays, values, call)) or call)
    plan.operation = runner.prepare(arrays, values)
    return plan


class _CheckedCall:
    def __init__(self, runner: Runner, arrays: Arrays, resolve: Resolve, stream: Any) -> None:
        self._runner, self._resolve, self._stream = runner, resolve, stream
        self._run, self._forms = runner.run, read(arrays)[1]
        self._alpha, self._beta, *self._rest = arrays[5:]

    def call(
        self,
        a: Any,
        b: Any,
        c: Any = None,
        *,
        out: Any = None,
        bias: Any = None,
        alpha: Any = _AS_PLANNED,
        beta: Any = _AS_PLANNED,
        stream: Any = _AS_PLANNED,
        **scales: Any,
    ) -> Any:
        alpha = self._alpha if alpha is _AS_PLANNED else alpha
        arrays: Arrays = (a, b, out, c, bias, alpha, self._beta if beta is _AS_PLANNED else beta)
        if scales or self._rest:
            arrays += self._with_scales(scales)
        values, forms = read(arrays)
        run = self._run if forms == self._forms else self._other_runner(arrays, forms).run
        return run(arrays, values, self._stream if stream is _AS_PLANNED else stream)

    def _with_scales(self, scales: dict[str, Any]) -> Arrays:
        if unknown := scales.keys() - set(ROLES[USUAL_ROLES:]):
            raise TypeError(f"a plan takes no {min(unknown)}: its options are fixed")
        planned = self._rest or [None] * len(ROLES[USUAL_ROLES:])
        return tuple(scales.get(role, x) for role, x in zip(ROLES[USUAL_ROLES:], planned, strict=True))

    def _other_runner(self, arrays: Arrays, forms: Forms) -> Runner:
        """For arrays of another library, or with other strides along axes of length 1."""
        planned, given = self._runner.request.arrays, describe(arrays, forms)
        for role in ROLES:
            if _summary(planned.get(role)) != _summary(given.get(role)):
                raise ArgumentError(
                    f"this plan's {role} is {_summary(planned.get(role))}, and the call's is"
                    f" {_summary(given.get(role))}: make another plan, or call gemm"
                )
        return self._resolve(arrays)[0]


def _summary(array: Description | None) -> str:
    return str(array or "not an array")
