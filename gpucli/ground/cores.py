"""How many processor cores this process may keep busy."""

import functools
import math
import os
import sys


@functools.cache
def usable_cores() -> int:
    """A container often sees all of its host's cores, and is held to a few by an affinity mask or a quota."""
    if sys.platform != "linux":
        return os.cpu_count() or 1
    cores = len(os.sched_getaffinity(0))
    try:
        with open("/sys/fs/cgroup/cpu.max") as file:
            quota, period = map(int, file.read().split())
    except (OSError, ValueError):  # Without a quota, it says "max".
        return cores
    return min(cores, math.ceil(quota / period))
