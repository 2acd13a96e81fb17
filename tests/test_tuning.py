"""Tuning, its file, and calibration."""

import json
import multiprocessing
import random
import statistics

import numpy as np
import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

import hilt
from hilt.cli.main import app
from hilt.handles.racing import Track
from hilt.library.device import H100
from hilt.library.records import Records
from hilt.manifest.schema import Cost
from hilt.planner.ranking import Planner
from hilt.profiler.calibration import fitted, selection_errors
from hilt.profiler.sampling import random_workload
from tests.support import assert_same, integers, product

A, B = integers(96, 256, dtype="f16"), integers(256, 80, dtype="f16")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """Compiled kernels stay where they are, and only the records move."""
    monkeypatch.setattr("hilt.library.records.cache_folder", lambda: tmp_path)
    return tmp_path


@pytest.fixture
def _last_wins(monkeypatch):
    """So that the winner is known, and is not the model's choice."""

    def race(_, problem, recipes, given):
        return [replace(recipe, microseconds=1.0 + place) for place, recipe in enumerate(recipes[::-1])]

    monkeypatch.setattr(Track, "race", race)


last_wins = pytest.mark.usefixtures("_last_wins")


def best(handle, a=A, b=B):
    return handle.explain(a, b).recipes[0]


@last_wins
def test_a_winner_serves_this_handle_and_later_ones_for_that_product_only():
    handle = hilt.Handle(device=0)
    x, y = handle.to_device(A), handle.to_device(B)
    before, plan = best(handle), handle.plan(x, y)
    handle.gemm(x, y)
    winner = handle.tune(x, y)
    assert winner.choice != before.choice
    for user in (handle, hilt.Handle(device=0)):
        assert_same(user.gemm(x, y), product(A, B))
        assert (user.last_operation.name, best(user).choice) == (winner.operation.name, winner.choice)
        assert best(user).tuned
        assert not best(user, A[:95]).tuned
    plan(x, y)
    assert handle.last_operation is before.operation


@last_wins
def test_a_winner_is_for_one_workspace_limit_and_keeps_batch_invariance():
    hilt.Handle(device=0, workspace_limit=0).tune(A, B)
    handle = hilt.Handle(device=0)
    assert not best(handle).tuned
    method = handle.explain(A, B, batch_invariant=True).recipes[0].operation.summation
    winner = handle.tune(A, B, batch_invariant=True)
    assert (winner.operation.summation, winner.choice.pieces) == (method, 1)


@last_wins
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("}}\n", "", "is ignored"),
        ('"version": 1', '"version": 2', "it has version 2"),
        ('"slices": ', '"slices": -', "is ignored"),
        ('"cubin": "', '"cubin": "0', "has changed since it was tuned"),
    ],
)
def test_a_damaged_or_stale_file_is_ignored_with_a_warning_until_it_is_tuned_again(cache, old, new, message):
    hilt.Handle(device=0).tune(A, B)
    (path,) = cache.glob("tuning/*.json")
    path.write_text(text := path.read_text().replace(old, new))
    handle = hilt.Handle(device=0)
    with pytest.warns(hilt.HiltWarning, match=message):
        assert_same(handle.gemm(A, B), product(A, B))
    assert not best(handle).tuned
    handle.tune(A, B)
    assert best(hilt.Handle(device=0)).tuned
    assert "cubin" in old or path.with_suffix(".ignored").read_text() == text


def add_entries(path, name):
    for number in range(20):
        Records(path, int).update(H100, {f"{name} {number}": number})


def test_processes_that_write_at_once_lose_no_entry(cache):
    with multiprocessing.get_context("spawn").Pool(3) as pool:
        pool.starmap(add_entries, [(cache / "shared.json", name) for name in "abc"])
    assert len(Records(cache / "shared.json", int).read()) == 60


@last_wins
def test_a_cache_that_cannot_be_written_is_a_clear_error(cache):
    (cache / "tuning").write_text("a file in the folder's place")
    with pytest.raises(hilt.HiltError, match="HILT_CACHE_DIR"):
        hilt.Handle(device=0).tune(A, B)


@last_wins
def test_the_command_tunes_each_row_of_a_file_as_gemm_will_ask(tmp_path):
    (tmp_path / "shapes.csv").write_text("M,N,K,layout,bias\r\n96,80,256,RR,\r\n8,8,8,,true\r\n")
    done = CliRunner().invoke(app, ["tune", "--csv", str(tmp_path / "shapes.csv"), "--dtype", "f16", "--json"])
    assert [row["problem"] for row in json.loads(done.stdout)] == ["f16 96x80x256 rr", "f16 8x8x8 rc bias"]
    assert best(hilt.Handle(device=0)).tuned


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("m;n;k\n8;8;8\n", "with commas"),
        ("m,n,k\n8,8,0\n", r"line 2: .*\$\.k"),
        ("m,n,k\n", "no rows"),
        ("m,n,k\n16,1,234,4096\n", "more cells"),
        ("m,n,k\n4.000,8,8\n", "plain digits"),
        ("m,n,k,m\n1,2,3,4\n", "given twice"),
        ("m,n,k,dtyp\n1,2,3,f32\n", "did you mean dtype"),
        ("m,n,k,Out Dtype\n1,2,3,f64\n", "line 2: out is f64"),
    ],
)
def test_the_command_refuses_a_wrong_file_before_it_tunes(tmp_path, text, message):
    (tmp_path / "shapes.csv").write_text(text)
    with pytest.raises(hilt.ArgumentError, match=message):
        CliRunner().invoke(app, ["tune", "--csv", str(tmp_path / "shapes.csv")], catch_exceptions=False)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["bf16", "f32", "c128"])
def test_tuning_times_real_recipes_and_leaves_the_arrays_alone(dtype):
    handle, values = hilt.Handle(device=0), integers(200, 200, dtype=dtype)
    a, c, alpha = handle.to_device(values), handle.to_device(values), handle.to_device(np.array(2.0))
    for b in (a.T, handle.prepare(values.T), values.T[::-1]):
        assert 1 < handle.tune(a, b, c, out=c, alpha=alpha).microseconds < 100
    assert_same(c, values)
    assert_same(handle.gemm(a, a.T, c, out=c, alpha=alpha), 2 * product(values, values.T) + values)


@pytest.mark.gpu
def test_the_command_calibrates_and_later_handles_use_it(cache):
    before = best(hilt.Handle(device=0), integers(2048, 2048), integers(2048, 2048)).microseconds
    done = CliRunner().invoke(app, ["calibrate", "--problems", "12", "--json"], catch_exceptions=False)
    assert [row["costs"] for row in json.loads(done.stdout)] == ["before", "fitted"]
    assert best(hilt.Handle(device=0), integers(2048, 2048), integers(2048, 2048)).microseconds != before


def test_the_fit_finds_the_costs_of_another_device():
    planner, generator = Planner(hilt.Registry(), H100), random.Random(0)
    other = {
        name: replace(cost, step=3 * cost.step, launch=cost.launch + 2) if generator.random() < 0.5 else cost
        for name, cost in planner.device.costs.items()
    }
    truth, problems = replace(H100, costs=other), [random_workload(generator).problem() for _ in range(60)]
    races = [
        [replace(x, microseconds=sum(step.time(truth) for step in x.piece)) for x in planner.contenders(p, 2**31, 6)]
        for p in problems
    ]
    found = replace(H100, costs=planner.device.costs | fitted(races, planner.device))
    before, after = (statistics.geometric_mean(selection_errors(races, x)) for x in (planner.device, found))
    assert after - 1 < (before - 1) / 4


def test_a_calibration_in_the_cache_changes_the_choice(cache):
    from hilt.library import driver
    from hilt.library.costs import calibration_of

    before, device = best(hilt.Handle(device=0)).operation, driver.describe(0)
    calibration_of(device).update(device, {before.cost_name: Cost(launch=1000, tile=1)})
    assert best(hilt.Handle(device=0)).operation.cost_name != before.cost_name
