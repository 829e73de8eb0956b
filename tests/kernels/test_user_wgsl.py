"""`run` and `--op-file`."""

from pathlib import Path

import numpy as np
import pytest
from support import SAMPLES, assert_fails, assert_same, random_array, records

X = np.arange(1000, dtype="f4").reshape(20, 50)
BINDINGS = """
@group(0) @binding(0) var<storage, read> input: array<f32>;
@group(0) @binding(1) var<storage, read_write> output: array<f32>;
"""
ENTRY = "@compute @workgroup_size({}) fn {}(@builtin(global_invocation_id) id: vec3<u32>) {{ {} }}\n"
COPY = ENTRY.format(1, "main", "output[id.x] = input[id.x];")


def shader(text):
    Path("user.wgsl").write_text(text)
    return "user.wgsl"


@pytest.mark.portable
def test_run_binds_inputs_outputs_and_count(gpucli):
    other = np.asfortranarray(X[::-1], ">f4")
    outcome = gpucli.installed("run", SAMPLES / "saxpy.wgsl", "-i", X, "-i", other, "-o", "out.npy", "--set", "A=-2")
    assert (outcome.code, outcome.err) == (0, "")
    assert_same(np.load("out.npy"), np.ascontiguousarray(-2 * X + other))
    assert gpucli.array("run", SAMPLES / "saxpy.wgsl", "-i", X[:0], "-i", X[:0]).shape == (0, 50)


def test_a_shaders_encoding(gpucli):
    for encoding in ("utf-8-sig", "utf-16"):
        Path("user.wgsl").write_text("// größe\r\n" + BINDINGS + COPY, encoding=encoding)
        assert_same(gpucli.array("run", "user.wgsl", "-i", X), X)
    Path("user.wgsl").write_text("// größe\r\n" + BINDINGS + COPY, encoding="cp1252")
    assert_fails(gpucli.run("run", "user.wgsl", "-i", X), 2, "user.wgsl", "UTF-8")


def test_entries_run_in_order(gpucli):
    text = "const HALF = 16u; /* @workgroup_size(1) /* nested */ */ @id(7) override SIZE = HALF * 2;" + BINDINGS
    guarded = "if id.x < arrayLength(&output) {{ {} }}".format
    text += ENTRY.format("SIZE", "load", guarded("output[id.x] += input[id.x];"))
    text += ENTRY.format("HALF << 2", "twice", guarded("output[id.x] *= 2.0;"))
    entries = ["--entry", "load", "--entry", "twice", "--entry", "load"]
    assert_same(gpucli.array("run", shader(text), "-i", X, *entries, "--set", "SIZE=10"), 3 * X)
    assert gpucli.last["workgroups"] == [[100, 1, 1], [16, 1, 1], [100, 1, 1]]
    assert_fails(gpucli.run("run", "user.wgsl", "-i", X, "-o", "out.npy"), 2, "--entry", "load, twice")


def test_grids_shapes_and_types(gpucli):
    text = """struct Pair { key: u32, weight: f32 }
        @group(0) @binding(0) var<storage, read> pairs: array<Pair>;
        @group(0) @binding(1) var<storage, read_write> grid: array<f32>;
        @group(0) @binding(2) var<storage, read_write> total: atomic<u32>;"""
    text += ENTRY.format(
        "2, 2", "main", "grid[id.x * 4u + id.y] = pairs[id.y * 6u + id.x].weight; atomicAdd(&total, 1u);"
    )
    pairs = records(key=np.zeros(24, "u4"), weight=np.arange(24, dtype="f4"))
    words = [
        "run",
        shader(text),
        "-i",
        pairs,
        "-o",
        "grid.npy",
        "-o",
        "total.npy",
        "--out-dtype",
        "f32",
        "--out-dtype",
        "u32",
    ]
    words += ["--out-shape", "6,4", "--out-shape", "1"]
    assert_fails(gpucli.run(*words), 2, "--workgroups")
    gpucli.result(*words, "--workgroups", "3,2")
    assert_same(np.load("grid.npy"), pairs["weight"].reshape(4, 6).T.copy())
    assert np.load("total.npy").tolist() == [24]


def test_a_dispatch_is_never_capped_silently(gpucli):
    data = np.ones(70_000, "f4")
    assert_fails(
        gpucli.run("run", shader(BINDINGS + COPY), "-i", data, "-o", "out.npy"), 2, "65535", "--max-workgroups"
    )
    assert gpucli.array("run", "user.wgsl", "-i", data, "--max-workgroups", 9).sum() == 9


@pytest.mark.parametrize(
    ("text", "options", "phrases"),
    [
        (BINDINGS + "\n  oops", [], ["user.wgsl:5:3:"]),
        (BINDINGS + ENTRY.format(1, "main", "\noutput[0] = 1u;"), [], ["user.wgsl:5:"]),
        (BINDINGS + COPY, ["-i", X], ["2 buffers", "2 -i"]),
        (BINDINGS.replace("f32", "u32") + COPY, [], ["array<u32>", "f32"]),
        (BINDINGS.replace("f32", "vec3f") + COPY, [], ["array<vec3f>"]),
        (BINDINGS.replace("f32", "f32, 2000") + COPY, [], ["1000 items"]),
        (BINDINGS.replace("read_write", "read") + ENTRY.format(1, "main", ""), [], ["read_write"]),
        (BINDINGS.replace("@group(0) @binding(1)", "@group(1) @binding(0)") + COPY, [], ["@group(0)"]),
        (BINDINGS + ENTRY.format(4096, "main", ""), [], ["workgroup size"]),
        (
            BINDINGS + "var<workgroup> big: array<f32, 40000>;" + ENTRY.format(1, "main", "big[0] = 1.0;"),
            [],
            ["160000 bytes"],
        ),
        (BINDINGS + "override N: f32;" + ENTRY.format(1, "main", "output[0] = N;"), [], ["N"]),
        (BINDINGS + COPY, ["--set", "B=1"], ["'B'"]),
        (BINDINGS + COPY, ["--entry", "other"], ["'other'"]),
        (BINDINGS + COPY, ["--workgroups", "70000"], ["65535"]),
        (BINDINGS + COPY, ["--out-shape", "99999999999"], ["binds at most"]),
        (BINDINGS + COPY, ["--device", "cpu"], ["cpu"]),
        (BINDINGS, [], ["@compute"]),
    ],
)
def test_run_refusals(gpucli, text, options, phrases):
    assert_fails(gpucli.run("run", shader(text), "-i", X, "-o", "out.npy", *options), 2, *phrases)
    assert not Path("out.npy").exists()


def test_inputs_that_share_an_index_must_be_as_long(gpucli):
    words = ["run", SAMPLES / "saxpy.wgsl", "-i", X, "-i", X[:2], "-o", "out.npy"]
    assert_fails(gpucli.run(*words), 2, "100 items", "1000")
    table = BINDINGS.replace("(1)", "(2)") + "@group(0) @binding(1) var<storage> table: array<f32>;"
    lookup = shader(table + ENTRY.format(1, "main", "output[id.x] = table[u32(input[id.x]) % 2u];"))
    assert_same(gpucli.array("run", lookup, "-i", X, "-i", np.array([5, 6], "f4")), X % 2 + 5)


def test_a_compile_error_through_the_installed_command(gpucli):
    assert_fails(gpucli.installed("run", shader("\n  oops"), "-i", X), 2, "user.wgsl:2:3:")
    assert_fails(gpucli.installed("scan", X, "--op-file", "user.wgsl"), 2, "user.wgsl:2:3:")


def test_a_recurrence_across_chunks(gpucli):
    generator = np.random.default_rng(0)
    steps = records(b=generator.normal(size=5000).astype("f4"), a=generator.uniform(0.5, 1, 5000).astype("f4"))
    y, expected = 0.0, []
    for b, a in steps.tolist():
        expected.append(y := a * y + b)
    options = ["--op-file", SAMPLES / "recurrence.wgsl", "--chunk-size", "3000"]
    assert gpucli.installed("scan", steps, *options, "-o", "out.npy").code == 0
    np.testing.assert_allclose(np.load("out.npy")["b"], expected, atol=1e-4)
    assert gpucli.result("reduce", steps, *options)["value"]["b"] == pytest.approx(y, abs=1e-4)
    assert gpucli.result("profile", "scan", steps, *options, "--repeat", 1, "--warmup", 0)["passes"][0]["kind"] == "gpu"


@pytest.mark.portable
def test_a_segmented_sum_with_every_option(gpucli):
    data = records(head=(random_array("u1", 3000) < 9).astype("u1"), value=random_array("i2", 3000))
    total, expected = 5, [5]
    for head, value in data[data["value"] > -9000].tolist():
        expected.append(total := value if head else total + value)
    gpucli = gpucli.with_options(
        "--op-file", SAMPLES / "segmented_sum.wgsl", "--chunk-size", 999, "--workgroup-size", 4
    )
    options = [data, "--where", "value > -9000", "--initial", "0,5"]
    assert gpucli.array("scan", *options, "--exclusive", "--append-total")["value"].tolist() == expected
    assert gpucli.result("reduce", *options)["value"]["value"] == total
    assert gpucli.result("reduce", data[:0])["value"] == {"head": 0, "value": 0}


def test_min_max_along_axes(gpucli):
    data, gpucli = (
        random_array("f4", (70, 90), special=False),
        gpucli.with_options("--op-file", SAMPLES / "min_max.wgsl"),
    )
    for axis in (0, 1):
        reduced = gpucli.array("reduce", data, "--axis", axis, "--chunk-size", 200)
        assert_same(reduced, records(low=data.min(axis), high=data.max(axis)))
        scanned = gpucli.array("scan", data, "--axis", axis, "--chunk-size", 2000)
        assert_same(scanned["high"].copy(), np.maximum.accumulate(data, axis))


def test_an_operator_may_use_any_names(gpucli):
    text = """alias Item = u32; const WORKGROUP = 0u; struct State { lift: u32 }
        fn lift(args: u32) -> u32 { return State(args).lift; }
        fn identity() -> Item { return WORKGROUP; }
        fn combine(a: Item, b: Item) -> Item { return select(lift(b), a, b == 0u); }"""
    filled = gpucli.array("scan", np.array([0, 4, 0, 0, 7, 0], "u4"), "--op-file", shader(text))
    assert_same(filled, np.array([0, 4, 4, 4, 7, 7], "u4"))


def test_op_file_refusals(gpucli):
    recurrence = ["--op-file", SAMPLES / "recurrence.wgsl"]
    assert_fails(gpucli.run("scan", X, "--op-file", shader("alias Item = f32;")), 2, "identity")
    one_sided = "alias Item = f32; fn identity() -> Item { return 0; } fn combine(a: Item) -> Item { return a; }"
    assert_fails(gpucli.run("scan", X, "--op-file", shader(one_sided)), 2, "combine(a: Item, b: Item)")
    assert_fails(gpucli.run("scan", X.astype("f8"), *recurrence), 2, "f64")
    assert_fails(gpucli.run("scan", np.zeros(3, "f4,f4,f4"), *recurrence), 2, "does not match")
    assert_fails(gpucli.run("scan", X, *recurrence, "--op", "min"), 2, "--op")
    assert_fails(gpucli.run("scan", X, *recurrence, "--verify"), 2, "--verify")
    assert_fails(gpucli.run("scan", X, "--op-file", "missing.wgsl"), 2, "missing.wgsl")
