"""The parallel split of K: one launch whose batches are slices of K, then a reduce that runs the epilogue."""

from msgspec.structs import replace

from hilt.library.device import Device
from hilt.manifest.vocabulary import COMPLEX, TYPES, real_type
from hilt.planner.complexes import flattened, lowered, paired
from hilt.planner.forms import Workspace, as_needed
from hilt.planner.problem import Operand, Problem, Unfit, round_up
from hilt.planner.routes import ALIGNED_ROWS, Route, Router
from hilt.planner.steps import Step


def bare_product(problem: Problem) -> Problem:
    """With no epilogue, into sums whose place `sliced` sets."""
    sums = TYPES[real_type(problem.a.dtype)].accumulator
    d = Workspace().matrix(COMPLEX[sums] if problem.d.is_complex else sums, problem.d.shape, ALIGNED_ROWS)
    return Problem(problem.a, problem.b, d, accuracy=problem.accuracy)


def sliced(router: Router, bare: Route, problem: Problem, count: int, device: Device) -> Route:
    """`bare` is the route of the problem's bare product, which has one batch."""
    first = bare.problem.d
    size = round_up(max(first.shape[1] * first.strides[1], first.shape[2]) * first.element_bytes, 16)

    def spread(one: Problem) -> Problem:
        a, b = (replace(x, shape=(count, *x.shape[1:]), strides=(0, *x.strides[1:])) for x in (one.a, one.b))
        strides = (size // one.d.element_bytes, *one.d.strides[1:])
        d = replace(one.d, shape=(count, *one.d.shape[1:]), strides=strides, offset=bare.end)
        return replace(one, a=a, b=b, d=d, sliced=True)

    main, whole = spread(bare.problem), lowered(problem) if problem.d.is_complex else problem
    sums = flattened(paired(main.d)) if main.d.is_complex else main.d
    sums = Operand("workspace", sums.dtype, (count, *whole.d.shape[1:]), (*sums.strides[:2], 1), offset=sums.offset)
    inputs = real_type(problem.a.dtype)
    reduces = [
        Step(operation, replace(whole, a=taken, b=taken))
        for operation in router.reduces
        if operation.precision.outputs[0] == inputs and (taken := as_needed(sums, operation.needs["a"]))
    ]
    if problem.batch_invariant:  # the same one for every m
        reduces = [step for step in reduces if step.operation.summation][:1]
    if not reduces:
        raise Unfit(f"no reduce operation adds partial sums of {inputs}")
    last = min(reduces, key=lambda step: (-step.operation.priority, step.time(device)))
    redos = (replace(step, problem=spread(step.problem)) for step in bare.after if step.operation.kind == "gemm")
    end, time = round_up(bare.end + count * size, 256), bare.time + last.time(device)
    return Route(bare.before, main, (*redos, last), end, time, bare.traffic + (count - 1) * size)
