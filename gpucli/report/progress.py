"""A progress bar on a terminal's stderr, once the work has gone on for a while."""

import sys
import time
from typing import Any

_PATIENCE_SECONDS = 0.5


class ProgressBar:
    def __init__(self, label: str) -> None:
        self._label = label
        self._bar: Any = None
        self._done = 0
        self._since = time.monotonic()

    def __call__(self, done: int, total: int) -> None:
        if self._bar is None:
            if done >= total or time.monotonic() - self._since < _PATIENCE_SECONDS:
                return
            self._bar = self._start()
        task = self._bar.task_ids[0]
        if done < self._done:  # Another sweep over the data.
            self._bar.reset(task)
        self._done = done
        self._bar.update(task, completed=done, total=total)

    def clear(self) -> None:
        if self._bar is not None:
            self._bar.stop()
        self._bar, self._since = None, time.monotonic()

    def _start(self) -> Any:
        from rich import progress
        from rich.console import Console

        columns = (
            progress.BarColumn(),
            progress.DownloadColumn(),
            progress.TransferSpeedColumn(),
            progress.TimeRemainingColumn(),
        )
        bar = progress.Progress(
            self._label,
            *columns,
            console=Console(file=sys.stderr),
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        bar.add_task("")
        bar.start()
        return bar
