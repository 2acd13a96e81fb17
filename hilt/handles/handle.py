"""`Handle`: sends each product to the best operation."""

import functools
import itertools
import warnings
import weakref
from collections.abc import Callable, Iterable
from typing import Any, Literal

import numpy as np
from msgspec.structs import replace

from hilt.errors import ArgumentError, DeviceError, HiltWarning, suggestion
from hilt.handles.adapters import MATCHED, adapter_for, library_of
from hilt.handles.adapters.base import DeviceAdapter, NeedsOperatorError
from hilt.handles.array import Array, empty_on, wrap_host
from hilt.handles.complexes import with_planes
from hilt.handles.encodings import as_shape
from hilt.handles.members import is_list, run_list
from hilt.handles.on_host import HostRunner
from hilt.handles.options import Options, clamp_bounds
from hilt.handles.plan import Plan, make_plan
from hilt.handles.request import ROLES, Request
from hilt.handles.runner import Arrays, BoundedCache, Forms, LastCall, Member, Runner, Values, describe, read
from hilt.library import reference
from hilt.library.registry import Key, Registry, select
from hilt.manifest.paths import PathLike
from hilt.manifest.schema import Operation
from hilt.manifest.vocabulary import ACCURACIES, array_type
from hilt.planner.ranking import Planner, measured_planner
from hilt.planner.recipes import Explanation, Recipe
lazy from hilt.handles.on_device import DeviceRunner
lazy from hilt.handles.prepared import prepare
lazy from hilt.handles.staged import StagedRunner
lazy from hilt.handles.transfers import upload
lazy from hilt.library import driver
lazy from hilt.library.driver import Context

DEFAULT_WORKSPACE_LIMIT = 2**31
CACHED_REQUESTS = 4096
SHORTCUTS_A_SKETCH = 6  # requests with the same shapes and options, such as a layer's products forward and back
_ONE = 1.0
_NUMBERS = itertools.count(1)
HANDLES: weakref.WeakValueDictionary[int, Handle] = weakref.WeakValueDictionary()


class Handle:
    """Threads can share one.

    `device` is a GPU's number, or `"host"` for the reference. Left out, it is wherever the arrays are, with NumPy's
    going to the current GPU; if there is no GPU, the handle warns and uses the host.
    `stream` is the default for calls that give none. `workspace_limit` is in bytes.
    """

    def __init__(
        self,
        device: int | Literal["host"] | None = None,
        stream: Any = None,
        manifests: Iterable[PathLike] | PathLike = (),
        workspace_limit: int | None = None,
    ) -> None:
        if workspace_limit is not None and not (
            isinstance(workspace_limit, int | float | np.number) and workspace_limit >= 0
        ):
            raise ArgumentError(f"workspace_limit is {workspace_limit!r}, and must be a number of bytes, or None")
        self.registry = Registry(manifests)
        self._workspace_limit = DEFAULT_WORKSPACE_LIMIT if workspace_limit is None else int(min(workspace_limit, 2**62))
        self.stream, self._follows_arrays = stream, device is None
        self._context = _open(device)
        self._planners: dict[int, Planner] = {}
        self._runners: BoundedCache[object, Runner] = BoundedCache(CACHED_REQUESTS)
        self._shortcuts: BoundedCache[object, tuple[Callable[..., Any], ...]] = BoundedCache(CACHED_REQUESTS)
        self._last = LastCall()
        self.number = next(_NUMBERS)  # by which an operator's arguments name it
        HANDLES[self.number] = self

    @property
    def device(self) -> int | Literal["host"]:
        """Where host arrays are multiplied, and new arrays are made."""
        return self._context.index if self._context else "host"

    @property
    def last_operation(self) -> Operation | None:
        """The main kernel of this thread's last call."""
        return self._last.operation

    def gemm(
        self,
        a: Any,
        b: Any,
        c: Any = None,
        *,
        alpha: Any = _ONE,
        beta: Any = None,
        out: Any = None,
        out_dtype: object = None,
        bias: Any = None,
        activation: str | None = None,
        clamp: tuple[float | None, float | None] | None = None,
        scale_a: Any = None,
        scale_b: Any = None,
        zero_b: Any = None,
        scale_d: Any = None,
        accuracy: str = "full",
        math: str | None = None,
        batch_invariant: bool = False,
        split_k: int | None = None,
        split_k_mode: str | None = None,
        operation: str | Operation | None = None,
        stream: Any = None,
    ) -> Any:
        """`clamp(activation(alpha * (scale_a * a) @ (scale_b * (b - zero_b)) + beta * c + bias)) * scale_d`.

        Shapes follow `numpy.matmul`. The result goes to `out`, or to a new array of the first device operand's kind, or
        else of the inputs'. `beta` is 1 when `c` is given. `operation` names the kernel to use. A tensor that needs a
        gradient gets one.
        """
        clamp = None if clamp is None else clamp_bounds(clamp)
        options = (out_dtype, activation, clamp, accuracy, operation, split_k, split_k_mode, batch_invariant, math)
        stream = self.stream if stream is None else stream
        sketch = None
        shortcuts: tuple[Callable[..., Any], ...] = ()
        is_scaled = not (scale_a is scale_b is zero_b is scale_d is None)
        if type(a) in MATCHED and not is_scaled and alpha is _ONE and beta is None and stream is None:
            try:
                sketch = (a.shape, b.shape, options)
                shortcuts = self._shortcuts[sketch]
            except KeyError, AttributeError, TypeError, RuntimeError:  # a bad argument gets its error below
                pass
            for shortcut in shortcuts:
                if (result := shortcut(a, b, c, out=out, bias=bias)) is not None:
                    return result
        arrays: Arrays = (a, b, out, c, bias, alpha, beta)
        if is_scaled:
            arrays += (scale_a, scale_b, zero_b, scale_d, None)
        try:
            runner, values = self._resolve(options, arrays)
        except NeedsOperatorError:
            runner = None
        if runner is None:
            from hilt.torch.functions import for_handle

            return for_handle(self, arrays, Options(*options), stream)
        result = runner.run(arrays, values, stream)
        if sketch and (new := runner.shortcut(arrays, values, _decline)):
            self._shortcuts.add(sketch, (new, *shortcuts[: SHORTCUTS_A_SKETCH - 1]))
        return result

    def grouped_gemm(self, a: Any, b: Any, offsets: Any = None, c: Any = None, **keywords: Any) -> Any:
        """Many products in one launch, with `gemm`'s keywords.

        With `offsets`, each group's end row, `a` is (rows, k) and `b` is (groups, k, n). Without, `a` is a list of
        matrices, every other array or scalar is a list too or serves them all, and the result is a list.
        """
        if is_list(a) != (offsets is None):
            raise ArgumentError("grouped_gemm takes either one matrix a with offsets, or a list a without them")
        if offsets is None:
            return run_list({"a": a, "b": b, "c": c, **keywords}, self._member, on_gpu=self._context is not None)
        (runner, arrays, values), stream = self._member(a=a, b=b, c=c, offsets=offsets, **keywords)
        return runner.run(arrays, values, stream)

    def _member(self, **arguments: Any) -> tuple[Member, Any]:
        """Also the stream."""
        arrays, options, stream = self._parse(**arguments)
        runner, values = self._resolve(options, arrays)
        return (runner, arrays, values), stream

    def plan(self, a: Any, b: Any, c: Any = None, **keywords: Any) -> Plan:
        """Takes `gemm`'s arguments and computes nothing. It selects and loads now, so that calls need not."""
        arrays, options, stream = self._parse(a, b, c, **keywords)
        return make_plan(arrays, functools.partial(self._resolve, options), stream)

    def explain(self, a: Any, b: Any, c: Any = None, **keywords: Any) -> Explanation:
        """Takes `gemm`'s arguments. The recipes in rank order, and why each other operation was passed over."""
        arrays, options, _ = self._parse(a, b, c, **keywords)
        runner, values = self._resolve(options, arrays)
        return runner.explain(arrays, values)

    def tune(self, a: Any, b: Any, c: Any = None, **keywords: Any) -> Recipe | None:
        """Takes `gemm`'s arguments, and writes none of them. Times the likely recipes, and keeps the fastest.

        It returns that one, or None for an empty product. Later calls use it, in this process and in others.
        """
        arrays, options, _ = self._parse(a, b, c, **keywords)
        if keywords.get("offsets") is not None:
            raise ArgumentError("tune does not take offsets, since the fastest recipe depends on their values")
        if options.operation is not None:
            raise ArgumentError("tune chooses the operation: leave operation out")
        runner, values = self._resolve(options, arrays)
        winner = runner.tune(arrays, values)
        self._runners, self._shortcuts = BoundedCache(CACHED_REQUESTS), BoundedCache(CACHED_REQUESTS)
        return winner

    def operations(
        self, opcode: str | None = None, layout: Key = None, precision: Key = None, name: str = "*"
    ) -> list[Operation]:
        """Like `hilt.operations`, but only those that run on this handle's device."""
        runnable = self._planner(self._context).operations if self._context else reference.OPERATIONS.values()
        return select(runnable, opcode, layout, precision, name)

    def to_device(self, array: Any) -> Array:
        """A copy of a NumPy array that stays on the device. The copy has ended when this returns."""
        if not isinstance(array, np.ndarray):
            raise ArgumentError(f"to_device takes a NumPy array, not a {type(array).__name__}")
        array = adapter_for(type(array)).adopt(array)
        if self._context is None:
            return wrap_host(array.astype(reference.numpy_type(array_type(array.dtype.name)), order="K"))
        with self._context:
            return upload(self._context, array, 0)

    def prepare(self, matrix: Any, operand: str = "b", accuracy: str = "full") -> Any:
        """A read-only copy of a constant matrix, uploaded, packed and split once for use as `"a"` or `"b"`."""
        if operand not in ("a", "b"):
            raise ArgumentError(f"operand is {operand!r}{suggestion(operand, 'ab')}")
        if accuracy not in ACCURACIES:
            raise ArgumentError(f"accuracy is {accuracy!r}{suggestion(accuracy, ACCURACIES)}")
        arrays = (matrix, matrix, None, None, None, _ONE, None)
        description = describe(arrays, read(arrays)[1])["a"]
        if len(description.shape) != 2:
            raise ArgumentError(f"prepare takes one matrix, and this array is {description.shape}")
        context, source = self._context_for(description.device), adapter_for(type(matrix)).adopt(matrix)
        if context is None:
            return with_planes(self._frozen_copy, source)
        return prepare(context, self._planner(context), source, operand == "b", accuracy)

    def _frozen_copy(self, array: Any) -> Array:
        copy = self.to_device(array)
        return Array(copy.ptr, replace(copy.description, read_only=True), copy.memory)

    def empty(self, shape: Any, dtype: object) -> Array:
        """A row-major array on the device, with any contents."""
        shape, name = as_shape(shape), array_type(dtype)
        if self._context is None:
            return wrap_host(np.empty(shape, reference.numpy_type(name)))
        with self._context:
            return empty_on(self._context, shape, name, 0)

    def synchronize(self) -> None:
        """Waits for all work on every device that this handle has used."""
        if self._context:
            for used in map(driver.context, {self._context.index, *self._planners}):
                with used:
                    used.synchronize()

    def _parse(
        self,
        a: Any,
        b: Any,
        c: Any,
        *,
        alpha: Any = 1.0,
        beta: Any = None,
        out: Any = None,
        out_dtype: object = None,
        bias: Any = None,
        activation: str | None = None,
        clamp: Any = None,
        scale_a: Any = None,
        scale_b: Any = None,
        zero_b: Any = None,
        scale_d: Any = None,
        accuracy: str = "full",
        math: str | None = None,
        batch_invariant: bool = False,
        split_k: int | None = None,
        split_k_mode: str | None = None,
        operation: str | Operation | None = None,
        stream: Any = None,
        offsets: Any = None,
    ) -> tuple[Arrays, Options, Any]:
        """What `gemm` does in line, where a call to this would be a tenth of its time."""
        clamp = None if clamp is None else clamp_bounds(clamp)
        options = Options(
            out_dtype, activation, clamp, accuracy, operation, split_k, split_k_mode, batch_invariant, math
        )
        arrays: Arrays = (a, b, out, c, bias, alpha, beta)
        if not (scale_a is scale_b is zero_b is scale_d is offsets is None):
            arrays += (scale_a, scale_b, zero_b, scale_d, np.asarray(offsets) if is_list(offsets) else offsets)
        return arrays, options, self.stream if stream is None else stream

    def _resolve(self, options: tuple[Any, ...], arrays: Arrays) -> tuple[Runner, Values]:
        values, forms = read(arrays)
        try:
            runner = self._runners.get((forms, options))
        except TypeError:
            runner = None
        return runner or self._new_runner(arrays, forms, Options(*options)), values

    def _new_runner(self, arrays: Arrays, forms: Forms, options: Options) -> Runner:
        name = options.operation.name if isinstance(options.operation, Operation) else options.operation
        if not isinstance(name, str | None) or name == "":
            raise ArgumentError(f"operation is {name!r}, and must be an operation or its name")
        self.registry.check_activation(options.activation)
        numbers = frozenset(role for role, form in zip(ROLES, forms, strict=False) if form is float)
        request = Request.checked(describe(arrays, forms), options._replace(operation=name), complex in forms, numbers)
        context = self._context_for(request.device)
        if context is None:
            return self._runners.add((forms, options), HostRunner(request, self._last, self.registry))

        runner: Runner
        adapters = [library_of(x) if role in request.arrays else None for role, x in zip(ROLES, arrays, strict=False)]
        direct = [adapter for adapter in adapters if isinstance(adapter, DeviceAdapter | None)]
        if direct == adapters and all(array.device is not None for array in request.arrays.values()):
            runner = DeviceRunner(request, self._last, direct, context, self._planner(context), self._workspace_limit)
        else:
            runner = StagedRunner(request, self._last, context, self._resolve, self._workspace_limit)
        return self._runners.add((forms, options), runner)

    def _context_for(self, device: int | None) -> Context | None:
        if device in (None, self.device):
            return self._context
        if not self._follows_arrays:
            raise ArgumentError(
                f"the arrays are on device {device}, and this handle has device={self.device!r}:"
                " use Handle(), which follows the arrays"
            )
        return driver.context(device)

    def _planner(self, context: Context) -> Planner:
        if context.index not in self._planners:
            self._planners[context.index] = measured_planner(self.registry, context.device)
        return self._planners[context.index]


def _decline(*_: object, **__: object) -> None:
    """What a shortcut answers for arrays that are not its own."""


def _open(device: object) -> Context | None:
    if device == "host":
        return None
    if device is not None and (not isinstance(device, int | np.integer) or isinstance(device, bool)):
        raise ArgumentError(f'device is {device!r}: give a GPU\'s number, "host", or None')
    try:
        index = driver.current_device() if device is None else int(device)
    except DeviceError as reason:
        if device is not None:
            raise
        _warn_once(f'hilt is multiplying on the host, slowly, because {reason}. The device "host" asks for that.')
        return None
    return driver.context(index)


@functools.cache
def _warn_once(message: str) -> None:
    warnings.warn(message, HiltWarning, stacklevel=4)
