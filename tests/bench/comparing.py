"""`compare` as a whole process: two arrays against np.allclose, and two checkpoints against a PyTorch loop."""

import sys

import models
import numpy as np
from answers import expect
from files import BLOCK, in_parallel, load
from processes import HERE

ALLCLOSE = "import sys, numpy as np; print(np.allclose(*(np.load(path, {}) for path in sys.argv[1:])))"
RTOL = 1e-2


def largest_gap(a, b):
    """Its size and position."""

    def of_block(start):
        gaps = np.abs(a[start : start + BLOCK].astype("f8") - b[start : start + BLOCK])
        return gaps.max(), -(start + int(gaps.argmax()))

    gap, negated = max(in_parallel(of_block, range(0, len(a), BLOCK)))
    return float(gap), -negated


def arrays(bench):
    paths = bench.files.uniform(1, "f4"), bench.files.disturbed(1)
    ours = bench.gpucli("compare", *paths, "--rtol", 1e-5, "--atol", 1e-8, repeat=5)
    found = ours.result
    expect(
        "the result",
        (found["status"], found["max_abs"], found["max_abs_index"]),
        ("close", *largest_gap(*map(load, paths))),
    )
    for loading, mode in (("np.load", None), ("mapped", "c")):
        if peer := bench.python(ALLCLOSE.format(repr(mode)), *paths):
            expect("the peer's verdict", peer.out, "True")
        bench.table.faster(ours, f"np.allclose, {loading}", peer, 8)


def checkpoints(bench):
    before, after, gaps = models.dense_and_nudged(bench.files)
    ours = bench.gpucli("compare", before, after, "--rtol", RTOL)
    wanted = {name: (0, gap) for name, gap in gaps.items()}
    expect("the results", {each["array"]: (each["mismatched"], each["max_abs"]) for each in ours.results}, wanted)
    peer, (sample,) = None, models.sample(bench.files).paths
    if bench.peer(
        sys.executable, HERE / "torch_compare_peer.py", sample, sample, RTOL
    ):  # Its first run reads gigabytes.
        peer = bench.peer(sys.executable, HERE / "torch_compare_peer.py", before, after, RTOL)
    if peer:
        expect("the peer's", {each["array"]: (each["mismatched"], each["max_abs"]) for each in peer.results}, wanted)
    bench.table.faster(ours, f"PyTorch loop on {peer and peer.results[0]['device']}", peer, 4)


def many_tensors(bench):
    (path,) = models.experts(bench.files).paths
    ours = bench.gpucli("compare", path, path)
    expect("the statuses", {each["status"] for each in ours.results}, {"equal"})
    peer = bench.peer(sys.executable, HERE / "torch_compare_peer.py", path, path, 0)
    bench.table.faster(ours, f"PyTorch loop on {peer and peer.results[0]['device']}", peer)


ROWS = {"compare/arrays": arrays, "compare/290": checkpoints, "compare/10000": many_tensors}
