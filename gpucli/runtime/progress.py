"""How far a whole job has got, over all of its inputs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from gpucli.io.opening import total_size

Progress = Callable[[int, int], None]  # Takes the bytes done, and the bytes in all.


class JobProgress:
    """The files' sizes stand for the total. It grows if the arrays turn out larger, as compressed ones do."""

    def __init__(self, show: Progress, paths: Sequence[str]) -> None:
        self._show = show
        self._total = total_size(paths) or 0
        self._finished = 0

    def within_input(self, done: int, total: int) -> None:
        if done < total:  # Otherwise a result is about to take the bar's place.
            self._show(self._finished + done, max(self._total, self._finished + total))

    @contextmanager
    def of_inputs(self, nbytes: int) -> Iterator[None]:
        """Around the work on a batch or on one input."""
        if self._finished:
            self.within_input(0, nbytes)
        yield
        self._finished += nbytes
