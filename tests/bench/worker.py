"""Runs many gpucli commands in one process, so that kernel timings pay for opening the device only once.

Each line of stdin is a command's arguments as JSON. Its output follows on stdout, and then a line `exit CODE`.
"""

import json
import sys

from gpucli.cli import app

if __name__ == "__main__":
    for line in sys.stdin:
        code = app.main(json.loads(line))
        print(f"exit {code}", flush=True)
