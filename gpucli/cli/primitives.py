"""The commands that stream arrays. Each imports only its own operation, and only once it runs."""

import math
import os
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

from gpucli.cli.options import Axis, Choosing, FieldName, OutputPath, Shared, SkipNan, option
from gpucli.errors import BadInput

if TYPE_CHECKING:
    from gpucli.ops.base import Operation

Indices = Annotated[bool, option("--indices", help="Give int64 positions instead of the items.")]
Range = Annotated[
    tuple[float, float] | None, option("--range", metavar="LO HI", help="By default, that of the finite items.")
]


class Operator(NamedTuple):
    op: Annotated[
        Literal["sum", "prod", "min", "max", "and", "or", "xor"] | None, option("--op", help="By default, sum.")
    ] = None
    op_file: Annotated[
        str | None, option("--op-file", metavar="WGSL", help="Your own operator: Item, identity() and combine(a, b).")
    ] = None
    initial: Annotated[str | None, option("--initial", metavar="V", help="A value to fold in first.")] = None
    dtype: Annotated[str | None, option("--dtype", metavar="TYPE", help="Accumulate in this type; integers wrap.")] = (
        None
    )
    axis: Axis = None


def argmin(
    shared: Shared, choosing: Choosing, skip_nan: SkipNan = False, axis: Axis = None, output: OutputPath = None
) -> int:
    """Find the smallest item or record, and its position.

    Example: gpucli argmin loss.npy --skip-nan
    """
    return _best(False, shared, choosing, skip_nan, axis, output)


def argmax(
    shared: Shared, choosing: Choosing, skip_nan: SkipNan = False, axis: Axis = None, output: OutputPath = None
) -> int:
    """Find the largest item or record, and its position.

    Example: gpucli argmax scores.npy --axis 1 -o labels.npy
    """
    return _best(True, shared, choosing, skip_nan, axis, output)


def _best(
    largest: bool, shared: Shared, choosing: Choosing, skip_nan: bool, axis: int | None, output: str | None
) -> int:
    from gpucli.cli import jobs
    from gpucli.ops.argmin import ArgBest

    return jobs.start(ArgBest(largest, jobs.selection(choosing, skip_nan), axis), shared, choosing, output)


def mask(
    shared: Shared,
    choosing: Choosing,
    form: Annotated[
        Literal["bool", "u32", "bits"], option("--as", help="bits packs eight to a byte, lowest first.")
    ] = "bool",
    output: OutputPath = None,
) -> int:
    """Test each item against --where.

    Example: gpucli mask times.npy --where '25000 <= x < 50000' -o keep.npy
    """
    if choosing.where is None:
        raise BadInput("mask needs --where, as in --where 'x > 0'")
    from gpucli.cli import jobs
    from gpucli.ops.mask import Mask

    return jobs.start(Mask(jobs.selection(choosing), form), shared, choosing, output)


def scan(
    shared: Shared,
    choosing: Choosing,
    operator: Operator,
    exclusive: Annotated[bool, option("--exclusive", help="Leave each item out of its own total.")] = False,
    append_total: Annotated[bool, option("--append-total", help="End an exclusive scan with the total.")] = False,
    output: OutputPath = None,
) -> int:
    """Compute running totals.

    Example: gpucli scan degrees.npy --exclusive --append-total -o indptr.npy
    """
    if append_total and not exclusive:
        raise BadInput("--append-total needs --exclusive; an inclusive scan already ends with the total")
    from gpucli.cli import jobs

    return jobs.start(_accumulation(operator, choosing, False, (exclusive, append_total)), shared, choosing, output)


def reduce(
    shared: Shared, choosing: Choosing, operator: Operator, skip_nan: SkipNan = False, output: OutputPath = None
) -> int:
    """Fold an array to its sum, product, minimum or another total.

    Example: gpucli reduce sales.npy --op max --axis 0
    """
    from gpucli.cli import jobs

    return jobs.start(_accumulation(operator, choosing, skip_nan, None), shared, choosing, output)


def _accumulation(
    operator: Operator, choosing: Choosing, skip_nan: bool, scanning: tuple[bool, bool] | None
) -> "Operation":
    from gpucli.cli import jobs
    from gpucli.expression import parse_number
    from gpucli.layout import parse_type

    selection = jobs.selection(choosing, skip_nan)
    exclusive, append_total = scanning or (False, False)
    if operator.op_file is not None:
        from gpucli.gpu.reflection import read_wgsl
        from gpucli.ops.user_operator import OperatorFile, UserAccumulation

        if operator.op or operator.dtype:
            raise BadInput("--op-file gives both the operator and the type, so leave out --op and --dtype")
        parts = () if operator.initial is None else operator.initial.split(",")
        file, first = (
            OperatorFile(operator.op_file, read_wgsl(operator.op_file)),
            tuple(parse_number(part, "--initial") for part in parts),
        )
        return UserAccumulation(file, selection, first, operator.axis, bool(scanning), exclusive, append_total)
    name, dtype = operator.op or "sum", None if operator.dtype is None else parse_type(operator.dtype)
    initial = None if operator.initial is None else parse_number(operator.initial, "--initial")
    if scanning:
        from gpucli.ops.scan import Scan

        return Scan(name, selection, dtype, initial, operator.axis, exclusive=exclusive, append_total=append_total)
    from gpucli.ops.reduce import Reduce

    return Reduce(name, selection, dtype, initial, operator.axis)


def stats(shared: Shared, choosing: Choosing) -> int:
    """Count NaN and infinities, and give the range, mean and spread of the rest.

    Example: gpucli stats ckpt/*.safetensors --expect 'nan == 0 and inf == 0'
    """
    from gpucli.cli import jobs
    from gpucli.ops.stats import Stats

    return jobs.start(Stats(jobs.selection(choosing)), shared, choosing)


def compact(
    shared: Shared,
    choosing: Choosing,
    mask: Annotated[
        str | None, option("--mask", metavar="FILE", help="Keep what this mask marks: bool, u32 or bits.")
    ] = None,
    indices: Indices = False,
    output: OutputPath = None,
) -> int:
    """Keep the items that match --where or that --mask marks, in order.

    Example: gpucli compact clusters.npy --mask keep.npy -o kept.npy
    """
    if (choosing.where is None) == (mask is None):
        raise BadInput("compact needs one of --where and --mask")
    from gpucli.cli import jobs
    from gpucli.engine.arrays import open_one
    from gpucli.files.inputs import ReadOptions
    from gpucli.layout import parse_layout
    from gpucli.ops.compact import Compact

    is_raw = os.path.splitext(mask or "")[1].lower() == ".raw"
    marks = None if mask is None else open_one(mask, ReadOptions(parse_layout("u8") if is_raw else None), "--mask")
    return jobs.start(Compact(jobs.selection(choosing), marks, is_raw, indices), shared, choosing, output)


def histogram(
    shared: Shared,
    choosing: Choosing,
    bins: Annotated[int, option("--bins", metavar="N", min=1, max=1 << 24, help="How many equal bins.")] = 10,
    range: Range = None,
    clamp: Annotated[bool, option("--clamp", help="Count finite outliers in the end bins.")] = False,
    output: OutputPath = None,
) -> int:
    """Count the items in equal bins, exactly as NumPy does.

    Example: gpucli histogram latency.npy --bins 20 --range 0 500
    """
    _check_range(range, "--range", may_be_equal=True)
    from gpucli.cli import jobs
    from gpucli.ops.histogram import Histogram

    return jobs.start(Histogram(jobs.selection(choosing), bins, range, clamp), shared, choosing, output)


def sort(
    shared: Shared,
    choosing: Choosing,
    descending: Annotated[bool, option("--descending", help="Largest first. NaN is still last.")] = False,
    indices: Indices = False,
    top: Annotated[int | None, option("--top", metavar="K", min=0, help="Only the first K of the result.")] = None,
    output: OutputPath = None,
) -> int:
    """Sort items or records, keeping equal ones in order.

    Example: gpucli sort scores.npy --descending --top 100 --indices -o best.npy
    """
    from gpucli.cli import jobs
    from gpucli.ops.sort import Sort

    return jobs.start(Sort(jobs.selection(choosing), descending, indices, top), shared, choosing, output)


def rle(shared: Shared, choosing: Choosing, output: OutputPath = None) -> int:
    """Encode runs of equal items as (value, length) records.

    Example: gpucli rle labels.npy -o runs.npy
    """
    from gpucli.cli import jobs
    from gpucli.ops.rle import RunLengths

    return jobs.start(RunLengths(jobs.selection(choosing)), shared, choosing, output)


def render(
    shared: Shared,
    scale: Annotated[
        Literal["linear", "log", "symlog"], option("--scale", help="How values map to levels.")
    ] = "linear",
    range: Range = None,
    percentile: Annotated[
        tuple[float, float] | None,
        option("--percentile", metavar="LO HI", help="Take the range from these percentiles."),
    ] = None,
    gamma: Annotated[float, option("--gamma", metavar="G", help="Raise each level to this power.")] = 1.0,
    invert: Annotated[bool, option("--invert", help="Turn the levels round, after gamma.")] = False,
    component: Annotated[
        int | None, option("--component", metavar="K", help="Show this index of the last axis.")
    ] = None,
    magnitude: Annotated[bool, option("--magnitude", help="Show the length along the last axis.")] = False,
    cmap: Annotated[Literal["gray", "grey", "viridis", "magma"], option("--cmap", help="The colour map.")] = "gray",
    field: FieldName = None,
    output: Annotated[
        str | None, option("--output", "-o", metavar="FILE", help="A .png, or a .npy of levels from 0 to 1.")
    ] = None,
) -> int:
    """Turn a 2-D array into a picture.

    Example: gpucli render field.npy --percentile 1 99 --cmap viridis -o field.png
    """
    _check_range(range, "--range")
    _check_range(percentile, "--percentile")
    refusals = {
        "give --range or --percentile, not both": range and percentile,
        "give --component or --magnitude, not both": component is not None and magnitude,
        "--percentile takes values from 0 to 100": percentile and not 0 <= percentile[0] <= percentile[1] <= 100,
        "--scale log needs a --range above 0; symlog takes any": scale == "log" and range and range[0] <= 0,
        "--gamma must be a number above 0": not 0 < gamma < math.inf,
    }
    for message in (message for message, applies in refusals.items() if applies):
        raise BadInput(message)
    from gpucli.cli import jobs
    from gpucli.ops.render import Render

    operation = Render(field, scale, range, percentile, gamma, invert, component, magnitude, cmap)
    return jobs.start(operation, shared, Choosing(), output)


def _check_range(ends: tuple[float, float] | None, name: str, may_be_equal: bool = False) -> None:
    if ends and not (all(map(math.isfinite, ends)) and (ends[0] < ends[1] or (may_be_equal and ends[0] == ends[1]))):
        raise BadInput(f"{name} takes two finite numbers, the lower first")
