"""Failures that users see, each with its exit code."""

import errno
import os

CHECK_FAILED = 1
BAD_INPUT = 2
UNFINISHED = 3
INTERRUPTED = 130

SLICING_ADVICE = "--slice cuts all the inputs alike, and 'gpucli cat FILE --slice ... -o PART' saves a part of one"

_EXHAUSTED = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.ENOMEM, errno.EIO, errno.EMFILE, errno.ENFILE, errno.EPIPE}
_LONGEST_QUOTE = 300


class Failure(Exception):
    """The message names the cause and what to try. The reporter adds the input's name."""

    exit_code = UNFINISHED

    def without_frames(self) -> "Failure":
        """For a failure that is kept. Its traceback would keep alive, and open, every file that those frames held."""
        if os.environ.get("GPUCLI_DEBUG") != "1":
            error: BaseException | None = self
            while error:  # Its causes too: their frames may refer back to them, and so outlive this failure.
                error.__traceback__, error = None, error.__context__
            self.__cause__ = self.__context__ = None
        return self

    def prefixed(self, label: str) -> "Failure":
        """The same kind of failure, saying what it concerns."""
        return type(self)(f"{label}: {self}")


class CheckFailed(Failure):
    """A check such as --expect or --verify found a fault. Each is a finding with a message of its own."""

    exit_code = CHECK_FAILED


class Mismatch(Failure):
    """What `compare` found. Unlike other failed checks, arrays that fail alike share one message."""

    exit_code = CHECK_FAILED


class BadInput(Failure):
    exit_code = BAD_INPUT


class DamagedInput(BadInput):
    """Found in mid-work: the fault lies in one file's contents, not in what was asked of it."""


class UnreadNumbers(BadInput):
    """A job that must cover every number, as a check must, could not read some. The rest of the job still runs."""


class OutOfGpuMemory(Failure):
    """The runtime starts the work again in less, where it can."""


class ReaderGone(Exception):
    """Nobody reads stdout any more, as after `| head`. The job stops quietly, with the highest code so far."""


def from_os_error(action: str, error: OSError) -> Failure:
    """A bad path is the user's to fix. A full or failing disk means that we could not finish."""
    kind = Failure if error.errno in _EXHAUSTED else BadInput
    return kind(f"{action}: {(error.strerror or str(error)).lower()}")


def as_failure(error: Exception) -> Failure:
    """What to tell the user about any exception."""
    if isinstance(error, Failure):
        return error
    if isinstance(error, MemoryError):
        failure = Failure("out of host memory; try a smaller --chunk-size")
    elif isinstance(error, OSError):
        failure = Failure(f"cannot finish: {one_line(error.strerror or error)}")
    else:
        failure = Failure(f"internal error: {type(error).__name__}: {one_line(error)}; GPUCLI_DEBUG=1 shows where")
    failure.__cause__ = error
    return failure


def one_line(foreign: object) -> str:
    """Another library's message, fit to quote in one of ours."""
    text = " ".join(str(foreign).split())
    return text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "..."
