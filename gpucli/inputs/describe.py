"""The commands that compute nothing: info and devices."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar

from gpucli.gpu import adapters
from gpucli.gpu.adapters import Adapter
from gpucli.ground.errors import Failure
from gpucli.inputs.accounting import Origin, after_reading_all, file_problem, messages_on_skipped
from gpucli.inputs.arrays import files_to_open
from gpucli.inputs.opened import Input, OpenedFile
from gpucli.io.contents import ReadOptions
from gpucli.io.slicing import View
from gpucli.io.unread import Unread
from gpucli.io.views import sliced
from gpucli.types.results import Answer, Description, Event, Facts, Note, Result, Role, subject


@dataclass(slots=True)
class InfoAnswer(Answer):
    reports_nulls: ClassVar[bool] = False
    format: Annotated[str, Role.SHARED]
    shape: list[int]
    order: Annotated[str, Role.EXCEPTION] = "C"
    members: Annotated[int | None, Role.DETAIL] = None  # Of the archive that holds the array.
    bytes: Annotated[int | None, Role.DETAIL] = None  # Of its items or their blocks, decompressed.
    metadata: Annotated[dict[str, str] | None, Role.METADATA] = None
    # Items of the whole array, where its format can leave some out.
    unwritten: Annotated[int | None, Role.EXCEPTION] = 0
    dims: list[str | None] | None = None
    units: str | None = None
    csv_tail = ("bytes", "metadata", "unwritten", "dims", "units")


@dataclass(slots=True)
class AdapterFacts(Facts):
    index: int
    name: Annotated[str, Role.TITLE]
    backend: str
    type: str
    features: list[str]
    limits: dict[str, int]

    @staticmethod
    def of(adapter: Adapter) -> "AdapterFacts":
        features = sorted(adapter.features)
        return AdapterFacts(adapter.number, adapter.name, adapter.backend, adapter.type, features, adapter.limits)


def info(paths: Sequence[str], options: ReadOptions) -> Generator[Event, None, None]:
    for path, its_options in files_to_open(paths, options):
        try:
            yield from _describe_file(path, its_options)
        except Failure as failure:
            yield file_problem(failure, path)


def _describe_file(typed: str, options: ReadOptions) -> Iterator[Event]:
    file = OpenedFile(typed, options)
    path, contents = file.path, file.contents
    yield from file.remarks()
    if not contents.members:
        yield Note("the archive is empty", path)
    metadata = contents.metadata() or None
    for name, describe in file.members.items():
        try:
            stored = describe()
            if isinstance(stored, Unread):
                if options.is_check and stored.holds_numbers:
                    yield from messages_on_skipped(path, {str(name): stored}, options)
                else:
                    yield Note(f"skipped ({stored.what})", subject(path, name))
                continue
            source = stored.source.with_columns(options.columns) if options.columns else stored.source
            source = sliced(source, options.slicing)
            named = [each.name for each in stored.dimensions()] if stored.dimensions else []
            dims = [named[axis] for axis in (source.view or View.whole(source.shape)).axes] if named else None
            units = stored.units() if stored.units else None
            unwritten = stored.unwritten() if stored.unwritten else None
        except Failure as failure:
            yield file_problem(failure, path, name)
            continue
        order, members = "F" if stored.fortran else "C", None if name is None else len(contents.members)
        shape, size = list(source.shape), source.bytes_in_file
        answer = InfoAnswer(
            source.length, contents.format, shape, order, members, size, metadata, unwritten, dims, units
        )
        identity = Input(path, name, source).identity("info", answer.count, None)
        yield Result(
            identity, answer, nbytes=size, listed_fields=source.layout.fields if source.layout.is_record else ()
        )
        if not source.layout.stored.hasobject:  # A pickle's length is not in the header.
            yield from after_reading_all([Origin.of(path, name, stored, contents)], options)[0]


def devices(found: Sequence[Adapter]) -> Iterator[Event]:
    if not found:
        yield Note(f"no GPU adapter found, so commands run on NumPy; {adapters.NO_GPU_HINT}")
    for adapter in found:
        yield Description("devices", AdapterFacts.of(adapter))
