"""The gpucli command. These modules are internal: only the command line is a stable interface."""

import time

__version__ = "0.2.0"
STARTED_NS = time.perf_counter_ns()
