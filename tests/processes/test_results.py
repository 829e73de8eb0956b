"""Reading results: `items` and `shape`, tables, and --quiet."""

import json
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import HOW_TO_GET_ITEMS, assert_fails, f32, on_terminal, random_array, records, rows, safetensors_bytes

GRID = np.arange(12, dtype="i4").reshape(3, 4)
PAIRS = records(key=np.array([7, 3, 7], "u4"), value=f32(0.1, np.nan, -np.inf))
PARTS = ["input_layernorm", "post_attention_layernorm"]
PARTS += [f"mlp.{name}_proj" for name in ("down", "gate", "up")] + [f"self_attn.{name}_proj" for name in "kqov"]
TENSORS = ["model.embed_tokens.weight", *(f"model.layers.{n}.{part}.weight" for n in range(30) for part in PARTS)]
TENSORS += ["model.norm.weight"]


def reported(gpucli, *words):
    outcome = gpucli.run(*words, "--format", "json")
    assert (outcome.code, outcome.err) == (0, "")
    return outcome.results[0]["shape"], outcome.results[0]["items"]


@pytest.mark.parametrize(
    ("words", "shape", "items"),
    [
        (["scan", GRID, "--axis", 0], [3, 4], [[0, 1, 2, 3], [4, 6, 8, 10], [12, 15, 18, 21]]),
        (["argmax", GRID, "--axis", 1], [3], [3, 3, 3]),
        (["reduce", GRID[0], "--axis", 0], [], 6),
        (["mask", np.asfortranarray(GRID[:2, :2]), "--where", "x > 0"], [2, 2], [[False, True], [True, True]]),
        (["compact", GRID, "--where", "x > 99"], [0], []),
        (["scan", GRID[:, :0], "--axis", 1], [3, 0], [[], [], []]),
        (["histogram", GRID, "--bins", 2], [2], [6, 6]),
        (["rle", np.array([5, 5, 2])], [2], [{"value": 5, "length": 2}, {"value": 2, "length": 1}]),
        (["sort", PAIRS, "--top", 2], [2], [{"key": 3, "value": "nan"}, {"key": 7, "value": 0.1}]),
        (["sort", PAIRS["value"].copy()], [3], ["-inf", 0.1, "nan"]),
        (["rle", np.array([5, 5, 2]), "--matrix"], [2, 2], [[5, 2], [2, 1]]),
        (["scan", GRID, "--verify", "--count", 3], [3], [0, 1, 3]),
        (["scan", GRID, "-o", "out.npy"], [12], None),
        (["reduce", GRID], None, None),
    ],
)
def test_shape_and_items(gpucli, no_kernels, words, shape, items):
    for outcome in (no_kernels.installed(*words, "--format", "json"), gpucli.run(*words, "--format", "json")):
        assert (outcome.code, outcome.results[0]["shape"], outcome.results[0]["items"]) == (0, shape, items)


def test_items_are_whole_or_null(tiny_path):
    data = np.arange(6000, dtype="u4")
    for size, show, is_whole in [(1000, [], True), (1001, [], False), (6, [5], False), (5, [5], True), (1, [0], False)]:
        options = ["--show", *show] if show else []
        for words, expected in [
            (["scan", data[:size]], data[:size].cumsum()),
            (["compact", data, "--where", f"x >= {6000 - size}"], data[-size:]),  # Its length is known only at the end.
        ]:
            result = tiny_path.result(*words, *options)
            assert (result["shape"], result["items"]) == ([size], expected.tolist() if is_whole else None)


@pytest.mark.parametrize("shape", [(150_000,), (2, 75_000), (500, 300)])
def test_show_all(gpucli, shape):
    data = np.asfortranarray(random_array("i2", shape))
    assert reported(gpucli, "mask", data, "--where", "x > 0", "--show", "all") == (list(shape), (data > 0).tolist())


def test_csv_reports_put_the_new_fields_last(gpucli):
    outcome = gpucli.installed("sort", f32(2, 0.1), "--timings", "--format", "csv")
    row = rows(outcome.out)[0]
    assert list(row)[-5:] == ["pct_of_copy", "shape", "items", "nulls", "ok"] and json.loads(row["items"]) == [0.1, 2]


def test_csv_reports_stay_readable_with_wide_records(gpucli):
    words = ["sort", random_array("f8", (1000, 6)), "--columns", "a,b,c,d,e,f", "--format", "csv"]
    assert rows(gpucli.run(*words).out)[0]["items"] == ""
    assert len(gpucli.run(*words, "--show", 1000).out) > 1 << 17


def test_items_carry_fields_of_any_type(gpucli):
    data = np.array([(1, 5, 7, "2020-01-02", 1j, b"\xff")], "i4,m8[s],m8[ns],M8[D],c8,S2")
    (item,) = reported(gpucli, "sort", data)[1]
    assert list(item.values()) == [1, 5, 7, "2020-01-02", "1j", "\\xff"]


def numbers_in(text):
    """Those on the lines after the heading."""
    return [int(word) for word in re.findall(r"\b\d{4,}\b", text.partition("\n")[2])]


def test_a_table_shows_a_result_whole_up_to_40_rows(no_kernels):
    data = np.arange(1000, 1041)
    assert numbers_in(no_kernels.run("sort", data, "--top", 40).out) == data[:40].tolist()
    cut = no_kernels.run("sort", data).out
    assert numbers_in(cut) == [*data[:4], *data[-4:]] and "--show all" in cut and "-o FILE" in cut
    assert numbers_in(no_kernels.run("sort", data, "--show", 41).out) == data.tolist()
    assert numbers_in(no_kernels.run("sort", data[:3], "--show", 1).out) == [1000, 1002]
    assert_fails(no_kernels.run("sort", data, "--show", "some"), 2, "--show")


def test_tables_of_matrices_and_records(gpucli):
    data = 1000 + np.arange(40 * 30).reshape(40, 30)
    wide = gpucli.run("scan", data, "--axis", 0, "--op", "max").out
    assert numbers_in(wide) == data.ravel().tolist() and max(map(len, wide.splitlines()[1:])) <= 80
    header, *lines = [line.split() for line in gpucli.run("sort", PAIRS).out.splitlines()[2:]]
    assert (header, lines) == (["key", "value"], [["0", "3", "nan"], ["1", "7", "0.1"], ["2", "7", "-inf"]])


def test_wide_records_wrap_and_any_width_works(gpucli):
    data = random_array("f8", (2, 12), special=False)
    lines = gpucli.run("sort", data, "--columns", ",".join("abcdefghijkl")).out.splitlines()[1:]
    assert max(map(len, lines)) <= 80 and f"f={data[0, 5]}" in " ".join(lines)
    assert gpucli.installed("sort", data, data, env={"COLUMNS": "1"}).code == 0


def test_a_table_names_what_it_wrote(gpucli):
    assert "out.npy: i64, shape (3, 4)" in gpucli.run("scan", GRID, "--axis", 1, "-o", "out.npy").out


@pytest.fixture
def model(gpucli):
    """Named as a small language model's tensors are, with one NaN in the middle."""
    tensors = {name: ("F32", random_array("f4", 64, at, special=False) / 1e4) for at, name in enumerate(TENSORS)}
    tensors[TENSORS[100]][1][5] = np.nan
    Path("model.safetensors").write_bytes(safetensors_bytes(**tensors))
    return {name: array for name, (_, array) in tensors.items()}


def test_a_checkpoint_takes_a_line_a_tensor_and_ends_with_its_failures(gpucli, model):
    screen = on_terminal(gpucli, "stats", "model.safetensors", "--expect", "nan == 0")
    heading, legend, header, *lines, summary, failure = re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", screen).split("\r\n")[:-1]
    assert lines[100] == f"! {TENSORS[100]}"  # It keeps its whole name, and so its figures go below.
    figures = lines.pop(101)
    assert figures.split()[0] == "f32" and len(figures) == len(header)
    assert "stats model.safetensors" in heading and max(map(len, [heading, header, *lines, summary])) <= 80
    assert header.split() == ["array", "dtype", "count", "nan", "inf", "min", "max", "mean", "std", "zeros"]
    assert legend.strip() == "… is 'model.layers.' before a name, and '.weight' after a name"
    assert summary.startswith("272 arrays, 69.6 kB, 1 failure") and TENSORS[100] in failure
    assert [line.startswith("!") for line in lines] == [at == 100 for at in range(272)]

    lines[100] += figures
    names = [line[2:].split()[0] for line in lines]
    assert len(set(names)) == 272
    for shown, line, (name, values) in zip(names, lines, model.items(), strict=True):
        assert re.fullmatch(".+".join(map(re.escape, shown.split("…"))), name)
        assert re.findall(r"\d+", shown) == re.findall(r"\d+", name)
        expected = [function(values) for function in (np.nanmin, np.nanmax, np.nanmean, np.nanstd)]
        assert [float(cell) for cell in line.split()[-5:-1]] == pytest.approx(expected, rel=0.05)


def test_records_keep_their_columns_when_rounded_or_cut_short(no_kernels):
    lines = no_kernels.run("stats", np.arange(300) / 7, "--by", "index // 3", "--percentiles", 50).out.splitlines()
    header, first, gap, last, rounding = (lines[at] for at in (3, 4, 8, 12, 13))
    assert header.split() == ["key", "count", "nan", "inf", "min", "max", "mean", "std", "zeros", "p50"]
    assert first.split() == ["0", "0", "3", "0", "0", "0.0", "0.2857143", "0.142857", "0.116642", "1", "0.1428571"]
    assert (gap.strip(), last.split()[:2], len(last)) == ("...", ["99", "99"], len(header))
    assert "rounded" in rounding and max(map(len, lines[1:])) <= 80


def test_a_row_for_each_field(no_kernels):
    _, header, *lines, summary = no_kernels.run("stats", PAIRS).out.splitlines()
    assert [line.split()[:2] for line in (header, *lines)] == [["field", "count"], ["key", "3"], ["value", "3"]]
    assert summary.startswith("2 arrays, 24 ")


def test_wide_and_ascii_screens(gpucli, model):
    wide = gpucli.run("info", "model.safetensors").out
    assert wide.splitlines()[1] == "  format: pt"
    assert [line.split()[0] for line in wide.splitlines()[3:-1]] == TENSORS
    plain = gpucli.installed("stats", "model.safetensors", "--array", "*.7.*", env={"PYTHONIOENCODING": "ascii"}).out
    assert "\\" not in plain and "...mlp.down_proj" in plain and max(map(len, plain.splitlines())) <= 80
    assert "... is 'model.layers.7.' before a name" in plain


def test_rows_stream_once_the_columns_are_sized(gpucli):
    np.savez("a.npz", *[f32(1, 2)] * 600, late=np.full((3000, 2), 2**62), empty=f32())
    np.savez("b.npz", pairs=PAIRS)
    lines = gpucli.run("argmax", "a.npz", "b.npz", "--device", "cpu").out.splitlines()
    assert max(map(len, lines)) <= 80 and lines[-1].startswith("603 arrays")
    assert sum("coords" in line for line in lines) == 1 and "b.npz" in lines
    assert "(key=7, value=0.1)" in " ".join(lines[-3:])


def test_small_arrays_are_shown_whole_among_several(gpucli):
    np.savez("data.npz", a=np.arange(1000, 1100), b=np.arange(2000, 2100))
    top = gpucli.run("sort", "data.npz", "--top", 30).out
    assert numbers_in(top) == [*range(1000, 1030), *range(2000, 2030)]
    for command in ("sort", "histogram"):
        _, _, first, second, summary = gpucli.run(command, "data.npz").out.splitlines()
        assert (first[0], second[0]) == ("a", "b") and "--show all" in summary


@pytest.mark.parametrize("format", ["table", "json", "csv"])
def test_quiet_prints_only_failures(no_kernels, format):
    np.savez("data.npz", good=f32(1), bad=f32(np.nan))
    quiet = no_kernels.with_options("--quiet", "--format", format)
    failing = quiet.run("stats", "data.npz", "--expect", "nan == 0")
    assert failing.code == 1 and "bad" in failing.out and "good" not in failing.out
    assert quiet.run("stats", "data.npz", "--expect", "count == 1") == (0, "", "")


def test_a_piped_histogram_keeps_its_table(gpucli):
    data = np.repeat(np.arange(20, dtype="f4"), np.arange(20))
    lines = gpucli.run("histogram", data, "--bins", 20, "--range", 0, 20).out.splitlines()
    assert [line.split()[:3] for line in lines[-20:]] == [[str(n), str(n + 1), str(n)] for n in range(20)]
    joined = gpucli.run("histogram", data, "--bins", 20, "--range", 0, 20, "--show", 2).out.splitlines()
    assert [line.split()[2] for line in joined[-3:-1]] == ["45", "145"] and "--show all" in joined[-1]


def test_a_baseline_table_shows_the_old_time_and_the_change(gpucli):
    Path("old.csv").write_text("kind,pass,median_ns\ngpu,argmin.level.0,4321000000000\n")
    outcome = gpucli.run("profile", "argmin", GRID, "--repeat", 1, "--warmup", 0, "--baseline", "old.csv")
    assert re.search(r"argmin.level.0 .* 4321 s +-100.0% +faster", outcome.out)
    assert max(map(len, outcome.out.splitlines()[1:])) <= 80
    assert outcome.code == 0 and "not judged" in outcome.err and "dispatch" in outcome.err


@pytest.fixture
def wide_table(gpucli):
    at = np.arange(300)
    columns = {"k": at % 3, "day": (at + 19723).astype("M8[D]").astype("M8[us]")}
    pq.write_table(pa.table(columns | {f"sensor_{n}_reading": at / 7 + n for n in range(18)}), "t.parquet")
    return "t.parquet"


@pytest.mark.parametrize("width", [80, 120])
@pytest.mark.parametrize(
    "words", ["stats", "stats --by k", "info", "cat --count 2", "argmax --field k", "reduce --by k --agg n=count()"]
)
def test_a_wide_table_fits_the_screen(no_kernels, gpucli, wide_table, monkeypatch, words, width):
    monkeypatch.setenv("COLUMNS", str(width))
    outcome = (gpucli if words == "info" else no_kernels).run(*words.split(), wide_table)
    assert outcome.code == 0 and max(map(len, outcome.out.splitlines())) <= width
    assert "T00:00" not in outcome.out and not re.search(r"\w…\w", outcome.out)


def test_each_fields_groups_make_a_table(no_kernels, wide_table):
    lines = [line.split() for line in no_kernels.run("stats", wide_table, "--by", "k").out.splitlines()]
    at = lines.index(["sensor_17_reading", "300", "3", "(3,)"])
    assert lines[at + 1] == ["key", "count", "nan", "inf", "min", "max", "mean", "std", "zeros"]
    assert [line[1:3] + line[-3:-1] for line in lines[at + 2 : at + 5]] == [
        [key, "100", mean, "12.3712"] for key, mean in zip("012", ("38.2143", "38.3571", "38.5"), strict=True)
    ]


def test_info_lists_the_fields_of_records(gpucli, wide_table):
    heading, *lines = (line.split() for line in gpucli.run("info", wide_table).out.splitlines())
    assert heading == ["info", "t.parquet", "300", "records"]
    assert lines[-21:-17] == [["field", "type"], ["k", "i64"], ["day", "datetime64[us]"], ["sensor_0_reading", "f64"]]


@pytest.mark.parametrize(
    ("data", "mean", "std"),
    [
        (np.arange(8) / 3, "1.166667", "0.763763"),
        (1e9 + np.arange(8) / 3, "1000000001.166667", "0.763763"),
        (np.array([-1, 1 - 2e-9]), "0.0", "1.0"),
        (np.full(2, 1 / 3), "0.3333333333333333", "0.0"),
    ],
)
def test_a_mean_has_as_many_digits_as_its_spread_allows(no_kernels, data, mean, std):
    shown = dict(line.split() for line in no_kernels.run("stats", data).out.splitlines()[1:])
    assert (shown["mean"], shown["std"]) == (mean, std)
    assert no_kernels.result("stats", data)["std"] == pytest.approx(data.std(), 1e-7)


def test_json_says_once_how_to_get_items_that_it_leaves_out(no_kernels):
    words = ["scan", np.arange(1001), np.arange(1001), "--format", "json"]
    assert no_kernels.run(*words).err == HOW_TO_GET_ITEMS
    for options in (["--show", 5], ["--count", 1000], ["--quiet"], ["--expect", "total > 0"]):
        assert no_kernels.run(*words, *options).err == ""
