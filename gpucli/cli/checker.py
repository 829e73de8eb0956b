"""The program that `gpucli devices --check` starts: some cases, handed the function that runs a command line."""

import os

from gpucli.cli import app
from gpucli.selfcheck import trial

if __name__ == "__main__":
    trial.main(app.main)
    os._exit(0)
