"""Runs a command, and ends stderr with its exit code, seconds and peak KiB: python stopwatch.py TIMEOUT COMMAND...

It is a small process of its own because a child starts with its parent's high-water mark of memory.
"""

import os
import signal
import sys
import time


def main(timeout, *command):
    def give_up(*_):
        print(f"still running after {timeout} s", file=sys.stderr)
        os.kill(child, signal.SIGKILL)

    signal.signal(signal.SIGALRM, give_up)
    begin = time.perf_counter()
    child = os.posix_spawnp(command[0], command, os.environ)
    signal.setitimer(signal.ITIMER_REAL, float(timeout))
    _, status, usage = os.wait4(child, 0)
    seconds = time.perf_counter() - begin
    signal.setitimer(signal.ITIMER_REAL, 0)
    kibibytes = usage.ru_maxrss // 1024 if sys.platform == "darwin" else usage.ru_maxrss
    print(f"\n{os.waitstatus_to_exitcode(status)} {seconds} {kibibytes}", file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
