"""Runs the parts that its arguments name, or all of them. `bash tests/wine/run` sets up Wine and then starts this.

A part is a function that takes an empty folder, and yields the name of each check with its fault, or with None.
"""

import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

import examples
import shaders
from systems import HERE, findings, lavapipe, run, windows_python


def habits(folder):
    for finding in findings(windows_python(HERE / "habits.py", lavapipe()), folder):
        yield finding["name"], finding["fault"]


PARTS = {"examples": examples.check, "habits": habits, "shaders": shaders.check}


def passes(part):
    began, faults = time.monotonic(), []
    with tempfile.TemporaryDirectory(prefix="gpucli-wine-") as folder:
        try:
            for name, fault in PARTS[part](Path(folder)):
                print(f"FAIL  {name}\n{fault}" if fault else f"ok    {name}")
                faults.append(fault)
        except Exception:  # A part that cannot run has failed, and the others are still worth running.
            traceback.print_exc()
            faults.append("it did not finish")
    passed = faults.count(None)
    print(f"{part}: {passed} passed, {len(faults) - passed} failed, in {time.monotonic() - began:.0f} s\n")
    return 0 < passed == len(faults)


def main():
    parts = sys.argv[1:] or list(PARTS)
    if not set(parts) <= set(PARTS):
        sys.exit(f"The parts are: {', '.join(PARTS)}")
    sys.stdout.reconfigure(line_buffering=True)
    # The first run makes Wine's folder, and says so on stderr.
    subprocess.run(windows_python("--version"), input=b"", capture_output=True, check=True)
    print(run(["wine", "--version"]).decode().strip(), "with", run(windows_python("--version")).decode().strip())
    failed = [part for part in parts if not passes(part)]
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
