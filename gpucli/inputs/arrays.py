"""Turns the inputs of a command line into the arrays to work on."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from gpucli.ground.errors import BadInput, Failure
from gpucli.ground.text import listing
from gpucli.inputs.accounting import MOST_UNWRITTEN, MOSTLY_UNWRITTEN, Message, file_problem, is_fatal
from gpucli.inputs.opened import Input, OpenedFile, only_array
from gpucli.io.contents import Contents, ReadOptions
from gpucli.io.formats.registry import has_header
from gpucli.io.opening import STANDARD_INPUT, may_block, open_file, split_member
from gpucli.io.signatures import gguf_part
from gpucli.io.source import concatenate
from gpucli.io.views import sliced
from gpucli.types.layout import Layout

T = TypeVar("T")


def each_array(paths: Sequence[str], options: ReadOptions) -> Iterator[Input | Message]:
    """Opens each file only when its turn comes. It stays open for as long as any of its arrays is kept.

    A file may change at any time, so report no result before `after_reading_all` has passed the input's origins.
    """
    for path, its_options in files_to_open(paths, options):
        try:
            yield from OpenedFile(path, its_options).arrays()
        except Failure as failure:
            yield file_problem(failure, path)


def files_to_open(paths: Sequence[str], options: ReadOptions) -> Iterator[tuple[str, ReadOptions]]:
    """Any part of a split GGUF file stands for the whole, so a shell pattern that names them all gives it once."""
    later_options, models = options.after_the_first, set()
    for number, path in enumerate(paths):
        if not options.layout and (part := gguf_part(path)):
            if (part.stem, part.of) in models:
                continue
            models.add((part.stem, part.of))
        yield path, later_options if number else options


def options_for_all(paths: Sequence[str], options: ReadOptions, others: Sequence[str] = ()) -> ReadOptions:
    """The options that `each_array` needs for these paths. What some of them mean depends on all the files.

    `others` are read beside them, and may be of another format or type.
    """
    if others and (options.layout or options.offset or options.shape is not None):
        options = options._replace(spares_headers=not all(map(is_headed, [*paths, *others])))
    return _with_view_settled(paths, others, options) if options.view and len(paths) + len(others) > 1 else options


def _with_view_settled(paths: Sequence[str], others: Sequence[str], options: ReadOptions) -> ReadOptions:
    """Keeps `--view bf16`, given for one file, from making nonsense of the f16 or i16 items of another."""
    whole = options._replace(arrays=())  # --array chooses among the job's own inputs.
    asked = [*((path, options) for path in paths), *((path, whole) for path in others)]
    if any(_asked_of(path, its_options, Contents.needs_view) for path, its_options in asked):
        return options._replace(views_only_unreadable=True)
    if not others:
        return options
    if any(_is_pipe(path) for path, _ in asked):
        raise BadInput("with a pipe among the inputs, there is no telling which of them --view is for; save it first")
    types = [_asked_of(path, its_options, Contents.types_to_view) or frozenset() for path, its_options in asked]
    of_own = frozenset[str]().union(*types[: len(paths)])
    return options._replace(viewed_types=of_own or next(filter(None, types), frozenset()))


def first_layout(path: str, options: ReadOptions) -> Layout | None:
    """That of the file's first array, unless it cannot be told before the file's turn."""
    if _is_pipe(path):
        return None
    return next((each.source.layout for each in each_array([path], options) if isinstance(each, Input)), None)


def _is_pipe(typed: str) -> bool:
    """Then it cannot be opened twice, and so nothing can be asked of it before its turn."""
    return may_block(split_member(typed)[0])


def is_headed(typed: str) -> bool:
    path, _ = split_member(typed)
    try:
        return not may_block(path) and has_header(open_file(path, reads_ahead=False))
    except Failure:  # It is reported in its turn.
        return False


def _asked_of(typed: str, options: ReadOptions, question: Callable[[Contents, ReadOptions], T]) -> T | None:
    """None if the file cannot be asked before its turn."""
    if _is_pipe(typed):
        return None
    try:
        file = OpenedFile(typed, options.after_the_first, is_lenient=True)
        return question(file.contents, file.options)
    except Failure:  # It is reported in its turn.
        return None


def all_arrays(
    entries: Iterable[Input | Message], has_many_files: bool, most: int | None = None
) -> tuple[list[Input], list[Message]]:
    """Lists the arrays before any work, for jobs that need them all. There are none if any input is bad.

    `most` is how many the job's -o can hold.
    """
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
        if has_many_files:
            for file in entry.source.storage.files():
                file.park()
    if any(map(is_fatal, messages)):
        return [], messages
    return found, messages


def joined(inputs: Sequence[Input], keeps_rows: bool) -> Input:
    """As one flat array, or if it `keeps_rows` as np.concatenate joins them."""
    names, whole_type = {each.array for each in inputs}, None
    table_files = [each.file for each in inputs if each.file and each.source.storage.is_table]
    if tables := [path for path in table_files if path != STANDARD_INPUT]:
        from gpucli.io.versioned_tables import check_none_is_versioned

        check_none_is_versioned(tables)
    if len(inputs) == 1 and any(each.storage.is_table for each in inputs[0].source.all_columns):
        source = inputs[0].source  # Of several, none has a table beside it yet.
    elif any(each.source.storage.is_table for each in inputs):
        from gpucli.io.formats.joined_tables import concatenated

        source = concatenated([(each.subject or "", each.source) for each in inputs])
    else:
        source = concatenate([(each.subject or "", each.source.rereadable()) for each in inputs])
        whole_type = inputs[0].type_name if len({each.type_name for each in inputs}) == 1 else None
    if keeps_rows:
        shapes = [each.source.shape or (1,) for each in inputs]
        if len({shape[1:] for shape in shapes}) > 1:
            found = listing(list(map(str, dict.fromkeys(shapes))))
            raise BadInput(f"with --axis, --rows or --slice, --concat needs rows of one shape, not {found}")
        shape = sum(shape[0] for shape in shapes), *shapes[0][1:]
        further = tuple((name, each._replace(shape=shape)) for name, each in source.further)
        source = source._replace(shape=shape, further=further)
    origins = tuple(origin for each in inputs for origin in each.origins)
    whole = Input(None, names.pop() if len(names) == 1 else None, source, origins, whole_type)
    if not keeps_rows or not inputs[0].dimensions:
        return whole
    from gpucli.inputs.dimensions import joined_dimensions

    dimensions = joined_dimensions(inputs)
    return whole._replace(dimensions=lambda: dimensions)


def open_one(path: str, options: ReadOptions, role: str) -> tuple[Input, list[Message]]:
    """A file that an option names, such as a mask."""
    try:
        input, messages = only_array(OpenedFile(path, options))
        source = input.source.decoded()
        if source.storage.is_table:
            from gpucli.inputs.table_columns import without_nulls

            source = without_nulls(source, f"{role} {path}")
        source = sliced(source, options.slicing)
        if input.origins[0].is_mostly_unwritten and source.nbytes > MOST_UNWRITTEN:
            raise BadInput(MOSTLY_UNWRITTEN)
    except Failure as failure:
        raise failure.prefixed(f"{role} {path}") from None
    return input._replace(source=source.with_random_access()), messages
