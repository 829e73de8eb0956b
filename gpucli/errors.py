"""Failures that users see, each with its exit code."""

import errno

CHECK_FAILED = 1
BAD_INPUT = 2
UNFINISHED = 3
INTERRUPTED = 130

_EXHAUSTED = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.ENOMEM, errno.EIO, errno.EMFILE, errno.ENFILE}


class Failure(Exception):
    """The message names the cause and what to try. The reporter adds the input's name."""

    exit_code = UNFINISHED


class CheckFailed(Failure):
    exit_code = CHECK_FAILED


class BadInput(Failure):
    exit_code = BAD_INPUT


class UnsupportedType(BadInput):
    """An element type that cannot be compared. Such members of an archive are skipped."""


class OutOfGpuMemory(Failure):
    pass


def from_os_error(action: str, error: OSError) -> Failure:
    """A bad path is the user's to fix. A full or failing disk means that we could not finish."""
    kind = Failure if error.errno in _EXHAUSTED else BadInput
    return kind(f"{action}: {(error.strerror or str(error)).lower()}")
