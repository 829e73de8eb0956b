"""Each of the JOBS as a whole process on 1 GiB, in every way that users run it, and the size from which it wins."""

import math
import re
from functools import cache, partial

from answers import expect
from driver_cache import with_empty_cache
from files import load
from jobs import INPUTS, JOBS, count_in
from processes import summary

SMALLEST_GIB, LARGEST_GIB = 2**-8, 8
QUICK_SECONDS = 1.5  # A process that takes longer runs only once.


class Case:
    """A job at one size, with its files."""

    def __init__(self, bench, name, gib=1):
        self.bench, self.job, files = bench, JOBS[name], bench.files
        self.inputs = {key: INPUTS[key](files, gib) for key in re.findall(r"{(\w+)}", self.job.words) if key in INPUTS}
        self.count = count_in(files, gib)
        self.words = [word.format(**self.inputs, out=files.out, count=self.count) for word in self.job.words.split()]

    def checked(self, run):
        written = [load(self.bench.files.out)] if "{out}" in self.job.words else []
        self.job.check(*map(load, self.inputs.values()), run.result, *written)
        return run

    def ours(self, *options):
        """There is no warm-up: a median leaves out the one run that fills the driver's cache."""
        return self.checked(median_if_quick(lambda: self.bench.once(*self.words, *options)))

    def peer(self, name):
        return median_if_quick(lambda: self.bench.python(self.peer_script(name)))

    def peer_script(self, name):
        lines = [f"import numpy as np; out, count = {str(self.bench.files.out)!r}, {self.count}"]
        lines += [f"{key} = np.load({str(path)!r}, mmap_mode='c')" for key, path in self.inputs.items()]
        return "\n".join([*lines, self.job.peers[name]])


def median_if_quick(run):
    first = run()
    return summary([first, run(), run()]) if first and first.seconds < QUICK_SECONDS else first


def numpy_peer(name):
    return next(iter(JOBS[name].peers))


@cache
def usual_time(bench, name):
    case = Case(bench, name)
    return case.checked(bench.gpucli(*case.words))


@cache
def peer_time(bench, name, peer):
    return Case(bench, name).peer(peer)


def usual(name, bench):
    for peer in JOBS[name].peers:
        bench.table.faster(usual_time(bench, name), peer, peer_time(bench, name, peer))


def first_run(name, bench):
    case = Case(bench, name)
    bench.table.within(case.checked(with_empty_cache(bench, *case.words)), "full cache", usual_time(bench, name), 2)


def served(name, bench):
    case = Case(bench, name)
    with bench.server():
        ours = case.checked(bench.gpucli(*case.words))
    expect("served", ours.result["served"], True)
    bench.table.within(ours, "no server", usual_time(bench, name), 1)


def without_a_gpu(name, bench):
    ours = Case(bench, name).ours("--device", "cpu")
    for peer in JOBS[name].peers:
        if peer in (numpy_peer(name), "threads"):
            bench.table.faster(ours, peer, peer_time(bench, name, peer))


def crossover(name, bench):
    """Finds a power of two at which gpucli is faster than NumPy, while at half of it NumPy is."""
    if bench.options.no_peers:
        return

    @cache
    def seconds_at(gib):
        if gib == 1:
            return usual_time(bench, name).seconds, peer_time(bench, name, numpy_peer(name)).seconds
        case = Case(bench, name, gib)
        return case.ours().seconds, case.peer(numpy_peer(name)).seconds

    def ratio_at(gib):
        ours, peer = seconds_at(gib)
        return ours / peer

    gib = min(max(2 ** math.floor(math.log2(ratio_at(1))), SMALLEST_GIB), LARGEST_GIB)  # A first guess.
    while gib > SMALLEST_GIB and ratio_at(gib) < 1 and ratio_at(gib / 2) < 1:
        gib /= 2
    while gib < LARGEST_GIB and ratio_at(gib) >= 1:
        gib *= 2
    ours, peer = seconds_at(gib)
    verdict = f"{'wins from' if ours < peer else 'still loses at'} {1024 * gib / bench.files.shrink:g} MiB"
    bench.table.add(f"{ours:.3f} s", f"{numpy_peer(name)} {peer:.3f} s", verdict)


ON_A_DEVICE = [name for name in JOBS if name != "generate"]
ROWS = {
    **{f"commands/{name}": partial(usual, name) for name in JOBS},
    **{f"first-run/{name}": partial(first_run, name) for name in ON_A_DEVICE},
    **{f"served/{name}": partial(served, name) for name in ON_A_DEVICE},
    **{f"cpu/{name}": partial(without_a_gpu, name) for name in ON_A_DEVICE},
    **{f"crossover/{name}": partial(crossover, name) for name in JOBS},
}
