import importlib.util
import subprocess
from pathlib import Path

import numpy as np
import pytest

import hilt
from hilt.cubins import nvrtc
from hilt.cubins.jobs import TRITON_VERSION
from hilt.cubins.workers import installed_version
from hilt.handles.adapters.base import Description
from hilt.handles.memory import dense_strides
from hilt.handles.options import Options
from hilt.handles.request import Request, Situation
from hilt.library.reference import numpy_type, widened
from hilt.manifest.vocabulary import TYPES, integer_range, is_complex

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"
EXAMPLES = ROOT / "examples" / "kernels"

needs_nvrtc = pytest.mark.skipif(nvrtc.version() == "none", reason="needs NVRTC")
needs_triton = pytest.mark.skipif(not installed_version("triton"), reason="needs Triton")
HAS_PINNED_TRITON = installed_version("triton") == TRITON_VERSION


def handle_with(manifest, **keywords):
    """Skips where a user's activation can be neither found nor compiled."""
    handle = hilt.Handle(device=0, manifests=manifest, **keywords)
    if not HAS_PINNED_TRITON and handle.registry.builder.missing(x for x in handle.registry if x.kernel.activation):
        pytest.skip("needs the pinned Triton")
    return handle


def copy_example(folder, stem, *edits):
    """Its files, with each (old, new) replaced in the one that has it. Gives the manifest."""
    texts = {path.name: path.read_text() for path in EXAMPLES.glob(f"{stem}.*")}
    for old, new in edits:
        (name,) = [name for name, text in texts.items() if old in text]
        texts[name] = texts[name].replace(old, new)
    for name, text in texts.items():
        (folder / name).write_text(text)
    return folder / f"{stem}.yaml"


def integers(*shape, dtype="f32", seed=0):
    """Small enough that every product and sum is exact."""
    real, imag = np.random.default_rng([seed, *shape]).integers(-3, 4, (2, *shape))
    return np.asarray(real + 1j * imag if is_complex(dtype) else real).astype(numpy_type(dtype))


def whole_range(dtype, *shape):
    low, high = integer_range(dtype)
    return np.random.default_rng(shape).integers(low, high, shape, numpy_type(dtype), endpoint=True)


def assert_same(result, expected):
    result = np.asarray(result)
    np.testing.assert_array_equal(widened(result), widened(np.asarray(expected).astype(result.dtype)), strict=True)


def product(a, b):
    return np.matmul(widened(a), widened(b))


def tool(name, *arguments):
    """Runs one of the NVIDIA programs that come with Triton."""
    spec = importlib.util.find_spec("triton") or pytest.skip("needs Triton's copy of " + name)
    program = Path(spec.origin).parent / "backends" / "nvidia" / "bin" / name
    return subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, check=True).stdout


def described(*shape, dtype="bf16", strides=None):
    """An array that takes no memory. `strides` are in elements."""
    size = TYPES[dtype].size
    return Description(dtype, shape, tuple(size * s for s in strides) if strides else dense_strides(shape, size), 0)


def problem_of(a, b, situation=None, activation=None, clamp=None, accuracy="full", **others):
    request = Request.checked({"a": a, "b": b, **others}, Options(None, activation, clamp, accuracy, None))
    return request.problem(situation or Situation())
