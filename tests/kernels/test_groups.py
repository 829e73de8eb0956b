"""--by and unique, against a plain loop over each key's items."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    SAMPLES,
    TYPES,
    assert_accurate,
    assert_fails,
    assert_same,
    assert_summaries,
    f32,
    npy_bytes,
    random_array,
    records,
)

# A node of the tree over sorted items holds 16 of the level below.
SIZES = [0, 1, 2, 15, 16, 17, 255, 256, 257, 511, 513, 1249, 1251, 4095, 4096, 4097, 20_001]
SPREADS = ["one", "skewed", "few", "many", "distinct", "sorted"]


def make_keys(spread, size, seed=0):
    generator = np.random.default_rng(seed)
    anything = generator.integers(2**32, size=size, dtype="u4")
    return {
        "one": np.full(size, 7, "u4"),
        "skewed": np.where(generator.random(size) < 0.99, np.uint32(2**31), anything),
        "few": anything % 5,
        "many": anything % max(1, size // 3),
        "distinct": generator.permutation(size).astype("u4") * 65_537,
        "sorted": np.sort(anything % max(1, size // 40)),
    }[spread]


def groups_of(keys):
    """The distinct keys as they are reported, and the positions of each."""
    distinct, numbers, counts = np.unique(keys, return_inverse=True, return_counts=True)
    if keys.dtype.kind == "f":
        distinct = np.where(np.isnan(distinct), np.nan, distinct + 0).astype(keys.dtype)
    members = np.split(np.argsort(numbers.reshape(-1), kind="stable"), np.cumsum(counts))[:-1]
    return distinct, counts, members


def totals(keys, values, fold, dtype):
    distinct, counts, members = groups_of(keys)
    return records(key=distinct, count=counts, value=np.array([fold(values[each]) for each in members], dtype))


def running_totals(keys, values, accumulate, dtype):
    expected = np.zeros(len(values), dtype)
    for each in groups_of(keys)[2]:
        expected[each] = accumulate(values[each])
    return expected


def winners(keys, values, choose):
    distinct, counts, members = groups_of(keys)
    index = np.array([each[choose(values[each])] for each in members], "i8")
    return records(key=distinct, count=counts, index=index, value=values[index])


@pytest.mark.tiny_on_opengl
def test_small_inputs(every_path):
    pairs = records(key=np.array([7, 3, 7], "u4"), value=np.array([1, 5, 2], "i4"))
    result = every_path.result("reduce", pairs, "--by", "key")
    assert result["items"] == [{"key": 3, "count": 1, "value": 5}, {"key": 7, "count": 2, "value": 3}]
    assert (result["groups"], result["count"], result["value"], result["shape"]) == (2, 3, None, [2])
    assert every_path.result("scan", pairs, "--by", "key")["items"] == [1, 5, 3]
    found = every_path.array("unique", f32(np.nan, 0.0, -0.0, -np.nan, 1))
    assert_same(found, records(value=f32(0, 1, np.nan), count=np.array([2, 1, 2])))
    assert every_path.last["groups"] == 3


@pytest.mark.parametrize("spread", SPREADS)
@pytest.mark.subgroups
def test_sizes(every_path, spread):
    for size in SIZES if spread in ("one", "many") else SIZES[-1:]:
        keys, values = make_keys(spread, size), random_array("i4", size)
        pairs = records(key=keys, value=values)
        assert_same(every_path.array("reduce", pairs, "--by", "key"), totals(keys, values, np.sum, "i8"))
        assert (every_path.last["count"], every_path.last["groups"]) == (size, len(set(keys)))
        assert_same(every_path.array("scan", pairs, "--by", "key"), running_totals(keys, values, np.cumsum, "i8"))
        assert (every_path.last["count"], every_path.last["groups"]) == (size, len(set(keys)))


@given(st.sampled_from(SPREADS), st.integers(0, 9000), st.integers(0, 99), st.sampled_from(["4KiB", "7000", "1MiB"]))
@pytest.mark.parametrize("path", [[], pytest.param(["--portable"], marks=pytest.mark.portable), ["--device", "cpu"]])
def test_any_keys_in_any_chunks(gpucli, path, spread, size, seed, chunk):
    gpucli = gpucli.with_options(*path, "--chunk-size", chunk, "--gpu-memory", "1MiB")
    keys, values = make_keys(spread, size, seed), random_array("i4", size, seed)
    pairs = records(key=keys, value=values)
    assert_same(gpucli.array("reduce", pairs, "--by", "key"), totals(keys, values, np.sum, "i8"))
    assert_same(gpucli.array("scan", pairs, "--by", "key"), running_totals(keys, values, np.cumsum, "i8"))


@pytest.mark.parametrize("spread", ["skewed", "many", "distinct"])
@pytest.mark.parametrize("path", [[], pytest.param(["--portable"], marks=pytest.mark.portable)])
def test_more_groups_than_gpu_memory_holds(gpucli, path, spread):
    gpucli = gpucli.with_options(*path, "--gpu-memory", "1MiB")
    keys, values = make_keys(spread, 300_000), random_array("i4", 300_000)
    distinct, numbers, counts = np.unique(keys, return_inverse=True, return_counts=True)
    sums = np.bincount(numbers, values).astype("i8")
    found = gpucli.array("reduce", records(key=keys, value=values), "--by", "key")
    assert_same(found, records(key=distinct, count=counts, value=sums))


def test_so_many_keys_that_the_sweep_starts_again(gpucli):
    """Compressed members must be wound back for that, and a pipe cannot be."""
    keys = make_keys("distinct", 300_000)
    expected = records(value=np.sort(keys), count=np.ones(len(keys), "i8"))
    np.savez_compressed("keys.npz", keys)
    assert_same(gpucli.array("unique", "keys.npz", "--gpu-memory", "1MiB"), expected)
    assert gpucli.installed("unique", "-", "--gpu-memory", "1MiB", "-o", "piped.npy", input=npy_bytes(keys)).code == 0
    assert_same(np.load("piped.npy"), expected)


def test_pipes_that_are_read_twice(no_kernels):
    keys, values = make_keys("many", 3000), random_array("i4", 3000)
    words = "--chunk-size", "4KiB", "-o", "out.npy"
    assert no_kernels.installed("scan", values, "--by", "-", *words, input=npy_bytes(keys)).code == 0
    assert_same(np.load("out.npy"), running_totals(keys, values, np.cumsum, "i8"))
    pairs = npy_bytes(records(key=keys, value=values))
    outcome = no_kernels.installed("stats", "-", "--format", "json", input=pairs)
    assert [(each["field"], each["max"]) for each in outcome.results] == [("key", keys.max()), ("value", values.max())]


@pytest.mark.parametrize("dtype", TYPES)
def test_unique_of_each_type(gpucli, no_kernels, dtype):
    values = random_array(dtype, 5000)
    distinct, counts, _ = groups_of(values)
    for path in (gpucli.with_options("--chunk-size", "4KiB"), no_kernels.with_options("--chunk-size", "4KiB")):
        assert_same(path.array("unique", values), records(value=distinct, count=counts))


@pytest.mark.parametrize("dtype", ["?", ">i2", "f4", "i8"])
@pytest.mark.matrix
def test_keys_from_a_file(tiny_path, dtype):
    keys, values = np.tile(random_array(dtype, 1000), 3).reshape(30, 100), random_array("i4", (30, 100))
    np.save("keys.npy", keys)
    expected = totals(keys.reshape(-1), values.reshape(-1), np.sum, "i8")
    assert_same(tiny_path.array("reduce", values, "--by", "keys.npy"), expected)
    assert_same(tiny_path.array("reduce", np.asfortranarray(values), "--by", "keys.npy"), expected)


@pytest.mark.subgroups
def test_where_map_and_a_computed_key(tiny_path):
    times, sizes = np.arange(5000) * 7 - 9000, random_array("i2", 5000)
    table = records(t=times, size=sizes, flag=sizes % 3 == 0)
    options = "--by", "t // 60", "--where", "flag", "--map", "size * 2"
    keys, values = times[table["flag"]] // 60, sizes[table["flag"]].astype("i8") * 2
    assert_same(tiny_path.array("reduce", table, *options), totals(keys, values, np.sum, "i8"))
    assert tiny_path.last["count"] == len(keys)
    assert_same(tiny_path.array("scan", table, *options), running_totals(keys, values, np.cumsum, "i8"))
    none = tiny_path.array("reduce", table[~table["flag"]], *options)
    assert (none.shape, none.dtype.names, tiny_path.last["groups"]) == ((0,), ("key", "count", "value"), 0)
    assert tiny_path.array("scan", table[~table["flag"]], *options).shape == (0,)


def test_each_float_sum_is_accurate_for_its_own_group(every_path):
    generator = np.random.default_rng(0)
    keys = np.minimum(generator.geometric(0.3, 40_000), 12).astype("u4")
    values = (generator.random(len(keys)) * np.array([1e30, 1e-42, 1, 1e-20])[keys % 4]).astype("f4")
    pairs = records(key=keys, value=values)
    found = every_path.array("reduce", pairs, "--by", "key")
    expected = totals(keys, values.astype("f8"), math.fsum, "f8")
    assert found["value"].dtype == "f4"
    np.testing.assert_allclose(found["value"], expected["value"], rtol=2e-6)
    assert_same(every_path.array("reduce", pairs, "--by", "key"), found)
    scanned = every_path.array("scan", pairs, "--by", "key")
    np.testing.assert_allclose(scanned, running_totals(keys, values.astype("f8"), np.cumsum, "f8"), rtol=2e-6)


def test_special_floats_stay_in_their_groups(every_path):
    keys = np.array([0, 1, 2, 3, 4] * 2, "u4")
    pairs = records(key=keys, value=f32(np.nan, np.inf, np.inf, -0.0, 1, 1, 1, -np.inf, -0.0, 2))
    found = every_path.array("reduce", pairs, "--by", "key")["value"]
    np.testing.assert_array_equal(found, f32(np.nan, np.inf, np.nan, 0, 3))


def test_other_operators(tiny_path):
    keys, values = make_keys("few", 3000), random_array("f4", 3000)
    pairs = records(key=keys, value=values)
    found = tiny_path.array("reduce", pairs, "--by", "key", "--op", "max", "--skip-nan")
    numbers = ~np.isnan(values)
    assert_same(found, totals(keys[numbers], values[numbers], np.max, "f4"))

    factors = np.exp(np.random.default_rng(0).normal(0, 0.3, 3000)).astype("f4")
    pairs = records(key=keys, value=factors)
    found = tiny_path.array("reduce", pairs, "--by", "key", "--op", "prod", "--initial", "2")
    np.testing.assert_allclose(found["value"], 2 * totals(keys, factors.astype("f8"), np.prod, "f8")["value"], 2e-7)
    found = tiny_path.array("scan", pairs, "--by", "key", "--op", "prod")
    np.testing.assert_allclose(found, running_totals(keys, factors.astype("f8"), np.cumprod, "f8"), 2e-7)


def test_exclusive_scan_from_an_initial_value(tiny_path):
    for size in (300, 3000):
        keys, values = make_keys("many", size), random_array("i4", size)
        found = tiny_path.array("scan", records(key=keys, value=values), "--by", "key", "--exclusive", "--initial", "5")
        assert_same(found, running_totals(keys, values, lambda each: 5 + np.cumsum(each) - each, "i8"))


@pytest.mark.parametrize("command", ["argmin", "argmax"])
def test_the_first_best_of_each_group(tiny_path, command):
    for spread in ("few", "many"):
        keys, values = make_keys(spread, 4000), random_array("f4", 4000).clip(-50, 50).round()
        values[np.isnan(values) & (keys % 2 == 0)] = 0
        found = tiny_path.array(command, records(key=keys, value=values), "--by", "key")
        assert_same(found, winners(keys, values, getattr(np, command)))
    expected = winners(keys[100:], values[100:], getattr(np, command))
    expected["index"] += 100
    assert_same(tiny_path.array(command, records(key=keys, value=values), "--by", "key", "--rows", "100:"), expected)


@pytest.mark.parametrize("percentiles", [(), (0, 50, 99.9, 100)])
@pytest.mark.parametrize("spread", ["skewed", "few", "many"])
def test_stats(tiny_path, spread, percentiles):
    options = ["--percentiles", ",".join(map(str, percentiles))] if percentiles else []
    for size in (0, 400, 4000):
        keys, values = make_keys(spread, size), random_array("f4", size)
        found = tiny_path.array("stats", records(key=keys, value=values), "--by", "key", *options)
        distinct, _, members = groups_of(keys)
        assert_same(found["key"], distinct)
        assert_summaries(found, [values[each] for each in members], percentiles)
        assert (tiny_path.last["count"], tiny_path.last["groups"]) == (size, len(distinct))


@pytest.mark.parametrize("dtype", ["i8", "f8"])
def test_stats_of_a_small_spread_on_a_large_offset(gpucli, no_kernels, dtype):
    keys = make_keys("few", 3000)
    values = (np.arange(3000) % 7 + 2**50 * (keys.astype("i8") - 2)).astype(dtype)
    for path in (gpucli, no_kernels):
        found = path.array("stats", records(key=keys, value=values), "--by", "key", "--chunk-size", "4KiB")
        np.testing.assert_allclose(found["std"], [np.std(each % 7) for each in groups_of(keys)[2]], 1e-12)


@pytest.mark.parametrize("chunk", ["4KiB", "1MiB"])
def test_a_users_operator_keeps_each_groups_order(gpucli, chunk):
    generator = np.random.default_rng(0)
    keys, steps = make_keys("few", 2000), generator.uniform(0.5, 1, (2, 2000)).astype("f4")
    np.save("keys.npy", keys)
    options = "--op-file", SAMPLES / "recurrence.wgsl", "--by", "keys.npy", "--chunk-size", chunk
    expected, latest = [], {}
    for key, factor, term in zip(keys, *steps.astype("f8"), strict=True):
        latest[key] = factor * latest.get(key, 0) + term
        expected.append(latest[key])
    table = records(a=steps[0], b=steps[1])
    np.testing.assert_allclose(gpucli.array("scan", table, *options)["b"], expected, 1e-5)
    found = gpucli.array("reduce", table, *options)
    assert_same(found["count"], np.bincount(keys))
    np.testing.assert_allclose(found["value"]["b"], [latest[key] for key in range(5)], 1e-5)


def test_verify_passes_right_answers(gpucli):
    keys, values = make_keys("many", 3000), random_array("f4", 3000, special=False)
    verified, words = gpucli.with_options("--verify"), (records(key=keys, value=values), "--by", "key")
    wide, parts = values.astype("f8"), [values[each] for each in groups_of(keys)[2]]
    for total, part in zip(verified.array("reduce", *words)["value"], parts, strict=True):
        assert_accurate(total, part, fold=np.sum)
    errors = verified.array("scan", *words) - running_totals(keys, wide, np.cumsum, "f8")
    assert np.all(np.abs(errors) <= 2e-6 * running_totals(keys, np.abs(wide), np.cumsum, "f8"))
    assert_same(verified.array("argmin", *words), winners(keys, values, np.argmin))
    assert_summaries(verified.array("stats", *words), parts)
    medians = verified.array("stats", *words, "--percentiles", 50)["p50"]
    np.testing.assert_allclose(medians, totals(keys, wide, np.median, "f8")["value"], 1e-10)
    assert verified.result("reduce", *words)["groups"] == len(parts)  # It verifies without -o too.


def test_a_known_name_wins_over_a_file(no_kernels):
    pairs = records(key=np.array([7, 3, 7]), value=np.array([1, 5, 2]))
    with open("key", "wb") as file:
        np.save(file, np.zeros(3, "u1"))
    assert no_kernels.result("reduce", pairs, "--by", "key")["groups"] == 2
    assert no_kernels.result("reduce", pairs["value"], "--by", "key")["groups"] == 1
    assert no_kernels.array("reduce", pairs, "--by", "value").tolist() == [(1, 1, 7), (2, 1, 7), (5, 1, 3)]
    assert no_kernels.array("reduce", pairs["value"], "--by", "index // 2").tolist() == [(0, 2, 6), (1, 1, 2)]


def test_files_and_fields_with_awkward_names(no_kernels):
    for name in ("x.npy", "index.npy", "k.npy"):
        np.save(name, np.arange(6) % 2)
        assert no_kernels.result("reduce", np.arange(6), "--with", f"k={name}", "--by", name)["groups"] == 2
    for name in ("user id", "a-b"):
        pairs = records(**{name: np.array([7, 3, 7]), "value": np.array([1, 5, 2])})
        assert no_kernels.array("reduce", pairs, "--by", name).tolist() == [(3, 1, 5), (7, 2, 3)]


def test_bad_input(no_kernels):
    values, triples = np.arange(6).reshape(2, 3), records(a=np.arange(3), b=np.arange(3), c=np.arange(3))
    np.save("short.npy", np.arange(5))
    np.save("triples.npy", triples)
    for words, phrases in [
        (["reduce", values, "--by", "x", "--axis", 0], ["--by", "--axis"]),
        (["reduce", values, "--by", "short.npy"], ["(5,)", "(2, 3)"]),
        (["reduce", values, "--by", "absent.npy"], ["absent.npy"]),
        (["reduce", triples, "--by", "d"], ["'d'", "a, b, c"]),
        (["reduce", triples, "--by", "a"], ["--field"]),
        (["reduce", np.arange(3), "--by", "triples.npy"], ["--with k=triples.npy --by k.a"]),
        (["scan", values, "--by", "x", "--exclusive", "--append-total"], ["--append-total", "--by"]),
        (["unique", triples], ["--field"]),
    ]:
        assert_fails(no_kernels.run(*words), 2, *phrases)
