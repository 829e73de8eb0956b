"""The manual's commands run and print what it says, and its links lead somewhere."""

import csv
import os
import re
import shlex
import shutil
from pathlib import Path

import doc_examples
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from support import EXECUTABLE, ROOT, SAMPLES, Gpucli, assert_same

from gpucli.ground.names import ARRAY_COMMANDS

PAGES = sorted(path.relative_to(ROOT).as_posix() for path in (*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")))
WITH_EXAMPLES = [page for page in PAGES if doc_examples.BLOCK.search((ROOT / page).read_text(encoding="utf-8"))]


@pytest.fixture(scope="module", autouse=True)
def server(tmp_path_factory):
    """It spares most of the commands their start-up."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_RUNTIME_DIR", str(tmp_path_factory.mktemp("run")))
        assert Gpucli().installed("serve", "start").code == 0
        yield
        Gpucli().installed("serve", "stop")


def run_examples(page):
    """Holds what they print to what the page says."""
    text = (ROOT / page).read_text(encoding="utf-8")
    for (command, promised), printed in zip(doc_examples.prompts(text), doc_examples.run(text, "."), strict=True):
        expected = [each if isinstance(each, str) else pytest.approx(each, rel=1e-4) for each in words_in(promised)]
        assert words_in(printed) == expected, command


def words_in(output):
    """Without the device's name. Fractions become floats, since their last digits depend on the device."""
    words = re.sub(r"(?m)  on .*$", "", output).split()
    return [float(word) if re.fullmatch(r"-?\d+\.\d+(e-?\d+)?", word) else word for word in words]


def anchors_in(page):
    headings = re.findall(r"(?m)^#+ (.*)", re.sub(r"(?s)```.*?```", "", page.read_text(encoding="utf-8")))
    return {"", *(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)}


def read_csv(path):
    return np.genfromtxt(path, delimiter=",", names=True)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`.*?`", "", (ROOT / page).read_text(encoding="utf-8"))
    for path, anchor in re.findall(r"\]\((?!https:)([^)# ]*)#?([^) ]*)\)", prose):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists() and (not anchor or anchor in anchors_in(target)), f"{path}#{anchor}"


@pytest.mark.parametrize("page", [page for page in WITH_EXAMPLES if page != "docs/recipes.md"])
def test_examples(gpucli, page):
    run_examples(page)


def test_recipes(gpucli):
    run_examples("docs/recipes.md")
    check_recipes_with_aggregates()
    check_recipes_of_tables()
    check_recipes_of_grids()
    check_the_matrix_product()


def test_the_recipe_for_pytest(monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("PATH", f"{Path(EXECUTABLE).parent}{os.pathsep}{os.environ['PATH']}")
    (code,), names = re.findall(r"(?s)```python\n(.*?)```", Path("docs/recipes.md").read_text(encoding="utf-8")), {}
    exec(code, names)
    names["test_the_export_is_whole_and_close"]()
    with pytest.raises(AssertionError, match="differs"):
        names["gpucli"]("compare", "samples/after.safetensors", "samples/before.safetensors")


def check_the_matrix_product():
    np.testing.assert_allclose(np.load("c.npy"), np.load("a.npy").astype("f8") @ np.load("b.npy"), atol=1e-4)
    timed = [row for row in csv.DictReader(Path("tiles.csv").read_text().splitlines()) if row["pass"] == "run.main"]
    assert [(row["params"], row["workgroups"]) for row in timed] == [
        ("TILE=4", "575"),
        ("TILE=8", "156"),
        ("TILE=16", "42"),
    ]


def check_recipes_of_tables():
    degrees, times, clusters, points, amplitudes = (
        np.load(SAMPLES / f"{name}.npy") for name in ("degrees", "times", "clusters", "points", "amplitudes")
    )
    assert_same(np.load("indptr.npy"), np.append(0, degrees.cumsum()))
    assert len(np.load("kept.npy")) > 0
    assert_same(np.load("kept.npy"), times[np.isin(clusters, (198, 220))])
    assert_same(np.load("near.npy"), points[points[:, 0] ** 2 + points[:, 1] ** 2 < 400])
    assert_same(np.load("sorted_times.npy"), times[np.argsort(clusters, kind="stable")])
    for name, figure in (("mean", np.mean), ("median", np.median)):
        expected = [figure(amplitudes[clusters == each].astype("f8")) for each in np.unique(clusters)]
        np.testing.assert_allclose(read_csv("by_cluster.csv")[name], expected, 1e-6)
    tokens, counts = np.unique(np.load(SAMPLES / "tokens.npy"), return_counts=True)
    order = np.argsort(-counts, kind="stable")
    assert read_csv("vocabulary.csv").tolist() == list(zip(tokens[order], counts[order], strict=True))
    trips, sales = (pd.read_parquet(SAMPLES / name) for name in ("trips.parquet", "sales"))
    days = trips.groupby(trips.start.dt.date).agg({"fare": "sum", "tip": "median"})
    np.testing.assert_allclose(pd.read_csv("days.csv")[["sum_fare", "median_tip"]], days)
    assert list(pd.read_parquet("dearest.parquet").price) == sorted(sales.price[sales.shop == "Oslo"])[:-6:-1]


def check_recipes_of_grids():
    heat = xr.load_dataset(SAMPLES / "climate.nc").t2m
    np.testing.assert_allclose(np.load("global.npy"), heat.weighted(np.cos(np.radians(heat.lat))).mean(("lat", "lon")))
    np.testing.assert_allclose(np.load("anomaly.npy"), heat - heat.mean("time"), atol=1e-4)
    climatology = heat.groupby("time.month").mean(("time", "lon")).sortby("lat")
    np.testing.assert_allclose(read_csv("climatology.csv")["value"], climatology.values.ravel(), 1e-6)
    rows, columns = np.nonzero(np.load(SAMPLES / "waves.npy") > 1.99)
    assert np.load("box.npy").item() == (rows.min(), rows.max(), columns.min(), columns.max())


def check_recipes_with_aggregates():
    logits, others, embeddings, query, weights = (
        np.load(SAMPLES / f"{name}.npy").astype("f8")
        for name in ("logits", "other_logits", "embeddings", "query", "weights")
    )
    p, q = (each - np.logaddexp.reduce(each, 1, keepdims=True) for each in (logits, others))
    unit, scales = (
        embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True),
        abs(weights).max(1, keepdims=True) / 127,
    )
    for name, expected in {
        "log_softmax": p,
        "entropy": -(np.exp(p) * p).sum(1),
        "kl": (np.exp(p) * (p - q)).sum(1),
        "losses": -p[np.arange(len(p)), np.load(SAMPLES / "labels.npy")],
        "unit": unit,
        "cosines": unit @ query / np.linalg.norm(query),
    }.items():
        np.testing.assert_allclose(np.load(f"{name}.npy"), expected, atol=2e-5)
    errors = weights - scales * np.round(weights / scales)
    np.testing.assert_allclose(read_csv("int8.csv")["rmse"], np.sqrt((errors**2).mean(1)), 1e-4)
    order = np.argsort(-logits, kind="stable")
    assert_same(np.load("top5.npy"), order[:, :5])
    assert_same(np.load("ranks.npy"), (order == np.load(SAMPLES / "labels.npy")[:, None]).argmax(1))
    np.testing.assert_allclose(np.load("perplexity.npy"), np.exp(np.load("losses.npy").mean(dtype="f8")), 1e-5)


def test_the_examples_in_the_help_run_on_the_samples(gpucli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.chdir(shutil.copytree(SAMPLES, "samples"))
    for name in (*ARRAY_COMMANDS, "info"):
        examples = re.findall(r"^ +gpucli (.*)", gpucli.run(name, "--help").out, re.MULTILINE)
        assert len(examples) >= 2
        for example in examples:
            outcome = gpucli.run(*shlex.split(example), *([] if name == "info" else ["--device", "cpu"]))
            assert (outcome.code, outcome.err) == (0, ""), example
