"""Pools of threads that work on large arrays."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from gpucli.gpu.tuning import MIB


def array_threads(count: int, name: str) -> ThreadPoolExecutor:
    """NumPy warns of nothing on them."""
    # Once glibc has seen a block this large freed, it keeps smaller ones for use again. Otherwise it would hand each
    # temporary array back to the system, and the threads would spend their time on page faults.
    np.empty(31 * MIB, np.uint8)
    return ThreadPoolExecutor(count, name, initializer=np.seterr, initargs=("ignore",))
