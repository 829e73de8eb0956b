"""Dates and durations."""

from pathlib import Path

import numpy as np
import pytest
from support import assert_fails, assert_same, random_array, records

FIRST, LAST = -(2**63) + 1, 2**63 - 1  # The ticks next to NaT's, which some programs use for infinities.


def dates(*texts, unit="s"):
    return np.array(texts, f"M8[{unit}]")


@pytest.fixture
def times():
    """Over the whole range, with NaT and its neighbours."""
    ticks = random_array("i8", 3000)
    ticks[[5, 2000]], ticks[[9, 2500]] = FIRST, LAST
    return ticks.view("M8[ns]")


def test_nat_comes_first_unless_it_is_skipped(every_path):
    data = dates("2021-05-01", "2019-01-01", "NaT", unit="ns")
    found = every_path.result("argmin", data)
    assert (found["index"], found["value"], found["dtype"]) == (2, "NaT", "datetime64[ns]")
    found = every_path.result("argmin", data, "--skip-nan")
    assert (found["index"], found["value"]) == (1, "2019-01-01T00:00:00.000000000")


def test_order_is_exact_at_both_ends_of_the_range(both, times):
    known = ~np.isnat(times)
    for command, end in (("argmin", 5), ("argmax", 9)):
        assert both.result(command, np.append(times[end], times))["index"] == 1 + np.isnat(times).argmax()
    assert both.result("argmax", times, "--skip-nan")["index"] == np.flatnonzero(times.view("i8") == LAST)[0]
    assert_same(both.array("sort", times.astype(">M8[ns]")), np.sort(times))
    falling = np.argsort(-times.view("m8[ns]"), kind="stable")
    assert_same(both.array("sort", times, "--descending", "--indices"), falling)
    assert_same(both.array("sort", times.reshape(30, 100), "--axis", 1), np.sort(times.reshape(30, 100)))
    assert_same(both.array("scan", times, "--op", "max"), np.maximum.accumulate(times))
    assert_same(
        both.array("reduce", times.reshape(-1, 3), "--op", "min", "--axis", 1, "--skip-nan"),
        np.fmin.reduce(times.reshape(-1, 3), 1),
    )
    values, counts = np.unique(times, return_counts=True)
    assert_same(both.array("unique", times), records(value=values, count=counts))
    assert_same(both.array("compact", times, "--where", "x > '1600-01-01'"), times[known])


def test_the_latest_of_many(gpucli):
    """Every key ends in the same digits, so narrowing to the top stops exactly at one."""
    times = (np.random.default_rng(0).integers(1, 4, 300_000) * 2**56 - np.arange(300_000) % 2).view("M8[ns]")
    assert_same(gpucli.array("sort", times, "--descending", "--top", 60_000), np.sort(times)[::-1][:60_000])


def test_stats(both):
    data = dates("2024-01-01", "NaT", "2024-01-04", "2024-01-11", unit="D")
    found = both.result(
        "stats", data, "--percentiles", "50,75", "--expect", "min >= '2024' and p50 < '2024-02' and nan == 1"
    )
    figures = [found[name] for name in ("nan", "inf", "min", "max", "mean", "std", "p50", "p75")]
    assert figures == [1, 0, "2024-01-01", "2024-01-11", None, None, "2024-01-04", "2024-01-07"]
    waits = np.array([10, "NaT", 20, 60], "m8[s]")
    found = both.result("stats", waits)
    assert (found["nan"], found["max"], found["mean"]) == (1, 60, 30)
    assert found["std"] == pytest.approx(np.std([10, 20, 60]), rel=1e-5)
    groups = both.array("stats", records(day=data[[0, 1, 0, 0]], wait=waits), "--by", "day", "--percentiles", 50)
    assert_same(groups["key"], data[:2])
    assert_same(groups["p50"], np.array([20, "NaT"], "m8[s]"))
    assert_same(groups["min"], np.array([10, "NaT"], "m8[s]"))
    assert (groups["mean"][0], groups["nan"].tolist()) == (30, [0, 1])


def test_histogram(both):
    data = np.append(np.arange("2024-01-01", "2024-01-11", dtype="M8[D]"), np.datetime64("NaT", "D"))
    found = both.result("histogram", data, "--bins", 2)
    assert (found["counts"], found["nan"]) == ([5, 5], 1)
    assert found["edges"] == ["2024-01-01", "2024-01-06", "2024-01-10"]
    assert "2024-01-06" in both.run("histogram", data, "--bins", 2).out
    assert both.result("histogram", np.array([FIRST, 0, LAST], "m8[s]"), "--bins", 2)["counts"] == [1, 2]


def test_durations_add_up_and_dates_do_not(both):
    waits = np.array([5, -2, "NaT", 4], "m8[ms]")
    assert_same(both.array("scan", waits), np.cumsum(waits))
    assert both.result("reduce", waits, "--skip-nan")["value"] == 7
    for command in ("reduce", "scan"):
        assert_fails(both.run(command, dates("2024-01-01")), 2, "dates", "no sum")


@pytest.mark.parametrize(
    ("unit", "where", "kept"),
    [
        ("s", "x >= '2024-01-01'", [1, 2]),
        ("s", "x == '2024-01-01T01:00:00+01:00'", [1]),
        ("s", "'2023-12-31 23:59:59.5' < x <= '2024-01-01T00:00:00.5Z'", [1]),
        ("s", "x != '2024'", [0, 2, 3]),
        ("s", "isnan(x)", [3]),
        ("ns", "x < '9999-01-01T00:00:00.000000001'", [0, 1, 2]),
        ("D", "x in ('2024-03-15', '2024-01-01T12')", [2]),
        ("M", "x < '2024-03-02'", [0, 1, 2]),
        ("M", "x >= '2024-03-02'", []),
        ("s", "x - '2024-01-01' > '1.5 days'", [2]),
        ("D", "x + '12h' > '2024-01-01'", [1, 2]),
    ],
)
def test_quoted_literals(both, unit, where, kept):
    data = dates("2023-12-31T23:59:59", "2024-01-01", "2024-03-15T10", "NaT").astype(f"M8[{unit}]")
    assert both.array("compact", data, "--where", where, "--indices").tolist() == kept


def test_arithmetic_and_casts(both):
    start, end = dates("1969-12-31T23", "2024-05-01", "NaT"), dates("1970-01-01", "NaT", "2024-05-02", unit="ms")
    trips = records(start=start, end=end)
    assert_same(both.array("cat", trips, "--map", "abs(start - end)"), np.abs(start - end))
    assert_same(both.array("cat", trips, "--map", "datetime64[D](start)"), start.astype("M8[D]"))
    assert_same(both.array("cat", trips, "--map", "where(isnan(end), start, end)"), np.where(np.isnat(end), start, end))
    assert_same(both.array("cat", start, "--map", "f32(x)"), np.array([-3600, 1714521600, np.nan], "f4"))
    assert_same(both.array("cat", np.array([60], "i4"), "--map", "datetime64[m](x)"), dates("1970-01-01T01", unit="m"))


def test_the_calendar(both):
    days = np.append(np.arange(-150_000, 150_000, 7), [-(10**9), 10**9, -(2**63)]).astype("M8[D]")
    assert_same(both.array("cat", days.astype("M8[s]"), "--map", "datetime64[M](x)"), days.astype("M8[M]"))
    assert_same(
        both.array("cat", days.astype("M8[M]"), "--map", "datetime64[D](x)"), days.astype("M8[M]").astype("M8[D]")
    )


@pytest.mark.parametrize("symbol", ["<", "<=", "==", "!=", ">", ">="])
def test_two_units_compare_exactly(no_kernels, symbol):
    days = dates("9999-12-31", "0001-01-01", "1970-01-02", "1970-01-02", "1970-01-02", "NaT", unit="D")
    instants = np.array([LAST, FIRST, *(86_400 * 10**9 + step for step in (-1, 0, 1)), 0], "M8[ns]")
    verdicts = {"<": [1, 4], "==": [3], ">": [0, 2], "!=": [0, 1, 2, 4, 5], "<=": [1, 3, 4], ">=": [0, 2, 3]}
    kept = no_kernels.array("compact", records(day=days, at=instants), "--where", f"day {symbol} at", "--indices")
    assert kept.tolist() == verdicts[symbol]


def test_compare_across_units(both):
    seconds = dates("2024-01-01", "NaT", "2200-01-01")
    assert both.result("compare", seconds, seconds.astype("M8[ns]"))["status"] == "equal"
    later = seconds.astype("M8[ms]") + np.array([0, 0, 3], "m8[ms]")
    (found,) = both.run("compare", seconds, later, "--format", "json").results
    assert (found["status"], found["index"], found["max_abs"]) == ("differs", 2, 3)
    wrapped = int(dates("3000-01-01").view("i8")[0]) * 10**9 % 2**64  # What NumPy's own conversion gives.
    mangled = np.array([wrapped, LAST, 2**63], "u8").view("M8[ns]")
    assert both.run("compare", dates(*["3000-01-01"] * 3), mangled, "--format", "json").results[0]["mismatched"] == 3


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        (["mask", "--where", "x > 2024"], "quoted"),
        (["mask", "--where", "x > '90s'"], "compares a date"),
        (["mask", "--where", "x > 'yesterday'"], "a real date"),
        (["mask", "--where", "x > '2024-02-30'"], "a real date"),
        (["mask", "--where", "x > 2024-02-01"], "put a date in quotes"),
        (["mask", "--where", "index > '2024-01-01'"], "plain number"),
        (["cat", "--map", "hour(x)"], "timedelta64[h](t - datetime64[D](t))"),
        (["cat", "--map", "x + x"], "not defined for dates"),
        (["cat", "--map", "x ** 2"], "not defined"),
        (["cat", "--map", "timedelta64[M](x - x)"], "no usable ratio"),
        (["cat", "-o", "t.safetensors"], "only plain numbers"),
        (["compare", np.zeros(1, "i8")], "i64(x)"),
        (["stats", "--expect", "count < '2024-01-01'"], "plain number"),
    ],
)
def test_refusals(no_kernels, words, phrase):
    assert_fails(no_kernels.run(words[0], dates("2024-01-01"), *words[1:]), 2, phrase)


def test_tables_and_csv_show_them_whole(no_kernels):
    data = records(at=dates("2024-01-01T01:02:03.000000004", "NaT", unit="ns"), wait=np.array([90, "NaT"], "m8[s]"))
    table = no_kernels.run("stats", data).out
    assert "2024-01-01T01:02:03.000000004" in table and "90 seconds" in table
    no_kernels.result("cat", data, "-o", "t.csv")
    assert Path("t.csv").read_text() == "at,wait\n2024-01-01T01:02:03.000000004,90\nNaT,NaT\n"
