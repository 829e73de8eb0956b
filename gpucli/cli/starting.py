"""Turns an operation and the shared options into one validated job, and starts it."""

import keyword
import os
import re
import unicodedata
from collections.abc import Generator, Sequence
from typing import NamedTuple

from gpucli.cli.checked_report import CheckedReport, device_choice, is_check, read_options
from gpucli.cli.options import (
    AggregateScope,
    ItemOptions,
    RankOptions,
    ScopeOptions,
    Shared,
    Writing,
    parse_axes,
    parse_size,
)
from gpucli.cli.variants import CHUNK_SIZE, WORKGROUP_SIZE, Variant
from gpucli.expr import syntax
from gpucli.expr.selection import Selection, key_file
from gpucli.gpu.tuning import MIB, Overrides
from gpucli.ground.errors import BadInput
from gpucli.inputs.accounting import Message
from gpucli.inputs.arrays import is_headed, open_one
from gpucli.inputs.opened import Input
from gpucli.inputs.pairing import OTHER
from gpucli.inputs.with_files import WithOption
from gpucli.io.contents import ReadOptions
from gpucli.io.opening import STANDARD_INPUT, split_member
from gpucli.io.source import Source
from gpucli.io.write.forms import output_file
from gpucli.jobs.job import Job
from gpucli.jobs.local import run_locally
from gpucli.plan.operation import Operation
from gpucli.plan.segments import Offsets
from gpucli.runtime.progress import Progress
from gpucli.types.layout import parse_layout
from gpucli.types.results import Event, Note

_PLAINLY = ReadOptions()


class OptionFile(NamedTuple):
    """A file that goes with every input: a --mask, an --at or the --offsets."""

    input: Input | None = None
    messages: Sequence[Message] = ()  # What there was to say about it.
    is_mask: bool = False

    @property
    def source(self) -> Source:
        assert self.input
        return self.input.source


def selection(item_options: ItemOptions, drops_nan: bool = False, select: Sequence[str] | None = None) -> Selection:
    """For a command that `drops_nan`, --skip-nan leaves out items, and not only from the aggregates."""
    where = tuple(syntax.parse(text, "--where") for text in item_options.where or ())
    mapped = None if item_options.map is None else syntax.parse(item_options.map, "--map")
    skip_nan = item_options.skip_nan
    patterns = tuple(part.strip() for text in select or () for part in text.split(","))
    if not all(patterns):
        raise BadInput("--select takes the names of columns, or patterns, as in a,b or 'price_*'")
    return Selection(
        item_options.field, where, mapped, skip_nan and drops_nan, aggregates_skip_nan=skip_nan, select=patterns
    )


class Scoped(NamedTuple):
    """The first arguments of an operation that takes a scope, and the file of any offsets."""

    selection: Selection
    axes: tuple[int, ...]
    offsets: Offsets | None
    option_file: OptionFile


def scoped(
    shared: Shared,
    item_options: ItemOptions,
    scope: ScopeOptions | AggregateScope,
    drops_nan: bool = False,
    select: Sequence[str] | None = None,
) -> Scoped:
    given = [
        name for name, value in (("--by", scope.by), ("--axis", scope.axes), ("--offsets", scope.offsets)) if value
    ]
    if len(given) > 1:
        raise BadInput(f"{given[0]} cannot be combined with {given[1]}; give one of them")
    chosen = selection(item_options, drops_nan, select)
    if given and isinstance(scope, AggregateScope) and not chosen.has_aggregates:
        raise BadInput(f"{given[0]} would go unused: here it is the scope of aggregates, as in 'x > mean(x)'")
    if scope.by:
        from gpucli.cli.keys import parse_keys

        with_options = dict(_with_options(item_options.with_options or (), ["x"]))
        chosen = chosen._replace(by=parse_keys(scope.by, shared.files[0], with_options, read_options(shared.reading)))
    if scope.offsets is None:
        return Scoped(chosen, parse_axes(scope.axes), None, OptionFile())
    option_file = open_option_file(scope.offsets, shared, "--offsets")
    return Scoped(chosen, (), Offsets.checked(option_file.source), option_file)


def _with_options(texts: Sequence[str], taken: Sequence[str]) -> tuple[WithOption, ...]:
    paths: dict[str, str] = {}
    for text in texts:
        name, _, path = text.partition("=")
        name = unicodedata.normalize("NFKC", name.strip())  # As the parser of expressions does.
        if not path or not name.isidentifier() or keyword.iskeyword(name):
            raise BadInput(
                f"--with takes NAME=FILE, with a name of letters and digits, as in b=b.npy; not {text[:60]!r}"
            )
        if name in paths or name in taken:
            raise BadInput(f"--with: the name {name!r} is already in use; choose another")
        paths[name] = path
    return tuple(WithOption(*pair) for pair in paths.items())


def open_mask(path: str, shared: Shared) -> tuple[OptionFile, bool]:
    """Also tells whether it is raw, in which case it is read as bytes."""
    suffix = os.path.splitext(path)[1].lower()
    is_raw = suffix == ".raw" or (suffix == ".bin" and not is_headed(path))
    options = ReadOptions(parse_layout("u8"), offset=0) if is_raw else ReadOptions()
    return open_option_file(path, shared, "--mask", options)._replace(is_mask=True), is_raw


def open_option_file(path: str, shared: Shared, option: str, options: ReadOptions = _PLAINLY) -> OptionFile:
    """Of the reading options, only --stored is for it."""
    checks = is_check(shared.context.obj, shared.reporting, shared.streaming.verify)
    return OptionFile(*open_one(path, options._replace(is_check=checks, as_stored=shared.reading.stored), option))


def start(
    operation: Operation,
    shared: Shared,
    item_options: ItemOptions,
    writing: Writing,
    option_file: OptionFile = OptionFile(),  # noqa: B008
    other: str | None = None,
    ranking: RankOptions = RankOptions(),  # noqa: B008
) -> int:
    """`other` is B of `compare`."""
    command, verify = shared.context.command.name or "", shared.streaming.verify
    key_paths = dict.fromkeys(key.made_of for key in operation.selection.by if isinstance(key.made_of, str))
    report = CheckedReport(
        command,
        shared.context.obj,
        shared.reporting,
        operation.answer_type,
        verify,
        writing.show,
        operation.figure_names,
        operation.null_fields,
        operation.line_fields,
        other is not None,
        ranking,
    )
    streaming, device, cluster = shared.streaming, device_choice(shared.hardware.device), shared.streaming.cluster
    _check_combination(command, operation, shared, item_options, writing)
    if device == "all":
        device, cluster = "auto", "all" if cluster in (None, "local") else cluster
    overrides = Overrides(
        streaming.workgroup_size,
        shared.hardware.max_workgroups,
        parse_size(streaming.chunk_size, "--chunk-size"),
        parse_size(streaming.gpu_memory, "--gpu-memory", least=MIB),
        streaming.portable,
    )
    with_options = _with_options(item_options.with_options or (), ["x"] if other is None else ["x", OTHER])
    output = None if writing.output is None else output_file(writing.output, writing.to, command == "render")
    writes_archive, messages = bool(output and output.is_archive), list(option_file.messages)
    reading = report.read_options(shared.reading)._replace(
        gathers=item_options.concat or writes_archive,
        writes_table=bool(output and output.is_table),
        keeps_metadata=writes_archive and operation.keeps_metadata,
        converts_floats=writes_archive and operation.converts_floats,
    )
    if reading.transposed and len(shared.files) > 1:
        messages.append(Note(f"--transpose is only for the first input, {shared.files[0]}"))
    job = Job(
        command,
        operation,
        tuple(shared.files),
        reading,
        limit=item_options.limit,
        concat=item_options.concat,
        output=output,
        showing=report.showing,
        matrix=writing.matrix,
        device=device,
        overrides=overrides,
        variants=tuple((each.params, _swept(overrides, each)) for each in report.variants if each.params),
        verify=streaming.verify,
        judges_data=report.judges_data,
        timing=report.timing,
        expected_names=report.expected_names,
        line_expectations=report.line_expectations,
        is_served=report.is_served,
        option_file_origins=option_file.input.origins if option_file.input else (),
        named_mask=option_file.input
        if option_file.is_mask and option_file.input and option_file.input.dimensions
        else None,
        first_messages=tuple(messages),
        with_options=(*with_options, *(WithOption(key_file(path), path) for path in key_paths)),
        other=other,
    ).with_size_on_disk()
    paths = [split_member(path)[0] for path in (*job.paths, *job.other_paths) if path.startswith(STANDARD_INPUT)]
    if [*paths, option_file.input.file if option_file.input else None].count(STANDARD_INPUT) > 1:
        raise BadInput("standard input (-) can be read only once")

    def events(progress: Progress | None) -> Generator[Event, None, None]:
        if cluster is None:
            yield from run_locally(job, progress, report.meets_expectations)
        else:
            from gpucli.cluster.running import run_on_cluster

            yield from run_on_cluster(job, cluster, progress, report.meets_expectations)

    return report.report([job.output.path] if job.output else [], events)


def _swept(overrides: Overrides, variant: Variant) -> Overrides:
    for name, text in variant.values.items():
        if name not in (WORKGROUP_SIZE, CHUNK_SIZE):
            raise BadInput(
                f"--sweep takes {WORKGROUP_SIZE} or {CHUNK_SIZE} here, not {name[:40]!r}; only run has overrides"
            )
        field = name.replace("-", "_")
        if getattr(overrides, field) is not None:
            raise BadInput(f"give --{name} or --sweep {name}, not both")
        if name == CHUNK_SIZE:
            overrides = overrides._replace(chunk_size=parse_size(text, f"--sweep {name}"))
        elif re.fullmatch("[1-9][0-9]{0,8}", text):
            overrides = overrides._replace(workgroup_size=int(text))
        else:
            raise BadInput(f"--sweep {name} takes whole numbers from 1, not {text[:40]!r}")
    return overrides


def _check_combination(
    command: str, operation: Operation, shared: Shared, item_options: ItemOptions, writing: Writing
) -> None:
    if operation.axes and item_options.where and not operation.filters_lines:
        raise BadInput(f"{command} cannot combine --axis with --where, which would leave lines of different lengths")
    chosen = operation.selection
    if chosen.select and not operation.moves_whole_rows:
        advice = "; for rows in the order of --map, write --indices and 'take' those" if command == "sort" else ""
        raise BadInput(f"--select is for whole rows, which {command} does not give with these options{advice}")
    if chosen.aggregates_skip_nan and not chosen.skip_nan and not chosen.has_aggregates:
        raise BadInput(f"--skip-nan is for aggregates in {command}; to leave out items, add --where 'not isnan(x)'")
    if operation.axes and item_options.limit is not None:
        raise BadInput("--axis cannot be combined with --count, which flattens the array; --rows keeps its axes")
    if writing.output is not None and not operation.gives_array:
        raise BadInput(
            f"{command} gives an array for -o only with --axis, --by or --offsets; redirect --format json to keep it"
        )
    if writing.to is not None and writing.output is None:
        raise BadInput(f"--to names the form of -o; add -o FILE, or '-o -' for {writing.to} on standard output")
    if shared.streaming.verify and not operation.has_twin:
        raise BadInput("--verify cannot check --op-file, because NumPy cannot run WGSL")
