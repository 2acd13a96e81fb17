"""The parallel split of K: one launch whose batches are slices of K, then a reduce that runs the epilogue."""

from msgspec.structs import replace

from hilt.library.device import Device
from hilt.manifest.vocabulary import COMPLEX, is_narrow, real_type, sum_type
from hilt.planner.complexes import flattened, lowered, paired
from hilt.planner.forms import ALIGNED_ROWS, Workspace, as_needed
from hilt.planner.problem import Operand, Problem, Unfit, along_k, round_up, varies_along_k
from hilt.planner.routes import Route, Router
from hilt.planner.steps import Step


def bare_product(problem: Problem) -> Problem:
    """With no epilogue, into sums whose place `sliced` sets."""
    sums = sum_type(real_type(problem.a.dtype), real_type(problem.b.dtype))
    d = Workspace().matrix(COMPLEX[sums] if problem.d.is_complex else sums, problem.d.shape, ALIGNED_ROWS)
    extras, numbers = along_k(problem.extras), problem.numbers - {"gain"}
    return Problem(problem.a, problem.b, d, accuracy=problem.accuracy, extras=extras, numbers=numbers, xor=problem.xor)


def sliced(router: Router, bare: Route, problem: Problem, count: int, device: Device) -> Route:
    """`bare` is the route of the problem's bare product, which has one batch."""
    first = bare.problem.d
    size = round_up(max(first.shape[1] * first.strides[1], first.shape[2]) * first.element_bytes, 16)

    def spread(one: Problem) -> Problem:
        one = replace(one, extras=along_k(one.extras))
        one = one.changed(lambda _, x: replace(x, shape=(count, *x.shape[1:]), strides=(0, *x.strides[1:])))
        strides = (size // one.d.element_bytes, *one.d.strides[1:])
        return replace(one, d=replace(one.d, strides=strides, offset=bare.end), sliced=True)

    main, whole = spread(bare.problem), lowered(problem) if problem.d.is_complex else problem
    sums = flattened(paired(main.d)) if main.d.is_complex else main.d
    sums = Operand("workspace", sums.dtype, (count, *whole.d.shape[1:]), (*sums.strides[:2], 1), offset=sums.offset)
    inputs, is_scaled = real_type(problem.a.dtype), is_narrow(problem.a.dtype) or is_narrow(problem.b.dtype)
    extras = tuple(pair for pair in whole.extras + bare.problem.extras if not varies_along_k(pair[0]))
    reduces = [
        Step(operation, replace(whole, a=taken, b=taken, extras=extras))
        for operation in router.reduces
        if operation.is_scaled == is_scaled
        and (problem.activation in operation.activations if problem.activation else not operation.needs_activation)
        and (operation.precision.a == sums.dtype if is_scaled else operation.precision.outputs[0] == inputs)
        and (taken := as_needed(sums, operation.needs["a"]))
    ]
    if problem.batch_invariant:  # the same one for every m
        reduces = [step for step in reduces if step.operation.summation][:1]
    if not reduces:
        raise Unfit(
            f"no reduce operation adds partial sums of {inputs}"
            + f" with {problem.activation}" * bool(problem.activation)
        )
    last = min(reduces, key=lambda step: (-step.operation.priority, step.time(device)))
    redos = (replace(step, problem=spread(step.problem)) for step in bare.after if step.operation.kind == "gemm")
    end, time = round_up(bare.end + count * size, 256), bare.time + last.time(device)
    return Route(bare.before, main, (*redos, last), end, time, bare.traffic + (count - 1) * size)
