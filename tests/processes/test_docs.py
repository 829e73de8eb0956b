"""The manual's commands run."""

import csv
import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import EXECUTABLE, ROOT, SAMPLES, Gpucli, assert_same

from gpucli.ground.names import ARRAY_COMMANDS


@pytest.fixture(scope="module", autouse=True)
def server(tmp_path_factory):
    """It spares most of the commands their start-up."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_RUNTIME_DIR", str(tmp_path_factory.mktemp("run")))
        assert Gpucli().installed("serve", "start").code == 0
        yield
        Gpucli().installed("serve", "stop")


def run_examples(page):
    """Runs the page's `sh` blocks, stopping at the first failure."""
    os.symlink(SAMPLES, "samples")
    script = "\n".join(re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))
    path = f"{Path(EXECUTABLE).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(["bash", "-ec", script], capture_output=True, text=True, env=os.environ | {"PATH": path})
    assert done.stdout and (done.returncode, done.stderr) == (0, "")


def read_csv(path):
    return np.genfromtxt(path, delimiter=",", names=True)


def tensors_in(path):
    data = Path(path).read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    return {
        name: np.frombuffer(data[start:][slice(*entry["data_offsets"])], f"f{int(entry['dtype'][1:]) // 8}").reshape(
            entry["shape"]
        )
        for name, entry in json.loads(data[8:start]).items()
    }


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *(
            f"docs/{name}.md"
            for name in (
                "commands",
                "aggregates",
                "groups",
                "expressions",
                "profiles",
                "checks",
                "checkpoints",
                "results",
                "formats",
                "tables",
                "dimensions",
            )
        ),
    ],
)
def test_examples(gpucli, page):
    run_examples(page)


def test_the_matrix_product(gpucli):
    run_examples("docs/wgsl.md")
    np.testing.assert_allclose(np.load("c.npy"), np.load("a.npy").astype("f8") @ np.load("b.npy"), atol=1e-4)
    timed = [row for row in csv.DictReader(Path("tiles.csv").read_text().splitlines()) if row["pass"] == "run.main"]
    assert [(row["params"], row["workgroups"]) for row in timed] == [
        ("TILE=4", "575"),
        ("TILE=8", "156"),
        ("TILE=16", "42"),
    ]


def test_recipes(gpucli):
    run_examples("docs/recipes.md")
    degrees, times, clusters, distances = (
        np.load(SAMPLES / f"{name}.npy") for name in ("degrees", "times", "clusters", "distances")
    )
    assert_same(np.load("indptr.npy"), np.append(0, degrees.cumsum()))
    assert_same(np.load("kept_clusters.npy"), clusters[(times >= 25000) & (times < 50000)])
    assert_same(np.load("nearest.npy"), distances.argmin(1))
    assert len(np.load("kept.npy")) > 0
    assert_same(np.load("kept.npy"), times[np.isin(clusters, (198, 220))])
    points = np.load(SAMPLES / "points.npy")
    assert_same(np.load("near.npy"), points[points[:, 0] ** 2 + points[:, 1] ** 2 < 400])
    assert_same(np.load("top5.npy"), np.argsort(-np.load(SAMPLES / "weights.npy"), kind="stable")[:, :5])
    assert_same(np.load("sorted_times.npy"), times[np.argsort(clusters, kind="stable")])
    prices, bidders = np.fromfile(SAMPLES / "bids.kv", "<u4").reshape(-1, 2).T
    totals = [(key, (prices == key).sum(), bidders[prices == key].sum()) for key in np.unique(prices)]
    assert read_csv("totals.csv").tolist() == totals
    amplitudes = np.load(SAMPLES / "amplitudes.npy").astype("f8")
    for name, figure in (("mean", np.mean), ("median", np.median)):
        expected = [figure(amplitudes[clusters == each]) for each in np.unique(clusters)]
        np.testing.assert_allclose(read_csv("by_cluster.csv")[name], expected, 1e-6)
    tokens, counts = np.unique(np.load(SAMPLES / "tokens.npy"), return_counts=True)
    order = np.argsort(-counts, kind="stable")
    assert read_csv("vocabulary.csv").tolist() == list(zip(tokens[order], counts[order], strict=True))
    weights, scales = (tensors_in(path) for path in (SAMPLES / "model.safetensors", "scales.safetensors"))
    assert list(scales) == ["layers.0.q_proj.weight", "layers.1.q_proj.weight"]
    for name, scale in scales.items():
        assert_same(scale, np.abs(weights[name]).max(1).astype("f4"))
    check_recipes_with_aggregates()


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
    rows, columns = np.nonzero(np.load(SAMPLES / "waves.npy") > 1.99)
    assert np.load("box.npy").item() == (rows.min(), rows.max(), columns.min(), columns.max())


def test_the_examples_in_the_help_run_on_the_samples(gpucli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.chdir(shutil.copytree(SAMPLES, "samples"))
    for name in (*ARRAY_COMMANDS, "info"):
        examples = re.findall(r"^ +gpucli (.*)", gpucli.run(name, "--help").out, re.MULTILINE)
        assert len(examples) >= 2
        for example in examples:
            outcome = gpucli.run(*shlex.split(example), *([] if name == "info" else ["--device", "cpu"]))
            assert (outcome.code, outcome.err) == (0, ""), example
