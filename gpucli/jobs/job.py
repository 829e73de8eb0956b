"""A validated command line, and how it finds and prepares its inputs wherever it runs."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from gpucli.gpu.tuning import MIB, Overrides
from gpucli.ground.errors import BadInput, Failure
from gpucli.ground.text import listing
from gpucli.inputs.accounting import MOST_UNWRITTEN, MOSTLY_UNWRITTEN, Message, Origin
from gpucli.inputs.arrays import all_arrays, each_array, joined, options_for_all
from gpucli.inputs.fields import each_field
from gpucli.inputs.opened import Input
from gpucli.inputs.pairing import Unpaired, side_by_side
from gpucli.inputs.replacing import guard_inputs
from gpucli.inputs.with_files import WithFile, WithOption, with_files_attached
from gpucli.io.contents import ReadOptions, repeats_among
from gpucli.io.opening import may_block, split_member, total_size
from gpucli.io.source import Source
from gpucli.io.views import sliced
from gpucli.io.write.forms import OutputFile
from gpucli.io.write.output import Output, ShownOutput
from gpucli.jobs.naming import with_names_settled
from gpucli.plan.operation import Operation, Planner, Program
from gpucli.runtime.devices import Needs
from gpucli.types.layout import Layout
from gpucli.types.results import (
    Answer,
    Identity,
    Note,
    Problem,
    Result,
    Showing,
    Timing,
)

if TYPE_CHECKING:
    from gpucli.checks.expect import Expectations

_TOO_LARGE_FOR_SOFTWARE = 64 * MIB

# An array to work on, or what is already known to report in its place.
Entry = Input | Message | Result


class Job(NamedTuple):
    command: str
    operation: Operation
    paths: tuple[str, ...]
    reading: ReadOptions = ReadOptions()
    limit: int | None = None  # --count
    concat: bool = False
    output: OutputFile | None = None
    showing: Showing = Showing()
    matrix: bool = False
    device: str = "auto"
    overrides: Overrides = Overrides()
    variants: tuple[tuple[str, Overrides], ...] = ()  # Of a --sweep: the `params` of each, and its overrides.
    verify: bool = False
    judges_data: bool = False  # As --expect and compare do. Other checks are only of the work, or of its speed.
    timing: Timing | None = None
    expected_names: tuple[str, ...] = ()  # Those in --expect that depend on the input, such as `record.key`.
    line_expectations: "Expectations | None" = None  # --expect, if it must see each result's lines or groups.
    is_served: bool = False
    # A file that is read beside each input, as a --mask is, and what there was to say about it.
    option_file_origins: tuple[Origin, ...] = ()
    first_messages: tuple[Message, ...] = ()
    named_mask: Input | None = None  # A --mask whose dimensions may have names. It cannot be pickled.
    with_options: tuple[WithOption, ...] = ()  # --with
    other: str | None = None  # The second side of a job that holds its one path against another.
    size_on_disk: int | None = None  # Of its files, if it reads them whole and has a device to choose.

    @property
    def other_paths(self) -> list[str]:
        """Those that are read beside its own."""
        return [*([] if self.other is None else [self.other]), *(each.path for each in self.with_options)]

    @property
    def looks_at_arrays(self) -> bool:
        """Whether a check needs each array result whole. The inputs then go one at a time."""
        return self.verify or self.line_expectations is not None

    def open_output(self, named: bool = False) -> Output:
        if not self.output:
            return ShownOutput(self.showing, self.matrix)
        from gpucli.io.write.writers import open_output

        return open_output(self.output, self.matrix, self.reading.is_check, named)

    def inputs(self, output: Output) -> Iterator[Entry]:
        return itertools.chain.from_iterable(self.input_groups(output))

    def input_groups(self, output: Output) -> Iterator[Iterable[Entry]]:
        """Files open as their turn comes. One that may block, as a pipe does, begins a group: report all before it."""
        yield self.first_messages
        options = options_for_all(self.paths, self.reading, self.other_paths)
        with_files = [
            WithFile(each, options, self.operation.selection.names, is_used_once=len(self.paths) == 1)
            for each in self.with_options
        ]
        yield [message for with_file in with_files for message in with_file.messages]
        if self.other is not None:
            yield self._paired_inputs(self.other, options, with_files)
        elif self.output or self.concat:
            yield self._listed_inputs(output, options, with_files)
        else:
            blocking = [at for at, path in enumerate(self.paths) if at and may_block(split_member(path)[0])]
            for start, stop in itertools.pairwise([0, *blocking, len(self.paths)]):
                entries = each_array(self.paths[start:stop], options.after_the_first if start else options)
                yield self._settled(with_files_attached(entries, with_files), options)

    def _paired_inputs(self, other: str, options: ReadOptions, with_files: list[WithFile]) -> Iterator[Entry]:
        (path,) = self.paths
        for entry in side_by_side(path, other, options, self.cut):
            if isinstance(entry, Unpaired):
                identity = Identity(self.command, entry.file, entry.array, entry.dtype, 0, None)
                yield Result(identity, self.operation.unpaired(entry.status), fault=entry.reason)
            else:
                yield from self._settled(with_files_attached([entry], with_files), options)

    def _listed_inputs(self, output: Output, options: ReadOptions, with_files: list[WithFile]) -> Iterator[Entry]:
        """For a job that needs to know all of its arrays before any work."""
        takes_many = self.concat or (self.output and self.output.is_archive)
        inputs, messages = all_arrays(each_array(self.paths, options), len(self.paths) > 1, None if takes_many else 1)
        yield from messages
        # One array pairs with the whole of what --concat joins. An archive's members pair with its parts.
        joins = self.concat and len(inputs) > 1
        for_whole = [each for each in with_files if joins and not (each.pairs_by_name and inputs[0].array)]
        for_parts = [each for each in with_files if each not in for_whole]
        inputs, messages = all_arrays(with_files_attached(inputs, for_parts), False)
        yield from messages
        if self.concat and inputs:
            if inputs[0].dimensions:  # Each part has its own coordinates.
                from gpucli.inputs.dimensions import with_coordinates

                unknown = self.operation.selection.names - {each.name for each in self.with_options}
                inputs = [with_coordinates(each, unknown) for each in inputs]
            whole = joined(inputs, keeps_rows=bool(options.slicing or self.operation.axes))
            for with_file in for_whole:
                whole = with_file.attached(whole, is_joined=True)
            inputs = [whole]
        count, entries = len(inputs), self._settled(inputs, options)
        inputs, messages = all_arrays(entries, False)
        yield from messages
        if len(inputs) > count and self.output and not self.output.is_archive:
            raise BadInput("-o needs exactly one result; pick one with --field, or write them all to a .npz")
        names = [each.name for each in inputs]
        if repeated := repeats_among(names):
            raise BadInput(f"-o would hold several results named {listing(repeated)}; rename the files, or use --array")
        output.check_names(names)
        if self.output:
            origins = [*self.option_file_origins, *(origin for each in inputs for origin in each.origins)]
            presented = (each.presentation for each in inputs if each.presentation and self.output.is_table)
            tables = [file for each in presented for file in each.files_kept_whole]
            guard_inputs(self.output.path, output, origins, set(names), options.renames, tables)
        for metadata in {each.file: each.metadata for each in inputs}.values():
            output.keep_metadata(metadata)
        yield from inputs

    def _settled(self, entries: Iterable[Input | Message], options: ReadOptions) -> Iterator[Input | Message]:
        """The inputs as the operation will read them, or the reason why it will not."""
        is_chosen = (
            bool(options.arrays) or self.concat or any(split_member(path)[1] for path in self.paths if "[" in path)
        )
        entries = with_names_settled(entries, self.operation, options, is_chosen, self.expected_names, self.named_mask)
        if any(name.partition("[")[0] == "index" for name in self.operation.selection.names):
            entries = map(self._with_positions, entries)
        for entry in each_field(entries, self.operation, options):
            if not isinstance(entry, Input):
                yield entry
            elif entry.is_incidental_date and self._passes_over_dates(entry.source):
                yield Note("skipped, because this needs numbers, and these are dates", entry.subject)
            elif any(origin.is_mostly_unwritten for origin in entry.origins) and self._reads_too_much(entry.source):
                yield Problem(entry.subject, BadInput(MOSTLY_UNWRITTEN))
            elif entry.is_incidental and self._converts_no_float(entry.source):
                yield Note("kept as it is, because with --dtype, --map is for the floats", entry.subject)
                yield entry._replace(skips_map=True)
            else:
                yield entry

    def _with_positions(self, entry: Input | Message) -> Input | Message:
        if not isinstance(entry, Input):
            return entry
        from gpucli.inputs.positions import with_positions

        names, may_move = self.operation.selection.names, len(self.operation.axes) > 1
        try:
            return entry._replace(source=with_positions(entry.source, names, self.reading.slicing, may_move))
        except Failure as failure:
            return Problem(entry.subject, failure.without_frames())

    def _converts_no_float(self, source: Source) -> bool:
        """Whether a --map that prepares an archive's floats for --dtype, as `clip` does, would meet other items."""
        selection = self.operation.selection
        if not self.operation.converts_floats or not selection.map:
            return False
        try:
            items = selection._replace(map=None).payload(source.schema).item_layout
        except BadInput:  # It fails in the same way when it runs, where that concerns this input alone.
            return False
        return not any(field.is_float for field in items.leaves())

    def _passes_over_dates(self, source: Source) -> bool:
        """Whether only their being dates stands in the way. Never where they would be missed, by `compare` or in -o."""
        if self.other is not None or (self.output and self.operation.writes_items):
            return False
        return not self._can_take(source) and self._can_take(source._replace(layout=Layout.of(source.layout.stored)))

    def _can_take(self, source: Source) -> bool:
        try:
            self._needs_f64(source)  # It works out every type.
        except BadInput:
            return False
        return True

    def _reads_too_much(self, source: Source) -> bool:
        chosen = self.cut(source).all_columns
        return self.operation.reads_every_item and any(each.nbytes > MOST_UNWRITTEN for each in chosen)

    def for_input(self, input: Input) -> "Job":
        """With that one's numbers for any names in --axis, or without the --map that it skips."""
        if not input.has_own_options:
            return self
        changes: dict[str, Any] = {"axes": input.axes or self.operation.axes}
        if input.skips_map:
            selection = changes["selection"] = self.operation.selection._replace(map=None)
            if not selection.has_aggregates:  # Its scope was only for the map's.
                changes = {"selection": selection._replace(by=()), "axes": (), "offsets": None}
        return self._replace(operation=dataclasses.replace(self.operation, **changes))  # type: ignore[type-var]

    def program(self, planner: Planner, source: Source, output: Output) -> Program[Answer]:
        """For one input, once it has been `prepared`."""
        if not self.operation.selection.has_aggregates:
            return self.operation.answer(planner, source, output)
        from gpucli.nesting.program import answer

        return answer(self.operation, planner, source, output, keeps_all=self.verify)

    def prepared(self, source: Source) -> Source:
        if self.expected_names:
            known = self.operation.nested_names(source)
            if unknown := [
                name for name in self.expected_names if name not in known and not name.startswith("labels.")
            ]:
                others = listing([name for name in known if "." in name], most=12)
                raise BadInput(f"--expect: unknown name {unknown[0]!r}; the nested fields are {others or 'none'}")
        source = self.cut(source)
        if source.in_any_order is not source and "index" in self.operation.selection.names:
            source = source._replace(transposed=None, shuffled=None)  # Its order matters after all.
        if self.operation.has_lines:
            return source.with_random_access()
        repeats = self.verify or self.operation.reads_twice or (self.timing and self.timing.repeat)
        if self.operation.selection.has_aggregates and not repeats:
            from gpucli.nesting.folds import plan_of

            repeats = plan_of(self.operation, source.schema).reads_twice
        return source.rereadable() if repeats else source

    def cut(self, source: Source) -> Source:
        """What --slice and --count leave."""
        source = sliced(source, self.reading.slicing)
        if self.limit is not None:
            return source.first(self.limit)
        return source._replace(shape=(source.length,)) if self.concat and not self.operation.axes else source

    def takes_whole_archive(self, input: Input) -> bool:
        return input.array is not None and input.file in self.paths

    def needs(self, source: Source, output: Output) -> Needs:
        """Of a source that has been `cut`."""
        operation = self.operation
        # Each of these would be pointless on NumPy.
        is_about_kernels = self.verify or self.timing is not None or self.overrides != Overrides()
        return Needs(
            self._needs_f64(source),
            not operation.has_twin,
            operation.only_copies(source, output),
            outgrows_software=not is_about_kernels and self._size_of_input(source) >= _TOO_LARGE_FOR_SOFTWARE,
        )

    def _needs_f64(self, source: Source) -> bool:
        needs_f64 = self.operation.needs_f64(source)
        if not self.operation.selection.has_aggregates:
            return needs_f64
        from gpucli.nesting.folds import plan_of

        return plan_of(self.operation, source.schema).needs_f64 or needs_f64

    def _size_of_input(self, source: Source) -> int:
        """That of the whole job where it is known, so that all of its arrays go to one device."""
        size = sum(each.nbytes for each in source.all_columns)
        if self.size_on_disk is None:
            return size
        # A model's shards are known only once it is open.
        return max(size, self.size_on_disk, *(file.size for file in source.storage.files()))

    def with_size_on_disk(self) -> "Job":
        """So that many small arrays count as the large input that they are together."""
        paths = [*self.paths, *self.other_paths]
        if self.device != "auto" or self.limit is not None or self.reading.slicing or self.reading.arrays:
            return self
        if any(split_member(path)[0] != path for path in paths):
            return self
        return self._replace(size_on_disk=total_size(paths) or 0)
