"""With no GPU, the tests that need only hilt's own code run on a simulated one, and those marked `gpu` skip."""

import json
import os
import subprocess
import sys
import tempfile

import pytest
import yaml
from hypothesis import HealthCheck, settings

import hilt
from hilt.cli.main import main
from hilt.library import driver
from tests.support import DATA, HAS_PINNED_TRITON, ROOT, tool

CACHE = tempfile.TemporaryDirectory()  # set now, since test modules make registries as they are imported
os.environ["HILT_CACHE_DIR"] = CACHE.name
os.environ.pop("HILT_MANIFESTS", None)
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
settings.register_profile("hilt", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("hilt")


def why_no_gpu():
    try:
        hilt.Handle(device=0)
    except hilt.DeviceError as error:
        return str(error)
    return None


NO_GPU = why_no_gpu()
if NO_GPU:
    from tests.simulator.driver import Simulator

    Simulator().install()


def pytest_collection_modifyitems(items):
    for item in items:
        if NO_GPU and item.get_closest_marker("gpu"):
            item.add_marker(pytest.mark.skip(reason=f"needs a GPU: {NO_GPU}"))


@pytest.fixture(scope="session")
def device():
    """A handle on the GPU, or on the simulated one."""
    return hilt.Handle(device=0)


@pytest.fixture(scope="session", params=["host", 0], ids=["host", "device"])
def handle(request):
    return hilt.Handle(device=request.param)


@pytest.fixture
def python():
    """Runs a new interpreter, which sees the machine as it really is."""

    def run(*arguments, status=0, **environment):
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, check=False)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run


@pytest.fixture
def sgemm_manifest(tmp_path):
    """Writes a manifest for someone else's cubin, with text replaced or keys added, and returns its path."""
    capability = driver.describe(0).capability
    tool("ptxas", f"-arch=sm_{capability}", DATA / "sgemm.ptx", "-o", tmp_path / "my_sgemm.cubin")

    def write(old="", new="", **keys):
        text = (DATA / "my_sgemm.yaml").read_text()
        assert old in text
        path = tmp_path / "my_sgemm.yaml"
        path.write_text(text.replace(old, new) + "".join(f"    {key}: {value}\n" for key, value in keys.items()))
        return path

    return write


@pytest.fixture
def run(monkeypatch, capsys):
    """Runs a command in this process, and gives its error or else what it printed."""

    def run(line, *more):
        monkeypatch.setattr(sys, "argv", ["hilt", *line.split(), *map(str, more)])
        with pytest.raises(SystemExit) as ending:
            main()
        printed = run.printed = capsys.readouterr().out
        return ending.value.code or (json.loads(printed) if "--json" in line else printed)

    return run


@pytest.fixture
def by_columns(tmp_path):
    """A handle with an operation of this name, whose C and D are column-major."""
    if not HAS_PINNED_TRITON:
        pytest.skip("needs the pinned Triton")
    entry = {
        "name": "by_columns",
        "opcode": "simt",
        "layout": {"a": "any", "b": "any", "d": "column"},
        "precision": {"a": "f32", "b": "f32", "accumulator": "f32", "d": "f32"},
        "kernel": {"python": str(ROOT / "hilt/kernels/general.py"), "entry": "general"},
        "tile": [16, 16, 16],
        "ragged": True,
        "alignment": {"a": 1, "b": 1, "c": 1, "d": 16},
        "launch": {"grid": ["tiles"]},
        "arguments": ["a.planes", "b.planes", "d.view", "k", "k.shift", "epilogue"],
        "activations": ["relu"],
    }
    (tmp_path / "own.yaml").write_text(yaml.safe_dump({"version": 1, "operations": [entry]}))
    return hilt.Handle(0, manifests=tmp_path / "own.yaml")
