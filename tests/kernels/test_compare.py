"""compare agrees with np.isclose, and without a tolerance with Python's exact comparison."""

import decimal
from fractions import Fraction
from pathlib import Path

import numpy as np
import oracle
import pytest
from support import SIZES, assert_fails, f32, npy_bytes, on_terminal, records, safetensors_bytes

FIGURES = ("max_abs", "max_abs_index", "max_rel", "rmse", "rel_l2", "cosine")


def compared(gpucli, *words):
    outcome = gpucli.run("compare", *words, "--format", "json")
    (result,) = outcome.results
    assert outcome.code == (result["status"] not in ("equal", "close")) and bool(outcome.err) == bool(outcome.code)
    return result


def check_figures(result, a, b):
    finite = np.flatnonzero(np.isfinite(a) & np.isfinite(b))
    exact = [abs(Fraction(p) - Fraction(q)) for p, q in zip(a[finite].tolist(), b[finite].tolist(), strict=True)]
    gaps = np.array([float(gap) if gap < 2**1024 - 2**970 else np.inf for gap in exact])
    assert (float(result["max_abs"]), result["max_abs_index"]) == (gaps.max(), finite[gaps.argmax()])
    divisors = np.abs(b[finite].astype("f8"))
    with np.errstate(all="ignore"):
        assert float(result["max_rel"]) == pytest.approx((gaps / divisors)[divisors != 0].max(), 1e-5, 0)
        rmse = gaps.max() * np.sqrt(np.mean((gaps / gaps.max()) ** 2)) if 0 < gaps.max() < np.inf else gaps.max()
    assert float(result["rmse"]) == pytest.approx(rmse, 1e-5, 0)
    with decimal.localcontext(prec=60):
        ours, theirs = (np.array(list(map(decimal.Decimal, side[finite].tolist()))) for side in (a, b))
        our_norm, their_norm, distance = (side.dot(side).sqrt() for side in (ours, theirs, ours - theirs))
        assert float(result["rel_l2"]) == pytest.approx(float(distance / their_norm), 1e-5, 0)
        assert result["cosine"] == pytest.approx(float(ours.dot(theirs) / our_norm / their_norm), 0, 1e-5)


def check_mismatches(result, matches):
    assert (result["mismatched"], result["index"]) == (np.count_nonzero(~matches), np.flatnonzero(~matches)[0])
    assert result["status"] == "differs"


PAIRS = [
    ("f32", "f32"),
    ("bf16", "f32"),
    ("f16", "f16"),
    ("f64", "f64"),
    ("i64", "f64"),
    ("u64", "i64"),
    ("f32", "i16"),
]


@pytest.mark.parametrize("types", PAIRS, ids="-".join)
@pytest.mark.matrix
def test_edge_values(tiny_path, types):
    with np.errstate(all="ignore"):
        b = oracle.edge_values(types[1], 3001, 1)
        factors = 1 + np.random.default_rng(0).choice([0, 0, 1e-4, 0.00099, 1e-3, 0.00101, 1e-2], len(b))
        a = np.where(factors == 1, oracle.converted(b, types[0]), oracle.converted(b * factors, types[0]))
        a[::7] = oracle.edge_values(types[0], len(a[::7]), 2)
        files = oracle.save("a", types[0], a), oracle.save("b", types[1], b)
        result = compared(tiny_path, *files)
        check_mismatches(result, (a.astype(object) == b.astype(object)) | (np.isnan(a) & np.isnan(b)))
        check_figures(result, a, b)
        pair = [side.dtype.type(result[name]) for name, side in (("a", a), ("b", b))]
        np.testing.assert_equal(pair, [a[result["index"]], b[result["index"]]])
        is_close = np.isclose(a, b, 1e-3, 1e-41, equal_nan=True)
        if types == ("u64", "i64"):  # NumPy rounds them before it subtracts.
            is_close = np.abs(a.astype(object) - b.astype(object)).astype("f8") <= 1e-41 + 1e-3 * np.abs(b.astype("f8"))
        check_mismatches(compared(tiny_path, *files, "--rtol", 1e-3, "--atol", 1e-41), is_close)


@pytest.mark.parametrize("scale", [1e-300, 1e-44, 1, 1e200])
def test_figures_of_any_size(every_path, scale):
    b = np.random.default_rng(0).normal(size=5000) * scale
    a = b * (1 + np.random.default_rng(1).normal(size=5000) * 1e-9)
    check_figures(compared(every_path, a, b), a, b)


@pytest.mark.parametrize("scale", [1e-38, 2**-60, 2**-36, 1, 2**38, 1e37])
def test_figures_of_f32_of_any_size(every_path, scale):
    """The kernel works in the GPU's own f32 between 2^-38 and 2^40, so at those ends its threads differ in that."""
    generator = np.random.default_rng(0)
    b = (generator.normal(size=5000) * scale * (np.arange(5000) % 9 > 0)).astype("f4")
    for spread in (1e-7, 1):
        a = (b + generator.normal(size=5000) * spread * scale).astype("f4")
        result = compared(every_path, a, b, "--where", "x != 7")
        check_figures(result, a, b)
        check_mismatches(result, a == b)
        assert result["count"] == 5000


@pytest.mark.parametrize("tiny", [2**-26, 2**-37, 2**-60])
def test_gaps_that_only_an_f32_would_call_equal(every_path, tiny):
    """The last rounds away in an f64 too, so there the first gap is the largest."""
    a, b = np.ones(5000, "f4"), np.zeros(5000, "f4")
    b[4100], b[4500] = -tiny, tiny
    check_figures(compared(every_path, a, b), a, b)
    check_figures(compared(every_path, b, a), b, a)


@pytest.mark.subgroups
def test_sizes(every_path):
    for size in SIZES[1::3]:
        a = np.arange(size, dtype="f4") + 1
        b = a.copy()
        b[-1] *= 2
        result = compared(every_path, a, b)
        assert (result["count"], result["mismatched"], result["index"], result["max_abs"]) == (size, 1, size - 1, size)
        assert (result["a"], result["b"]) == (size, 2 * size)
        assert (result["max_rel"], result["rmse"]) == (0.5, pytest.approx(size**0.5, 1e-5))


@pytest.mark.parametrize("dtype", ["f2", "f8", "i8"])
def test_one_pass(gpucli, dtype):
    result = compared(gpucli, np.ones(9, dtype), np.ones(9, dtype), "--rtol", 0.1, "--atol", 0.1, "--timings")
    assert [row["pass"] for row in result["passes"] if row["kind"] == "gpu"] == ["compare.clear", "compare.level.0"]


def test_the_largest_workgroup(gpucli):
    assert compared(gpucli, np.arange(9999), np.arange(9999) % 5000, "--workgroup-size", 1024)["mismatched"] == 4999


def test_statuses(every_path):
    equal = compared(every_path, f32(np.inf, np.nan, 0.0), f32(np.inf, np.nan, -0.0))
    assert [equal[name] for name in ("status", "mismatched", "index", *FIGURES)] == [
        "equal",
        0,
        None,
        0,
        2,
        None,
        0,
        0,
        1,
    ]
    assert equal["other"].endswith(".npy")
    assert compared(every_path, f32(1, 2), f32(1, 2), "--rtol", 0.1)["status"] == "equal"
    assert compared(every_path, f32(1, 2), f32(1, 2.1), "--rtol", 0.1)["status"] == "close"
    assert compared(every_path, f32(1e-45), f32(0), "--rtol", 0.1)["status"] == "differs"
    assert compared(every_path, f32(np.inf), f32(1), "--atol", "inf")["status"] == "differs"
    nothing = compared(every_path, f32(), f32())
    assert [nothing[name] for name in ("status", *FIGURES)] == ["equal", *[None] * 6]
    large = compared(every_path, np.array([2**53 + 1]), np.array([2.0**53]))
    assert (large["status"], large["max_abs"]) == ("differs", 1)


@pytest.mark.parametrize(
    ("a", "b", "rel_l2", "cosine"),
    [
        ([3, 4], [4, 3], 2**0.5 / 5, 0.96),
        ([1, np.nan, 0], [0, 5, 1], 2**0.5, 0),
        ([0, 0], [0, 0], 0, 1),
        ([1, 0], [0, 0], np.inf, 0),
        ([0, 0], [0, 2], 1, 0),
        ([3e-300, 4e-300], [4e300, 3e300], 1, 0.96),
        ([1.5e308, 0], [-1.5e308, 0], 2, -1),
    ],
)
def test_the_distance_and_the_angle(both, a, b, rel_l2, cosine):
    result = compared(both, np.array(a, "f8"), np.array(b, "f8"))
    assert (float(result["rel_l2"]), result["cosine"]) == pytest.approx((rel_l2, cosine), 1e-6, 1e-6)


def test_the_first_pair_of_a_pipe_and_of_records(no_kernels):
    (piped,) = no_kernels.installed("compare", "-", f32(1, 2), "--format", "json", input=npy_bytes(f32(1, 3))).results
    assert (piped["a"], piped["b"]) == (3, 2)
    a, b = (records(n=[1, 2], v=f32(5, last), name=["p", "q"]) for last in (6, 7))
    result = compared(no_kernels, a, b, "--verify")
    assert (result["a"], result["b"]) == ({"n": 2, "v": 6, "name": "q"}, {"n": 2, "v": 7, "name": "q"})
    assert no_kernels.run("compare", a, b).err.endswith("first with 6.0 against 7.0 in v\n")


def test_orders_and_formats(gpucli):
    a = np.arange(60, dtype=">i4").reshape(3, 4, 5)
    b = np.asfortranarray(a, "f4")
    b[1, 2, 3] = b[2, 0, 0] = -1
    result = compared(gpucli, a, b)
    assert (result["index"], result["coords"], result["max_abs_index"], result["dtype"]) == (33, [1, 2, 3], 40, ">i32")
    assert compared(gpucli, a, b, "--rows", "2:")["coords"] == [2, 0, 0]
    a.tofile("a.bin")
    assert compared(gpucli, "a.bin", b, "--layout", ">i32", "--shape", "3,4,5", "--verify")["mismatched"] == 2
    assert compared(gpucli, a, b, "--where", "other >= 0")["status"] == "equal"
    assert compared(gpucli, a, -a, "--map", "abs(x)")["status"] == "equal"


def test_shapes_must_be_the_same(no_kernels):
    a = np.arange(6)
    for b in (a.reshape(2, 3), a[:, None], a[:5]):
        result = compared(no_kernels, a, b)
        assert (result["status"], result["mismatched"], result["max_abs"]) == ("shape", None, None)
    assert "(6,), but (5,)" in no_kernels.run("compare", a, a[:5]).err
    assert compared(no_kernels, a, a[:5], "--count", 4)["status"] == "equal"
    assert compared(no_kernels, a, a[:5], "--rows", "-2:")["status"] == "shape"
    assert compared(no_kernels, a, a.reshape(2, 3), "--count", 4)["status"] == "shape"


def test_records(tiny_path):
    a = records(key=np.arange(2000, dtype="u4"), value=np.ones(2000, "f4"))
    b = records(value=np.ones(2000), key=np.arange(2000))
    assert compared(tiny_path, a, b)["status"] == "equal"
    b["value"][[700, 1500]], b["key"][[1500, 1900]] = 2, 1
    result = compared(tiny_path, a, b)
    assert [result[name] for name in ("count", "mismatched", "index", "max_abs", "max_abs_index")] == [
        2000,
        3,
        700,
        1899,
        1900,
    ]
    assert compared(tiny_path, a, b, "--field", "key")["index"] == 1500


def test_records_that_do_not_pair(no_kernels):
    a = records(key=np.arange(3), value=np.arange(3))
    assert compared(no_kernels, a, records(f0=np.arange(3), f1=np.arange(3)))["status"] == "equal"
    assert compared(no_kernels, a, np.arange(3), "--field", "key")["status"] == "equal"
    assert compared(no_kernels, a, np.arange(3).repeat(2).reshape(3, 2), "--columns", "key,value")["status"] == "equal"
    np.arange(8, dtype="u4").tofile("pairs.kv")
    assert compared(no_kernels, "pairs.kv", np.arange(8).reshape(4, 2), "--columns", "key,value")["status"] == "equal"
    assert_fails(no_kernels.run("compare", a, np.arange(3)), 2, "--field")
    assert_fails(no_kernels.run("compare", a, a, "--map", "other.key"), 2, "against itself")
    assert_fails(no_kernels.run("compare", a, records(key=np.arange(3), size=np.arange(3))), 2, "fields differ")
    waves = records(key=np.arange(3), phase=np.ones(3, "c8"))
    assert_fails(no_kernels.run("compare", waves, waves), 2, "'phase'")


@pytest.fixture
def archives(gpucli):
    ones = np.ones((3, 100), "f4")
    np.savez("a.npz", same=ones, near=ones, far=ones, turned=ones, lost=ones)
    tensors = {"far": ones * 2, "gained": ones, "turned": ones.T, "near": ones * 1.001, "same": ones}
    Path("b.safetensors").write_bytes(safetensors_bytes(**{name: ("F32", each) for name, each in tensors.items()}))
    return "a.npz", "b.safetensors"


def statuses(gpucli, *words):
    outcome = gpucli.run("compare", *words, "--format", "json")
    return outcome.code, {each["array"]: each["status"] for each in outcome.results}


def test_archives_pair_by_name(every_path, archives):
    failing = {"far": "differs", "turned": "shape", "lost": "missing", "gained": "missing"}
    assert statuses(every_path, *archives, "--rtol", 0.01) == (1, {"same": "equal", "near": "close", **failing})
    assert statuses(every_path, *archives, "--rtol", 0.01, "--quiet") == (1, failing)


def test_choosing_members(no_kernels, archives):
    a, b = archives
    assert statuses(no_kernels, a, b, "--array", "s*") == (0, {"same": "equal"})
    assert statuses(no_kernels, a, b, "--array", "gained", "--array", "lost") == (
        1,
        dict.fromkeys(["lost", "gained"], "missing"),
    )
    assert statuses(no_kernels, f"{a}[same]", b) == statuses(no_kernels, a, f"{b}[same]") == (0, {"same": "equal"})
    assert statuses(no_kernels, f"{a}[lost]", f"{b}[gained]") == (0, {"lost": "equal"})
    assert statuses(no_kernels, np.ones((3, 100)), b, "--array", "same") == (0, {None: "equal"})
    assert_fails(no_kernels.run("compare", a, b, "--array", "absent"), 2, "no member 'absent'")
    assert_fails(no_kernels.run("compare", a, f"{b}[same]", "--array", "far"), 2, "only one")
    assert_fails(no_kernels.run("compare", f32(1), b), 2, "b.safetensors[far]")
    assert_fails(no_kernels.run("compare", f32(1), "absent.npy"), 2, "absent.npy")
    assert_fails(no_kernels.run("compare", f32(1), f32(1), "--rtol", -1), 2, "--rtol")


@pytest.mark.parametrize("sides", [("a.npz", "b.npz"), ("b.npz", "a.npz"), ("a.npz", "a.npz")])
def test_unread_numbers_never_pass(no_kernels, sides):
    np.savez("a.npz", plain=f32(1), odd=np.ones(1, complex))
    np.savez("b.npz", plain=f32(1), odd=f32(1))
    assert statuses(no_kernels, *sides) == (2, {"plain": "equal"})


def test_a_second_array_on_a_pipe_never_passes(no_kernels):
    for words in (["-", f32(1, 2)], [f32(1, 2), "-"]):
        assert no_kernels.installed("compare", *words, input=npy_bytes(f32(1, 2))).code == 0
        assert no_kernels.installed("compare", *words, input=npy_bytes(f32(1, 2)) * 2).code == 2


def test_a_closed_pipe_does_not_hide_a_difference(no_kernels, archives):
    assert no_kernels.unheard("compare", *archives, "--format", "json").code == 1


def test_expect_adds_to_the_verdict(no_kernels):
    words = "compare", f32(1, 2), f32(1, 2.5), "--atol", "inf", "--expect"
    assert [no_kernels.run(*words, f"rmse < {limit}").code for limit in (0.4, 0.3)] == [0, 1]


def test_the_table_fits_a_terminal(no_kernels, archives):
    lines = on_terminal(no_kernels, "compare", *archives, "--rtol", 0.01, env={"NO_COLOR": "1"}).splitlines()
    assert "compare a.npz with b.safetensors" in lines[0]
    rows = {line.replace("!", " ").split()[0]: line for line in lines[2:8]}
    assert "!" in rows["far"] and " ".join(rows["far"].split()).endswith("differs 300 0 1.0 0.5 1.0 against 2.0")
    assert " ".join(lines[1].split()).endswith("max_abs rel_l2 a, b")
    assert "!" not in rows["near"] and "missing" in rows["gained"] and max(map(len, rows.values())) <= 80
    assert "6 arrays" in lines[8] and "4 failures" in lines[8]


@pytest.mark.parametrize(
    ("options", "pair"),
    [
        ([], "-2.0 against 2.0"),
        (["--rows", "1:"], "5.0 against 6.0"),
        (["--where", "x > 0"], "5.0 against 6.0"),
        (["--map", "x * x"], "25.0 against 36.0"),
    ],
)
def test_the_message_shows_the_first_pair_that_differs(both, options, pair):
    a, b = np.asfortranarray(f32([1, -2], [3, 5])), f32([1, 2], [3, 6])
    outcome = both.run("compare", a, b, *options)
    assert outcome.code == 1 and outcome.err.endswith(f", first with {pair}\n")
