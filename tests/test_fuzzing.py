"""Damaged manifests, cubins and CSV files give hilt's own errors, or load."""

import contextlib
import random

import pytest

import hilt
from hilt.cli.products import Product, workloads
from hilt.cubins.builder import Builder
from tests.support import DATA, EXAMPLES, ROOT

PIECES = [
    *(bytes([letter]) for letter in b"\0\t\n\r \"'#$%&*,-.:;<>?@[]`{|}~09e\xff\xc3"),
    *(b"!!int ", b"!!set ", b"!!binary ", b"!!omap ", b"<<: ", b"*a", b"&a ", b"? ", b"---\n", b"${", b"\xef\xbb\xbf"),
    *(b".nan", b"-1", b"9" * 30, b"9" * 4400, b"null", b"yes", b"2027-01-04", b"1:2:3", b"[]", b"{}", b"\\ud800", b"="),
]
SHEET = b'm,n,k,dtype,layout,batch,bias,activation,accuracy\n16,32,64,f16,rc,2,true,gelu,full\n1,2,3,"bf16,s4",,,,,\n'


def damaged(text, generator):
    for _ in range(generator.randint(1, 3)):
        start = generator.randrange(len(text))
        piece = generator.choice([generator.choice(PIECES)] * 3 + [b"", text[generator.randrange(len(text)) :][:30]])
        text = text[:start] + piece + text[start + generator.choice([0, 0, 1, 3, 8]) :] or b" "
    return text


def outcomes(text, path, read, count):
    """How many loaded, of so many damaged copies."""
    generator, loaded = random.Random(len(text)), 0
    for _ in range(count):
        path.write_bytes(damaged(text, generator))
        with contextlib.suppress(hilt.HiltError):
            read()
            loaded += 1
    return loaded


SAMPLES = [*sorted(EXAMPLES.glob("*.yaml")), DATA / "built" / "built.yaml", ROOT / "hilt/manifest/split.yaml"]


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.stem)
def test_a_manifest(tmp_path, sample):
    path = tmp_path / "kernels.yaml"
    assert 0 < outcomes(sample.read_bytes(), path, lambda: hilt.load_manifest(path), 600) < 600


def test_a_csv_file(tmp_path):
    path, registry = tmp_path / "sizes.csv", hilt.Registry()
    assert (
        0
        < outcomes(SHEET, path, lambda: [x.problem() for x in workloads([Product(1, 1, 1)], path, registry)], 2000)
        < 2000
    )


def test_a_cubin(tmp_path, sgemm_manifest):
    (operation,), path = hilt.load_manifest(sgemm_manifest()), tmp_path / "my_sgemm.cubin"
    assert 0 < outcomes(path.read_bytes(), path, lambda: Builder().missing([operation]), 2000) < 2000
