"""Runs a request whose arrays are all on one GPU. A repeated call only checks what changed, and launches."""

import math
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from hilt.errors import HiltWarning, OutOfMemoryError
from hilt.handles.adapters.base import DeviceAdapter
from hilt.handles.complexes import planes_of
from hilt.handles.request import Request, Situation
from hilt.handles.runner import Arrays, BoundedCache, LastCall, Runner, Values
from hilt.handles.situations import PlanarReader, SituationReader
from hilt.handles.streams import KEEPER, follow, stream_number
from hilt.library.driver import Context, cuda, is_capturing
from hilt.library.launch import Program
from hilt.manifest.schema import Operation
from hilt.planner.problem import Problem
from hilt.planner.ranking import Planner
from hilt.planner.recipes import Explanation, Recipe

_SITUATIONS = 32  # kept for each request
_UNBOUND: tuple[Values, Any, Any] = ((), None, None)
_current_context = cuda.cuCtxGetCurrent


class _Loaded:
    """A recipe, ready for one thread to launch."""

    def __init__(self, recipe: Recipe, program: Program) -> None:
        self.operation, self.program = recipe.operation, program
        self.workspace, self.bytes = recipe.workspace, recipe.workspace + recipe.temporary


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.loaded: BoundedCache[object, _Loaded] = BoundedCache(_SITUATIONS)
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
        self._context, self._planner, self._workspace_limit = context, planner, workspace_limit
        self._index, self._address = context.index, context.address
        self._adapters = [(place, adapter) for place, adapter in enumerate(adapters) if adapter]
        self._lead = lead = self._adapters[0][1]
        self._owner_of_out = adapters[2] or lead
        wrote = self._owner_of_out.wrote
        self._wrote: Callable[[Arrays], None] = (lambda outs: wrote(outs[0])) if request.planar else wrote
        one_library = all(adapter is lead for _, adapter in self._adapters)
        self._is_empty = 0 in request.shape
        self._shared_stream = lead.current_stream if one_library and not self._is_empty else None
        has_planes = request.planar or any(array.planar for array in request.arrays.values())
        self._situations = (PlanarReader if has_planes else SituationReader)(request)
        self._is_complex = request.result.is_complex
        self._state = _ThreadState()
        # Shared by the threads, so that a plan gives them all the same bits even after tuning.
        self._recipes: BoundedCache[object, Recipe] = BoundedCache(_SITUATIONS)
        self._clamp = request.options.clamp or (-math.inf, math.inf)
        self._host_alpha, self._host_beta = "alpha" not in request.arrays, "beta" not in request.arrays
        if "out" not in request.arrays:
            with context:
                self._allocate = request.allocator(lead, context)

    def run(self, arrays: Arrays, values: Values, stream: Any) -> Any:
        if int(_current_context()[1]) != self._address:
            with self._context:
                return self.run(arrays, values, stream)
        if stream is None and self._shared_stream:
            return self._launch(arrays[2], values, self._shared_stream(self._index))
        return self._run_across_streams(arrays, values, stream)

    def shortcut(self, arrays: Arrays, values: Values, otherwise: Callable[..., Any]) -> Callable[..., Any] | None:
        current_stream = self._shared_stream
        plain = self._host_alpha and self._host_beta and all(planes_of(array)[0] is array for array in arrays)
        match = self._lead.matcher(arrays[:5], *values[5:]) if current_stream and plain else None
        if not (match and current_stream):
            return None
        state, last, wrote, index, address = self._state, self._last, self._wrote, self._index, self._address

        # Each Python call is a twentieth of the launch's own time, so the case with nothing to bind is done here.
        def call(a: Any, b: Any, c: Any = None, *, out: Any = None, bias: Any = None, **others: Any) -> Any:
            values = None if others else match(a, b, out, c, bias)
            if values is None:
                return otherwise(a, b, c, out=out, bias=bias, **others)
            if int(_current_context()[1]) != address:
                return self.run((a, b, out, c, bias), values, None)
            bound, launch, operation = state.bound
            if values != bound:
                return self._launch(out, values, current_stream(index))
            wrote((out,))
            launch(current_stream(index))
            last.operation = operation
            return out

        return call

    def _launch(self, out: Any, values: Values, stream: int) -> Any:
        if out is None:
            try:
                out, pointer = self._allocate(stream)
            except OutOfMemoryError:
                KEEPER.drain()
                out, pointer = self._allocate(stream)
            a, b, _, c, bias, alpha, beta = values
            values = (a, b, pointer, c, bias, alpha, beta)
        else:
            self._wrote((out,))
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
            workspace, free = self._take_workspace(loaded.bytes, stream)
        except OutOfMemoryError:
            if not loaded.workspace or self.request.options.operation:
                raise
            message = f"there is no room for {loaded.workspace} bytes of workspace, so a slower recipe runs"
            warnings.warn(message, HiltWarning, stacklevel=5)
            loaded = self._load(values, 0)
            workspace, free = self._take_workspace(loaded.bytes, stream)
        try:
            loaded.program.bind(self._slots(values, workspace))
            loaded.program.launch(stream)
        finally:
            free()
        self._last.operation = loaded.operation

    def _take_workspace(self, size: int, stream: int) -> tuple[int, Callable[[], object]]:
        try:
            return self._lead.take_workspace(size, stream, self._context) if size else (0, lambda: None)
        except OutOfMemoryError:
            KEEPER.drain()
            return self._lead.take_workspace(size, stream, self._context)

    def _run_across_streams(self, arrays: Arrays, values: Values, given: Any) -> Any:
        planes = [(adapter, plane) for place, adapter in self._adapters for plane in planes_of(arrays[place])]
        homes = [adapter.stream_of(plane, self._index) for adapter, plane in planes]
        stream = homes[0] if given is None else stream_number(given)
        if self._is_empty:
            self._last.operation = None
            return self._allocate(stream)[0] if arrays[2] is None else arrays[2]
        for home in set(homes):
            follow(stream, home)
        for adapter, plane in planes:
            adapter.await_writes(plane, stream)

        out = self._launch(arrays[2], values, stream)

        written = [(plane, self._owner_of_out.stream_of(plane, self._index)) for plane in planes_of(out)]
        # A graph runs when its owner says, so under capture the owner also orders it and keeps its arrays.
        if {written[0][1], *homes} != {stream} and not is_capturing(stream):
            for plane, home in written:
                if home != stream and not self._owner_of_out.note_write(plane, stream) and given is None:
                    follow(home, stream)
            KEEPER.keep(self._context, stream, (arrays, out))
        return out

    def _slots(self, values: Values, workspace: int) -> tuple[Any, ...]:
        """In the order of `calls.SLOTS`."""
        alpha, beta = values[5:]
        pointers = (0 if self._host_alpha else alpha, 0 if self._host_beta else beta)
        if self._is_complex:
            real, imag = [value.real for value in values], [value.imag for value in values]
            return (*real[:5], *pointers, *real[5:], *self._clamp, workspace, *imag)
        return (*values[:5], *pointers, alpha, beta, *self._clamp, workspace)

    def _load(self, values: Values, workspace_limit: int) -> _Loaded:
        situation: Any = self._situations.read(values)
        cache, key = self._state.loaded, (situation, workspace_limit)
        if key in cache:
            return cache[key]
        recipe = self._recipes.get(key)
        if recipe is None:
            recipe = self._planner.choose(self._problem(values), workspace_limit, self.request.options.operation)
            self._recipes.add(key, recipe)
        return cache.add(key, _Loaded(recipe, Program(self._context, self._planner.calls(recipe))))

    def _problem(self, values: Values) -> Problem:
        situation: Any = self._situations.read(values)
        return self.request.problem(Situation(*situation))

    def tune(self, arrays: Arrays, values: Values) -> Recipe | None:
        from hilt.handles.racing import Track

        if self._is_empty:
            return None
        problem = self._problem(values)
        # A prepared matrix has its split behind it, which random memory would not.
        prepared = {x.buffer: address for x, address in zip((problem.a, problem.b), values, strict=False) if x.parts}
        return Track(self._context, self._planner).tune(problem, self._workspace_limit, prepared)

    def prepare(self, arrays: Arrays, values: Values) -> Operation | None:
        with self._context:
            return None if self._is_empty else self._load(values, self._workspace_limit).operation

    def explain(self, arrays: Arrays, values: Values) -> Explanation:
        return self._planner.explain(self._problem(values), self._workspace_limit, self.request.options.operation)
