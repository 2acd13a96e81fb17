"""The commands."""

import pytest

import hilt


def test_list_filters_by_name_and_key(run):
    assert [row["name"] for row in run("list --json")] == [operation.name for operation in hilt.operations()]
    rows = run("list 128x256_2x1 --layout rc --precision float16 --opcode tensor_op --json")
    assert [row["name"] for row in rows] == ["hopper_f16_rc_128x256_2x1", "hopper_f16_rc_128x256_2x1_unaligned"]
    assert (rows[0]["tile"], rows[0]["precision"]) == ("128x256x64", "f16,f16,f32,f16|f32")
    assert "No operation matches" in run("list nothing")


def test_list_shows_a_users_operation(run, sgemm_manifest):
    assert "my_sgemm" in run("list --manifest", sgemm_manifest())


def test_explain_gives_each_operation_a_rank_or_a_reason(run):
    rows = run("explain --m 1001 --n 1001 --k 1001 --dtype f16 --json")
    assert len(rows) == sum(operation.kind == "gemm" for operation in hilt.operations())
    assert all((row["rank"] is None) != (row["reason"] is None) for row in rows)
    assert rows[0]["operation"] in run("explain -m 1001 -n 1001 -k 1001 --dtype f16")


def test_info_finds_every_built_in_binary(run):
    facts = {row["item"]: row["value"] for row in run("info --json")}
    assert (facts["hilt"], facts["binaries missing"]) == (hilt.__version__, "0")


def test_build_compiles_only_what_matches_and_is_missing(run):
    assert run("build pack_16 --json") == []
    assert "no operation matches" in run("build nothing")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("explain --dtype f17", "dtype is f17"),
        ("explain --layout nt", "layout is nt"),
        ("explain --device 99", "no device 99"),
        ("explain -m 1099511627776 -n 1099511627776", "a size that can exist"),
        ("profile --device gpu", "--device is gpu"),
        ("profile --device host -m 9999999 -n 9999999", "a profile may use"),
        ("list --manifest absent.yaml", "absent.yaml: No such file"),
    ],
)
def test_bad_input_ends_in_one_line(run, line, message):
    assert message in run(line)
