"""The kernels in examples/, from source and from a built folder, and the ways in which a manifest is found."""

import json
import os
import re
import shutil

import numpy as np
import pytest

import hilt
from hilt.profiler.conformance import failures
from tests.support import (
    DATA,
    EXAMPLES,
    ROOT,
    assert_same,
    copy_example,
    handle_with,
    integers,
    needs_nvrtc,
    needs_triton,
    product,
)
from tests.test_cuda_source import packed_example

STEMS = [pytest.param(x, marks=needs_nvrtc) for x in ("simt", "wmma")]
STEMS += [pytest.param("tiled", marks=needs_triton), "mish"]


@pytest.mark.parametrize("stem", STEMS)
def test_an_example_conforms(stem):
    handle = handle_with(EXAMPLES / f"{stem}.yaml")
    for operation in hilt.load_manifest(EXAMPLES / f"{stem}.yaml"):
        assert failures(handle, handle.registry[operation.name]) == []


@pytest.mark.parametrize("stem", STEMS)
def test_an_example_passes_hilt_check(python, stem):
    handle_with(EXAMPLES / f"{stem}.yaml")
    rows = json.loads(python("-m", "hilt", "check", "--json", EXAMPLES / f"{stem}.yaml").stdout)
    assert {row["result"] for row in rows} in ({"passed"}, {"built"})


@needs_nvrtc
def test_the_walk_through_is_the_first_example_in_under_30_lines(tmp_path, monkeypatch, capsys):
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/kernels.md").read_text().split("\n## ")[1], re.DOTALL)
    source, manifest, command, program = (text for _, text in blocks)
    assert (source, manifest) == ((EXAMPLES / "simt.cu").read_text(), (EXAMPLES / "simt.yaml").read_text())
    assert len((source + manifest + command + program).splitlines()) < 30
    monkeypatch.chdir(copy_example(tmp_path, "simt").parent)
    exec(program)
    assert capsys.readouterr().out == "100.0\n"


@needs_nvrtc
def test_a_kernel_with_a_fixed_activation_runs_when_nothing_else_fits(tmp_path):
    keys = "skips_c: true\n    activations: [leaky]\n    needs_activation: true\nactivations:\n"
    keys += f"  - {{name: leaky, python: {json.dumps(str(DATA / 'activations.py'))}, operations: []}}"
    leaky = "float x = alpha * sum + (beta == 0 ? 0 : beta * d[row * n + column]);\n"
    leaky += "    d[row * n + column] = x > 0 ? x : x / 8; //"
    manifest = copy_example(tmp_path, "simt", ("skips_c: true", keys), ("d[row * n + column] = alpha", leaky))
    handle, a = hilt.Handle(0, manifests=manifest), integers(40, 40)
    assert_same(handle.gemm(a, a, activation="leaky"), np.maximum(product(a, a), product(a, a) / 8))
    assert handle.last_operation.name == "simt_sgemm"
    assert handle.explain(a, a).rejections["simt_sgemm"] == "it serves only the activation leaky"
    assert failures(handle, handle.last_operation) == []


@needs_nvrtc
@pytest.mark.gpu
def test_tuning_can_choose_a_kernel_with_no_priority(tmp_path, monkeypatch):
    monkeypatch.setenv("HILT_CACHE_DIR", str(tmp_path))
    from hilt.handles.racing import Track

    race, a = Track.race, integers(8, 8)
    # The order is set here, so that no test depends on a time.
    monkeypatch.setattr(Track, "race", lambda *x: sorted(race(*x), key=lambda y: y.operation.name != "simt_sgemm"))
    assert hilt.Handle(0, manifests=EXAMPLES / "simt.yaml").tune(a, a).operation.name == "simt_sgemm"
    handle = hilt.Handle(0, manifests=EXAMPLES / "simt.yaml")
    assert_same(handle.gemm(a, a), product(a, a))
    assert handle.last_operation.name == "simt_sgemm"


@needs_nvrtc
@needs_triton
def test_a_built_folder_runs_with_no_source_and_no_compiler(tmp_path, run, monkeypatch):
    handle_with(EXAMPLES / "mish.yaml")
    (source := tmp_path / "source").mkdir()
    manifests = [packed_example(source), *(copy_example(source, stem) for stem in ("wmma", "tiled", "mish"))]
    flags = [word for manifest in manifests for word in ("--manifest", manifest)]
    assert "Wrote" in run("build --output", tmp_path / "built", *flags)
    names = [operation.name for manifest in manifests for operation in hilt.load_manifest(manifest)]
    shutil.rmtree(source)
    (tmp_path / "built").rename(tmp_path / "moved")
    monkeypatch.delattr("hilt.cubins.builder.Builder.build")
    monkeypatch.setenv("HILT_CACHE_DIR", str(tmp_path / "empty"))
    handle = hilt.Handle(0, manifests=tmp_path / "moved")
    assert [operation.name for operation in hilt.load_manifest(tmp_path / "moved")] == names
    for name in ("simt_sgemm", "wmma_hgemm_64", "triton_f16_row", "hopper_bf16_rc_64x64_mish"):
        assert failures(handle, handle.registry[name]) == []

    for image in (tmp_path / "moved").glob("*.cubin"):
        image.write_bytes(image.read_bytes()[:-1])
    with pytest.raises(hilt.BuildError, match=r"simt_sgemm: .* is missing or damaged"):
        hilt.Handle(0, manifests=tmp_path / "moved").gemm(integers(4, 4), integers(4, 4))


def test_build_does_not_write_over_a_users_file(tmp_path, run, sgemm_manifest):
    mine = sgemm_manifest().rename(tmp_path / "built.yaml")
    assert "was not made by `hilt build`" in run("build --output", tmp_path, mine)
    assert "my_sgemm.cubin" in mine.read_text()


def test_a_folder_of_version_1_opens(tmp_path):
    shutil.copytree(DATA / "built", tmp_path, dirs_exist_ok=True)
    shutil.copy(DATA / "sgemm.ptx", tmp_path)
    handle, a = hilt.Handle(0, manifests=tmp_path), integers(33, 33)
    assert_same(handle.gemm(a, a), product(a, a))
    assert handle.last_operation.name == "my_sgemm"


def install(site, name, value):
    (site / "mine" / "data").mkdir(parents=True, exist_ok=True)
    (site / "mine" / "__init__.py").write_text("raise SystemExit('it was imported')")
    shutil.copy(DATA / "my_sgemm.yaml", site / "mine" / "data" / name)
    (site / "mine-1.0.dist-info").mkdir()
    (site / "mine-1.0.dist-info" / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1.0\n")
    (site / "mine-1.0.dist-info" / "entry_points.txt").write_text(f"[hilt.manifests]\nmine = {value}\n")


@pytest.mark.parametrize(("name", "value"), [("kernels.yaml", "mine.data:kernels.yaml"), ("built.yaml", "mine.data")])
def test_a_package_brings_kernels_without_being_imported(tmp_path, monkeypatch, name, value):
    install(tmp_path, name, value)
    monkeypatch.syspath_prepend(tmp_path)
    assert "my_sgemm" in hilt.Registry()
    assert len(hilt.operations(name="my_*", manifests=tmp_path / "mine" / "data" / name)) == 1


def test_a_package_whose_manifest_is_missing_is_named(tmp_path, monkeypatch):
    install(tmp_path, "kernels.yaml", "mine:absent.yaml")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(hilt.ManifestError, match="the package mine lists the manifest mine:absent"):
        hilt.Registry()


def test_the_environment_adds_manifests(monkeypatch):
    monkeypatch.setenv(
        "HILT_MANIFESTS", os.pathsep.join(map(str, [EXAMPLES / "simt.yaml", "", DATA / "my_sgemm.yaml"]))
    )
    assert [operation.name for operation in hilt.operations(name="*_sgemm")] == ["simt_sgemm", "my_sgemm"]


@pytest.mark.parametrize("command", [("-m", "hilt", "list", "my_"), ("-c", "import hilt; print(hilt.operations())")])
def test_nothing_comes_from_the_current_folder_unasked(tmp_path, monkeypatch, python, command):
    install(tmp_path, "kernels.yaml", "mine.data:kernels.yaml")
    for name in ("built.yaml", "hilt.yaml", "manifest.yaml"):
        shutil.copy(DATA / "my_sgemm.yaml", tmp_path / name)
    monkeypatch.chdir(tmp_path)
    path = os.pathsep.join([str(ROOT), *filter(os.path.isabs, os.environ.get("PYTHONPATH", "").split(os.pathsep))])
    assert "my_sgemm" not in python(*command, HILT_MANIFESTS=os.pathsep, PYTHONPATH=path).stdout
    assert "my_sgemm" in python(*command, PYTHONPATH=os.pathsep.join([path, str(tmp_path)])).stdout
