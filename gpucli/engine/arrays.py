"""Turns the inputs of a command line into the arrays to work on."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpucli.errors import BadInput, Failure, UnsupportedType
from gpucli.files.inputs import ReadOptions, open_input
from gpucli.files.source import Source, concatenate
from gpucli.results import Fields, Note, Problem, subject


class Input(NamedTuple):
    file: str | None
    array: str | None
    source: Source

    @property
    def subject(self) -> str | None:
        return subject(self.file, self.array)

    def fields(self, command: str, device: str | None) -> Fields:
        layout, count = self.source.layout.name, self.source.length
        return {
            "command": command,
            "file": self.file,
            "array": self.array,
            "dtype": layout,
            "count": count,
            "device": device,
        }


def each_array(paths: Sequence[str], options: ReadOptions) -> Iterator[Input | Problem | Note]:
    for path in paths:
        try:
            yield from _arrays_in(path, options)
        except Failure as failure:
            yield Problem(path, failure)


def _arrays_in(path: str, options: ReadOptions) -> Iterator[Input | Problem | Note]:
    contents = open_input(path, options)
    if contents.note:
        yield Note(f"{path}: {contents.note}")
    chosen, skipped = contents.chosen(options.array), []
    for name, describe in chosen.items():
        try:
            yield Input(path, name, describe().for_reading(options))
        except Failure as failure:
            if isinstance(failure, UnsupportedType) and name is not None and options.array is None:
                skipped.append(f"{name} ({str(failure).split(';')[0].removeprefix('the element type is ')})")
            else:
                yield Problem(subject(path, name), failure)
    if len(skipped) == len(chosen):
        raise BadInput("the archive has no numeric arrays" + f": it holds {', '.join(skipped)}" * bool(skipped))
    if skipped:
        yield Note(f"{path}: skipped {', '.join(skipped)}")


def one_array(paths: Sequence[str], options: ReadOptions, concat: bool) -> Iterator[Input | Problem | Note]:
    """The arrays joined, or the only one. Nothing runs if any input is bad."""
    found, failed = [], False
    for event in each_array(paths, options):
        if not isinstance(event, Input):
            failed |= isinstance(event, Problem)
            yield event
            continue
        found.append(event)
        if len(found) > 1 and not concat:
            raise BadInput("-o needs exactly one result; pick one with --array, or join them with --concat")
        for file in event.source.storage.files() if len(paths) > 1 else ():
            file.park()
    if failed:
        return
    if not concat:
        yield found[0]
        return
    names = {each.array for each in found}
    joined = concatenate([(each.subject or "", each.source.rereadable()) for each in found])
    yield Input(None, names.pop() if len(names) == 1 else None, joined)


def open_one(path: str, options: ReadOptions, role: str) -> Source:
    """A file that an option names, such as a mask."""
    events = [event for event in each_array([path], options) if not isinstance(event, Note)]
    if isinstance(events[0], Problem):
        raise type(events[0].failure)(f"{role} {events[0].subject}: {events[0].failure}")
    if len(events) > 1:
        raise BadInput(f"{role} {path}: the archive must hold one array, not {len(events)}")
    return events[0].source.with_random_access()
