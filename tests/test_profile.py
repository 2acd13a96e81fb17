"""`hilt profile`."""

import csv
import json

import numpy as np
import pytest

import hilt
from hilt.cli.tables import save
from hilt.library.device import H100
from hilt.library.reference import widened
from hilt.profiler import profile
from hilt.profiler.inputs import DISTRIBUTIONS, draw
from hilt.profiler.roofline import least_microseconds
from hilt.profiler.workload import Workload
from tests.support import EXAMPLES, needs_nvrtc

HOST = "profile --device host"


@pytest.mark.parametrize("device", ["host", pytest.param(0, marks=pytest.mark.gpu)])
def test_it_verifies_and_times(run, device):
    (row,) = run(f"profile -m 99 -n 70 -k 33 --batch 2 --layout crc --bias --activation gelu --device {device} --json")
    assert (row["problem"], row["result"]) == ("bf16 2*99x70x33 crc bias gelu", "right")
    assert 0 < row["error_over_bound"] <= 1
    assert row["tflops"] == pytest.approx(2 * 2 * 99 * 70 * 33 / row["time_us"] / 1e6)
    assert row["gb_per_s"] == pytest.approx(2 * 2 * (99 * 33 + 33 * 70 + 99 * 70) / row["time_us"] / 1e3)


def test_with_no_arguments_it_works_on_any_machine(python):
    assert "bf16" in python("-m", "hilt", "profile").stdout


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ("-m 8:24:8 -n 3 -k 5,2", [(m, 3, k) for m in (8, 16, 24) for k in (5, 2)]),
        ("--size 4:9:4 -k 1", [(4, 4, 1), (8, 8, 1)]),
        ("--size 2:3,3", [(2, 2, 2), (3, 3, 3)]),
    ],
)
def test_sweeps(run, sizes, expected):
    assert [(row["m"], row["n"], row["k"]) for row in run(f"{HOST} {sizes} --json")] == expected


@pytest.mark.parametrize("inputs", DISTRIBUTIONS)
@pytest.mark.parametrize("dtype", ["f16", "f64", "c64", "s8", "u4", "b1", "e4m3", "bf16,s4"])
def test_every_type_takes_every_distribution(run, inputs, dtype):
    (row,) = run(f"{HOST} -m 9 -n 16 -k 24 --dtype {dtype} --inputs {inputs} --json")
    assert row["result"] == "right"


def test_the_distributions_are_what_their_names_say():
    def drawn(name, seed=0):
        return draw(Workload(5, 7, 400, "f32", "f32"), seed, name)["b"][0]

    np.testing.assert_array_equal(drawn("identity"), np.eye(400, 7))
    np.testing.assert_array_equal(drawn("sequential").ravel()[:19], [*range(-8, 9), -8, -7])
    assert 0.99 < abs(drawn("uniform")).max() <= 1 < 3 < abs(drawn("gaussian")).max()
    assert (drawn("gaussian") == drawn(None)).all() > (drawn("gaussian") == drawn("gaussian", 1)).any()


def test_a_sheet_in_and_csv_json_and_a_plot_out(run, tmp_path):
    pytest.importorskip("matplotlib")
    (tmp_path / "in.csv").write_text("M,N,K,dtype\r\n4,5,6,Float32\r\n7,8,9,\r\n", encoding="utf-8-sig")
    rows = run(
        f"{HOST} --json --csv", tmp_path / "in.csv", "--output", tmp_path / "a.json", "--plot", tmp_path / "a.svg"
    )
    assert [row["problem"] for row in rows] == ["f32 4x5x6 rc", "bf16 7x8x9 rc"]
    assert json.loads((tmp_path / "a.json").read_text()) == rows
    assert "bf16 7x8x9 rc" in (tmp_path / "a.svg").read_text()
    run(f"{HOST} --size 4,8 --output", tmp_path / "b.csv", "--plot", tmp_path / "b.svg")
    assert [row["m"] for row in csv.DictReader((tmp_path / "b.csv").read_text().splitlines())] == ["4", "8"]
    assert "m = n = k" in (tmp_path / "b.svg").read_text()
    assert "would replace" in run(f"{HOST} --csv", tmp_path / "in.csv", "--output", tmp_path / "in.csv")


def test_text_in_a_csv_file_stays_text(tmp_path):
    save([{"a": "=1+1", "b": 'x,"y"', "c": -1}], tmp_path / "a.csv")
    assert list(csv.reader((tmp_path / "a.csv").read_text().splitlines()))[1] == ["'=1+1", 'x,"y"', "-1"]


def test_a_wrong_result_is_not_timed_and_fails_the_command_after_the_rest(run, monkeypatch):
    gemm = hilt.Handle.gemm
    monkeypatch.setattr(hilt.Handle, "gemm", lambda *x, **y: gemm(*x, alpha=1.02 if y["a"].shape[1] == 32 else 1, **y))
    assert run(f"{HOST} --size 32,33 --dtype f16 --json") == "error: reference_f16 is wrong on f16 32x32x32 rc"
    assert [(row["result"], bool(row["time_us"])) for row in json.loads(run.printed)] == [("wrong", 0), ("right", 1)]


@pytest.mark.parametrize(
    ("value", "every_row", "is_seen"), [(np.nan, False, True), (99, False, False), (99, True, True)]
)
def test_outside_the_sample_only_what_is_not_finite_shows(monkeypatch, value, every_row, is_seen):
    monkeypatch.setattr(profile, "_CHECKED_OPERATIONS", 0)
    workload = Workload(5000, 2, 2, "f32", "f32")
    drawn = draw(workload, 0)
    result = (widened(drawn["a"]) @ widened(drawn["b"])).astype(np.float32)
    result[0, 1234, 1] = value
    assert (
        profile._Verifier(workload, drawn, None, profile.Settings(every_row=every_row)).error(result) > 1
    ) == is_seen


def test_the_roofline_is_the_slower_of_arithmetic_and_memory():
    assert least_microseconds(Workload(8192, 8192, 8192, "bf16", "bf16"), H100) == pytest.approx(1027, 0.01)
    assert least_microseconds(Workload(1, 8192, 8192, "bf16", "bf16"), H100) == pytest.approx(40, 0.01)


@pytest.mark.gpu
@needs_nvrtc
def test_wildcards_time_every_operation_that_fits_beside_the_choice(run):
    line = "profile --size 256 --dtype f16 --out-dtype f32 --operation wmma*,simt*,auto --json"
    rows = run(line, "--manifest", EXAMPLES / "wmma.yaml", "--manifest", EXAMPLES / "simt.yaml")
    assert [row["operation"] for row in rows[1:]] == ["wmma_hgemm_64", "wmma_hgemm_128"]
    assert all(0 < row["roofline_percent"] < 100 for row in rows)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "options", ["", "--bias --activation relu", "--dtype s8", "--dtype e4m3", "--dtype c64 --batch 3"]
)
def test_cublas_is_timed_beside_it(run, options):
    pytest.importorskip("torch")
    (row,) = run(f"profile --size 512 {options} --json")
    assert row["speedup"] == pytest.approx(row["cublas_us"] / row["time_us"], abs=0.001)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-m 8:4", "--m is 8:4: give positive sizes"),
        ("-m 0", "--m is 0"),
        ("-m 1:8:0", "--m is 1:8:0"),
        ("-m 1:999999999999 -n 1:9999", "the sweep has"),
        ("--inputs gausian", "did you mean gaussian"),
        ("--output a.xlsx", "must end in .csv or .json"),
        ("--plot absent/a.png", "does its folder exist"),
        ("--operation refrence_f16", "did you mean reference_f16"),
        ("--operation reference_f16 --size 4", "only reference_bf16 can"),
        ("--activation mish", "activation is 'mish'"),
    ],
)
def test_bad_options_end_in_one_line(run, options, message):
    assert message in run(f"{HOST} {options}")
