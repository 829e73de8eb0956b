"""Turns the inputs of a command line into the arrays to work on."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from gpucli.engine.accounting import Message, is_fatal
from gpucli.engine.inputs import Input, OpenedFile, only_array
from gpucli.files.contents import Contents, ReadOptions
from gpucli.files.opening import may_block, open_file, split_member
from gpucli.files.signatures import own_header
from gpucli.files.source import concatenate
from gpucli.ground.errors import BadInput, Failure
from gpucli.ground.text import listing
from gpucli.values.results import Problem


def each_array(paths: Sequence[str], options: ReadOptions) -> Iterator[Input | Message]:
    """Opens each file only when its turn comes. It stays open for as long as any of its arrays is kept.

    A file may change at any time, so report no result before `after_reading_all` has passed the input's origins.
    """
    for path in paths:
        try:
            yield from OpenedFile(path, options).arrays()
        except Failure as failure:
            yield Problem(path, failure.without_frames(), path)


def options_for_all(paths: Sequence[str], options: ReadOptions, others: Sequence[str] = ()) -> ReadOptions:
    """The options that `each_array` needs for these paths. What some of them mean depends on all the files.

    `others` are read beside them, and may be of another format or type.
    """
    if others and (options.layout or options.offset or options.shape is not None):
        options = options._replace(spares_headers=not all(map(_has_header, [*paths, *others])))
    if options.view and len(paths) + len(others) > 1:
        if any(_holds_of(path, options, Contents.needs_view) for path in [*paths, *others]):
            return options._replace(views_only_unreadable=True)
        if others and any(_holds_of(path, options, Contents.fits_view) for path in [*paths, *others]):
            return options._replace(view_is_optional=True)
    return options


def _has_header(typed: str) -> bool:
    path, _ = split_member(typed)
    try:
        return not may_block(path) and bool(own_header(open_file(path, reads_ahead=False).storage))
    except Failure:  # It is reported in its turn.
        return False


def _holds_of(typed: str, options: ReadOptions, test: Callable[[Contents, ReadOptions], bool]) -> bool:
    if may_block(split_member(typed)[0]):  # A pipe cannot be opened twice.
        return False
    try:
        file = OpenedFile(typed, options, is_lenient=True)
        return test(file.contents, file.options)
    except Failure:  # It is reported in its turn.
        return False


def all_arrays(
    entries: Iterable[Input | Message], has_many_files: bool, most: int | None = None
) -> tuple[list[Input], list[Message]]:
    """Lists the arrays before any work, for jobs that need them all. There are none if any input is bad."""
    found: list[Input] = []
    messages: list[Message] = []
    for entry in entries:
        if not isinstance(entry, Input):
            messages.append(entry)
            continue
        found.append(entry)
        if most is not None and len(found) > most:
            raise BadInput(
                "-o needs exactly one result; pick one with --array, join them with --concat, "
                "or write them all to a .npz or .safetensors"
            )
        for file in entry.source.storage.files() if has_many_files else ():
            file.park()
    return [] if any(map(is_fatal, messages)) else found, messages


def joined(inputs: Sequence[Input], keeps_rows: bool) -> Input:
    """As one flat array, or if it `keeps_rows` as np.concatenate joins them."""
    names = {each.array for each in inputs}
    source = concatenate([(each.subject or "", each.source.rereadable()) for each in inputs])
    if keeps_rows:
        shapes = [each.source.shape or (1,) for each in inputs]
        if len({shape[1:] for shape in shapes}) > 1:
            raise BadInput(
                f"--rows with --concat needs rows of one shape, not {listing(list(map(str, dict.fromkeys(shapes))))}"
            )
        source = source._replace(shape=(sum(shape[0] for shape in shapes), *shapes[0][1:]))
    origins = tuple(origin for each in inputs for origin in each.origins)
    return Input(None, names.pop() if len(names) == 1 else None, source, origins)


def open_one(path: str, options: ReadOptions, role: str) -> tuple[Input, list[Message]]:
    """A file that an option names, such as a mask."""
    try:
        input, messages = only_array(OpenedFile(path, options))
        source = input.source if options.rows is None else input.source.rows(options.rows)
    except Failure as failure:
        raise type(failure)(f"{role} {path}: {failure}") from None
    return input._replace(source=source.with_random_access()), messages
