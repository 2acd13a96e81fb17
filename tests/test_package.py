"""The installed product, in new processes."""

import os
import re
import zipfile

import pytest

from tests.conftest import NO_GPU
from tests.support import ROOT

# What runs after this can import neither a compiler nor a framework.
BARE = "import sys; sys.modules.update(dict.fromkeys(['triton', 'torch', 'cupy', 'jax']))\n"


def readme_example():
    return re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]


def test_the_wheel_runs_the_readmes_example_with_no_compiler(python, tmp_path, monkeypatch):
    builders = pytest.importorskip("hatchling.builders.wheel")
    (wheel,) = builders.WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    assert wheel.endswith("-py3-none-any.whl")
    assert (tmp_path / wheel).stat().st_size < 15e6
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    monkeypatch.chdir(tmp_path)
    checks = f"""
assert hilt.__file__.startswith({str(tmp_path)!r})
assert handle.registry.builder.missing(handle.registry) == []
print(handle.last_operation.name)
"""
    path = os.pathsep.join([str(tmp_path / "site"), os.environ.get("PYTHONPATH", "")])
    printed = python("-c", BARE + readme_example() + checks, PYTHONPATH=path).stdout
    assert ("reference_" in printed) == bool(NO_GPU)


def test_the_example_checks_its_own_result(python):
    assert "(512, 768) float16" in python(ROOT / "examples" / "quickstart.py").stdout


@pytest.mark.parametrize("hide", ["sys.modules['cuda'] = None", "os.environ['CUDA_VISIBLE_DEVICES'] = ''"])
def test_with_no_gpu_a_handle_warns_once_and_device_0_raises(python, hide):
    done = python(
        "-Walways",
        "-c",
        f"""import os, sys; {hide}
import hilt, numpy
for _ in range(2):
    print(hilt.Handle().gemm(numpy.ones(3), numpy.ones(3)))
try:
    hilt.Handle(device=0)
except hilt.DeviceError:
    print("raised")
""",
    )
    assert done.stdout.split() == ["3.0", "3.0", "raised"]
    assert done.stderr.count("HiltWarning: hilt is multiplying on the host") == 1


def test_importing_and_listing_touch_no_cuda_so_a_forked_child_can_multiply(python):
    script = """
import os, sys, hilt, numpy
hilt.operations(), hilt.Handle
assert not {"cuda", "torch", "cupy", "jax", "triton", "ml_dtypes"} & set(sys.modules)
if os.fork() == 0:
    print(hilt.Handle().gemm(numpy.ones(3), numpy.ones(3)), flush=True)
    os._exit(0)
os.wait()
"""
    assert python("-c", script).stdout == "3.0\n"
