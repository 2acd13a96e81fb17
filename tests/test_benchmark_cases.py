"""The benchmark's data file, and the shapes drawn near it."""

import math
import random

import pytest

from benchmarks.cases import SUITE, Case, nearby
from hilt.profiler.sheets import read_rows


def test_nearby_shapes_stay_near_and_keep_their_alignment():
    generator = random.Random(0)
    for case in read_rows(SUITE, Case, lambda case: case):
        drawn = nearby(case, generator)
        for size, near in [(case.m, drawn.m), (case.n, drawn.n), (case.k, drawn.k)]:
            assert 0.5 <= near / size <= 2
            assert math.gcd(near, 8) == math.gcd(size, 8)


def test_a_wrong_row_is_reported_by_its_line(tmp_path):
    (tmp_path / "cases.csv").write_text("family,dtype,m,n,k,layout\nmine,bf16,8,8,8,rc\n\nmine,bf16,8,eight,8,rc\n")
    with pytest.raises(ValueError, match=r"line 4: .*\$\.n"):
        read_rows(tmp_path / "cases.csv", Case, lambda case: case)
