"""Whether an operation computes what a problem asks, whatever form the operands are in."""

from hilt.manifest.schema import Operation
from hilt.manifest.vocabulary import ACCURACIES
from hilt.planner.problem import Problem


def missing_feature(operation: Operation, problem: Problem) -> str | None:
    """The first thing that the operation lacks, as the reason to pass it over."""
    precision, words = operation.precision, operation.words
    if precision.a != problem.a.dtype:
        return f"it multiplies {precision.a}, not {problem.a.dtype}"
    if problem.d.dtype not in precision.outputs:
        return f"it writes {' or '.join(precision.outputs)}, not {problem.d.dtype}"
    if ACCURACIES.index(operation.accuracy) > ACCURACIES.index(problem.accuracy):
        return f"its accuracy is {operation.accuracy}, and the call asks for {problem.accuracy}"
    if problem.a.shape[-1] == 0 and (not operation.ragged or any(needs.mapped for needs in operation.needs.values())):
        return "k or alpha is 0, and it needs a product to compute"
    if problem.activation and problem.activation not in operation.activations:
        return f"it has no {problem.activation} activation"
    for wanted, word, feature in (
        (problem.scaled, "alpha", "alpha"),
        (problem.c, "beta", "beta and C"),
        (problem.bias, "bias", "bias"),
        (problem.clamped, "clamp_low", "clamp"),
        (problem.device_alpha, "device_alpha.type", "alpha from the device"),
        (problem.device_beta, "device_beta.type", "beta from the device"),
    ):
        if wanted and word not in words:
            return f"it takes no {feature}"
    for name, operand in (("c", problem.c), ("bias", problem.bias)):
        # Told no type, a kernel reads the one that it writes.
        fixed = precision.outputs[0] if name in words else problem.d.dtype
        if operand and f"{name}.type" not in words and operand.dtype != fixed:
            return f"it reads {name} as {fixed}, not {operand.dtype}"
    return None
