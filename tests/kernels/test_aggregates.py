"""Aggregates in expressions, and `reduce --agg`. test_random_nesting.py crosses them with scopes and views."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import assert_fails, assert_same, f32, npy_bytes, random_array, records, safetensors_bytes

from gpucli.aggregates.scaled_sums import Norm
from gpucli.expr.tree import Apply
from gpucli.types.elements import F32

INF, NAN = np.inf, np.nan
PAIRS = np.array([(7, 1), (3, 5), (7, 3)], [("key", "u4"), ("value", "f4")])
GRID = np.random.default_rng(0).normal(size=(60, 500)).astype("f4")


def figures(gpucli, data, *words):
    """By name, as the floats that JSON spells."""
    result = gpucli.result("reduce", data, *words)
    names = list(result)[list(result).index("value") + 1 : list(result).index("shape")]
    return {name: result[name] if result[name] is None else float(result[name]) for name in names}


def test_the_worked_examples(both):
    rows = np.array([[3, 4], [0, 2]], "f4")
    assert_same(both.array("cat", rows, "--axis", 1, "--map", "x / norm(x)"), np.array([[0.6, 0.8], [0, 1]], "f4"))
    assert_same(both.array("reduce", rows, "--axis", 1, "--agg", "norm(x)"), f32(5, 2))
    assert both.result("reduce", f32(-1000, -1000), "--op", "logsumexp")["value"] == pytest.approx(-999.307, abs=1e-3)
    assert both.result("reduce", f32(3e30, 4e30), "--op", "norm")["value"] == pytest.approx(5e30, 1e-6)
    np.save("w.npy", f32(1, 5, 2))
    assert (
        both.result("reduce", f32(1, NAN, 4), "--with", "w=w.npy", "--skip-nan", "--agg", "m = average(x, w)")["m"] == 3
    )
    assert_same(both.array("cat", PAIRS, "--by", "key", "--map", "x - mean(x)"), f32(-1, 0, 1))
    dead = np.array([[1, 2], [0, 0]], "f4")
    outcome = both.run("stats", dead, "--axis", 1, "--expect", "zeros < count")
    assert outcome.code == 1 and "1 of 2 lines, first for line 1:" in outcome.err
    assert both.run("stats", dead, "--axis", 1, "--expect", "nan == 0").code == 0
    assert_same(both.array("cat", f32(-100.5, 20.25), "--map", "x % 360"), f32(259.5, 20.25))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_only_a_result_can_overflow_or_underflow(both, dtype):
    info = np.finfo(dtype)
    lines = np.array(
        [[info.max / 2] * 2, [info.max] * 2, [info.smallest_subnormal * 3, info.smallest_subnormal * 4]], dtype
    )
    lines = np.vstack([lines, np.array([[info.tiny, 1 / info.tiny], [0, -0.0], [-INF, 1], [INF, NAN]], dtype)])
    found = both.array("reduce", lines, "--axis", 1, "--agg", "norm(x), a = average(x, abs(x))")
    with np.errstate(all="ignore"):
        wide = lines.astype(np.longdouble)
        norms, means = np.sqrt((wide * wide).sum(1)), (wide * abs(wide)).sum(1) / abs(wide).sum(1)
        np.testing.assert_allclose(found["norm"], norms.astype(dtype), 4 * info.eps, strict=True)
        np.testing.assert_allclose(found["a"], means.astype(dtype), 4 * info.eps, strict=True)


def test_nan_and_infinities_carry_as_in_numpy(both):
    lines = np.array([[1, 2, 4], [1, 2, INF], [-INF, 2, 3], [-INF, 0, INF], [1, NAN, 3], [3e38] * 3, [INF] * 3], "f4")
    words = "--agg", "mean(x), std(x), median(x), top = percentile(x, 100)"
    with np.errstate(all="ignore"):
        wide = lines.astype("f8")
        expected = np.column_stack([wide.mean(1), wide.std(1), np.median(wide, 1), wide.max(1)])
    np.testing.assert_allclose(both.array("reduce", lines, "--axis", 1, *words).tolist(), expected, 1e-6)
    np.savez("lines.npz", *lines)
    whole = [
        [float(each[name]) for name in ("mean", "std", "median", "top")]
        for each in both.results("reduce", "lines.npz", *words)
    ]
    np.testing.assert_allclose(whole, expected, 1e-6)


@pytest.mark.parametrize("name", ["mean", "var", "std", "norm", "any", "all", "argmin", "argmax", "median"])
def test_op_takes_any_aggregate_of_one_argument(no_kernels, name):
    data = np.array([[3, 0, 4, 9], [1, 1, 2, 7]], "i2")
    function = np.linalg.norm if name == "norm" else getattr(np, name)
    np.testing.assert_allclose(
        no_kernels.array("reduce", data, "--op", name, "--axis", 1), function(data, axis=1), strict=True
    )
    assert no_kernels.result("reduce", data, "--op", name)["value"] == pytest.approx(function(data))
    found = no_kernels.array("reduce", f32(NAN, 2, 4, NAN), "--op", name, "--by", "index // 3", "--skip-nan")
    assert found.dtype.names == ("key", "count", "value") and found["count"].tolist() == [2] == [
        no_kernels.last["count"]
    ]


def test_running_figures(both):
    data, lengths = GRID[:8].reshape(-1), np.arange(1, 4001)
    squares = (data.astype("f8") ** 2).cumsum()
    np.testing.assert_allclose(both.array("scan", data, "--op", "norm"), np.sqrt(squares), 1e-6)
    np.testing.assert_allclose(both.array("scan", data, "--op", "mean"), data.cumsum(dtype="f8") / lengths, atol=1e-6)
    assert_fails(both.run("scan", data, "--op", "median"), 2, "--op takes one of")


def test_the_types_of_figures(no_kernels):
    words = "--agg", "sum(x), max(x), mean(x), norm(x), median(x), any(x), argmin(x), n = count(x > 0)"
    for dtype, first in (("u1", "u8 u1 f8 f8"), ("f2", "f4 f2 f4 f4"), ("f8", "f8 f8 f8 f8"), ("?", "i8 ? f8 f8")):
        found = no_kernels.array("reduce", np.array([0, 1, 1], dtype), *words)
        assert [found.dtype[name] for name in found.dtype.names] == f"{first} f8 ? i8 i8".split()
        assert found.shape == () and found.item()[4:] == (1, True, 0, 2)
    days = np.array(["2024-01-03", "2024-01-01", "2024-01-09"], "M8[D]")
    assert_same(no_kernels.array("cat", days, "--map", "x - min(x)"), days - days.min())
    assert no_kernels.result("reduce", days, "--agg", "median(x)")["median"] == "2024-01-03"


def test_narrow_types_go_back_to_their_items(both):
    for type in ("bf16", "f8_e4m3", "i8"):
        words = "--map", f"f32({type}(x) == max({type}(x)))"
        assert_same(both.array("cat", np.array([[1, -3], [-2, -1]], "f4"), "--axis", 1, *words), np.eye(2, dtype="f4"))


def test_names_and_earlier_figures(no_kernels):
    table = records(price=f32(1, 2, 6), count=np.array([1, 2, 1], "i2"), mean=f32(5, 5, 8), pi=f32(0, 1, 0))
    words = (
        "--agg",
        "sum(price), m = average(price, count)",
        "--agg",
        "d = max(price - m), e = m * 2, mean(mean), sum(pi)",
    )
    expected = {"sum_price": 9, "m": 2.75, "d": 3.25, "e": 5.5, "mean_mean": 6, "sum_pi": 1}
    assert figures(no_kernels, table, *words) == expected
    assert figures(no_kernels, f32(-1, 3), "--map", "abs(x)", "--agg", "sum(x), nan = count(isnan(x))") == {
        "sum": 4,
        "nan": 0,
    }
    found = no_kernels.array("reduce", table, "--by", "k = count", "--field", "price", "--agg", "sum(x), n = count()")
    assert found.dtype.names == ("k", "count", "sum", "n") and found.tolist() == [(1, 2, 7, 2), (2, 1, 2, 1)]


def test_those_in_where_see_every_item_and_the_others_the_kept_ones(no_kernels):
    data, where = f32(1, 2, 3, 10, 20), ("--where", "x > mean(x)")
    assert figures(no_kernels, data, *where, "--agg", "mean(x), n = count()") == {"mean": 15, "n": 2}
    assert_same(no_kernels.array("cat", data, *where, "--map", "x - mean(x)"), f32(-5, 5))
    assert_same(no_kernels.array("cat", PAIRS, "--by", "key", "--where", "value == max(value)"), PAIRS[1:])


def test_nothing_to_pick_from(no_kernels):
    words = "--where", "x > 9", "--agg", "max(x), span = max - min(x), argmin(x), sum(x), mean(x)"
    found = figures(no_kernels, np.arange(3), *words)
    assert np.isnan(found.pop("mean")) and found == {"max": None, "span": None, "argmin": None, "sum": 0}
    grid, where = np.array([[1, 2], [30, 50]]), ("--axis", 1, "--where", "x > 9")
    assert_fails(no_kernels.run("reduce", grid, *where, "--agg", "min(x)"), 2, "cast to a float")
    assert no_kernels.array("reduce", grid, *where, "--map", "x - min(x)").tolist() == [0, 20]
    assert no_kernels.array("cat", np.zeros((0, 3)), "--axis", 0, "--map", "x - mean(x)").shape == (0, 3)


def test_each_aggregate_leaves_out_its_own_nulls(both):
    columns = {"k": [1, 1, 2, 2], "fare": [1.0, 2.0, 3.0, 5.0], "tip": [1.0, None, None, None], "n": [4, 6, None, None]}
    pq.write_table(pa.table(columns), "t.parquet")
    found = both.array("reduce", "t.parquet", "--by", "k", "--agg", "sum(fare), mean(tip), rows = count()")
    np.testing.assert_array_equal(found.tolist(), [(1, 2, 3, 1, 2), (2, 2, 8, NAN, 2)])
    assert (both.last["count"], both.last["nulls"]) == (4, 3)
    assert both.array("cat", "t.parquet", "--map", "fare - max(tip)").tolist() == [0, 1, 2, 4]


def test_nulls_never_give_a_wrong_value_or_a_false_pass(no_kernels):
    pq.write_table(pa.table({"k": [1, 1, 2], "a": [1, 2, 3], "n": [4, 6, None], "f": [1.0, None, 2.0]}), "t.parquet")
    assert_fails(no_kernels.run("cat", "t.parquet", "--by", "k", "--map", "a - min(n)"), 2, "min of no items")
    assert no_kernels.result("cat", "t.parquet", "--by", "k", "--map", "n - min(n)")["items"] == [0, 2, None]
    assert no_kernels.result("compact", "t.parquet", "--where", "a < mean(n)")["selected"] == 3
    outcome = no_kernels.run("reduce", "t.parquet", "--agg", "bad = count(isnan(f))", "--expect", "bad == 0")
    assert outcome.code == 1 and "1 null was left out" in outcome.err
    outcome = no_kernels.run("mask", "t.parquet", "--by", "k", "--where", "a > mean(n)", "--expect", "selected == 0")
    assert outcome.code == 1 and "mean(n) in --where is nan for the key 2" in outcome.err


def test_a_check_fails_where_an_aggregate_in_where_is_not_finite(no_kernels):
    words = "--where", "abs(x - mean(x)) > 6 * std(x)", "--expect", "selected == 0"
    for data, scope, place in (
        (f32(1, INF), [], "is inf;"),
        (np.array([[1, 2], [3, NAN]]), ["--axis", 1], "is nan in line 1"),
    ):
        outcome = no_kernels.run("mask", data, *scope, *words, "--format", "json")
        assert (outcome.code, outcome.results[0]["ok"]) == (1, False) and f"mean(x) in --where {place}" in outcome.err
    assert no_kernels.result("mask", f32(1, NAN, 2), *words, "--skip-nan")["ok"]
    assert no_kernels.result("mask", f32(1, NAN), *words[:2])["ok"] is None
    np.save("offsets.npy", [0, 0, 2, 2])  # Nothing is tested against the mean of an empty segment.
    assert no_kernels.result("mask", f32(1, 2), "--offsets", "offsets.npy", *words)["ok"]


def test_so_it_does_where_items_are_compared_with_one_anywhere(no_kernels):
    grid, beyond = np.array([[1, 2], [3, NAN], [-1, -2]]), "abs(x - mean(x)) / std(x) > 6"
    counted = "--agg", f"n = count({beyond})", "--expect", "n == 0"
    np.save("keys.npy", [[0, 0], [1, 1], [2, 2]])
    for words, phrase in (
        (["reduce", grid, *counted], "mean(x) in n is nan;"),
        (["reduce", grid, *counted, "--axis", 1], "mean(x) in n is nan in line 1"),
        (["reduce", grid, *counted, "--by", "keys.npy", "--where", "x != 1"], "is nan for the key 1"),
        (["reduce", f32(1, INF), *counted, "--skip-nan"], "mean(x) in n is inf"),
        (["reduce", grid, "--map", beyond, "--op", "any", "--expect", "not value"], "mean(x) in --map is nan"),
        (["compare", grid, grid[::-1], "--map", "x > mean(x)"], "mean(x) in --map is nan"),
    ):
        outcome = no_kernels.run(*words)
        assert outcome.code == 1 and phrase in outcome.err
    for scope in ([], ["--axis", 1], ["--by", "keys.npy"]):  # The last line is left with no item to test.
        assert no_kernels.result("reduce", grid, *counted, *scope, "--where", "x > 0")["ok"]
    guarded = "n = sum(where(std(x) > 0, x / std(x), 0))"  # No item is in this test.
    assert no_kernels.result("reduce", grid, "--agg", guarded, "--expect", "n == 0")["ok"]
    assert no_kernels.run("reduce", grid, *counted[:2], "--verify").code == 0


def test_every_command_takes_them(both):
    data = np.random.default_rng(1).integers(0, 50, (70, 90)).astype("f4")
    lowered, above = data - data.max(), data > np.median(data)
    in_rows, words = data - data.max(1, keepdims=True), ("--map", "x - max(x)")
    assert_same(both.array("sort", data, *words, "--axis", 1, "--top", 3), np.sort(in_rows)[:, :3])
    assert_same(both.array("scan", data, *words, "--axis", 1), in_rows.cumsum(1))
    assert_same(both.array("compact", data, "--where", "x > median(x)"), data[above])
    bits = both.array("mask", data[:, :87], "--axis", 1, "--where", "x == max(x)", "--as", "bits")
    assert_same(bits, np.packbits(data[:, :87] == data[:, :87].max(1, keepdims=True), bitorder="little"))
    if "cpu" in both.options:  # The rest get a constant, as `compact` did.
        assert both.array("unique", data, *words)["value"].tolist() == np.unique(lowered).tolist()
        assert both.result("histogram", data, *words)["counts"] == np.histogram(lowered)[0].tolist()
        assert both.result("rle", data, "--map", "x > median(x)")["runs"] == 1 + np.diff(above.ravel()).sum()
        assert both.result("render", data, *words)["high"] == 0
        np.save("at.npy", [5, 1])
        assert_same(both.array("take", data, "--at", "at.npy", "--axis", 1, *words), in_rows[:, [5, 1]])
        assert both.result("compare", data, data + 7, *words)["status"] == "equal"
        assert both.run("compare", data, data * 2, *words).code == 1
        found = both.array("stats", data, *words, "--axis", 0, "--percentiles", 50)["p50"]
        assert found.tolist() == np.median(data - data.max(0), 0).tolist()
        by_field = both.results("stats", records(a=f32(1, 2, 9), b=f32(5, 0, 4)), "--where", "x > mean(x)")
        assert [each["count"] for each in by_field] == [1, 2]


def test_many_arrays_share_a_batch(gpucli):
    tensors = {f"t{size}": GRID[:3, :size].copy() for size in (1, 5, 64, 500)}
    with open("model.safetensors", "wb") as file:
        file.write(safetensors_bytes(**{name: ("F32", each) for name, each in tensors.items()}))
    results = gpucli.results("reduce", "model.safetensors", "--agg", "norm(x), peak = max(abs(x - mean(x)))")
    expected = [(np.linalg.norm(each), abs(each - each.mean()).max()) for each in tensors.values()]
    np.testing.assert_allclose([(each["norm"], each["peak"]) for each in results], expected, 1e-5)
    gpucli.results("cat", "model.safetensors", "--axis", 1, "--map", "x / norm(x)", "-o", "unit.npz")
    for name, found in np.load("unit.npz").items():
        np.testing.assert_allclose(found, tensors[name] / np.linalg.norm(tensors[name], axis=1, keepdims=True), 1e-5)


def test_very_many_keys_in_little_memory(gpucli):
    keys, data = random_array("i4", 100_000, special=False), GRID.reshape(-1).repeat(4)[:100_000]
    _, owners = np.unique(keys, return_inverse=True)
    np.save("keys.npy", keys)
    found = gpucli.array("cat", data, "--by", "keys.npy", "--map", "x - sum(x)", "--gpu-memory", "2MiB")
    np.testing.assert_allclose(found, data - np.bincount(owners, data)[owners], atol=1e-5)


def uploaded(gpucli, *words):
    """How many times the input was, and the names of the passes."""
    result = gpucli.result(*words, "--timings")
    (upload,) = (row["bytes"] for row in result["passes"] if row["pass"] == "upload")
    return round(upload / (4 * result["count"]), 1), {row["pass"] for row in result["passes"]}


def test_the_input_goes_up_once_where_a_scope_fits(gpucli):
    grid, small = np.tile(GRID, (10, 1)), ("--chunk-size", "64KiB")
    entropy = "entropy = -sum(exp(x - logsumexp(x)) * (x - logsumexp(x))), norm(x)"
    times, names = uploaded(gpucli, "reduce", grid, "--axis", 1, "--agg", entropy, "--gpu-memory", "1MiB")
    assert times == 1 and {"entropy.logsumexp(x).level.0", "entropy.sum(...).level.0", "norm.norm(x).level.0"} <= names
    times, names = uploaded(gpucli, "mask", grid, "--where", "x > mean(x) + std(x)", *small)
    assert times == 1 and "where.mean(x)+where.std(x).level.0" in names
    assert uploaded(gpucli, "mask", grid, "--where", "x > mean(x) + std(x)", "--gpu-memory", "1MiB")[0] == 2
    assert uploaded(gpucli, "cat", grid, "--axis", 0, "--map", "x / norm(x)", *small, "-o", "unit.npy")[0] == 1
    np.testing.assert_allclose(np.load("unit.npy"), grid / np.linalg.norm(grid.astype("f8"), axis=0), 1e-5)


@pytest.mark.parametrize("least", [None, 0.5, 9])
def test_figures_by_the_same_keys_share_a_sort(gpucli, least):
    value, at = GRID.reshape(-1), np.arange(GRID.size)
    table = records(a=(at * 7 % 3).astype("u1"), b=(at * at % 5).astype("i8"), v=value)
    words = ["reduce", table, "--by", "a, b", "--agg", "s = sum(v), top = max(v * 2), at = argmin(v)"]
    words += ["--chunk-size", "128KiB", *([] if least is None else ["--where", f"v > {least}"])]
    kept = at if least is None else at[value > least]
    groups = sorted(set(table[["a", "b"]][kept].tolist()))
    found = gpucli.array(*words)
    assert found[["a", "b"]].tolist() == groups
    for (a, b), each in zip(groups, found, strict=True):
        own = kept[(table["a"][kept] == a) & (table["b"][kept] == b)]
        assert (each["top"], each["at"]) == (2 * value[own].max(), own[value[own].argmin()])
        assert each["s"] == pytest.approx(value[own].sum(dtype="f8"), abs=1e-3)
    counting = {row["pass"] for row in gpucli.result(*words, "--timings")["passes"] if row["pass"].endswith(".digits")}
    assert {name for name in counting if ".merge." not in name} == {"by.digits"}


def test_a_pipe_is_spooled(no_kernels):
    outcome = no_kernels.installed("cat", "-", "--map", "x - max(x)", "-o", "-", "-q", input=npy_bytes(GRID))
    assert outcome.data == npy_bytes(GRID - GRID.max())


def test_verify_finds_a_wrong_aggregate(gpucli, monkeypatch):
    words = "cat", GRID, "--axis", 1, "--map", "x / norm(x)", "--verify"
    assert gpucli.result(*words)["ok"]
    monkeypatch.setattr(Norm, "gpu_operands", lambda self, values: [Apply("square", F32, tuple(values))])
    assert_fails(gpucli.run(*words), 1, "--verify", "norm(x)")


@pytest.mark.parametrize(
    ("words", "phrases"),
    [
        (["--agg", "sum(a), t = b + sum(a)"], ["'b' stands outside any aggregate", "column 13 ", "sum(b)"]),
        (["--agg", "sum(a), sum(a * b)"], ["needs a name", "column 9 ", "total = sum(a * b)"]),
        (["--agg", "count()"], ["needs a name"]),
        (["--agg", "count = sum(a)"], ["'count' is already in use"]),
        (["--agg", "b = sum(a)"], ["'b' is already in use"]),
        (["--agg", "w = sum(a)", "--with", "w=input1.npy"], ["'w' is already in use"]),
        (["--agg", "sum(a)", "--agg", "sum(a)"], ["'sum_a' is already in use"]),
        (["--agg", "key = sum(a)", "--by", "b"], ["'key' is already in use"]),
        (["--agg", "n = count(a)"], ["count needs a bool", "count(x != 0)"]),
        (["--agg", "p = percentile(a, 101)"], ["'101' is not a percentage", "column 19 "]),
        (["--agg", "p = percentile(a, b)"], ["not a percentage"]),
        (["--agg", "s = sum(a, 1)"], ["2 arguments", "--axis"]),
        (["--agg", "s = sum(a, axis=1)"], ["no keywords", "--axis"]),
        (["--agg", "s = nanmean(a)"], ["--skip-nan"]),
        (["--agg", "s = mean(datetime64[s](b))"], ["dates have no mean"]),
        (["--agg", "s = sum(a) +"], ["cannot parse", "column 13 "]),
        (["--agg", "s = " + "sum(a + " * 9 + "1" + ")" * 9], ["over 8 deep"]),
        ([f"--agg=s{at} = sum(a + {at})" for at in range(257)], ["at most 256"]),
        ([f"--agg=s{at + 1} = s{at} + 1" for at in range(300)], ["too many figures"]),
        (["--agg", "sum(a)", "--op", "max"], ["--op cannot be combined with --agg"]),
        (["--agg", "sum(a)", "--field", "b"], ["never reads --field b"]),
        (["--agg", "sum(a)", "--map", "b"], ["--map would go unused"]),
        (["--op", "mean", "--field", "a", "--initial", 1], ["no --initial"]),
        (["--op", "count", "--field", "a"], ["needs bools"]),
        (["--by", "a > mean(a)"], ["--by", "is an aggregate"]),
        (["--field", "a", "--expect", "sum(value) > 0"], ["is an aggregate"]),
    ],
    ids=lambda each: str(each)[:40],
)
def test_faulty_figures(no_kernels, words, phrases):
    np.save("input1.npy", table := records(a=f32(1, 2), b=np.arange(2)))
    assert_fails(no_kernels.run("reduce", table, *words), 2, *phrases)


def test_the_limits_can_be_reached_and_no_option_goes_unused(no_kernels):
    assert figures(no_kernels, f32(1), "--agg", "s = " + "sum(x + " * 8 + "1" + ")" * 8) == {"s": 9}
    many = figures(no_kernels, f32(1, 2), *(f"--agg=s{at} = sum(x + {at})" for at in range(256)), "--where", "x > 0")
    assert list(many.values()) == [3 + 2 * at for at in range(256)]
    assert_fails(no_kernels.run("cat", GRID, "--axis", 1, "--map", "x + 1"), 2, "--axis would go unused")
    assert_fails(no_kernels.run("sort", GRID, "--skip-nan"), 2, "not isnan(x)")


def test_bars_make_way_for_the_long_name_of_a_pass(gpucli):
    table = gpucli.run("mask", GRID, "--where", "x > mean(x) + std(x)", "--timings").out
    assert "\nwhere.mean(x)+where.std(x).level.0 " in table
