"""`compare` of two checkpoints as a whole process, against a PyTorch loop."""

import sys

import models
import numpy as np
from answers import expect
from files import BLOCK, in_parallel
from processes import HERE

RTOL = 1e-2


def largest_gap(a, b):
    """Its size and position."""

    def of_block(start):
        gaps = np.abs(a[start : start + BLOCK].astype("f8") - b[start : start + BLOCK])
        return gaps.max(), -(start + int(gaps.argmax()))

    gap, negated = max(in_parallel(of_block, range(0, len(a), BLOCK)))
    return float(gap), -negated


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


ROWS = {"compare/290": checkpoints, "compare/10000": many_tensors}
