"""Turns an operation and the shared options into one validated job, and starts it."""

import functools
import keyword
import os
import re
import unicodedata
from collections.abc import Generator, Sequence

from gpucli.cli.launch import Launch, device_choice, is_check, read_options
from gpucli.cli.options import Grouping, ItemOptions, Shared, Writing, parse_size
from gpucli.cli.variants import CHUNK_SIZE, WORKGROUP_SIZE, Variant
from gpucli.expr import syntax
from gpucli.expr.schema import KEY_FILE
from gpucli.expr.selection import Selection
from gpucli.gpu.tuning import MIB, Overrides
from gpucli.ground.errors import BadInput
from gpucli.inputs.accounting import Message
from gpucli.inputs.arrays import first_layout, is_headed, open_one
from gpucli.inputs.opened import Input
from gpucli.inputs.pairing import OTHER
from gpucli.inputs.with_files import Beside
from gpucli.io.contents import ReadOptions
from gpucli.io.opening import STANDARD_INPUT, split_member
from gpucli.io.write.forms import output_file
from gpucli.jobs.job import Job
from gpucli.jobs.local import run_locally
from gpucli.plan.operation import Operation
from gpucli.runtime.progress import Progress
from gpucli.types.layout import parse_layout
from gpucli.types.results import Event

_PLAINLY = ReadOptions()
_LIKE_A_PATH = re.compile(r"\.(npy|npz|safetensors|kv|bin|raw)(\[.*\])?$", re.IGNORECASE)


def selection(item_options: ItemOptions, skip_nan: bool = False) -> Selection:
    where = tuple(syntax.parse(text, "--where") for text in item_options.where or ())
    mapped = None if item_options.map is None else syntax.parse(item_options.map, "--map")
    return Selection(item_options.field, where, mapped, skip_nan)


def grouped_selection(
    shared: Shared, item_options: ItemOptions, grouping: Grouping, skip_nan: bool = False
) -> Selection:
    chosen, text = selection(item_options, skip_nan), grouping.by
    if text is None:
        return chosen
    if grouping.axis is not None:
        raise BadInput("--by cannot be combined with --axis; give one of them")
    return chosen._replace(by=_key(text, shared, item_options))


def _key(text: str, shared: Shared, item_options: ItemOptions) -> syntax.Expression | str:
    """An expression if its names are known, and otherwise a file. Where there is no such file, errors are of either."""
    path, _ = split_member(text)
    may_be_file = path == STANDARD_INPUT or os.path.exists(path) or bool(_LIKE_A_PATH.search(text))
    beside = {each.name: each.path for each in _beside(item_options.beside or (), ["x"])}
    layout_of = functools.cache(functools.partial(first_layout, options=read_options(shared.reading)))

    def has_field(path: str, name: str) -> bool:
        layout = layout_of(path)
        return bool(layout and layout.find(name))

    def is_known(name: str) -> bool:
        owner, dot, member = name.partition(".")
        if owner in beside:
            return not dot or has_field(beside[owner], member)
        return name in ("x", "index") or has_field(shared.files[0], name)

    if not text.isidentifier() and has_field(shared.files[0], text):  # Such as 'user id', which cannot be parsed.
        return syntax.Name(text, syntax.Place("--by", text, 0, len(text)))
    try:
        expression = syntax.parse(text, "--by")
    except BadInput:
        if may_be_file:
            return text
        raise
    return text if may_be_file and not all(is_known(each.name) for each in syntax.names(expression)) else expression


def _beside(texts: Sequence[str], taken: Sequence[str]) -> tuple[Beside, ...]:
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
    return tuple(Beside(*pair) for pair in paths.items())


def open_mask(path: str, shared: Shared) -> tuple[Input, list[Message], bool]:
    """Also tells whether it is raw, in which case it is read as bytes."""
    suffix = os.path.splitext(path)[1].lower()
    is_raw = suffix == ".raw" or (suffix == ".bin" and not is_headed(path))
    options = ReadOptions(parse_layout("u8"), offset=0) if is_raw else ReadOptions()
    return *open_side(path, shared, "--mask", options), is_raw


def open_side(path: str, shared: Shared, option: str, options: ReadOptions = _PLAINLY) -> tuple[Input, list[Message]]:
    """A file that goes with every input, and that of the reading options only --stored is for."""
    checks = is_check(shared.context.obj, shared.reporting, shared.streaming.verify)
    return open_one(path, options._replace(is_check=checks, as_stored=shared.reading.stored), option)


def start(
    operation: Operation,
    shared: Shared,
    item_options: ItemOptions,
    writing: Writing,
    side: Input | None = None,
    messages: Sequence[Message] = (),
    other: str | None = None,
) -> int:
    """`messages` are what there was to say about the `side`: a --mask or an --at. `other` is B of `compare`."""
    command, verify, key = shared.context.command.name or "", shared.streaming.verify, operation.selection.by
    launch = Launch(
        command,
        shared.context.obj,
        shared.reporting,
        operation.answer_type,
        verify,
        writing.show,
        operation.null_fields,
        other is not None,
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
    beside = _beside(item_options.beside or (), ["x"] if other is None else ["x", OTHER])
    output = None if writing.output is None else output_file(writing.output, writing.to, command == "render")
    job = Job(
        command,
        operation,
        tuple(shared.files),
        launch.read_options(shared.reading)._replace(gathers=item_options.concat or bool(output and output.is_archive)),
        limit=item_options.limit,
        concat=item_options.concat,
        output=output,
        showing=launch.showing,
        matrix=writing.matrix,
        device=device,
        overrides=overrides,
        variants=tuple((each.params, _swept(overrides, each)) for each in launch.variants if each.params),
        verify=streaming.verify,
        timing=launch.timing,
        expected_names=launch.expected_names,
        side_origins=side.origins if side else (),
        side_messages=tuple(messages),
        beside=(*beside, Beside(KEY_FILE, key)) if isinstance(key, str) else beside,
        other=other,
    ).with_size_on_disk()
    paths = [split_member(path)[0] for path in (*job.paths, *job.other_paths) if path.startswith(STANDARD_INPUT)]
    if [*paths, side.file if side else None].count(STANDARD_INPUT) > 1:
        raise BadInput("standard input (-) can be read only once")

    def events(progress: Progress | None) -> Generator[Event, None, None]:
        if cluster is None:
            yield from run_locally(job, progress, launch.meets_expectations)
        else:
            from gpucli.cluster.jobs import run_on_cluster

            yield from run_on_cluster(job, cluster, progress, launch.meets_expectations)

    return launch.report([job.output.path] if job.output else [], events)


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
    if operation.axis is not None:
        flattening = {
            "--where": bool(item_options.where),
            "--count": item_options.limit is not None,
            "--concat": item_options.concat,
        }
        for name, is_given in flattening.items():
            if is_given:
                can_skip = name == "--where" and command in ("argmin", "argmax", "reduce")
                advice = "; for floats, --map 'where(TEST, x, nan)' --skip-nan keeps its shape" if can_skip else ""
                raise BadInput(f"--axis cannot be combined with {name}, which flattens the array{advice}")
    elif writing.output is not None and not operation.gives_array:
        raise BadInput(
            f"{command} gives an array for -o only with --axis or --by; redirect --format json to keep the result"
        )
    if writing.to is not None and writing.output is None:
        raise BadInput(f"--to names the form of -o; add -o FILE, or '-o -' for {writing.to} on standard output")
    if shared.streaming.verify and not operation.has_twin:
        raise BadInput("--verify cannot check --op-file, because NumPy cannot run WGSL")
