"""Notes and errors on stderr. One cause gets one message, however many arrays share it."""

from typing import NamedTuple

from gpucli.ground.errors import CheckFailed
from gpucli.ground.text import print_traceback, say
from gpucli.types.results import Note, Problem


class _Cause(NamedTuple):
    is_problem: bool
    text: str
    scope: str | None  # The same text in another scope is another cause.


class Messages:
    """A message that other arrays may come to share waits for `flush`.

    With `problems_last` every problem waits, so that none is lost in the middle of a long table.
    """

    def __init__(self, problems_last: bool) -> None:
        self._problems_last = problems_last
        self._waiting: dict[_Cause, dict[str, None]] = {}  # The subjects of each, in order.
        self._said: set[_Cause] = set()

    def add(self, event: Note | Problem) -> None:
        if isinstance(event, Note):
            cause, waits = _Cause(False, event.text, None), event.subject is not None
        else:
            # Each failed check is a finding of its own.
            scope = event.subject if isinstance(event.failure, CheckFailed) else event.faulty_file
            cause, waits = _Cause(True, str(event.failure), scope), self._problems_last or scope != event.subject
            if cause not in self._waiting:
                print_traceback(event.failure)
        subjects = [event.subject] if event.subject else []
        if waits:
            self._waiting.setdefault(cause, {}).update(dict.fromkeys(subjects))
        elif cause not in self._said:
            self._said.add(cause)
            _say(subjects, cause.text)

    def flush(self) -> None:
        waiting, self._waiting = self._waiting, {}
        for cause in sorted(waiting, key=lambda cause: cause.is_problem):
            _say(list(waiting[cause]), cause.text)


def _say(subjects: list[str], text: str) -> None:
    if len(subjects) > 3:
        say(f"{subjects[0]} and {len(subjects) - 1:,} more: {text}")
    else:
        say(f"{', '.join(subjects)}: {text}" if subjects else text)
