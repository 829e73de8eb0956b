"""--map and --with in every command, the rules for types, and what is refused."""

import random
from pathlib import Path

import numpy as np
import oracle
import pytest
from oracle import Term, edge_values
from support import SAMPLES, assert_fails, assert_same, f32, random_array, records

from gpucli.expr.functions import FUNCTIONS
from gpucli.gpu.device import Device

GENERATOR = np.random.default_rng(0)
X = GENERATOR.integers(-50, 50, (37, 271)).astype(">i2")
B = GENERATOR.integers(0, 99, (37, 271)).astype("f4")
PAIRED = "x.npy", "--with", "b=b.npy"


@pytest.fixture
def paired(tiny_path):
    """Two inputs that differ in type, byte order and storage order."""
    np.save("x.npy", X)
    np.save("b.npy", np.asfortranarray(B))
    return tiny_path


def test_reductions(paired):
    words, mapped = [*PAIRED, "--map", "abs(x - b)"], np.abs(X - B)
    for command in ("argmin", "argmax"):
        result, index = paired.result(command, *words), getattr(mapped, command)()
        assert (result["index"], result["value"], result["dtype"]) == (index, mapped.flat[index], ">i16")
        assert result["coords"] == list(np.unravel_index(index, X.shape))
    assert paired.result("reduce", *words)["value"] == mapped.sum(dtype="f8")
    kept = mapped[(B > 9) & (X % 3 == 0)]
    stats = paired.result("stats", *words, "--where", "b > 9", "--where", "x % 3 == 0")
    assert (stats["count"], stats["min"], stats["max"]) == (len(kept), kept.min(), kept.max())
    assert (stats["mean"], stats["std"]) == pytest.approx((kept.mean(), kept.std()), 1e-5)
    assert paired.result("histogram", *words)["counts"] == np.histogram(mapped)[0].tolist()


@pytest.mark.parametrize(
    ("text", "mapped"), [("x & -16", X.astype("i8") & -16), ("b", B), ("u8(x) > b", X.astype("u1") > B)]
)
@pytest.mark.matrix
def test_commands_that_write_chosen_items(paired, text, mapped):
    words, chosen = [*PAIRED, "--map", text, "--where", "x < b"], X < B
    kept, positions = mapped[chosen], np.flatnonzero(chosen)
    assert_same(paired.array("compact", *words), kept)
    assert_same(paired.array("scan", *words), kept.cumsum())
    assert_same(paired.array("sort", *words), np.sort(kept))
    assert_same(paired.array("sort", *words, "--indices"), positions[np.argsort(kept, kind="stable")])
    runs = paired.array("rle", *words)
    assert_same(np.repeat(runs["value"], runs["length"]), kept)
    assert len(runs) == 1 + np.count_nonzero(kept[1:] != kept[:-1])


def test_commands_that_write_every_item(paired):
    words, mapped = [*PAIRED, "--map", "floor(b / 30)"], np.floor(B / 30)
    flat = mapped.ravel()
    assert_same(paired.array("cat", *words), mapped)
    assert_same(paired.array("scan", *words), flat.cumsum())
    assert_same(paired.array("sort", *words, "--descending", "--top", 9), np.sort(flat)[::-1][:9])
    assert_same(paired.array("sort", *words, "--indices"), np.argsort(flat, kind="stable"))
    runs = paired.array("rle", *words)
    assert_same(np.repeat(runs["value"], runs["length"]), flat)
    assert_same(paired.array("mask", *PAIRED, "--where", "2 * x > b"), 2 * X > B)
    assert_same(paired.array("compact", *PAIRED, "--where", "b in (3, 5)"), X[np.isin(B, (3, 5))])
    np.testing.assert_allclose(paired.array("render", *words), mapped / 3, atol=1e-6)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.matrix
def test_along_an_axis(paired, axis):
    words = [*PAIRED, "--map", "(x * i8(b) + index) % 1000", "--axis", axis]
    mapped = (X * B.astype("i8") + np.arange(X.size).reshape(X.shape)) % 1000
    assert_same(paired.array("reduce", *words), mapped.sum(axis))
    assert_same(paired.array("argmax", *words), mapped.argmax(axis))
    assert_same(paired.array("scan", *words), mapped.cumsum(axis))


def test_a_few_long_lines(gpucli):
    items = random_array("i2", (3, 1 << 15))
    np.save("b.npy", items[::-1].astype("i4"))
    mapped = items.astype("i8") - items[::-1] + np.arange(items.size).reshape(items.shape)
    assert_same(
        gpucli.array("scan", items, "--with", "b=b.npy", "--map", "x - b + index", "--axis", 1), mapped.cumsum(1)
    )


def test_index_is_the_position_in_the_file(tiny_path):
    items = np.asfortranarray(random_array("u1", (70, 90)))
    positions = np.arange(items.size).reshape(items.shape)
    assert tiny_path.result("reduce", items, "--map", "x * index")["value"] == (items * positions).sum()
    assert_same(tiny_path.array("cat", items, "--map", "index", "--rows", "3:-2"), positions[3:-2])
    assert tiny_path.array("cat", records(index=np.array([7, 9]), y=f32(1, 2)), "--map", "index").tolist() == [7, 9]


def test_positions_past_32_bits(gpucli):
    with open("huge.bin", "wb") as file:
        file.truncate(2**33)
    words = "huge.bin", "--layout", "u8", "--rows", f"{2**32 - 2}:{2**32 + 2}"
    assert gpucli.result("cat", *words, "--map", "index + x")["items"] == list(range(2**32 - 2, 2**32 + 2))
    assert gpucli.result("argmax", *words, "--map", "index")["index"] == 2**32 + 1


def test_records(tiny_path):
    points = GENERATOR.normal(0, 15, (3000, 4)).astype("f4")
    x, y, z, _ = points.T
    words = points, "--columns", "x,y,z,r"
    near = tiny_path.array("compact", *words, "--where", "x*x + y*y < 400", "--matrix")
    assert_same(near, points[x * x + y * y < 400])
    farthest = tiny_path.result("argmax", *words, "--map", "sqrt(x**2 + y**2)")
    index = np.sqrt(x * x + y * y).argmax()
    assert (farthest["index"], np.float32(farthest["record"]["z"])) == (index, z[index])
    assert np.float32(farthest["value"]) == np.sqrt(x * x + y * y)[index]
    np.save("b.npy", points[::-1])
    assert_same(tiny_path.array("cat", *words, "--with", "b=b.npy", "--map", "z - b.y"), z - y[::-1])


@pytest.mark.parametrize("best", [-0.0, 0.0, np.nan])
def test_a_mapped_winner_that_its_key_does_not_tell(every_path, best):
    items = np.ones(5000, "f4")
    items[4001] = -best
    result = every_path.result("argmax", items, "--map", "-x")
    assert (result["index"], str(result["value"])) == (4001, str(best))


def test_skip_nan_sees_the_mapped_items(every_path):
    result = every_path.result("reduce", f32(-1, 4, 9), "--map", "sqrt(x)", "--skip-nan")
    assert (result["count"], result["value"]) == (2, 5)


def test_computed_nans_are_one_run(every_path):
    assert every_path.result("rle", f32(-1, np.nan, -np.nan, np.inf), "--map", "sqrt(x) - x")["runs"] == 1


def test_render_maps_each_component(gpucli):
    field = GENERATOR.normal(size=(9, 8, 2)).astype("f4")
    mapped = field * 2 + np.arange(field.size, dtype="f4").reshape(field.shape)
    for words, plane in ((["--component", 1], mapped[..., 1]), (["--magnitude"], np.hypot(*mapped.T).T)):
        levels = gpucli.array("render", field, "--map", "x * 2 + f32(index)", *words)
        np.testing.assert_allclose(levels, (plane - plane.min()) / np.ptp(plane), atol=1e-5)


def test_a_users_operator(gpucli):
    np.save("x.npy", X)
    np.save("b.npy", B)
    words, kept = [*PAIRED, "--op-file", SAMPLES / "min_max.wgsl", "--map", "x + b", "--where", "b > 9"], (X + B)[B > 9]
    assert list(gpucli.result("reduce", *words)["value"].values()) == [kept.min(), kept.max()]
    scanned = gpucli.array("scan", *words)
    assert_same(scanned[scanned.dtype.names[1]], np.maximum.accumulate(kept))


def passes(gpucli, *words):
    rows = gpucli.result(*words, "--timings")["passes"]
    uploaded = sum(row["bytes"] for row in rows if row["pass"] == "upload")
    return [row["pass"] for row in rows if row["kind"] == "gpu"], uploaded


@pytest.mark.parametrize("command", ["argmax", "reduce", "stats", "scan", "histogram", "rle"])
def test_an_expression_has_no_pass_of_its_own(gpucli, command):
    """Which passes a command has depends on the adapter, so they are compared with those of a plain run."""
    np.save("b.npy", B + 1)
    plain, _ = passes(gpucli, command, B + 1)
    assert {name.partition(".")[0] for name in plain} == {command}
    assert passes(gpucli, command, B, "--with", "b=b.npy", "--map", "abs(x - sqrt(b)) + 1")[0] == plain


def test_only_named_inputs_are_uploaded(gpucli):
    np.save("x.npy", X)
    np.save("b.npy", B)
    for text, nbytes in (("-x", X.nbytes), ("-b", B.nbytes), ("x - b", X.nbytes + B.nbytes), ("index", 0)):
        assert passes(gpucli, "reduce", *PAIRED, "--map", text)[1] == nbytes


def test_a_costly_expression_is_evaluated_once(paired):
    text, wide = " + ".join(f"x // {divisor}" for divisor in range(2, 9)), X.astype("i8").ravel()
    mapped = sum(wide // divisor for divisor in range(2, 9))
    chosen = mapped % 2 == 0
    words = [*PAIRED, "--map", text, "--where", f"({text}) % 2 == 0"]
    assert paired.result("argmax", *words)["index"] == np.flatnonzero(chosen)[mapped[chosen].argmax()]
    assert_same(paired.array("sort", *words, "--top", 5), np.sort(mapped[chosen])[:5])


def test_a_huge_expression_goes_in_stages(paired):
    wide, divisors = X.astype("i8") * 1001, range(2, 62)
    total = " + ".join(f"x * 1001 // {divisor}" for divisor in divisors)
    divides = " or ".join(f"x * 1001 % {divisor * 7 + 1} == index % 3" for divisor in divisors)
    chosen = np.any(
        [wide % (divisor * 7 + 1) == np.arange(X.size).reshape(X.shape) % 3 for divisor in divisors], axis=0
    )
    wanted = sum(wide // divisor for divisor in divisors)[chosen]
    assert_same(paired.array("compact", *PAIRED, "--map", total, "--where", divides), wanted)


def test_long_sums_are_not_deep(no_kernels):
    assert no_kernels.result("cat", np.array([2]), "--map", "+".join(["x"] * 120))["items"] == [240]


def test_numbers_are_not_part_of_a_kernel(gpucli, monkeypatch):
    compile, sources = Device.module, []
    monkeypatch.setattr(
        Device, "module", lambda self, text, trusted: sources.append(text) or compile(self, text, trusted)
    )
    items = records(secret=np.arange(9, dtype="u2"), other=np.arange(9, dtype="u2"))
    for number in (123457, 765431):
        words = "--map", f"secret * {number} - other", "--where", f"secret + {number} != 1"
        assert gpucli.result("reduce", items, *words)["value"] == 36 * (number - 1)
        assert sum("multiply_i64(step" in source for source in sources) == 1
    assert not any("secret" in source or "123457" in source for source in sources)


@pytest.mark.parametrize("group", range(2))
@pytest.mark.matrix
def test_random_trees_in_reductions_and_compactions(tiny_path, group):
    for seed in range(group, 8, 2):
        chance = random.Random(1000 + seed)
        types = chance.choices(list(oracle.DTYPES), k=2)
        leaves = [
            Term(name, type, edge_values(type, 3001, seed + ord(name))) for name, type in zip("xb", types, strict=True)
        ]
        with np.errstate(all="ignore"):
            while True:
                value, test = (oracle.random_term(chance, leaves, 2) for _ in range(2))
                if not any(term.needs_f64 or np.any(term.flushed) for term in (value, test)):
                    break
        x, b = (oracle.save(*leaf[:3]) for leaf in leaves)
        words, chosen = [x, f"--with=b={b}", f"--map={value.text}", f"--where={test.text}"], test.values != 0
        kept = value.values[chosen]
        np.testing.assert_array_equal(tiny_path.array("compact", *words), kept, str(words))
        index = np.flatnonzero(chosen)[kept.argmax()] if len(kept) else None
        assert tiny_path.result("argmax", *words)["index"] == index, words


@pytest.mark.parametrize(
    ("dtype", "text", "result_type", "items"),
    [
        ("u1", "x - 5", "i8", [-2]),
        ("u1", "x", "u1", [3]),
        ("u1", "u8(x - 5)", "u1", [254]),
        ("u1", "x / 2", "f8", [1.5]),
        ("u1", "x * 0.5", "f8", [1.5]),
        ("u1", "x * f32(0.5)", "f4", [1.5]),
        ("i4", "x * f32(0.5)", "f8", [1.5]),
        ("u1", "(x + 1) * f32(0.5)", "f8", [2]),
        ("f2", "x * 100000", "f4", [300000]),
        ("f2", "f16(x * 100000)", "f2", [np.inf]),
        ("f4", "x * (1 / 4) + sqrt(4)", "f4", [2.75]),
        ("f4", "float64(x)", "f8", [3]),
        ("u8", "x - 4", "u8", [2**64 - 1]),
        ("u4", "x * 0x9E3779B97F4A7C15", "u8", [3 * 0x9E3779B97F4A7C15 % 2**64]),
        ("i1", "x + (2**63 - 1)", "i8", [-(2**63) + 2]),
        ("i1", "x ** 2.0", "f8", [9]),
        ("i1", "round(x)", "i8", [3]),
        ("i1", "max(x, 1, 7, 2)", "i8", [7]),
        ("i1", "clip(x, x, f32(2))", "f4", [2]),
        ("?", "x + x", "i8", [2]),
        ("?", "x ^ True", "?", [False]),
        ("f4", "x > 1", "?", [True]),
        ("f4", "where(x > 5, x, nan)", "f4", [np.nan]),
        ("f4", "x * -0.0", "f4", [-0.0]),
        ("f4", "7", "i8", [7]),
        ("f4", "x in ()", "?", [False]),
        ("f4", " x\n not in [1, x - 1, 2 ** 2]", "?", [True]),
    ],
)
def test_types(no_kernels, dtype, text, result_type, items):
    assert_same(no_kernels.array("cat", np.array([3], dtype), "--map", text), np.array(items, result_type))


@pytest.mark.parametrize(
    ("text", "column", "cause"),
    [
        ("abs(x - c)", 9, "unknown name 'c'"),
        ("é + 1", 1, "unknown name"),
        ("  x + b.y", 7, "b has no fields"),
        ("1 + (b & 2)", 6, "needs integers"),
        ("~b", 1, "needs integers"),
        ("1 + u64(x) * x", 5, "mixes u64"),
        ("u64(x) + -1", 1, "mixes u64"),
        ("x + 2**64", 1, "beyond 64 bits"),
        ("x ** -1", 1, "f64(x)"),
        ("x > 0 & x < 5", 5, "brackets"),
        ("x > 0 | isnan(b)", 5, "brackets"),
        ("2 * sinh(b)", 5, "'sinh'"),
        ("max()", 1, "2 to 32"),
        ("x in b", 6, "not a list"),
        ("x if b else 1", 1, "not allowed"),
        ("x + * 2", 5, "cannot parse"),
        ("x + 9 ** 9999 ** 9999", 10, "too large"),
        ("x + (1 << 10**12)", 6, "too large"),
        ("b == nan", 6, "isnan"),
    ],
)
def test_errors_point_at_their_place(gpucli, text, column, cause):
    np.save("x.npy", X)
    np.save("b.npy", B)
    assert_fails(gpucli.run("cat", *PAIRED, "--map", text, "-o", "out.npy"), 2, "--map", f"column {column} ", cause)
    assert not Path("out.npy").exists()


def test_what_would_take_for_ever_is_refused(gpucli):
    doubling = "x"
    for _ in range(25):
        doubling = f"0 <= ({doubling}) < 2"
    for text, cause in (
        (doubling, "too often"),
        ("+".join(["x"] * 2000), "too many operators"),
        ("abs(" * 33 + "x" + ")" * 33, "32 levels"),
    ):
        assert_fails(gpucli.run("cat", X, "--map", text), 2, "--map", cause)
    assert_fails(gpucli.run("mask", X, "--where", "x", "--map", "x"), 2, "--map")
    assert_fails(gpucli.run("cat", X, "--map", "x", "--map", "-x"), 2, "one value")


def test_too_many_inputs_for_the_adapter(gpucli):
    names = [f"b{number}" for number in range(40)]
    np.save("x.npy", X)
    words = "reduce", "x.npy", *(f"--with={name}=x.npy" for name in names), "--map", "+".join(names)
    if gpucli.run("devices", "--format", "json").results[0]["limits"]["max_storage_buffers_per_shader_stage"] < 45:
        assert_fails(gpucli.run(*words), 2, "fewer --with")
        words += "--device", "cpu"
    assert gpucli.result(*words)["value"] == 40 * X.sum()


def test_f64_arithmetic_needs_the_feature(gpucli):
    outcome = gpucli.run("argmax", X, "--map", "x / 3", "--portable", "--device", "auto", "--format", "json")
    assert (outcome.results[0]["device"], outcome.results[0]["index"]) == ("numpy", X.argmax())
    assert "shader-f64" in outcome.err
    assert_fails(gpucli.run("mask", X, "--where", "x / 3 > 1", "--portable"), 3, "shader-f64")


@pytest.mark.parametrize(
    ("condition", "code"),
    [
        ("selected / count < 0.5", 0),
        ("selected / count == 0.25", 0),
        ("selected * 4 > count", 1),
        ("count in (3, 4) and selected % 2 == 1", 0),
        ("abs(selected - count) <= 2 ** 1", 1),
        ("selected >> 2.0 == 0", 2),
        ("count - selected", 2),
        ("count > 0 and 1", 2),
    ],
)
def test_expect_has_the_same_grammar(no_kernels, condition, code):
    assert no_kernels.run("mask", f32(0, 1, 2, 3), "--where", "x == 0", "--expect", condition).code == code


@pytest.mark.parametrize(
    ("condition", "code"),
    [
        ("max - min < 1", 1),
        ("not max - min < 1", 0),
        ("max not in (1, 2)", 1),
        ("(max > 0) | (count == 0)", 0),
        ("max + 1 != 0", 1),
    ],
)
def test_arithmetic_with_null_is_null(no_kernels, condition, code):
    assert no_kernels.run("stats", f32(), "--expect", condition).code == code


def test_a_wrong_type_in_expect_comes_before_the_work(gpucli):
    assert_fails(gpucli.run("stats", "absent.npy", "--expect", "mean & 2 == 0"), 2, "needs integers", "column 1 ")


def test_expect_rounds_literals_to_the_mapped_type(no_kernels):
    assert no_kernels.run("stats", f32(0.1), "--map", "bf16(x)", "--expect", "max == 0.1 and not max != 0.1").code == 0


def test_verify_allows_for_the_devices_roundings(gpucli):
    """In each of these, the last bit of a step changes the answer by far more than a bit."""
    items, verified = np.random.default_rng(0).normal(0, 0.1, 5000).astype("f4"), gpucli.with_options("--verify")
    wide = items.astype("f8")
    cancelled = verified.array("cat", items, "--map", "exp(x) - 1 - x")
    np.testing.assert_allclose(cancelled, np.exp(wide) - 1 - wide, rtol=0, atol=1e-6)
    order = verified.array("sort", items, "--map", "log(abs(x))", "--indices")
    np.testing.assert_allclose(np.abs(items[order]), np.sort(np.abs(items)), 1e-5)
    kept = verified.array("compact", items, "--where", "exp(log(abs(x))) < abs(x)")
    assert 0 < len(kept) < 5000 and np.isin(kept, items).all()  # Which they are is the device's choice.
    stats = verified.result("stats", items, "--map", "x * 1e-38 * 1e38")
    assert stats["count"] == 5000
    assert stats["std"] == 0 or stats["std"] == pytest.approx(wide.std(), 1e-5)  # It may flush the denormals.


def test_verify_finds_a_wrong_function(gpucli, monkeypatch):
    monkeypatch.setitem(FUNCTIONS, "exp", FUNCTIONS["exp"]._replace(numpy=lambda x: np.exp(x) * 1.00001))
    assert_fails(gpucli.run("argmax", f32(1, 2), "--map", "exp(x)", "--verify"), 1, "exp(1.0) is 2.718")
