"""Runs Python on either side: here on Linux, or the Windows one under Wine."""

import json
import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]


def linux_python(*words):
    return [sys.executable, *map(str, words)]


def windows_python(*words):
    return ["wine", os.environ["WINDOWS_PYTHON"], *map(str, words)]


def run(command, folder=None, **variables):
    """Gives its stdout, and fails unless it exits 0 with nothing on stderr. Python under Wine needs both as pipes."""
    done = subprocess.run(command, cwd=folder, env=os.environ | variables, input=b"", capture_output=True, timeout=1800)
    said = (done.stdout + done.stderr).decode(errors="replace")
    assert (done.returncode, done.stderr) == (0, b""), f"{' '.join(command)} exited {done.returncode}:\n{said}"
    return done.stdout


def findings(command, folder):
    """For a program that prints a line of JSON after each of its steps. Gives those as they come."""
    with subprocess.Popen(
        command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        for line in process.stdout:
            if line.startswith(b"{"):
                yield json.loads(line)
            else:
                print(line.decode(errors="replace").rstrip())
    assert process.returncode == 0, f"{' '.join(command)} exited {process.returncode}"


def adapters(python):
    return [json.loads(line) for line in run(python("-m", "gpucli", "devices", "--format", "json")).splitlines()]


def lavapipe():
    """A value for --device. Left to itself, gpucli would take Wine's D3D12, which passes for hardware."""
    for adapter in adapters(windows_python):
        if adapter["backend"] == "Vulkan" and adapter["name"].startswith("llvmpipe"):
            return f"{adapter['name']} Vulkan"
    raise AssertionError("Wine does not offer lavapipe through Vulkan")
