"""What happened when, during one run: host activities and timed GPU passes."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple


class HostSpan(NamedTuple):
    activity: str
    thread: str
    begin_ns: int
    end_ns: int
    nbytes: int = 0


@dataclass
class GpuPass:
    label: str
    dispatches: int
    workgroups: int
    nbytes: int
    begin_ns: int | None = None  # On the GPU's clock; None when the timestamp is unavailable.
    end_ns: int | None = None
    seen_ns: int = 0  # The host's clock when the pass was known to be done.


class Timeline:
    """It records nothing unless it is `enabled`. Any thread may add a span, and one that raises is left out."""

    def __init__(self) -> None:
        self.enabled = False
        self.spans: list[HostSpan] = []
        self.passes: list[GpuPass] = []

    def restart(self, enabled: bool) -> None:
        self.enabled, self.spans, self.passes = enabled, [], []

    @contextmanager
    def span(self, activity: str, nbytes: int = 0) -> Iterator[None]:
        begin = time.perf_counter_ns()
        yield
        if self.enabled:
            thread = threading.current_thread().name
            self.spans.append(HostSpan(activity, thread, begin, time.perf_counter_ns(), nbytes))
