"""Helper processes, for a library that lets only one thread of a process decode at a time.

Each reads pickled calls from its stdin and answers on its stdout, so it ends when gpucli does, however that happens.
multiprocessing's workers would outlive a killed command, and cannot be started from a cluster's.
"""

import os
import pickle
import queue
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar, cast

from gpucli.ground.cores import usable_cores

T = TypeVar("T")

_MOST_HELPERS = 8  # Each takes about 65 MiB.


class _Helper:
    """It starts when first asked, and again after a failure."""

    _process: "subprocess.Popen[bytes] | None" = None

    def result(self, work: Callable[[], T]) -> T:
        process = self._process = self._process or subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        assert process.stdin and process.stdout
        try:
            # Pickled twice, so that a call which fails to load is still read whole.
            pickle.dump(pickle.dumps(work), process.stdin)
            process.stdin.flush()
            return cast(T, pickle.load(process.stdout))
        except BaseException:
            self._process = None
            with suppress(OSError), process:  # Closing its pipe may fail, in a way that depends on the system.
                process.kill()
            raise


_idle: "queue.LifoQueue[_Helper]" = queue.LifoQueue()  # So those that have been started are taken first.
for _ in range(min(_MOST_HELPERS, usable_cores())):
    _idle.put(_Helper())


def in_a_helper(work: Callable[[], T]) -> T:
    """`work` must be picklable, and must not give None, which stands for a failure.

    Work that fails there is done here. It then raises its own error, or reads a file that only we can open.
    """
    helper = _idle.get()
    try:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            if (result := helper.result(work)) is not None:
                return result
    finally:
        _idle.put(helper)
    return work()


def _answer_calls() -> None:
    with open(os.dup(sys.stdout.fileno()), "wb") as answers:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Whatever a library prints must not get among the answers.
        while True:  # Until EOFError.
            call, result = pickle.load(sys.stdin.buffer), None
            with suppress(Exception):
                result = pickle.loads(call)()
            pickle.dump(result, answers, pickle.HIGHEST_PROTOCOL)
            answers.flush()


if __name__ == "__main__":
    _answer_calls()
