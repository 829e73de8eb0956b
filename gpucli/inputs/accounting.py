"""Accounts for what a job leaves unread, and for files that change under it: as notes, or as problems."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpucli.ground.errors import Failure, UnreadNumbers
from gpucli.ground.text import counted, listing
from gpucli.io.contents import Contents, ReadOptions, Stored
from gpucli.io.storage.base import DiskFile, Storage
from gpucli.io.unread import Unread, trailing
from gpucli.types.results import Note, Problem, subject

Message = Note | Problem
MOST_UNWRITTEN = 1 << 40
MOSTLY_UNWRITTEN = (
    "over 1 TiB of this array was never written, and would all be read as its fill value; "
    "choose a part with --rows or --slice"
)


class Origin(NamedTuple):
    """Where an array lies in its file, for what can be known only once it has been read."""

    file: str
    array: str | None
    storage: Storage
    container: Storage  # Of the whole file or model.
    end: int | None  # Of a .npy's data, which nothing should follow.
    is_mostly_unwritten: bool = False  # Over MOST_UNWRITTEN bytes of it, which a tiny file can claim.

    @staticmethod
    def of(file: str, array: str | None, stored: Stored, contents: Contents) -> "Origin":
        source, unwritten = stored.whole or stored.source, 0
        if stored.unwritten and source.nbytes > MOST_UNWRITTEN:  # Counting them takes time.
            unwritten = stored.unwritten() * source.layout.stride
        return Origin(file, array, source.storage, contents.storage, stored.end, unwritten > MOST_UNWRITTEN)

    def change(self, options: ReadOptions) -> Message | None:
        """A problem if the file is not as it was when opened. Raw data that only grew has left some unread."""
        try:
            grown = [file for file in self.storage.files() if file.check_unchanged()]
        except Failure as failure:
            return file_problem(failure, self.file)
        if grown:
            text = f"the file grew while it was being read; the result is of its first {grown[0].size:,} bytes"
            return _message(self.file, None, Unread(text, True), options)
        return None

    def check_member(self, options: ReadOptions) -> list[Message]:
        """Whether it fails its checksum, or goes on past the array."""
        try:
            self.storage.finish_checksum()
            if self.end is not None and (unread := trailing(self.storage, self.end, wait=options.is_check)):
                return [_message(self.file, self.array, unread, options)]
        except Failure as failure:
            return [file_problem(failure, self.file, self.array)]
        return []


def after_reading_all(origins: Iterable[Origin], options: ReadOptions) -> list[list[Message]]:
    """What there is to say of each origin, all of which must have been read. A fatal message rules out its result.

    Each file is looked at only once.
    """
    changes: dict[tuple[DiskFile, ...], Message | None] = {}
    messages = []
    for origin in origins:
        files = tuple(origin.storage.files())
        if files not in changes:
            changes[files] = origin.change(options)
        change = changes[files]
        messages.append([change] if change else origin.check_member(options))
    return messages


def file_problem(failure: Failure, file: str, array: str | None = None) -> Problem:
    """A failure whose cause lies in that file, and not in the job."""
    return Problem(subject(file, array), failure.without_frames(), file)


def is_fatal(event: object) -> bool:
    """Whether it is a problem that rules out a result. Unread numbers fail a check only after the rest has run."""
    return isinstance(event, Problem) and not isinstance(event.failure, UnreadNumbers)


def remarks_on(path: str, contents: Contents, options: ReadOptions) -> list[Message]:
    if not contents.remarks and not contents.repeated:
        return []
    # Exact names narrow what a check was given. A pattern might match what went unread.
    is_narrowed = bool(options.arrays) and all(
        name in contents.members and name not in contents.repeated for name in options.arrays
    )
    remarks = list(contents.remarks)
    if contents.repeated:
        remarks.append(
            Unread(f"only the last member named {listing(contents.repeated)} was read", True, "save it again")
        )
    return [Note(remark.message, path) if is_narrowed else _message(path, None, remark, options) for remark in remarks]


def messages_on_skipped(
    path: str, skipped: dict[str, Unread], options: ReadOptions, option: str = "--array"
) -> Iterator[Message]:
    """`option` is the one that chooses among such parts."""
    unchecked = {
        name: unread for name, unread in skipped.items() if options.needs_every_number and unread.holds_numbers
    }
    if others := {name: unread for name, unread in skipped.items() if name not in unchecked}:
        yield Note(f"skipped {summary_of(others).message}", path)
    if unchecked:
        what, _, advice, *_ = summary_of(unchecked)
        narrowing = f"choose the others with {option}, or leave these out with --exclude"
        advice = f"{advice}, or {narrowing}" if advice else narrowing
        yield _message(path, None, Unread(f"could not read {what}", True, advice), options)


def summary_of(skipped: dict[str, Unread]) -> Unread:
    """One short description of any number of members, with the first advice that concerns numbers."""
    names_by_type: dict[str, list[str]] = {}
    for name, unread in skipped.items():
        names_by_type.setdefault(unread.what, []).append(name)
    groups = [
        f"{listing(names, most=2 if len(names) > 3 else 3)} ({what:.60})" for what, names in names_by_type.items()
    ]
    what = ", ".join(groups[:4])
    if len(groups) > 4:
        what += f" and {counted(len(groups) - 4, 'more type')}"
    advised = [unread for unread in skipped.values() if unread.holds_numbers and unread.advice]
    return Unread(what, bool(advised), advised[0].advice if advised else "")


def _message(file: str, array: str | None, unread: Unread, options: ReadOptions) -> Message:
    if options.needs_every_number and unread.holds_numbers:
        failure = UnreadNumbers(f"the {'check' if options.is_check else 'result'} is incomplete: {unread.message}")
        return Problem(subject(file, array), failure, file)
    return Note(unread.message, subject(file, array))
