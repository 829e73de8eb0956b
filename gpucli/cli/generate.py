"""`gpucli generate`: from its options to a validated request."""

import math
from collections.abc import Generator
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from gpucli.cli.options import Format, Reporting, To, option, split_sizes
from gpucli.ground.errors import BadInput

if TYPE_CHECKING:
    from gpucli.generate.distributions import Bounds
    from gpucli.runtime.progress import Progress
    from gpucli.types.results import Event

_MOST_AXES = 32
_MOST_BYTES = 1 << 62


def generate(
    kind: Annotated[
        Literal["zeros", "arange", "uniform", "normal", "integers"],
        typer.Argument(metavar="KIND", help="zeros, arange, uniform, normal or integers."),
    ],
    output: Annotated[
        str,
        option(
            "--output",
            "-o",
            metavar="FILE",
            panel="Output",
            help="A .npy, .csv, .npz, .safetensors, .raw or .kv, or - for standard output.",
        ),
    ],
    shape: Annotated[
        str | None,
        option("--shape", metavar="D,D", help="As in 1000, 1e9 or 4096,768. Only arange with --range needs none."),
    ] = None,
    dtype: Annotated[
        str, option("--dtype", metavar="TYPE", help="Such as u8, i64, bf16, or key:u32,value:f32.")
    ] = "f32",
    range: Annotated[
        tuple[str, str] | None,
        option(
            "--range",
            metavar="LO HI",
            help="From LO up to, but not, HI. By default 0 to 1 for uniform floats, and an integer type's whole range.",
        ),
    ] = None,
    seed: Annotated[int, option("--seed", metavar="N", min=0, help="The same seed gives the same file.")] = 0,
    to: To = None,
    format: Format = "table",
    quiet: Annotated[bool, option("--quiet", "-q", panel="Report", help="Print nothing.")] = False,
) -> int:
    """Write test data of any size, on all cores.

    Example: gpucli generate normal --shape 4096,768 --dtype f16 -o x.npy
    """
    from gpucli.cli.checked_report import CheckedReport
    from gpucli.expr.syntax import parse_number
    from gpucli.generate import writing
    from gpucli.io.write.forms import output_file
    from gpucli.types.layout import parse_layout

    bounds = None if range is None else (parse_number(range[0], "--range"), parse_number(range[1], "--range"))
    layout = parse_layout(dtype)
    if any(field.is_big_endian for field in layout.fields):
        raise BadInput("gpucli writes only little-endian files; leave the > out of --dtype")
    extents = _parse_extents(shape) if shape is not None else _shape_of_range(kind, bounds)
    if math.prod(filter(None, extents)) * layout.dtype.itemsize > _MOST_BYTES:
        raise BadInput("that shape has more bytes than a file can hold")
    request = writing.Request(kind, output_file(output, to), layout, extents, bounds, seed)

    def events(progress: "Progress | None") -> Generator["Event", None, None]:
        yield from writing.generate(request, progress)

    return CheckedReport("generate", None, Reporting(format, quiet=quiet), writing.GenerateAnswer).report(
        [output], events
    )


def _parse_extents(text: str) -> tuple[int, ...]:
    from gpucli.expr.syntax import parse_number

    extents = [parse_number(part, "--shape") for part in split_sizes(text)]
    if len(extents) > _MOST_AXES or not all(0 <= each < math.inf and each == int(each) for each in extents):
        raise BadInput(f"--shape takes up to {_MOST_AXES} whole numbers, as in 1e9 or 4096,768; not {text[:40]!r}")
    return tuple(map(int, extents))


def _shape_of_range(kind: str, bounds: "Bounds | None") -> tuple[int, ...]:
    if kind != "arange" or bounds is None or math.inf in map(abs, bounds):
        raise BadInput("generate needs --shape, as in --shape 1000 or --shape 4096,768")
    return (max(0, int(bounds[1] - bounds[0])),)
