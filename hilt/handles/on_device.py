"""Runs a request whose arrays are all on one GPU. A repeated call only checks what changed, and launches."""

import contextlib
import logging
import math
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from hilt.errors import HiltWarning, OutOfMemoryError
from hilt.handles.adapters.base import DeviceAdapter
from hilt.handles.complexes import planes_of
from hilt.handles.request import USUAL_ROLES, Request, Situation
from hilt.handles.runner import Arrays, BoundedCache, LastCall, Runner, Values
from hilt.handles.scales import SCALES
from hilt.handles.situations import PlanarReader, SituationReader
from hilt.handles.streams import KEEPER, follow, stream_number
from hilt.library.driver import Context, cuda, is_capturing
from hilt.library.launch import Program
from hilt.manifest.schema import Operation
from hilt.planner.problem import Problem
from hilt.planner.ranking import Planner
from hilt.planner.recipes import Explanation, Recipe
from hilt.planner.winners import key_of
lazy from hilt.handles.racing import Track

_LOG = logging.getLogger("hilt")
_SITUATIONS = 32  # kept for each request
_UNBOUND: tuple[Values, Any, Any] = ((), None, None)
_NO_SCALES: Values = (*(0,) * 12, 1.0, 0.0, 0, 0)  # the slots after the workspace
_current_context = cuda.cuCtxGetCurrent


class _Loaded:
    """A recipe, ready for one thread to launch."""

    def __init__(self, recipe: Recipe, program: Program) -> None:
        self.operation, self.program = recipe.operation, program
        self.workspace, self.bytes = recipe.workspace, recipe.workspace + recipe.temporary


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.loaded: BoundedCache[object, _Loaded | None] = BoundedCache(_SITUATIONS)
        self.bound = _UNBOUND  # the last call's values, what launches the program that holds them, and its operation


class DeviceRunner(Runner):
    def __init__(
        self,
        request: Request,
        last: LastCall,
        adapters: Sequence[DeviceAdapter | None],
        context: Context,
        planner: Planner,
        workspace_limit: int,
    ) -> None:
        super().__init__(request, last)
        self.context, self._planner, self._workspace_limit = context, planner, workspace_limit
        self._index, self._address = context.index, context.address
        self._adapters = [(place, adapter) for place, adapter in enumerate(adapters) if adapter]
        self._lead = lead = self._adapters[0][1]
        self._owner_of_out = adapters[2] or lead
        wrote = self._owner_of_out.wrote
        self._wrote: Callable[[Arrays], None] = wrote
        if request.planar or request.result.storage:
            self._wrote = lambda outs: wrote(planes_of(outs[0]))
        one_library = all(adapter is lead for _, adapter in self._adapters)
        self._is_empty = 0 in request.shape
        self._shared_stream = lead.current_stream if one_library and not self._is_empty else None
        has_planes = request.planar or any(array.planar for array in request.arrays.values())
        self._situations = (PlanarReader if has_planes else SituationReader)(request)
        self.extents = self._situations.extents
        self._is_complex = request.result.is_complex
        self._is_scaled = bool(request.numbers or request.modes or "offsets" in request.arrays)
        self._state = _ThreadState()
        # Shared by the threads, so that a plan gives them all the same bits even after tuning.
        self._recipes: BoundedCache[object, Recipe] = BoundedCache(_SITUATIONS)
        self._clamp = request.options.clamp or (-math.inf, math.inf)
        self._host_alpha, self._host_beta = "alpha" not in request.arrays, "beta" not in request.arrays
        if "out" not in request.arrays:
            with context:
                self._allocate = request.wrapping(lead.allocator(*request.stored, context))

    def run(self, arrays: Arrays, values: Values, stream: Any) -> Any:
        if int(_current_context()[1]) != self._address:
            with self.context:
                return self.run(arrays, values, stream)
        if stream is None and self._shared_stream:
            stream = self._shared_stream(self._index)
            return self.launch(*self.with_out(arrays[2], values, stream), stream)
        return self._run_across_streams(arrays, values, stream)

    def shortcut(self, arrays: Arrays, values: Values, otherwise: Callable[..., Any]) -> Callable[..., Any] | None:
        current_stream = self._shared_stream
        plain = self._host_alpha and self._host_beta and not self._is_scaled
        plain = plain and all(planes_of(array)[0] is array for array in arrays)
        match = self._lead.matcher(arrays[:5], *values[5:]) if current_stream and plain else None
        if not (match and current_stream):
            return None
        state, last, wrote, index, address = self._state, self._last, self._wrote, self._index, self._address

        with_out = self.with_out

        # Each Python call is a twentieth of the launch's own time, so the case with nothing to bind is done here.
        def call(a: Any, b: Any, c: Any = None, *, out: Any = None, bias: Any = None, **others: Any) -> Any:
            values = None if others else match(a, b, out, c, bias)
            if values is None:
                return otherwise(a, b, c, out=out, bias=bias, **others)
            if int(_current_context()[1]) != address:
                return self.run((a, b, out, c, bias), values, None)
            bound, launch, operation = state.bound
            if values != bound:
                stream = current_stream(index)
                out, values = with_out(out, values, stream)
                return self.launch(out, values, stream)
            wrote((out,))
            launch(current_stream(index))
            last.operation = operation
            return out

        return call

    def with_out(self, out: Any, values: Values, stream: int) -> tuple[Any, Values]:
        """Makes the result, unless it is given. Then its library is told that it changes."""
        if out is not None:
            self._wrote((out,))
            return out, values
        try:
            out, pointer = self._allocate(stream)
        except OutOfMemoryError:
            KEEPER.drain()
            out, pointer = self._allocate(stream)
        return out, (values[0], values[1], pointer, *values[3:])

    def launch(self, out: Any, values: Values, stream: int) -> Any:
        """`values` has the address of `out`."""
        if self._is_empty:
            self._last.operation = None
            return out
        state = self._state
        bound, launch, operation = state.bound
        if values != bound:
            loaded = self._load(values, self._workspace_limit)
            state.bound = _UNBOUND  # an interrupt must not leave it half bound and trusted
            if loaded.bytes:
                self._launch_with_workspace(loaded, values, stream)
                return out
            loaded.program.bind(self._slots(values, 0))
            _, launch, operation = state.bound = (values, loaded.program.launch, loaded.operation)
        launch(stream)
        self._last.operation = operation
        return out

    def _launch_with_workspace(self, loaded: _Loaded, values: Values, stream: int) -> None:
        try:
            workspace, free = self.take_workspace(loaded.bytes, stream)
        except OutOfMemoryError:
            if not loaded.workspace or self.request.options.operation:
                raise
            message = f"there is no room for {loaded.workspace} bytes of workspace, so a slower recipe runs"
            warnings.warn(message, HiltWarning, stacklevel=5)
            loaded = self._load(values, 0)
            workspace, free = self.take_workspace(loaded.bytes, stream)
        try:
            loaded.program.bind(self._slots(values, workspace))
            loaded.program.launch(stream)
        finally:
            free()
        self._last.operation = loaded.operation

    def take_workspace(self, size: int, stream: int) -> tuple[int, Callable[[], object]]:
        try:
            return self._lead.take_workspace(size, stream, self.context) if size else (0, lambda: None)
        except OutOfMemoryError:
            KEEPER.drain()
            return self._lead.take_workspace(size, stream, self.context)

    def stream_for(self, arrays: Arrays, given: Any) -> int:
        place, adapter = self._adapters[0]
        return adapter.stream_of(planes_of(arrays[place])[0], self._index) if given is None else stream_number(given)

    @contextlib.contextmanager
    def ordered(self, arrays: Arrays, out: Any, stream: int, given: Any) -> Iterator[None]:
        """Around work on `stream` that reads these arrays and writes `out`, whichever streams they belong to."""
        planes = [(adapter, plane) for place, adapter in self._adapters for plane in planes_of(arrays[place])]
        homes = {adapter.stream_of(plane, self._index) for adapter, plane in planes}
        for home in homes:
            follow(stream, home)
        for adapter, plane in planes:
            adapter.await_writes(plane, stream)
        yield
        written = [(plane, self._owner_of_out.stream_of(plane, self._index)) for plane in planes_of(out)]
        # A graph runs when its owner says, so under capture the owner also orders it and keeps its arrays.
        if {written[0][1], *homes} != {stream} and not is_capturing(stream):
            for plane, home in written:
                if home != stream and not self._owner_of_out.note_write(plane, stream) and given is None:
                    follow(home, stream)
            KEEPER.keep(self.context, stream, (arrays, out))

    def _run_across_streams(self, arrays: Arrays, values: Values, given: Any) -> Any:
        stream = self.stream_for(arrays, given)
        out, values = self.with_out(arrays[2], values, stream)
        with self.ordered(arrays, out, stream, given):
            self.launch(out, values, stream)
        return out

    @property
    def may_join(self) -> bool:
        """Whether its options leave it free to share a launch with the other members of a list."""
        options = self.request.options
        return not (self._is_complex or options.batch_invariant or options.split_k or options.split_k_mode)

    def joined(self, values: Values) -> tuple[Operation, Program, tuple[Any, ...]] | None:
        """As a member of a list: its operation, its program with these values bound, and their slots."""
        if self._is_empty:
            return None
        cache, key = self._state.loaded, (self._situations.read(values), "listed")
        if key not in cache:
            recipe = self._planner.as_member(self._problem(values), self.request.options.operation)
            cache.add(key, self._loaded(recipe) if recipe else None)
        if (loaded := cache[key]) is None:
            return None
        loaded.program.bind(slots := self._slots(values, 0))
        return loaded.operation, loaded.program, slots

    def note_operation(self, operation: Operation | None) -> None:
        self._last.operation = operation

    def _slots(self, values: Values, workspace: int) -> tuple[Any, ...]:
        """In the order of `calls.SLOTS`. The scales of A and B that are numbers join alpha."""
        alpha, beta = values[5:USUAL_ROLES]
        pointers = (0 if self._host_alpha else alpha, 0 if self._host_beta else beta)
        if self._is_complex:
            real, imag = [value.real for value in values], [value.imag for value in values]
            return (*real[:5], *pointers, *real[5:], *self._clamp, workspace, *imag, *_NO_SCALES[7:])
        alpha, rest = alpha if self._host_alpha else 1.0, _NO_SCALES
        if self._is_scaled:
            given = zip(SCALES, values[USUAL_ROLES:], (1.0, 1.0, 0.0, 1.0), strict=False)
            scale_a, scale_b, zero, gain = (x if role in self.request.numbers else usual for role, x, usual in given)
            alpha, rest = alpha * scale_a * scale_b, (*_NO_SCALES[:7], *values[USUAL_ROLES:], gain, zero, 0, 0)
        return (*values[:5], *pointers, alpha, beta, *self._clamp, workspace, *rest)

    def _load(self, values: Values, workspace_limit: int) -> _Loaded:
        situation: Any = self._situations.read(values)
        cache, key = self._state.loaded, (situation, workspace_limit)
        if loaded := cache.get(key):
            return loaded
        recipe = self._recipes.get(key)
        if recipe is None:
            recipe = self._planner.choose(self._problem(values), workspace_limit, self.request.options.operation)
            self._recipes.add(key, recipe)
            if _LOG.isEnabledFor(logging.DEBUG):
                problem = key_of(self._problem(values), workspace_limit)
                _LOG.debug("On device %d, %s. Chose %r", self._index, problem, recipe)
        cache.add(key, loaded := self._loaded(recipe))
        return loaded

    def _loaded(self, recipe: Recipe) -> _Loaded:
        return _Loaded(recipe, Program(self.context, self._planner.calls(recipe.steps())))

    def _problem(self, values: Values) -> Problem:
        situation: Any = self._situations.read(values)
        return self.request.problem(Situation(*situation))

    def tune(self, arrays: Arrays, values: Values) -> Recipe | None:
        if self._is_empty:
            return None
        problem = self._problem(values)
        # A prepared matrix has its split behind it, which random memory would not.
        prepared = {x.buffer: address for x, address in zip((problem.a, problem.b), values, strict=False) if x.parts}
        return Track(self.context, self._planner).tune(problem, self._workspace_limit, prepared)

    def prepare(self, arrays: Arrays, values: Values) -> Operation | None:
        with self.context:
            return None if self._is_empty else self._load(values, self._workspace_limit).operation

    def explain(self, arrays: Arrays, values: Values) -> Explanation:
        return self._planner.explain(self._problem(values), self._workspace_limit, self.request.options.operation)
