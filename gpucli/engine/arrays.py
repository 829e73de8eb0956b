"""Turns the inputs of a command line into the arrays to work on."""

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpucli.engine.accounting import Message, Origin, is_fatal, messages_on_skipped, remarks_on, summary_of
from gpucli.files.contents import ReadOptions, Stored
from gpucli.files.formats.registry import read_contents
from gpucli.files.opening import may_block, open_file
from gpucli.files.source import Source, concatenate
from gpucli.files.storage import CHANGED, DiskFile
from gpucli.files.unread import Unread, unreadable_type
from gpucli.ground.errors import BadInput, DamagedInput, Failure
from gpucli.values.layout import SUPPORTED_TYPES
from gpucli.values.results import Identity, Problem, subject


class Input(NamedTuple):
    file: str | None
    array: str | None
    source: Source
    origins: tuple[Origin, ...] = ()

    @property
    def subject(self) -> str | None:
        return subject(self.file, self.array)

    @property
    def name(self) -> str:
        """What its result is called in an archive."""
        if self.array is not None:
            return self.array
        return "concat" if self.file is None else file_stem(self.file)

    def identity(self, command: str, count: int, device: str | None) -> Identity:
        return Identity(command, self.file, self.array, self.source.layout.name, count, device)


def file_stem(path: str) -> str:
    return "stdin" if path == "-" else os.path.splitext(os.path.basename(path))[0]


def each_array(paths: Sequence[str], options: ReadOptions) -> Iterator[Input | Message]:
    """Opens each file only when its turn comes. It stays open for as long as any of its arrays is kept.

    A file may change at any time, so report no result before `after_reading_all` has passed the input's origins.
    """
    options = options_for_all(paths, options)
    for path in paths:
        yield from arrays_in(path, options)


def options_for_all(paths: Sequence[str], options: ReadOptions) -> ReadOptions:
    """The options that `arrays_in` needs for each of these paths: what --view means depends on all of them."""
    if options.view and len(paths) > 1 and any(_needs_view(path, options) for path in paths):
        return options._replace(views_only_unreadable=True)
    return options


def arrays_in(path: str, options: ReadOptions) -> Iterator[Input | Message]:
    try:
        yield from _chosen_arrays(path, options)
    except Failure as failure:
        yield Problem(path, failure.without_frames(), path)


def _needs_view(path: str, options: ReadOptions) -> bool:
    if may_block(path):  # A pipe cannot be opened twice.
        return False
    try:
        return read_contents(open_file(path), options).needs_view(options)
    except Failure:  # It is reported in its turn.
        return False


def _chosen_arrays(path: str, options: ReadOptions) -> Iterator[Input | Message]:
    contents = read_contents(open_file(path), options)
    files = contents.storage.files()
    yield from remarks_on(path, contents, options)
    chosen = contents.chosen(options)
    skipped: dict[str, Unread] = {}
    for name, describe in chosen.items():
        try:
            found = _readable(path, name, describe(), options)
            if isinstance(found, Unread) and (name is None or {name, f"{name}.npy"} & set(options.arrays)):
                raise BadInput(f"cannot read {found.what}; {found.advice or SUPPORTED_TYPES}")
        except Failure as failure:
            _check_unchanged(files)  # That would explain it, and end the file.
            yield Problem(subject(path, name), failure.without_frames(), path)
            continue
        if isinstance(found, Unread):
            skipped[str(name)] = found
        else:
            yield found
        for file in files:
            if file.is_known_changed:  # Its other arrays would only fail in the same way.
                raise DamagedInput(CHANGED)
    if skipped:  # No result vouches for what was seen of these.
        _check_unchanged(files)
    if len(skipped) == len(chosen):
        which = "--array chose" if options.arrays else "the archive has"
        raise BadInput(f"{which} no numeric arrays" + (f", only {summary_of(skipped).message}" if skipped else ""))
    if skipped:
        yield from messages_on_skipped(path, skipped, options.is_check)


def _readable(path: str, name: str | None, stored: Stored | Unread, options: ReadOptions) -> Input | Unread:
    if isinstance(stored, Unread):
        return stored
    if unread := unreadable_type(stored.source, options.is_check and name is not None):
        return unread
    return Input(path, name, stored.for_reading(options), (Origin.of(path, name, stored),))


def _check_unchanged(files: Sequence[DiskFile]) -> None:
    for file in files:
        file.check_unchanged()


def all_arrays(
    paths: Sequence[str], options: ReadOptions, most: int | None = None
) -> tuple[list[Input], list[Message]]:
    """Lists the arrays before any work, for jobs that need them all. There are none if any input is bad."""
    found: list[Input] = []
    messages: list[Message] = []
    for event in each_array(paths, options):
        if not isinstance(event, Input):
            messages.append(event)
            continue
        found.append(event)
        if most is not None and len(found) > most:
            raise BadInput(
                "-o needs exactly one result; pick one with --array, join them with --concat, "
                "or write them all to a .npz or .safetensors"
            )
        for file in event.source.storage.files() if len(paths) > 1 else ():
            file.park()
    return [] if any(map(is_fatal, messages)) else found, messages


def joined(inputs: Sequence[Input]) -> Input:
    names = {each.array for each in inputs}
    source = concatenate([(each.subject or "", each.source.rereadable()) for each in inputs])
    origins = tuple(origin for each in inputs for origin in each.origins)
    return Input(None, names.pop() if len(names) == 1 else None, source, origins)


def open_one(path: str, options: ReadOptions, role: str) -> tuple[Input, list[Message]]:
    """A file that an option names, such as a mask, and what there is to say about it."""
    events = list(each_array([path], options))
    for event in events:
        if isinstance(event, Problem) and is_fatal(event):
            raise type(event.failure)(f"{role} {event.subject}: {event.failure}")
    inputs = [event for event in events if isinstance(event, Input)]
    if len(inputs) > 1:
        raise BadInput(f"{role} {path}: the archive must hold one array, not {len(inputs)}")
    messages = [event for event in events if not isinstance(event, Input)]
    return inputs[0]._replace(source=inputs[0].source.with_random_access()), messages
