"""The options that commands share, each declared once, in groups."""

import inspect
import re
from collections.abc import Callable, Iterable
from types import EllipsisType, UnionType
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

import typer

from gpucli.cli.wildcards import expanded, expanded_to_one
from gpucli.ground.errors import BadInput

if TYPE_CHECKING:
    from gpucli.io.slicing import Slicing

_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}

# Marks an option that refuses a second value, as in `Annotated[int, option(...), ONCE]`. Any other option keeps its
# last, which for these would leave data or a check out unnoticed.
ONCE = "once"


def option(*names: str, panel: str | None = None, **details: Any) -> Any:
    return typer.Option(*names, rich_help_panel=panel, **details)


def file_argument(metavar: str, help: str) -> Any:
    return typer.Argument(metavar=metavar, callback=expanded_to_one, help=help)


def parse_size(text: str | None, name: str, least: int = 1) -> int | None:
    if text is None:
        return None
    match = re.fullmatch(
        r"([0-9]{1,20}(?:\.[0-9]{1,20})?) ?(?:([kmgt])(i?b)?|b)?|(0x[0-9a-f]{1,16})", text.strip().lower()
    )
    if not match:
        raise BadInput(f"{name} takes a size in bytes or as in 64KiB, 16MiB or 1GiB, not {text[:40]!r}")
    base = 1000 if match[3] == "b" else 1024
    whole, _, fraction = (match[1] or str(int(match[4], 16))).partition(".")
    size: int = int(whole + fraction) * base ** _UNITS[match[2] or ""] // 10 ** len(fraction)
    if size < least:
        raise BadInput(f"{name} must be at least {'1MiB' if least == 1 << 20 else least}")
    return size


def split_sizes(text: str) -> list[str]:
    """The parts of `3,4`, `3x4`, `(3, 4)` or `[3, 4]`, unchecked."""
    if re.search(r"[0-9],0[0-9]{2}\b", text):  # 1,000,000 would be the sizes 1, 0 and 0.
        raise BadInput(f"commas divide sizes, so write {text[:40]!r} without thousands separators or leading zeros")
    return [part.strip() for part in text.strip("()[] ").rstrip(",").replace("x", ",").split(",")]


def parse_shape(text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    parts = split_sizes(text)
    if len(parts) > 64 or parts.count("-1") > 1 or not all(re.fullmatch("-1|[0-9]{1,18}", part) for part in parts):
        raise BadInput(f"--shape takes whole numbers, of which one may be -1, as in -1,4; not {text[:40]!r}")
    return tuple(map(int, parts))


def parse_slicing(text: str | None, rows: str | None) -> "Slicing | None":
    from gpucli.io.slicing import Slicing

    if rows is not None and text is not None:
        raise BadInput("--rows is the first axis of --slice, so give only one of them")
    if rows is not None:
        part = _slice_part(rows)
        if not isinstance(part, slice) or rows.count(":") > 1:
            raise BadInput(f"--rows takes A:B without a step, as in 0:10, 100: or -5:; not {rows[:40]!r}")
        return Slicing((part,), "--rows")
    if text is None:
        return None
    texts = text.strip().removeprefix("[").removesuffix("]").removesuffix(",").split(",")
    parts = [part for part in map(_slice_part, texts) if part is not None]
    if len(parts) < len(texts) or parts.count(...) > 1:
        raise BadInput(f"--slice takes an index or A:B:STEP for each axis, as in 20:60,:,::2,3; not {text[:40]!r}")
    if any(isinstance(part, slice) and part.step is not None and part.step < 1 for part in parts):
        raise BadInput(f"--slice takes only positive steps, not those of {text[:40]!r}")
    return Slicing(tuple(parts))


def _slice_part(text: str) -> slice | int | EllipsisType | None:
    ends = re.sub("[ _]", "", text).split(":")
    if ends == ["..."]:
        return ...
    if len(ends) > 3 or ends == [""] or not all(re.fullmatch("([-+]?[0-9]{1,30})?", end) for end in ends):
        return None
    return int(ends[0]) if len(ends) == 1 else slice(*(int(end) if end else None for end in ends))


def parse_axes(texts: Iterable[str] | None) -> tuple[int, ...]:
    parts = [part.strip() for text in texts or () for part in text.strip("()[] ").removesuffix(",").split(",")]
    if not all(re.fullmatch(r"[-+]?[0-9]{1,9}|[^\W\d].*", part) for part in parts):
        raise BadInput(f"--axis takes numbers or names, as in 0, -1, 1,2 or lat,lon; not {','.join(parts)[:40]!r}")
    from gpucli.plan.chunks import NamedAxis

    numbered = enumerate(dict.fromkeys(parts))
    return tuple(
        dict.fromkeys(int(part) if part[0] in "-+0123456789" else NamedAxis.of(part, at) for at, part in numbered)
    )


def parse_one_axis(texts: Iterable[str] | None, command: str) -> tuple[int, ...]:
    if len(axes := parse_axes(texts)) > 1:
        raise BadInput(f"--axis takes one value for {command}, but was given {len(axes)}")
    return axes


def parse_assignments(texts: Iterable[str], name: str, form: str) -> dict[str, str]:
    """The values of a repeating option of the form NAME=VALUE, as text."""
    values: dict[str, str] = {}
    for text in texts:
        key, _, value = (part.strip() for part in text.partition("="))
        if not key or not value:
            raise BadInput(f"{name} takes {form}; not {text[:40]!r}")
        if key in values:
            raise BadInput(f"{name} gives {key[:40]!r} twice")
        values[key] = value
    return values


Files = Annotated[
    list[str],
    typer.Argument(
        metavar="FILE...",
        callback=expanded,
        help="Arrays to read. FILE\\[MEMBER] is one member of an archive, and - is standard input.",
    ),
]
Where = Annotated[
    list[str] | None,
    option("--where", metavar="EXPR", help="Only the items that match, as in '0 <= x < 10'. May repeat."),
]
Map = Annotated[
    str | None,
    option("--map", metavar="EXPR", help="Work on this in place of each item, as in 'abs(x - mean(x))'."),
    ONCE,
]
With = Annotated[
    list[str] | None,
    option(
        "--with",
        metavar="NAME=FILE",
        panel="Input",
        help="A second input for expressions. It may broadcast. May repeat.",
    ),
]
OneAxis = Annotated[list[str] | None, option("--axis", metavar="N", help="Work along this axis, not the flat array.")]
SkipNan = Annotated[
    bool,
    option("--skip-nan", help="Leave NaN out of each aggregate, as in mean(x), and out of reduce, argmin and argmax."),
]
FieldName = Annotated[
    str | None, option("--field", metavar="F", panel="Input", help="Work on this field of each record."), ONCE
]
Count = Annotated[
    int | None, option("--count", metavar="N", min=0, panel="Input", help="Only the first N items."), ONCE
]
Concat = Annotated[
    bool, option("--concat", panel="Input", help="Join the inputs: as one flat array, or with --axis by rows.")
]
To = Annotated[
    Literal["npy", "raw", "csv", "tsv", "parquet", "arrow", "npz", "safetensors"] | None,
    option(
        "--to",
        metavar="FORM",
        panel="Output",
        help="npy, raw, csv, tsv, parquet, arrow, npz or safetensors, despite the suffix.",
    ),
]
Select = Annotated[
    list[str] | None,
    option("--select", metavar="A,B", panel="Output", help="Keep only these columns, or patterns, of each row."),
]
Matrix = Annotated[bool, option("--matrix", panel="Output", help="Give records of one type as a last axis.")]
Show = Annotated[
    str | None,
    option(
        "--show", metavar="N|all", panel="Output", help="Print an array whole up to 40 rows, or 1000 items in JSON."
    ),
]
Format = Annotated[
    Literal["table", "json", "csv"],
    option("--format", panel="Report", help="JSON is one object a line. A table fits $COLUMNS."),
]
Expect = Annotated[
    list[str] | None,
    option(
        "--expect",
        metavar="EXPR",
        panel="Report",
        help="Exit 1 unless this holds for each result, line or group; may repeat.",
    ),
]
Quiet = Annotated[bool, option("--quiet", "-q", panel="Report", help="Print only the results that fail a check.")]
NoServer = Annotated[bool, option("--no-server", panel="Device", help="Run here even if 'gpucli serve' is running.")]


class Reading(NamedTuple):
    layout: Annotated[
        str | None,
        option(
            "--layout",
            metavar="SPEC",
            panel="Input",
            help="Raw binary: f32, >i16, key:u32,value:f32, or kv for u32 pairs.",
        ),
        ONCE,
    ] = None
    offset: Annotated[
        str | None, option("--offset", metavar="BYTES", panel="Input", help="Skip this much of a raw file.")
    ] = None
    columns: Annotated[
        str | None, option("--columns", metavar="A,B", panel="Input", help="Read the last axis as these fields.")
    ] = None
    arrays: Annotated[
        list[str] | None,
        option("--array", metavar="NAME", panel="Input", help="A member of an archive, or a pattern; may repeat."),
    ] = None
    excluded: Annotated[
        list[str] | None,
        option("--exclude", metavar="PATTERN", panel="Input", help="Leave out these columns or members. May repeat."),
    ] = None
    renames: Annotated[
        list[str] | None,
        option("--rename", metavar="OLD=NEW", panel="Input", help="Rename members, as in 'module.*=*'. May repeat."),
    ] = None
    transposed: Annotated[
        list[str] | None,
        option(
            "--transpose",
            metavar="PATTERN",
            panel="Input",
            help="Transpose these 2-D members of the first input. May repeat.",
        ),
    ] = None
    dequantize: Annotated[
        bool, option("--dequantize", panel="Input", help="Apply the scales of a model's fp8, int8 or MXFP4 weights.")
    ] = False
    stored: Annotated[
        bool,
        option("--stored", panel="Input", help="NetCDF, HDF5 and Zarr as stored: no scale, fill value or dates."),
    ] = False
    view: Annotated[
        str | None,
        option("--view", metavar="TYPE", panel="Input", help="Read the items as another type of their size."),
    ] = None
    shape: Annotated[
        str | None,
        option("--shape", metavar="D,D", panel="Input", help="The shape of a raw file. One extent may be -1."),
    ] = None
    rows: Annotated[
        str | None,
        option("--rows", metavar="A:B", panel="Input", help="Only this slice of the first axis, as in Python."),
        ONCE,
    ] = None
    slice: Annotated[
        str | None,
        option("--slice", metavar="A:B,I", panel="Input", help="Only this slice, as in NumPy: 20:60,:,::2,3."),
        ONCE,
    ] = None


class ItemOptions(NamedTuple):
    where: Where = None
    limit: Count = None
    field: FieldName = None
    concat: Concat = False
    map: Map = None
    with_options: With = None
    skip_nan: SkipNan = False


class ScopeOptions(NamedTuple):
    """The ways to have many results from one array."""

    axes: Annotated[
        list[str] | None,
        option("--axis", metavar="N,N", help="For each line along these axes, by number or name. scan takes one."),
    ] = None
    by: Annotated[
        list[str] | None,
        option(
            "--by",
            metavar="KEY,KEY",
            help="For each group of some fields, files of keys, or expressions such as 'day = datetime64\\[D](t)'. "
            "May repeat. -o FILE.csv gets a row for each group.",
        ),
    ] = None
    offsets: Annotated[
        str | None,
        option("--offsets", metavar="FILE", help="For each segment between these n + 1 offsets, as in a CSR indptr."),
        ONCE,
    ] = None


class AggregateScope(NamedTuple):
    """The same, for a command that has use for a scope only in its aggregates."""

    axes: Annotated[
        list[str] | None,
        option("--axis", metavar="N,N", help="Take each aggregate over the item's line along these axes."),
    ] = None
    by: Annotated[
        list[str] | None, option("--by", metavar="KEY,KEY", help="Take each aggregate over the item's group.")
    ] = None
    offsets: Annotated[
        str | None, option("--offsets", metavar="FILE", help="Take each aggregate over the item's segment."), ONCE
    ] = None


class Writing(NamedTuple):
    output: Annotated[
        str | None,
        option(
            "--output",
            "-o",
            metavar="FILE",
            panel="Output",
            help="Write the array: .npy, .csv, .parquet, .arrow, .npz, .safetensors, .raw, .kv, or - for stdout.",
        ),
    ] = None
    to: To = None
    matrix: Matrix = False
    show: Show = None


class Reporting(NamedTuple):
    format: Format = "table"
    expect: Expect = None
    quiet: Quiet = False
    timings: Annotated[bool, option("--timings", panel="Report", help="Add the time of each GPU pass.")] = False


class RankOptions(NamedTuple):
    rank: Annotated[
        str | None,
        option(
            "--rank",
            metavar="EXPR",
            panel="Report",
            help="Print the results by this, of their fields: NaN, then the largest.",
        ),
        ONCE,
    ] = None
    top: Annotated[
        int | None, option("--top", metavar="K", min=0, panel="Report", help="With --rank, print only the first K.")
    ] = None


class Hardware(NamedTuple):
    device: Annotated[
        str,
        option(
            "--device",
            metavar="D",
            envvar="GPUCLI_DEVICE",
            panel="Device",
            help="auto, gpu, wgpu, cpu, all, an index, or part of a name.",
        ),
    ] = "auto"
    no_server: NoServer = False
    max_workgroups: Annotated[
        int | None,
        option("--max-workgroups", metavar="N", min=1, panel="Tuning", help="Most workgroups in one dispatch."),
    ] = None


class Streaming(NamedTuple):
    verify: Annotated[
        bool, option("--verify", panel="Report", help="Recompute with NumPy; exit 1 on a difference.")
    ] = False
    cluster: Annotated[
        str | None,
        option("--cluster", metavar="ADDRESS", panel="Device", help="Run on a Dask cluster: its address, or local."),
    ] = None
    workgroup_size: Annotated[
        int | None,
        option(
            "--workgroup-size",
            metavar="N",
            min=1,
            panel="Tuning",
            help="Threads a workgroup, rounded down to a power of two.",
        ),
    ] = None
    chunk_size: Annotated[
        str | None,
        option("--chunk-size", metavar="SIZE", panel="Tuning", help="Input on the GPU at a time, as in 64MiB."),
    ] = None
    gpu_memory: Annotated[
        str | None, option("--gpu-memory", metavar="SIZE", panel="Tuning", help="GPU memory to stay within, from 1MiB.")
    ] = None
    portable: Annotated[bool, option("--portable", panel="Tuning", help="Use no optional GPU feature.")] = False


class Shared(NamedTuple):
    """What every command that streams arrays takes."""

    context: typer.Context
    files: Files
    reading: Reading
    reporting: Reporting
    hardware: Hardware
    streaming: Streaming


def spread_groups(command: Callable[..., int]) -> Callable[..., int]:
    """Lets a command take a group as one parameter, while Typer sees each of its options."""
    leaves: list[inspect.Parameter] = []

    def builder(function: Callable[..., Any]) -> Callable[[dict[str, Any]], Any]:
        parameters = inspect.signature(function).parameters.values()
        grouped = [each for each in parameters if hasattr(each.annotation, "_fields")]
        own = [each.replace(kind=each.KEYWORD_ONLY) for each in parameters if each not in grouped]
        leaves.extend(_as_repeating(each) if _is_once(each) else each for each in own)
        groups = {each.name: builder(each.annotation) for each in grouped}
        return lambda given: function(
            **{each.name: _value_of(each, given[each.name]) for each in own},
            **{name: build(given) for name, build in groups.items()},
        )

    call = builder(command)

    def spread(**given: Any) -> int:
        return int(call(given))

    spread.__signature__ = inspect.Signature(leaves)  # type: ignore[attr-defined]
    spread.__annotations__ = {each.name: each.annotation for each in leaves}
    spread.__doc__ = command.__doc__
    return spread


def _is_once(parameter: inspect.Parameter) -> bool:
    return ONCE in get_args(parameter.annotation)


def _as_repeating(parameter: inspect.Parameter) -> inspect.Parameter:
    """Typer hands over all of an option's values only if it is declared as a list."""
    kind, declaration, _ = get_args(parameter.annotation)
    item = get_args(kind)[0] if get_origin(kind) in (Union, UnionType) else kind
    repeating = Annotated[list[item] | None, declaration]  # type: ignore[valid-type]
    return parameter.replace(
        annotation=repeating, default=parameter.empty if parameter.default is parameter.empty else None
    )


def _value_of(parameter: inspect.Parameter, given: Any) -> Any:
    if not _is_once(parameter):
        return given
    if len(set(given or ())) > 1:
        name = get_args(parameter.annotation)[1].default  # Where Typer keeps an annotated option's first name.
        advice = "reduce --agg gives several figures at once" if name == "--op" else "run the command once for each"
        raise BadInput(f"{name} takes one value, but was given {len(given)}; {advice}")
    return given[0] if given else parameter.default
