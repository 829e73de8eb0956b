"""`run` with --inout, --uniform and --threads."""

import io
from pathlib import Path

import numpy as np
import pytest
from support import SAMPLES, assert_fails, assert_same, f32, npy_bytes, records

X = np.arange(1000, dtype="f4").reshape(20, 50)
DOUBLE = """
@group(0) @binding(0) var<storage, read_write> data: array<f32>;
@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < arrayLength(&data) { data[id.x] *= 2.0; }
}"""
# Each thread adds one to the cell at its own place, in a grid of 8 by 8 by 8.
MARK = """
override X = 1u; override Y = 1u; override Z = 1u;
@group(0) @binding(0) var<storage, read_write> cells: array<u32>;
@compute @workgroup_size(X, Y, Z) fn main(@builtin(global_invocation_id) id: vec3u) {
    cells[(id.z * 8u + id.y) * 8u + id.x] += 1u;
}"""
CELLS = ["--out-dtype", "u32", "--out-shape", "8,8,8"]


def shader(text):
    Path("user.wgsl").write_text(text)
    return "user.wgsl"


@pytest.fixture
def doubling(gpucli):
    """The first words of a line that doubles one buffer in place. X is in x.npy."""
    np.save("x.npy", X)
    return ["run", shader(DOUBLE)]


@pytest.mark.portable
def test_inout_saves_the_buffer_and_leaves_its_source(gpucli, doubling):
    result = gpucli.result(*doubling, "--inout", "x.npy:out.npy")
    assert (result["count"], result["shape"], result["outputs"]) == (1000, [20, 50], ["out.npy"])
    assert_same(np.load("out.npy"), 2 * X)
    assert_same(np.load("x.npy"), X)


@pytest.mark.parametrize("data", [X, X[:0], X[0, :1], np.asfortranarray(X, ">f4")], ids=["2-D", "none", "one", "big-F"])
def test_inout_may_replace_its_source(gpucli, doubling, data):
    np.save("x.npy", data)
    gpucli.result(*doubling, "--inout", "x.npy:x.npy")
    assert_same(np.load("x.npy"), 2 * data)


def test_a_profile_changes_an_inout_only_once(gpucli, doubling):
    gpucli.result("profile", *doubling, "--inout", "x.npy:x.npy", "--repeat", 3, "--warmup", 0)
    assert_same(np.load("x.npy"), 2 * X)


def test_bindings_go_input_inout_output_whatever_the_order_of_the_options(gpucli):
    text = """
    @group(0) @binding(9) var<storage, read_write> product: array<f32>;
    @group(0) @binding(1) var<storage, read> step: array<f32>;
    @group(0) @binding(2) var<storage, read_write> sums: array<f32>;
    @group(0) @binding(5) var<storage, read_write> counts: array<i32>;
    @compute @workgroup_size(1) fn main(@builtin(global_invocation_id) id: vec3u) {
        product[id.x] += step[id.x] * sums[id.x];
        sums[id.x] += step[id.x];
        counts[id.x] -= 1;
    }"""
    np.save("sums.npy", f32(10, 20, 30))
    np.save("counts.npy", np.array([0, 5, 7], "i4"))
    words = ["-o", "product.npy", "--inout", "sums.npy:s.npy", "--inout", "counts.npy:c.npy", "-i", f32(1, 2, 3)]
    assert gpucli.result("run", shader(text), *words)["outputs"] == ["s.npy", "c.npy", "product.npy"]
    assert_same(np.load("product.npy"), f32(10, 40, 90))
    assert_same(np.load("s.npy"), f32(11, 22, 33))
    assert_same(np.load("c.npy"), np.array([-1, 4, 6], "i4"))


def test_inout_of_records(gpucli):
    text = """struct Body { id: u32, height: f32 }
    @group(0) @binding(0) var<storage, read_write> bodies: array<Body>;
    @compute @workgroup_size(1) fn main(@builtin(global_invocation_id) id: vec3u) { bodies[id.x].height -= 0.5; }"""
    np.save("bodies.npy", records(id=np.array([7, 8], "u4"), height=f32(1, 3)))
    gpucli.result("run", shader(text), "--inout", "bodies.npy:out.csv")
    assert Path("out.csv").read_text().splitlines() == ["id,height", "7,0.5", "8,2.5"]


@pytest.mark.parametrize(("source", "target"), [("a:1.npy", "b.npy"), ("a.npy", "b:2.npy"), ("a:1.npy", "b:2:3.npy")])
def test_inout_paths_may_have_colons(gpucli, doubling, source, target):
    np.save(source, X)
    gpucli.result(*doubling, "--inout", f"{source}:{target}")
    assert_same(np.load(target), 2 * X)


def test_an_inout_keeps_its_name_in_an_archive(gpucli, doubling):
    np.savez("model.npz", **{"dense:0": X, "other": -X})
    gpucli.result(*doubling, "--inout", "model.npz[dense:0]:out.npz")
    with np.load("out.npz") as saved:
        assert saved.files == ["dense:0"]
        assert_same(saved["dense:0"], 2 * X)


def test_inout_between_pipes(gpucli, doubling):
    outcome = gpucli.installed(*doubling, "--inout", "-:-", "--format", "json", input=npy_bytes(X))
    assert outcome.code == 0 and '"count": 1000' in outcome.err
    assert_same(np.load(io.BytesIO(outcome.data)), 2 * X)


@pytest.mark.parametrize(
    ("options", "phrases"),
    [
        ([], ["at least one -i, --inout or -o"]),
        (["--inout", "x.npy"], ["IN:OUT", "'x.npy'"]),
        (["--inout", "x.npy:"], ["IN:OUT"]),
        (["--inout", ":out.npy"], ["IN:OUT"]),
        (["--inout", "missing.npy:out.npy"], ["missing.npy", "no such file"]),
        (["--inout", "x.npy:out.png"], ["only render"]),
        (["--inout", "x.npy:out.npy", "-o", "./out.npy"], ["a different file"]),
        (["--inout", "x.npy:out.npy", "--inout", "x.npy:out.npy"], ["a different file"]),
        (["--inout", "x.npy:out.npy", "--view", "u32"], ["array<f32>", "holds u32"]),
        (["--inout", "x.npy:out.npy", "--out-shape", "5"], ["one --out-shape for each -o"]),
        (["--inout", "x.npy:out.npy", "--uniform", "n=1"], ["var<uniform>", "--set"]),
        (["--inout", "x.npy:out.npy", "--device", "all"], ["one adapter"]),
        (["--inout", "x.npy:out.npy", "--expect", "shader.a > 0"], ["no nested fields"]),
        (["-i", "x.npy", "-o", "out.npy"], ["1 buffer (data)", "1 -i, 0 --inout and 1 -o", "takes --inout"]),
        (["-i", "-", "--inout", "-:out.npy"], ["read only once"]),
        (["-i", "x.npy", "--to", "csv"], ["--to"]),
        (["-o", "out.npy"], ["--out-dtype and --out-shape"]),
    ],
)
def test_buffer_refusals(gpucli, doubling, options, phrases):
    assert_fails(gpucli.run(*doubling, *options), 2, *phrases)
    assert not Path("out.npy").exists()


def test_an_inout_must_be_writable(gpucli):
    np.save("x.npy", X)
    words = ["run", SAMPLES / "saxpy.wgsl", "--inout", "x.npy:x.npy", "-o", "a.npy", "-o", "b.npy"]
    assert_fails(gpucli.run(*words), 2, "gets --inout x.npy", "read_write", "in the order -i, --inout, -o")
    assert_same(np.load("x.npy"), X)


def test_a_run_that_saves_nothing_says_so(gpucli, doubling):
    outcome = gpucli.run(*doubling, "-i", "x.npy")
    note = "gpucli: nothing is saved of what the shader writes to data; to keep it, give --inout x.npy:OUT.npy\n"
    assert (outcome.code, outcome.err) == (0, note)
    assert gpucli.run(*doubling, "-i", "x.npy", "--timings").err == note
    assert_same(np.load("x.npy"), X)


def test_no_such_note_for_a_profile_a_scratch_buffer_or_a_reader(gpucli, doubling):
    assert gpucli.run("profile", *doubling, "-i", X, "--repeat", 1, "--warmup", 0)[::2] == (0, "")
    with_output = DOUBLE + "@group(0) @binding(1) var<storage, read_write> output: array<f32>;"
    copying = with_output.replace("*= 2.0;", "*= 2.0; output[id.x] = data[id.x];")
    assert gpucli.run("run", shader(copying), "-i", X, "-o", "out.npy")[::2] == (0, "")
    reader = "@group(0) @binding(0) var<storage> data: array<f32>; @compute @workgroup_size(1) fn main() {}"
    assert gpucli.run("run", shader(reader), "-i", X)[::2] == (0, "")


def test_an_output_that_is_never_written_is_refused(gpucli):
    text = DOUBLE + "@group(0) @binding(1) var<storage, read_write> output: array<f32>;"
    outcome = gpucli.run("run", shader(text), "-i", X, "-o", "out.npy")
    assert_fails(outcome, 2, "out.npy is bound to output, which the shader never writes")


def reading_a_uniform(type, *expressions, structs=""):
    """Words that run a shader which has the uniform `u`, an input of 1000 items, and these expressions as output."""
    stores = "".join(f"output[{at}] = f32({each});" for at, each in enumerate(expressions))
    text = f"""{structs}
    @group(0) @binding(0) var<storage, read> input: array<f32>;
    @group(0) @binding(1) var<storage, read_write> output: array<f32>;
    @group(0) @binding(2) var<uniform> u: {type};
    @compute @workgroup_size(1) fn main() {{ {stores} }}"""
    return ["run", shader(text), "-i", X, "--out-shape", len(expressions), "--threads", 1]


def uniforms(*assignments):
    return [word for each in assignments for word in ("--uniform", each)]


@pytest.mark.portable
def test_uniform_members_reach_their_offsets(gpucli):
    structs = """struct Inner { low: f32, high: vec2i }
    struct U { flag: u32, colour: vec3f, shift: i32, inner: Inner, turn: mat2x3f, taps: array<vec4f, 2>, last: u32 }"""
    reads = ["u.flag", "u.colour.x", "u.colour.z", "u.shift", "u.inner.low", "u.inner.high.y"]
    reads += ["u.turn[0].z", "u.turn[1].x", "u.taps[1].y", "u.last >> 16u"]
    given = ["last=0xffffffff", "flag=true", "colour=0.5, 1, -2e3", "shift=-7", "inner.low=0.1", "inner.high=3,-4"]
    given += ["turn=1,2,3,4,5,6", "taps=10,11,12,13,14,15,16,17"]
    actual = gpucli.array(*reading_a_uniform("U", *reads, structs=structs), *uniforms(*given))
    assert_same(actual, f32(1, 0.5, -2000, -7, 0.1, -4, 3, 4, 15, 65535))


@pytest.mark.parametrize(
    ("type", "structs", "reads", "given", "expected"),
    [
        ("u32", "", ["u"], [], [1000]),
        ("u32", "", ["u"], ["u=7"], [7]),
        ("vec2f", "", ["u.x", "u.y"], ["u=1.5,2"], [1.5, 2]),
        ("U", "struct U { n: u32 }", ["u.n"], [], [1000]),
        ("U", "struct U { a: f32, count: u32 }", ["u.a", "u.count"], ["a=2"], [2, 1000]),
        ("U", "struct U { a: f32, count: u32 }", ["u.a", "u.count"], ["a=2", "count=1e2"], [2, 100]),
        ("U", "struct U { _pad: vec2u, count: f32 }", ["u._pad.y", "u.count"], [], [0, 1000]),
        ("U", "struct A { x: f32, _pad: vec3f } struct U { a: A }", ["u.a.x", "u.a._pad.z"], ["a.x=2"], [2, 0]),
    ],
)
def test_uniform_defaults(gpucli, type, structs, reads, given, expected):
    assert_same(gpucli.array(*reading_a_uniform(type, *reads, structs=structs), *uniforms(*given)), f32(*expected))


@pytest.mark.parametrize(
    ("given", "phrases"),
    [
        ([], ["needs a value for n, i, x", "size", "--uniform n=V"]),
        (["n=1", "i=1", "size=1,1"], ["needs a value for x;"]),
        (["n=1", "i=1", "x=1", "size.x=1"], ["needs a value for size.y;", "--uniform size.y=V"]),
        (["m=1"], ["no member 'm'", "n, i, x"]),
        (["n"], ["NAME=V"]),
        (["n="], ["NAME=V"]),
        (["n=1", "n=2"], ["'n' twice"]),
        (["size=1,2", "size.y=3"], ["'size.y' twice"]),
        (["size=1"], ["takes 2 numbers"]),
        (["x=1,5"], ["takes 1 number"]),
        (["n=-1", "i=1", "x=1", "size=1,1"], ["n is u32, which cannot hold -1"]),
        (["n=4294967296", "i=1", "x=1", "size=1,1"], ["cannot hold 4294967296"]),
        (["n=1.5", "i=1", "x=1", "size=1,1"], ["cannot hold 1.5"]),
        (["n=inf", "i=1", "x=1", "size=1,1"], ["cannot hold inf"]),
        (["n=1", "i=2147483648", "x=1", "size=1,1"], ["i is i32"]),
        (["n=1", "i=1", "x=1e39", "size=1,1"], ["x is f32"]),
        (["n=1", "i=1", "x=half", "size=1,1"], ["--uniform x takes a number", "'half'"]),
    ],
)
def test_uniform_refusals(gpucli, given, phrases):
    words = reading_a_uniform("U", "u.n", structs="struct U { n: u32, i: i32, x: f32, size: vec2u }")
    assert_fails(gpucli.run(*words, "-o", "out.npy", *uniforms(*given)), 2, *phrases)
    assert not Path("out.npy").exists()


def test_a_uniform_that_is_no_count_and_no_struct(gpucli):
    assert_fails(gpucli.run(*reading_a_uniform("f32", "u"), "-o", "out.npy"), 2, "--uniform u=V")
    words = reading_a_uniform("array<vec4f, 2>", "u[0].x")
    assert_fails(gpucli.run(*words, "-o", "out.npy"), 2, "is an array", "with -i")


@pytest.mark.parametrize(
    ("size", "options", "workgroups", "marked"),
    [
        ((4, 1, 1), ["--threads", "1"], [1, 1, 1], (4, 1, 1)),
        ((4, 1, 1), ["--threads", "4"], [1, 1, 1], (4, 1, 1)),
        ((4, 1, 1), ["--threads", "5,3"], [2, 3, 1], (8, 3, 1)),
        ((2, 4, 3), ["--threads", "5x4x4"], [3, 1, 2], (6, 4, 6)),
        ((2, 4, 3), ["--threads", "999999,4,1", "--max-workgroups", 2], [2, 1, 1], (4, 4, 3)),
    ],
)
def test_threads_are_rounded_up_to_whole_workgroups(gpucli, size, options, workgroups, marked):
    constants = ["--set", f"X={size[0]}", "--set", f"Y={size[1]}", "--set", f"Z={size[2]}"]
    expected, (x, y, z) = np.zeros((8, 8, 8), "u4"), marked
    expected[:z, :y, :x] = 1
    assert_same(gpucli.array("run", shader(MARK), *CELLS, *constants, *options), expected)
    assert gpucli.last["workgroups"] == [workgroups]


def test_threads_lift_the_check_of_lengths(gpucli):
    words = ["run", SAMPLES / "saxpy.wgsl", "-i", f32(1, 2, 3), "-i", f32(10, 20), "--set", "A=2.5"]
    assert_fails(gpucli.run(*words, "-o", "out.npy"), 2, "give --threads")
    assert_same(gpucli.array(*words, "--threads", 2, "--uniform", "count=2"), f32(12.5, 25, 0))


@pytest.mark.parametrize(
    ("options", "phrases"),
    [
        (["--threads", "0"], ["--threads", "from 1"]),
        (["--threads", "-4"], ["--threads", "from 1"]),
        (["--threads", "1.5"], ["whole numbers"]),
        (["--threads", "1,024"], ["'1,024'", "thousands separators"]),
        (["--threads", "1,2,3,4"], ["up to 3"]),
        (["--threads", "4", "--workgroups", "1"], ["not both"]),
        (["--threads", "1,9999999999"], ["9999999999 threads", "over the limit", "--max-workgroups"]),
        (["--set", "X=2.5"], ["X is an integer", "2.5"]),
        (["--set", "Z=2", "--threads", "4,4"], ["(1, 1, 2)", "--threads X,Y,Z"]),
        (["--set", "Y=2"], ["(1, 2, 1)", "--threads X,Y,Z"]),
    ],
)
def test_dispatch_refusals(gpucli, options, phrases):
    assert_fails(gpucli.run("run", shader(MARK), "-o", "out.npy", *CELLS, *options), 2, *phrases)
    assert not Path("out.npy").exists()


def test_the_matrix_product_sample(gpucli):
    generator = np.random.default_rng(0)
    a, b = (generator.integers(-9, 9, shape).astype("f4") for shape in [(10, 7), (7, 9)])
    words = ["run", SAMPLES / "matmul.wgsl", "-i", a, "-i", b, "--out-shape", "10,9", "--threads", "9,10"]
    assert_same(gpucli.array(*words, "--set", "TILE=4", *uniforms("m=10", "n=9", "k=7")), a @ b)


def test_each_entry_point_may_have_its_own_threads(gpucli):
    text = """@group(0) @binding(0) var<storage, read_write> cells: array<u32>;
    @compute @workgroup_size(1) fn ones(@builtin(global_invocation_id) id: vec3u) { cells[id.x] += 1u; }
    @compute @workgroup_size(1) fn tens(@builtin(global_invocation_id) id: vec3u) { cells[id.x] += 10u; }"""
    words = ["run", shader(text), "--out-dtype", "u32", "--out-shape", 4, "--entry", "ones", "--entry", "tens"]
    assert gpucli.array(*words, "--threads", 3, "--threads", 1).tolist() == [11, 1, 1, 0]
    assert gpucli.array(*words, "--threads", 2).tolist() == [11, 11, 0, 0]
    assert_fails(gpucli.run(*words, *["--threads", 1] * 3, "-o", "out.npy"), 2, "once for each --entry", "3 for 2")


def test_the_uniform_may_come_before_the_arrays(gpucli):
    text = """@group(0) @binding(0) var<uniform> factor: f32;
    @group(0) @binding(1) var<storage, read> input: array<f32>;
    @group(0) @binding(2) var<storage, read_write> output: array<f32>;
    @compute @workgroup_size(1) fn main(@builtin(global_invocation_id) id: vec3u) {
        output[id.x] = factor * input[id.x];
    }"""
    assert_same(gpucli.array("run", shader(text), "-i", f32(1, 2), "--uniform", "factor=3"), f32(3, 6))


def test_an_array_of_vec3f_takes_four_columns(gpucli):
    text = """@group(0) @binding(0) var<storage, read> points: array<vec3f>;
    @group(0) @binding(1) var<storage, read_write> heights: array<f32>;
    @compute @workgroup_size(1) fn main(@builtin(global_invocation_id) id: vec3u) { heights[id.x] = points[id.x].z; }"""
    words, points = ["run", shader(text), "--out-shape", 4, "--threads", 4], np.arange(16, dtype="f4").reshape(4, 4)
    assert_same(gpucli.array(*words, "-i", points), points[:, 2])
    assert_fails(gpucli.run(*words, "-i", points[:, :3], "-o", "out.npy"), 2, "give an array of 4 columns")


def test_the_advice_for_another_type_works(gpucli, doubling):
    np.save("wide.npy", X.astype("f8"))
    assert_fails(gpucli.run(*doubling, "--inout", "wide.npy:out.npy"), 2, "holds f64", "cat's --map 'f32(x)'")
    gpucli.result("cat", "wide.npy", "--map", "f32(x)", "-o", "narrow.npy")
    gpucli.result(*doubling, "--inout", "narrow.npy:out.npy")
    assert_same(np.load("out.npy"), 2 * X)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        (DOUBLE.replace("read_write", "read"), "var<storage, read_write> can be written"),
        (DOUBLE + "override N = 4u; var<workgroup> tile: array<array<f32, N>, 4>;", "flatten it"),
    ],
    ids=["read-only", "nested"],
)
def test_common_compile_errors_get_advice(gpucli, text, advice):
    assert_fails(gpucli.run("run", shader(text), "-i", X), 2, "user.wgsl:", advice)
