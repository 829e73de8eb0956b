"""Commands on 4 GiB of f32 that must come from the disk, against NumPy and against reading the file alone."""

import os
import sys
from functools import partial

from commands import Case, numpy_peer

READ = "import sys; f, b = open(sys.argv[1], 'rb', 0), bytearray(1 << 24)\nwhile f.readinto(b): pass"
LEAST_SLOWDOWN = 1.5  # Of a plain read. With less, the file system has kept the file in memory after all.


def evict(path):
    with open(path, "rb") as file:
        os.fsync(file.fileno())  # Only clean pages can be dropped.
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def from_disk(name, bench):
    case = Case(bench, name, gib=4)
    (path,) = case.inputs.values()
    cached = case.ours()
    cached_read = bench.peer(sys.executable, "-c", READ, path)
    evict(path)
    read = bench.peer(sys.executable, "-c", READ, path)
    if read and read.seconds < LEAST_SLOWDOWN * cached_read.seconds:
        bench.table.add(f"not run: reading took {cached_read.seconds:.3f} s, and then {read.seconds:.3f} s")
        return
    evict(path)
    ours = case.checked(bench.once(*case.words))
    evict(path)
    bench.table.faster(ours, numpy_peer(name), bench.python(case.peer_script(numpy_peer(name))))
    bench.table.within(ours, "reading alone", read, None)
    bench.table.within(ours, "cached", cached, None)


ROWS = {f"uncached/{name}": partial(from_disk, name) for name in ("argmin", "stats")}
