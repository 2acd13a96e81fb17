"""Compiling, the store, and the promise that a stale or damaged binary never runs."""

import shutil
from pathlib import Path

import pytest

import hilt
from hilt.cubins import store, workers
from hilt.cubins.builder import Builder
from hilt.cubins.sources import hash_sources
from tests.support import ROOT, needs_triton

KERNEL = """
import triton
import triton.language as tl
from helper import OFFSET

@triton.jit
def mine(a, b, d, n: tl.int32, lda, alpha, TILE_M: tl.constexpr, SCALE: tl.constexpr):
    tl.store(d + n, tl.load(a + lda) * tl.load(b) * alpha * SCALE + OFFSET + TILE_M)
"""
MANIFEST = """
version: 1
operations:
  - name: mine
    layout: {a: row, b: row, d: row}
    precision: {a: f32, b: f32, accumulator: f32, d: f32}
    kernel: {python: kernel.py, entry: mine, warps: 1, constants: {SCALE: 2}}
    architectures: [sm_90a]
    tile: [1, 1, 1]
    launch: {grid: [tiles]}
    arguments: [a, b, d, n, lda, alpha]
"""


class Project:
    def __init__(self, folder):
        self.folder = folder
        (folder / "kernel.py").write_text(KERNEL)
        (folder / "helper.py").write_text("import triton.language as tl\nOFFSET = tl.constexpr(1.0)\n")
        (folder / "mine.yaml").write_text(MANIFEST)

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new))

    def ask(self, method):
        (operation,) = hilt.load_manifest(self.folder / "mine.yaml")
        return getattr(Builder([self.folder / "store"]), method)(operation, "sm_90a")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@needs_triton
def test_a_kernel_is_compiled_once_and_again_when_what_it_imports_changes(project, monkeypatch):
    first = project.ask("binary")
    sizes = [(word, size) for word, _, size in first.parameters]
    assert sizes == [("a", 8), ("b", 8), ("d", 8), ("n", 4), ("lda", 8), ("alpha", 4), (None, 8), (None, 8)]
    assert first.block == (32,)
    with monkeypatch.context() as patch:
        patch.delattr(workers, "compile_all")
        assert project.ask("binary") == first
    project.edit("helper.py", "1.0", "3.0")
    assert project.ask("find") is None
    assert project.ask("binary").sha256 != first.sha256


@pytest.mark.parametrize(
    "edit",
    [
        ("kernel.py", "* alpha", "/ alpha"),
        ("helper.py", "1.0", "2.0"),
        ("mine.yaml", "SCALE: 2", "SCALE: 3"),
        ("mine.yaml", "warps: 1", "warps: 2"),
        ("mine.yaml", "tile: [1,", "tile: [2,"),
        ("mine.yaml", "f32", "f64"),
        ("mine.yaml", "n, lda", "m, lda"),
        ("mine.yaml", "    tile", "    alignment: {a: 4}\n    tile"),
    ],
)
def test_every_compile_input_changes_the_key(project, edit):
    before = project.ask("job").key
    project.edit(*edit)
    assert project.ask("job").key != before


def test_the_key_depends_on_neither_place_nor_standing(project, tmp_path_factory):
    moved = Project(tmp_path_factory.mktemp("elsewhere"))
    moved.edit("mine.yaml", "name: mine", "name: other\n    priority: 3")
    assert moved.ask("job").key == project.ask("job").key


def test_a_built_in_depends_on_each_module_that_it_imports():
    modules = {name.removeprefix("hilt.kernels.") for name in hash_sources(ROOT / "hilt/kernels/hopper.py")}
    assert {"", "epilogue", "elements", "guard", "output", "ptx", "staging", "views"} <= modules
    assert not {"thin", "dmma", "general"} & modules


@needs_triton
@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (("kernel.py", "tl.load(b)", "tl.lode(b)"), "lode"),
        (("kernel.py", "def mine", "def other"), "no Triton or Gluon kernel named mine"),
        (("kernel.py", "def mine(", "def mine"), "cannot read the kernel"),
        (("kernel.py", "n: tl.int32", "n: tl.float32"), "annotated fp32"),
        (("mine.yaml", "SCALE: 2", "SCALE: 2, TILE_Q: 1"), "no parameter TILE_Q"),
        (("mine.yaml", "lda, alpha]", "lda]"), "arguments lists 5, and mine takes 6"),
        (("mine.yaml", "{SCALE: 2}", "{}"), "no value for SCALE"),
    ],
)
def test_a_kernel_that_does_not_compile_is_reported(project, edit, message):
    project.edit(*edit)
    with pytest.raises(hilt.BuildError, match=message):
        project.ask("binary")


def test_without_the_pinned_triton_a_missing_binary_is_a_clear_error(project, monkeypatch):
    project.edit("kernel.py", "import triton\n", "import triton\nimport hilt.kernels.epilogue\n")
    monkeypatch.setattr(workers, "installed_version", lambda _: "3.6.0")
    with pytest.raises(hilt.BuildError, match=r"mine has no binary.*Triton 3\.9\.0, and 3\.6\.0 is installed"):
        project.ask("binary")


@pytest.mark.parametrize("damage", ["image", "record", "truncated", "removed"])
def test_a_damaged_binary_is_never_used(tmp_path, damage):
    registry = hilt.Registry()
    target = (registry["pack_16_row"], "sm_90a")
    key, whole = registry.builder.job(*target).key, registry.builder.binary(*target)
    record = Path(shutil.copy(store.record_path(Path(whole.path).parent, key), tmp_path))
    image = Path(shutil.copy(whole.path, tmp_path))
    found = store.find([tmp_path], key)
    assert found.read() == whole.read()

    if damage == "image":
        image.write_bytes(image.read_bytes()[:-1] + b"!")
        with pytest.raises(hilt.BuildError, match="damaged"):
            found.read()
    elif damage == "removed":
        image.unlink()
    else:
        text = record.read_text()
        record.write_text(text[:40] if damage == "truncated" else text.replace("[256]", "[128]"))
    assert store.find([tmp_path], key) is None
    assert store.find([tmp_path, Path(whole.path).parent], key) == whole


def test_another_triton_compiles_a_users_kernel_anew(project, monkeypatch):
    before = project.ask("job").key
    monkeypatch.setattr(workers, "installed_version", lambda _: "3.5.1")
    assert project.ask("job").key != before


@needs_triton
def test_entry_may_be_left_out_beside_helpers_and_an_autotuner(project):
    project.edit("mine.yaml", "entry: mine, ", "")
    helper = "@triton.jit\ndef twice(x):\n    return x + x\n\n@triton.autotune([triton.Config({})], [])\n@triton.jit"
    project.edit("kernel.py", "@triton.jit", helper)
    with pytest.raises(hilt.BuildError, match="has 2 kernels, so `entry` must name one"):
        project.ask("binary")
    project.edit("kernel.py", "tl.load(b)", "twice(tl.load(b))")
    assert project.ask("binary").entry == "mine"
