"""Reading, expanding and validating manifests."""

import re

import msgspec
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import hilt
from hilt.manifest import builtin, schema
from hilt.manifest.arguments import C_TYPES
from hilt.manifest.words import EXTRAS, GRID_WORDS, GROUPS, WORDS
from tests.support import DATA, EXAMPLES, ROOT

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


def test_the_expanded_built_ins_are_used_only_while_they_are_whole_and_current(tmp_path, monkeypatch):
    def loaded():
        return msgspec.to_builtins(builtin.builtin_operations.__wrapped__())

    monkeypatch.setattr(builtin, "EXPANDED", tmp_path / "expanded.jsonl")
    expected = loaded()
    builtin.write_expanded()
    with monkeypatch.context() as patch:
        patch.delattr(builtin, "_from_yaml")
        assert loaded() == expected
    builtin.EXPANDED.write_bytes(builtin.EXPANDED.read_bytes().replace(b"[128,256,64]", b"[128,256,32]"))
    assert loaded() == expected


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
        ("priority", "priorty", r"line 11: operations\[0\].priorty: there is no such key; did you mean priority"),
        ("opcode: simt", "opcode: fast", "line 4: .*opcode: it cannot be `fast`; use one of simt, tensor_op, wmma"),
        ("tile: [32, 32, 32]", "tile: [32, 0, 32]", r"line 8: .*tile\[1\]: it is 0: .*>= 1"),
        ("tile: [32, 32, 32]", "tile: [32, 32]", r"\[m, n, k\]"),
        ("tile: [32, 32, 32]", "tile: [32, 32", "line 8"),
        ("alpha, a", "alpa, a", r"line 10: .*\[3\]: `alpa` is not an argument word; did you mean alpha"),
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
        ("cubin: my_sgemm.cubin", "cubin: ''", "line 7: .*kernel.cubin: it is ''"),
        ("cubin: my_sgemm.cubin", "cubin: x, defines: {X: 1}", "kernel.defines: it is for a `cuda` kernel"),
        ("cubin: my_sgemm.cubin", "cuda: x, options: [-I/x]", "give folders in `include`"),
        ("a: f32", "a: flaot32", r"line 6: .*precision.a: it cannot be `flaot32`; did you mean f32"),
        ("a: row", "a: colum", "line 5: .*layout.a: .*did you mean column"),
        ("a: row", "a: row, A: row", "line 5: .*the key a is given twice"),
        ("block:", "blocks:", "line 9: .*launch.blocks: .*did you mean block"),
        ("    tile: [32, 32, 32]\n", "", "line 3: .*the key `tile` is missing"),
        ("operations", "operatons", "line 2: operatons: .*did you mean operations"),
        ("    opcode", "\topcode", "line 4, .*not tabs"),
        ("priority: 1", "architectures: [hopper]", "line 11: .*such as sm_90a"),
        ("priority: 1", "priority: 2027-13-45", "line 11: it is no valid timestamp"),
        ("priority: 1", "priority: __import__('os').getpid()", "expected `int`"),
        ("priority: 1", "activations: [gleu]", "no activation `gleu`.*did you mean gelu"),
        ("[m, n, k,", "[{struct: [int m, n]}, k,", r"struct\[1\]: a struct's field needs its type"),
        ("[m, n, k,", "[innt m, n, k,", "`innt` is not a type; did you mean int"),
        ("[m, n, k,", "[float m, n, k,", "cannot hold `m`, which needs an integer"),
        ("alpha, a", "double alpha, a", "needs f32 of 4 bytes"),
        ("alpha, a", "char 300, a", "300 does not fit"),
        ("alpha, a", "1.0, a", "needs its type, as in"),
        ("beta, d", "beta, d, unsigned d.row_stride", "needs a sign"),
        ("[m, n, k,", "[{takes: [m]}, n, k,", "either `struct`, or `function`"),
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
DOUBLING = (
    "    for_each: {v: [{" + "".join(f"v{n}: $v{n + 1}$v{n + 1}, " for n in range(40)) + "v40: " + "x" * 99 + "}]}"
)
MANY_ACTIVATIONS = ", ".join(f"{{name: f{n}, python: f.py}}" for n in range(100))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SMALLEST + "#" * 1_000_000, "1000000 bytes at most"),
        (ALIASES, "aliases written out"),
        ("- " * 400_000, "nested 32 deep"),
        (SMALLEST + "    for_each: {" + ", ".join(f"v{n}: [1, 2]" for n in range(30)) + "}", "20000 operations"),
        (SMALLEST + "x-a: &a " + "a" * 4000 + "\nx-b: [" + "*a, " * 300 + "]", "aliases written out"),
        (SMALLEST + "x-a: &a [*a]", "contains itself"),
        (SMALLEST.replace("my_sgemm\n", "x$v0\n") + DOUBLING, "4096 characters|2000 values"),
        (SMALLEST.split("operations")[0] + "activations: [" + MANY_ACTIVATIONS + "]", "20000 operations"),
        (b"\xff\x00\x01", "not UTF-8"),
        ("", "a mapping with"),
    ],
    ids=["long", "aliases", "deep", "combinations", "texts", "loop", "doubling", "activations", "binary", "empty"],
)
def test_what_is_no_manifest_or_far_too_large_is_refused(load, text, message):
    with pytest.raises(hilt.ManifestError, match=message):
        load(text)


def test_a_missing_file_and_a_taken_name_are_errors(load, tmp_path):
    with pytest.raises(hilt.ManifestError, match="No such file"):
        hilt.load_manifest(tmp_path / "absent.yaml")
    load(SMALLEST.replace("name: my_sgemm", "name: pack_16_row"))
    with pytest.raises(hilt.ManifestError, match=r"line 3: .*pack_16_row is used twice, here and in the built-in"):
        hilt.Registry([tmp_path / "kernels.yaml"])


def test_a_python_kernels_constant_must_be_finite(load):
    text = (EXAMPLES / "tiled.yaml").read_text().replace("warps: 8", "constants: {X: .inf}")
    with pytest.raises(hilt.ManifestError, match="must be finite"):
        load(text)


def essence(operation):
    return msgspec.to_builtins(msgspec.structs.replace(operation, arguments=())), sorted(operation.words)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("f32", "float32"),
        ("f32", "F32"),
        ("f32", "FP32"),
        ("f32", "float"),
        ("row", "row_major"),
        ("row", "RowMajor"),
        ("simt", "SIMT"),
        ("{a: row, b: row, d: row}", "{A: Row, B: row-major, D: r}"),
        ("[m, n, k, alpha, a, b, beta, d]", "[M, N, K, alpha, A, B, beta, D]"),
        ("[m, n, k, alpha, a, b,", "[int m, const int n, k, float alpha, const float *A, float* __restrict__ b,"),
        ("[32, 32, 32]", "['32', 32.0, 0x20]"),
        ("tiles_n", "TILES_N"),
        ("version: 1", "---\n$schema: hilt.json\nVersion: '1'  # a comment"),
        ("priority: 1", "<<: {priority: 1}"),
    ],
)
def test_other_spellings_load_the_same(load, old, new):
    assert essence(load(SMALLEST.replace(old, new))[0]) == essence(load(SMALLEST)[0])


def test_anchors_may_stand_at_the_top_and_an_error_in_one_has_its_line(load):
    text = "defaults: &defaults\n  priority: 1\n" + SMALLEST.replace("priority: 1", "<<: *defaults")
    assert essence(load(text)[0]) == essence(load(SMALLEST)[0])
    with pytest.raises(hilt.ManifestError, match=r"line 2: operations\[0\].priority"):
        load(text.replace("priority: 1", "priority: high"))


def test_one_value_stands_for_a_list_of_it(load):
    (operation,) = load(SMALLEST.replace("block: [32, 32]", "block: 256") + "    architectures: SM_90")
    assert (operation.launch.block, operation.architectures) == ((256,), ("sm_90",))


def test_a_name_that_another_manifest_has_taken_is_an_error_that_names_both(tmp_path):
    for name in ("first", "second"):
        (tmp_path / f"{name}.yaml").write_text(SMALLEST)
    with pytest.raises(hilt.ManifestError, match=r"second.yaml: line 3: .*used twice, here and in .*first.yaml"):
        hilt.Registry([tmp_path / "first.yaml", tmp_path / "second.yaml"])


def test_reading_and_listing_run_no_code(tmp_path, run):
    (tmp_path / "trap.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    text = SMALLEST.replace("[m, n, k,", "[{function: {python: trap.py, entry: f}, takes: [m, n, k]},")
    text += (EXAMPLES / "tiled.yaml").read_text().split("operations:")[1].replace("tiled.py", "trap.py")
    (tmp_path / "kernels.yaml").write_text(text + "activations: [{name: trap, python: trap.py}]")
    assert "hopper_f16_rc_64x64_trap" in run("list --manifest", tmp_path / "kernels.yaml")
    assert not (tmp_path / "ran").exists()


SAMPLES = [yaml.safe_load(path.read_text()) for path in sorted(EXAMPLES.glob("*.yaml"))]
KEYS = sorted({key for kind in vars(schema).values() for key in getattr(kind, "__struct_fields__", ())})
VALUES = st.recursive(
    st.sampled_from([None, True, -1, 0, 3, 2**70, 0.5, float("nan"), "", "\0", "$x", "row", "f16", "s4", "c64", "any"])
    | st.sampled_from(["a", "d", "c", "sm_90", "reduce", "split", "pack", "stream-k", "int", *WORDS, *GROUPS]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from([*KEYS, 1, None]), inner, max_size=3),
    max_leaves=5,
)


@settings(max_examples=400)
@given(data=st.data())
def test_no_change_to_a_manifest_raises_anything_but_its_own_error(tmp_path_factory, data):
    document = node = yaml.safe_load(yaml.safe_dump(data.draw(st.sampled_from(SAMPLES))))
    while True:
        keys = list(node) if isinstance(node, dict) else range(len(node))
        key = data.draw(st.sampled_from(keys))
        if not isinstance(node[key], dict | list) or data.draw(st.integers(0, 4)) == 0:
            break
        node = node[key]
    node[
        data.draw(st.sampled_from([key, key, *KEYS[:1]]) | st.sampled_from(KEYS)) if isinstance(node, dict) else key
    ] = data.draw(VALUES)
    path = tmp_path_factory.getbasetemp() / "changed.yaml"
    path.write_text(yaml.safe_dump(document))
    try:
        hilt.load_manifest(path)
    except hilt.ManifestError as error:
        assert re.search(r"changed.yaml: line \d+", str(error))  # noqa: PT017


def test_the_json_schema_takes_every_manifest_here_and_refuses_mistakes(run):
    jsonschema = pytest.importorskip("jsonschema")
    jsonschema.Draft7Validator.check_schema(exported := yaml.safe_load(run("schema")))
    is_valid = jsonschema.Draft7Validator(exported).is_valid
    for path in [*(ROOT / "hilt/manifest").glob("*.yaml"), *EXAMPLES.glob("*.yaml")]:
        assert is_valid(yaml.safe_load(path.read_text())), path
    assert is_valid(yaml.safe_load(SMALLEST.replace("f32", "float32").replace("row", "row_major")))
    for old, new in [("priority", "priorty"), ("a: f32", "a: f33"), ("alpha", "alpa"), ("tiles_n", "x"), ("32]", "0]")]:
        assert not is_valid(yaml.safe_load(SMALLEST.replace(old, new))), new


def test_the_reference_page_has_every_key_word_and_type():
    quoted = re.findall(r"`([^`\n]+)`", (ROOT / "docs/manifests.md").read_text())
    listed = {word for text in quoted for word in (text, *re.split(r"[ :,\[\]{}]+", text))}
    listed |= {word.replace("X", matrix) for word in listed for matrix in "abcd"}
    keys = {part for word in listed for part in word.split(".")}
    in_groups = {word for group in GROUPS.values() for word in group.values()}
    members = {word for word in WORDS if word in in_groups or word.rpartition(".")[0] in EXTRAS}
    assert {*KEYS, *(word.split(".")[-1] for word in members)} - keys == set()
    assert {*GROUPS, *GRID_WORDS, *C_TYPES, *WORDS.keys() - members} - listed == set()
