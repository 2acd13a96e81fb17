"""The files that an entry names."""

from collections.abc import Callable

from msgspec.structs import replace

from hilt.manifest.schema import Argument, Function, Operation


def with_paths(operation: Operation, moved: Callable[[str], str]) -> Operation:
    """With each of its paths changed."""

    def function(given: Function | None) -> Function | None:
        return given and replace(given, python=moved(given.python))

    def argument(given: Argument) -> Argument:
        return given if isinstance(given, str) else replace(given, function=function(given.function))

    kernel = operation.kernel
    kernel = replace(
        kernel,
        cubin=kernel.cubin and moved(kernel.cubin),
        cuda=kernel.cuda and moved(kernel.cuda),
        python=kernel.python and moved(kernel.python),
        built={name: moved(path) for name, path in kernel.built.items()},
        include=tuple(map(moved, kernel.include)),
        activation=function(kernel.activation),
    )
    return replace(operation, kernel=kernel, arguments=tuple(map(argument, operation.arguments)))
