"""`stats` on every tensor of a checkpoint, as a whole process, against a Python loop over the tensors."""

import re
import sys
from decimal import Decimal
from functools import cache, partial

import models
from answers import expect, expect_stats, stats_errors
from processes import HERE

PEER_SLACK = 10  # The peers add in f32, and promise no error bound.
_FOUR_NUMBERS = re.compile(r"((?: +-?\d[\d.]*(?:e[-+]?\d+)?){4}) +\d\S* *$", re.MULTILINE)


def check_json(model, run, tolerance=1):
    results = run.results
    expect("the tensors", sorted(result["array"] for result in results), sorted(model.stats))
    for result in results:
        expect_stats(result["array"], result, model.stats[result["array"]], tolerance)


def check_table(model, run):
    """Each tensor's line has its min, max, mean and std before its zeros. They must be right to the digits shown."""
    lines = _FOUR_NUMBERS.findall(run.out)
    expect("the number of lines with figures", len(lines), len(model.stats))
    for line, (name, wanted) in zip(lines, model.stats.items(), strict=True):
        errors = stats_errors(wanted)
        for field, text in zip(("min", "max", "mean", "std"), line.split(), strict=True):
            rounding = 10.0 ** Decimal(text).as_tuple().exponent / 2
            expect(f"{field} of {name}", float(text), wanted[field], errors[field] + rounding)


@cache
def gpucli_stats(bench, make_model, format):
    model = make_model(bench.files)
    ours = bench.gpucli("stats", *model.paths, format=format)
    (check_json if format == "json" else check_table)(model, ours)
    return ours


@cache
def pytorch_is_warm(bench):
    """Its first import and first kernels read gigabytes from disk."""
    return bench.peer(sys.executable, HERE / "torch_stats_peer.py", *models.sample(bench.files).paths) is not None


@cache
def pytorch_loop(bench, make_model):
    """Its name and its run."""
    model = make_model(bench.files)
    peer = bench.peer(sys.executable, HERE / "torch_stats_peer.py", *model.paths) if pytorch_is_warm(bench) else None
    if not peer:
        return "", None
    check_json(model, peer, PEER_SLACK)
    return f"PyTorch loop on {peer.results[0]['device']}", peer


def against_pytorch(make_model, format, least, bench):
    bench.table.faster(gpucli_stats(bench, make_model, format), *pytorch_loop(bench, make_model), least)


def through_the_server(bench):
    model, local = models.experts(bench.files), gpucli_stats(bench, models.experts, "json")
    with bench.server() as peak_mebibytes:
        bench.once("stats", *models.sample(bench.files).paths)

        def add(run, detail):
            check_json(model, run)
            expect("served", all(result["served"] for result in run.results), True)
            bench.table.within(run._replace(mebibytes=peak_mebibytes()), "no server", local, 1, detail)

        add(bench.once("stats", *model.paths), "first job")
        add(bench.gpucli("stats", *model.paths, repeat=2), "later jobs")


def on_lavapipe(bench):
    adapters = [each for each in bench.once("devices").results if each["type"] == "software"]
    index = next((each["index"] for each in adapters if each["backend"] == "Vulkan"), None)
    if index is None:
        bench.table.add("not run: there is no software Vulkan adapter")
        return
    model = models.crumbs(bench.files)
    ours = bench.gpucli("stats", *model.paths, "--device", index)
    check_json(model, ours)
    if peer := bench.peer(sys.executable, HERE / "numpy_stats_peer.py", *model.paths, repeat=3):
        check_json(model, peer, PEER_SLACK)
    bench.table.within(ours, "NumPy loop", peer, 3)


ROWS = {
    "checkpoint/290-table": partial(against_pytorch, models.dense, "table", 6),
    "checkpoint/10000-json": partial(against_pytorch, models.experts, "json", 4),
    "checkpoint/10000-table": partial(against_pytorch, models.experts, "table", 3),
    "checkpoint/10000-server": through_the_server,
    "lavapipe": on_lavapipe,
}
