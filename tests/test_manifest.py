"""Reading, expanding and validating manifests."""

import pytest

import hilt
from tests.support import DATA, ROOT

SMALLEST = (DATA / "my_sgemm.yaml").read_text()


@pytest.fixture
def load(tmp_path):
    def load(text):
        path = tmp_path / "kernels.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return hilt.load_manifest(path)

    return load


def test_the_smallest_entry_gets_the_cautious_defaults(load, tmp_path):
    (operation,) = load(SMALLEST)
    assert operation.kernel.cubin == str(tmp_path / "my_sgemm.cubin")
    assert operation.granules == (32, 32, 32)
    assert {(needs.alignment, needs.stride) for needs in operation.needs.values()} == {(256, "none")}
    assert not operation.batched
    assert not operation.launch.dependent


@pytest.mark.parametrize(
    "saved", [SMALLEST.encode("utf-8-sig"), SMALLEST.encode("utf-16"), SMALLEST.replace("\n", "\r\n")]
)
def test_a_file_saved_on_windows_reads_the_same(load, saved):
    assert load(saved)[0].arguments == load(SMALLEST)[0].arguments


def test_the_built_in_manifests_keep_the_rules():
    loaded = [o.name for path in sorted((ROOT / "hilt/manifest").glob("*.yaml")) for o in hilt.load_manifest(path)]
    assert loaded == [operation.name for operation in hilt.operations()]


def test_a_template_makes_every_combination(load):
    text = SMALLEST.replace("name: my_sgemm", "name: mine_${order}_$size").replace("a: row", "a: $order")
    text = text.replace("[32, 32, 32]", "$tile") + (
        "    for_each:\n"
        "      order: [row, column]\n"
        "      shape: [{size: 16, tile: [$size, $size, 8]}, {size: 64, tile: [$size, 32, 8]}]\n"
    )
    assert [(operation.name, operation.layout.a, operation.tile) for operation in load(text)] == [
        ("mine_row_16", "row", (16, 16, 8)),
        ("mine_row_64", "row", (64, 32, 8)),
        ("mine_column_16", "column", (16, 16, 8)),
        ("mine_column_64", "column", (64, 32, 8)),
    ]


MAPPED = "alpha, a.map, b, beta, d]\n    alignment: {a: 16}\n    tensor_maps: "


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version: 1", "version: 2", "has version 2, and this hilt reads version 1"),
        ("version: 1", "", "a mapping with `version: 1`"),
        ("priority", "priorty", "operation my_sgemm: .*unknown field `priorty`"),
        ("opcode: simt", "opcode: fast", r"'fast' - at `\$.opcode`"),
        ("tile: [32, 32, 32]", "tile: [32, 0, 32]", ">= 1"),
        ("tile: [32, 32, 32]", "tile: [32, 32]", r"\[m, n, k\]"),
        ("tile: [32, 32, 32]", "tile: [32, 32", "line 8"),
        ("alpha, a", "alpa, a", "`alpa` is not an argument word; did you mean alpha"),
        ("a, b, beta", "a, beta", "neither `b` nor `b.map`"),
        ("beta, d", "c, d", "`c` without `beta`"),
        ("beta, d", "beta, d, activation", "`activations` and the argument"),
        ("beta, d", "beta, d, workspace", "`workspace` and the argument"),
        ("beta, d", "beta, d, d.batch_stride, batch", "needs the argument `a.batch_stride`"),
        ("tiles_n, tiles_m", "tiles_x, tiles_m", "not a grid word"),
        ("block: [32, 32]", "block: [64, 32]", "2048 threads"),
        (", block: [32, 32]", "", "needs `launch.block`"),
        ("cubin: my_sgemm.cubin, ", "", "exactly one of"),
        ("{a: row", "{a: any", "layout `any` needs"),
        ("d: f32", "d: f16", "no call has the precision"),
        ("alpha, a, b, beta, d]", MAPPED + "{}", "tensor_maps needs `a`"),
        ("alpha, a, b, beta, d]", MAPPED + "{a: {box: [8, 64], swizzle: 128}}", "256 bytes wide"),
        ("alpha, a, b, beta, d]", MAPPED + "{a: {box: [8, 8], shrinks: true}}", "needs the argument `edge.absent`"),
        ("beta, d", "beta, d, edge.last_row", "`edge.last_row` without `edge.last_column`"),
        ("priority: 1", "for_each: {x: [1, 2]}", "my_sgemm is used twice"),
        ("priority: 1", "tile: [8, 8, 8]", "line 11: the key tile is given twice"),
        ("cubin: my_sgemm.cubin", "cubin: ''", "length >= 1"),
        ("entry: sgemm", "entry: sgemm, constants: {X: .inf}", "must be finite"),
        ("beta, d", "beta, d, c.type", "`c.type` without `c`"),
        ("grid: [tiles_n, tiles_m]", "grid: [tiles], cluster: [2]", "not tiles"),
        ("priority: 1", "for_each: {x: 1}", "a list of values"),
        ("priority: 1", "priority: $y\n    for_each: {x: [1]}", r"`\$y` is not in for_each"),
        ("priority: 1", "priority: $x\n    for_each: {x: [$x]}", "contains itself|more than"),
        ("priority: 1", "priority: !!python/object/apply:os.getpid []", "could not determine a constructor"),
    ],
)
def test_a_wrong_entry_is_refused_with_its_file_and_cause(load, old, new, message):
    assert old in SMALLEST
    with pytest.raises(hilt.ManifestError, match=rf"(?s)kernels\.yaml: .*({message})"):
        load(SMALLEST.replace(old, new))


ALIASES = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}, *a{n}]}}\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SMALLEST + "#" * 1_000_000, "1000000 bytes at most"),
        (ALIASES, "aliases written out"),
        ("- " * 400_000, "nested 32 deep"),
        (SMALLEST + "    for_each: {" + ", ".join(f"v{n}: [1, 2]" for n in range(30)) + "}", "20000 operations"),
        (b"\xff\x00\x01", "unacceptable character"),
        ("", "a mapping with"),
    ],
    ids=["long", "aliases", "deep", "combinations", "binary", "empty"],
)
def test_what_is_no_manifest_or_far_too_large_is_refused(load, text, message):
    with pytest.raises(hilt.ManifestError, match=message):
        load(text)


def test_a_missing_file_and_a_taken_name_are_errors(load, tmp_path):
    with pytest.raises(hilt.ManifestError, match="No such file"):
        hilt.load_manifest(tmp_path / "absent.yaml")
    load(SMALLEST.replace("name: my_sgemm", "name: pack_16_row"))
    with pytest.raises(hilt.ManifestError, match="already an operation named pack_16_row"):
        hilt.Registry([tmp_path / "kernels.yaml"])
