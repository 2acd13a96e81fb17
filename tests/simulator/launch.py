"""Checks the arguments of one launch against its manifest entry, and does with NumPy what they say."""

import numpy as np

from hilt.library.reference import reference, round_to, widened
from hilt.manifest.vocabulary import HALVES, TYPES, WRAPPING
from hilt.manifest.words import BLOCKING, STRIDES
from tests.simulator.boxes import Boxes
from tests.simulator.views import Planes, Scattered

TYPE_OF_CODE = {element.code: name for name, element in reversed(TYPES.items())}


class Launch:
    def __init__(self, simulator, operation, arguments, grid):
        self.simulator, self.operation, self.arguments, self.grid = simulator, operation, arguments, grid

    def first(self, *words, default=None):
        return next((self.arguments[word] for word in words if word in self.arguments), default)

    def dtype(self, name):
        code = self.first(f"{name}.type")
        precision = self.operation.precision
        if code is not None or name not in "ab":
            return precision.outputs[0] if code is None else TYPE_OF_CODE[code]
        return self.operation.split.type if self.operation.split else precision.of(name)[0]

    def matrix(self, name, batch, rows, columns):
        needs, dtype = self.operation.needs[name], self.dtype(name)
        if needs.planes:
            return Planes(self, name, (batch, rows, columns))
        if needs.blocks and self.operation.kind != "cast":
            strides, blocking = (
                [self.arguments[f"{name}.{field}"] for field in fields] for fields in (STRIDES, BLOCKING)
            )
            shape, blocks = (batch, rows, columns), (blocking[:2], blocking[2:])
            return Scattered(self.simulator, self.arguments[name], dtype, shape, strides, blocks)
        size, bits = TYPES[dtype].size, TYPES[dtype].bits
        lines, length = (columns, rows) if needs.order == "column" else (rows, columns)
        if tensor_map := self.first(f"{name}.map"):
            batches = self.first(f"{name}.batches", default=batch)
            assert batches in (1, batch)
            assert list(tensor_map.sizes) == [-(-length * bits // (8 * tensor_map.element)), lines, batches]
            pointer, across = tensor_map.address, tensor_map.strides[0] * 8 // bits
            between = tensor_map.strides[1] * 8 // bits if batches > 1 else 0
        else:
            pointer, between = self.arguments[name], self.first(f"{name}.batch_stride", default=0)
            outer = "column" if needs.order == "column" else "row"
            across = self.first(f"ld{name}", f"{name}.{outer}_stride", default=length)
        along = self.arguments[f"{name}.column_stride"] if needs.order == "any" else 1
        if rows and columns:
            assert pointer % needs.alignment == 0
            assert needs.stride == "none" or needs.order == "any" or across * bits % min(8 * needs.alignment, 128) == 0
        strides = (between, along, across) if needs.order == "column" else (between, across, along)
        if needs.overruns:
            self.simulator.view(pointer, dtype, (batch, lines, length + -length % (16 // size)), (between, across, 1))[
                ..., length:
            ] = 0
        stored = self.simulator.view(pointer, dtype, (batch, rows, columns), strides)
        return stored.conj() if self.first(f"{name}.conjugate") else stored

    def batches(self, m, n):
        """As the kernel learns it: from an argument, or from its grid."""
        if self.first("offsets.count"):
            return self.arguments["offsets.count"]
        if "cut.units" in self.arguments:
            (x, y, _), (tile_m, tile_n, _) = self.operation.cluster, self.operation.tile
            batch, rest = divmod(self.arguments["cut.rectangles"], -(-m // (x * tile_m)) * -(-n // (y * tile_n)))
            assert rest == 0
            return batch
        if not self.operation.launch.grid:
            return self.first("batch", default=1)
        counts = {"tiles_m": -(-m // self.operation.tile[0]), "tiles_n": -(-n // self.operation.tile[1])}
        given = dict(zip(self.operation.launch.grid, self.grid, strict=False))
        assert all(given.get(word, count) == count for word, count in counts.items())
        batch, rest = divmod(given["tiles"], counts["tiles_m"] * counts["tiles_n"]) if "tiles" in given else (1, 0)
        assert rest == 0
        return given.get("batch", batch)

    def scalar(self, name, default):
        if self.first(f"device_{name}.type", default=-1) == -1:
            value = complex(self.first(name, default=default), self.first(f"{name}.imag", default=0))
        else:
            value = complex(self.simulator.view(self.arguments[f"device_{name}"], self.dtype(f"device_{name}"), (), ()))
        return value if value.imag else value.real

    def run(self):
        operation = self.operation
        tiles, k = dict(zip(operation.launch.grid or (), self.grid, strict=False)), self.first("k", "a.columns")
        m = self.first("m", "d.rows", default=tiles.get("tiles_m", 0) * operation.tile[0])
        n = self.first("n", "d.columns", default=tiles.get("tiles_n", 0) * operation.tile[1])
        assert all(size % granule == 0 for size, granule in zip((m, n, k), operation.granules, strict=True))
        batch = self.batches(m, n)
        d = self.matrix("d", batch, m, n)
        if operation.kind == "pack":
            if not self.first("gate") or self.simulator.view(self.arguments["gate"], "f32", (), ()):
                self.pack(self.matrix("a", batch, self.arguments["a.rows"], k)[...], d)
        elif operation.kind == "cast":
            a = self.matrix("a", batch, m, n)
            with np.errstate(all="ignore"):
                a = widened(a) if TYPES[self.dtype("d")].digits else a
                d[...] = (a.astype("f") if self.dtype("d") in HALVES else a).astype(d.dtype)
        elif operation.precision.d in WRAPPING and operation.kind == "reduce":
            d[...] = self.matrix("a", self.arguments["a.batches"], m, n).sum(axis=0, dtype=d.dtype)
        elif operation.precision.a in WRAPPING and operation.kind == "gemm":
            d[...] = np.matmul(*self.inputs(d, batch, m, n, k))
        elif operation.kind == "count":
            assert k % 8 == 0
            d[...] = self.matrix("a", batch, m, k)[...].sum(axis=2, keepdims=True)
        elif operation.kind == "split":
            self.split(self.matrix("a", batch, m, k)[...], d)
        else:
            self.multiply(d, batch, m, n, k)

    def pack(self, a, d):
        result = np.zeros(d.shape, d.dtype)
        if self.dtype("a") != self.dtype("d"):
            exact = self.scaled("a", a)
            a = round_to(exact, self.dtype("d"))
            if self.first("flags.any") and (a != exact).any():
                self.flags("any", 1, 1)[...] = 1
        result[:, : a.shape[1], : a.shape[2]] = -a if self.first("negate") else a
        d[...] = result

    def extra(self, word, shape, default):
        """With lines along its rows, and K along its columns."""
        if self.first(f"{word}.type", default=-1) == -1 and not self.first(word):
            return np.full((1, 1, 1), default)
        fields = ("batch_stride", "line_stride", "k_stride", "line_shift", "k_shift", "last")
        between, down, along, lines, depth, last = (
            self.first(f"{word}.{x}", default=x == "line_stride") for x in fields
        )
        stored = (shape[0], (shape[1] - 1 >> lines) + 1, last + 1)
        dtype = self.dtype(word) if f"{word}.type" in self.arguments else "s32"
        values = widened(self.simulator.view(self.arguments[word], dtype, stored, (between, down, along)))
        return values[:, np.arange(shape[1]) >> lines][..., np.minimum(np.arange(shape[2]) >> depth, last)]

    @np.errstate(all="ignore")
    def scaled(self, name, lines):
        """Of A, or of the transpose of B."""
        if f"{name}.zero" in self.arguments:
            lines = widened(lines) - self.arguments["zero"] - self.extra(f"{name}.zero", lines.shape, 0)
        return (
            widened(lines) * self.extra(f"{name}.scale", lines.shape, 1)
            if f"{name}.scale" in self.arguments
            else widened(lines)
        )

    def factored(self, product):
        """What the scaled epilogue does before the common one."""
        (batch, m, n), is_whole = product.shape, self.operation.precision.accumulator == "s32"
        if self.first("a.count"):
            product = self.extra("a.count", (batch, m, 1), 0) + self.extra("b.count", (batch, n, 1), 0).mT - 2 * product
        product = product.astype(np.int64).astype(np.int32) if is_whole else product
        return product * self.extra("a.factor", (batch, m, 1), 1.0) * self.extra("b.factor", (batch, n, 1), 1.0).mT

    def groups_of_rows(self, m):
        """The last offset's row and those after it are past every group."""
        shape, strides = (self.arguments["offsets.count"],), (self.arguments["offsets.stride"],)
        ends = self.simulator.view(self.arguments["offsets"], self.dtype("offsets"), shape, strides)
        return np.searchsorted(np.maximum.accumulate(ends), np.arange(m), side="right")

    def multiply(self, d, batch, m, n, k):
        operation, paired = self.operation, self.first("paired", default=0)

        def whole(x):
            return np.ascontiguousarray(x, float).view(complex) if paired else widened(x)

        beta, bias = self.scalar("beta", 0), 0
        if self.first("bias.type", default=0) != -1 and "bias" in self.arguments:
            strides = (*(self.first(f"bias.{x}", default=x == STRIDES[2]) for x in STRIDES), 1)
            stored = self.simulator.view(
                self.arguments["bias"], self.dtype("bias"), (batch, m, n >> paired, 1 + paired), strides
            )
            bias = whole(stored.reshape(batch, m, n))
        c = 0
        if "beta" in self.arguments and (beta or not ("c.type" in self.arguments or operation.skips_c)):
            c = beta * whole((self.matrix("c", batch, m, n) if "c" in self.arguments else d)[...])
        if operation.kind == "reduce":
            a, b = widened(self.matrix("a", self.arguments["a.batches"], m, n)).sum(axis=0, keepdims=True), None
        else:
            a, b = self.inputs(d, batch, m, n, k)
        with np.errstate(all="ignore"):
            product = whole(a if b is None else widened(a) @ widened(b))
            if self.first("xor"):
                product = a.sum(axis=2, keepdims=True) + b.sum(axis=1, keepdims=True) - 2 * product
            product = self.factored(product) if operation.is_scaled else product
        if is_grouped := self.first("offsets.count"):
            product = np.where(((groups := self.groups_of_rows(m)) == batch)[:, None], 0, product)
        gain = self.extra("d.factor", (1, 1, 1), self.first("gain", default=1)).item()
        on_device = operation.is_scaled and self.first("device_alpha.type") != -1
        activation = (None, *operation.activations)[self.first("activation", default=operation.needs_activation)]
        result = reference(
            product[..., None, None],
            np.ones((1, 1)),
            np.broadcast_to(c + bias, product.shape)[..., None, None],
            alpha=self.scalar("alpha", 1) * (self.arguments["alpha"] if on_device else 1),
            scale_d=gain if operation.is_scaled else None,
            activation=self.simulator.activations.get(activation, activation),
            clamp=None
            if paired or operation.is_complex
            else (self.first("clamp_low", default=-np.inf), self.first("clamp_high", default=np.inf)),
        )[..., 0, 0]
        result = round_to(np.ascontiguousarray(result).view(float) if paired else result, self.dtype("d"))
        if self.first("flags.any"):
            columns = self.flags("columns", self.arguments["b.batches"], n << operation.is_complex)
            rows = self.flags("rows", self.arguments["a.batches"], m)
            flagged = np.signbit(rows)[:, :, None] | np.signbit(columns)[:, None, :: 1 + operation.is_complex]
            assert flagged.any() == (self.flags("any", 1, 1) != 0)
            result = np.where(flagged != bool(operation.split), result, d)
        d[...] = result[np.minimum(groups, batch - 1), np.arange(m)] if is_grouped else result

    def inputs(self, d, batch, m, n, k):
        operation, shift, whole = self.operation, self.first("k.shift"), self.first("a.columns", default=k)
        if shift and (tensor_map := self.first("b.map")):
            lengths = (tensor_map.sizes[0] * tensor_map.element * 8 // TYPES[self.dtype("b")].bits, tensor_map.sizes[1])
            whole = lengths[operation.layout.b == "row"]
        a, b = self.matrix("a", batch, m, whole)[...], self.matrix("b", batch, whole, n)[...]
        assert not any(np.shares_memory(d[...], x) for x in (a, b))
        self.check_cut(batch, m, n, k)
        self.check_edge(m, n)
        assert self.grid[2] <= -(-k // operation.depth) or self.grid[2] == 1 or operation.schedule != "split-k"
        if operation.staging:
            Boxes(self).check((batch, m, n, k if not shift else min(k, whole)))
        if shift:  # every batch is the same matrix
            assert shift == k == operation.depth * (k // operation.depth)
            assert whole <= batch * k
            a, b = a[:1], b[:1]
        if operation.is_scaled:
            a, b = self.scaled("a", a), self.scaled("b", b.mT).mT
        if operation.split:
            a, b = self.joined(a, "rows"), self.joined(b.swapaxes(1, 2), "columns").swapaxes(1, 2)
        if shift:
            k //= operation.split.parts if operation.split else 1
            a, b = (np.pad(x, [(0, 0), (0, batch * k - x.shape[1])]).reshape(-1, batch, k) for x in (a[0], b[0].T))
            a, b = a.transpose(1, 0, 2), b.transpose(1, 2, 0)
        return a, b

    def check_cut(self, batch, m, n, k):
        """The pieces cover K, the clusters that should take them exist, and their memory is ready."""
        pieces, head, tail, helpers = (self.first(f"cut.{x}", default=1) for x in ("pieces", "head", "tail", "helpers"))
        if pieces == 1:
            return
        (x, y, _), (tile_m, tile_n, _), depth = self.operation.cluster, self.operation.tile, self.operation.depth
        cut = batch * -(-m // (x * tile_m)) * -(-n // (y * tile_n)) - self.arguments["cut.whole"]
        assert head % depth == tail % depth == 0 < head <= head + (pieces - 2) * tail < k <= head + (pieces - 1) * tail
        assert 0 < helpers <= min(self.grid[0] // x, cut * (pieces - 1))
        assert self.arguments["cut.units"] == self.arguments["cut.whole"] + cut * pieces
        counters = self.simulator.view(self.arguments["cut.counters"], "f32", (cut * x * y * 8,), (1,))
        assert not counters.any()
        count, dtype = cut * x * y * pieces * tile_m * tile_n, self.operation.precision.accumulator
        counters[:] = self.simulator.view(self.arguments["cut.partials"], dtype, (count,), (1,))[:] = (
            -1 if dtype == "s32" else np.nan
        )

    def check_edge(self, m, n):
        """The barrier expects the bytes that come, the last tiles reach D's edge, and those that overlap agree."""
        maps = [(self.first(f"{name}.map"), x.box[0]) for name, x in self.operation.tensor_maps.items()]
        assert sum(lines - x.lines for x, lines in maps) == self.first("edge.absent", default=0)
        assert all(x.lines in (lines, x.sizes[1]) for x, lines in maps)
        for word, size, extent in zip(("edge.last_row", "edge.last_column"), (m, n), self.operation.tile, strict=False):
            if (last := self.first(word, default=2**31 - 1)) < 2**31 - 1:
                assert last + extent >= size
                assert self.arguments["c.type"] == -1
                assert self.first("cut.pieces", default=1) == 1 or self.arguments["cut.whole"] == 0

    def flags(self, name, batches, count):
        return self.simulator.view(self.arguments[f"flags.{name}"], "f32", (batches, count), (count, 1))

    @np.errstate(all="ignore")
    def split(self, a, d):
        (batch, rows, k), split = a.shape, self.operation.split
        flags = self.flags("rows", batch, rows)
        if self.arguments["measuring"]:
            np.maximum(flags, np.abs(a).max(axis=2), out=flags)
            return
        rest = np.pad(a * self.scales(flags), [(0, 0), (0, 0), (0, -k % 64)]).reshape(batch, rows, -1, 64)
        parts = []
        for _ in range(split.parts):
            parts.insert(0, rest.astype(d.dtype))
            rest = (rest - parts[0].astype("f")) * 2 ** (11 * split.scaled)
        d[...] = np.stack(parts, axis=3).reshape(d.shape)
        safe = np.abs(a) < 2.0**27
        if split.scaled:
            safe = np.abs(self.joined(d, "rows")[..., :k] - a) < np.abs(a.astype(float)) * 2.0**-22
        unsafe = ~(safe | (a == 0)).all(axis=2)
        np.copysign(flags, -1, out=flags, where=unsafe)
        self.flags("any", 1, 1)[...] += unsafe.any()

    def scales(self, flags):
        exponents = np.clip((flags.view(np.int32) >> 23 & 255) - 127, -50, 50)
        return np.ldexp(np.float32(1), np.where(self.operation.split.scaled, 14 - exponents, 23))[..., None]

    @np.errstate(all="ignore")
    def joined(self, parts, lines):
        (batch, rows, _), split = parts.shape, self.operation.split
        flags = self.flags(lines, self.first("a.batches" if lines == "rows" else "b.batches", default=batch), rows)
        weights = 2.0 ** (11 * split.scaled * np.arange(1 - split.parts, 1))[:, None]
        sums = (parts.astype(float).reshape(batch, rows, -1, split.parts, 64) * weights).sum(axis=3)
        return sums.reshape(batch, rows, -1) / self.scales(flags)
