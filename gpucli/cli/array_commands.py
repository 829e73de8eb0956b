"""The commands that stream arrays. Each imports only its own operation, and only once it runs."""

import math
from typing import Annotated, Any, Literal, NamedTuple

import typer

from gpucli.cli.options import (
    ONCE,
    AggregateScope,
    Concat,
    Count,
    FieldName,
    Hardware,
    ItemOptions,
    Map,
    OneAxis,
    RankOptions,
    Reading,
    Reporting,
    ScopeOptions,
    Select,
    Shared,
    Show,
    SkipNan,
    Streaming,
    To,
    With,
    Writing,
    file_argument,
    option,
    parse_one_axis,
)
from gpucli.expr.aggregate_table import REDUCE_OPERATORS, SCAN_OPERATORS
from gpucli.ground.errors import BadInput

_ONLY_IN_REDUCE = [name for name in REDUCE_OPERATORS if name not in SCAN_OPERATORS]

Indices = Annotated[bool, option("--indices", help="Give int64 positions instead of the items.")]
Range = Annotated[
    tuple[float, float] | None, option("--range", metavar="LO HI", help="By default, that of the finite items.")
]


class OperatorOptions(NamedTuple):
    op: Annotated[
        str | None,
        option(
            "--op",
            metavar="OP",
            help=f"By default, sum. One of {', '.join(SCAN_OPERATORS)}; in reduce also {', '.join(_ONLY_IN_REDUCE)}.",
        ),
        ONCE,
    ] = None
    op_file: Annotated[
        str | None, option("--op-file", metavar="WGSL", help="Your own operator: Item, identity() and combine(a, b).")
    ] = None
    initial: Annotated[str | None, option("--initial", metavar="V", help="A value to fold in first.")] = None
    dtype: Annotated[str | None, option("--dtype", metavar="TYPE", help="Accumulate in this type; integers wrap.")] = (
        None
    )


def argmin(shared: Shared, item_options: ItemOptions, writing: Writing, scope: ScopeOptions) -> int:
    """Find the smallest item or record, and its position.

    \b
    Examples:
      gpucli argmin loss_with_nan.npy --skip-nan
      gpucli argmin distances.npy --axis 1
      gpucli argmin 'climate.nc[t2m]'
    """
    return _best(False, shared, item_options, writing, scope)


def argmax(shared: Shared, item_options: ItemOptions, writing: Writing, scope: ScopeOptions) -> int:
    """Find the largest item or record, and its position.

    \b
    Examples:
      gpucli argmax logits.npy --axis 1 -o labels.npy
      gpucli argmax a.npy --with b=want.npy --map 'abs(x - b)'
    """
    return _best(True, shared, item_options, writing, scope)


def _best(largest: bool, shared: Shared, item_options: ItemOptions, writing: Writing, scope: ScopeOptions) -> int:
    from gpucli.cli import starting
    from gpucli.commands.argmin import ArgBest

    selection, axes, offsets, option_file = starting.scoped(shared, item_options, scope, drops_nan=True)
    return starting.start(ArgBest(largest, selection, axes, offsets), shared, item_options, writing, option_file)


def mask(
    shared: Shared,
    writing: Writing,
    where: Annotated[list[str], option("--where", metavar="EXPR", help="The test, as in '0 <= x < 10'. May repeat.")],
    scope: AggregateScope,
    limit: Count = None,
    field: FieldName = None,
    concat: Concat = False,
    with_options: With = None,
    skip_nan: SkipNan = False,
    form: Annotated[
        Literal["bool", "u32", "bits"],
        option("--as", metavar="FORM", help="bool, u32, or bits: eight to a byte, lowest first."),
    ] = "bool",
) -> int:
    """Test each item against --where.

    \b
    Examples:
      gpucli mask times.npy --where '25000 <= x < 50000' -o keep.npy
      gpucli mask weights.npy --where 'abs(x) > 6 * std(x)' --expect 'selected == 0'
    """
    from gpucli.cli import starting
    from gpucli.commands.mask import Mask

    item_options = ItemOptions(where, limit, field, concat, with_options=with_options, skip_nan=skip_nan)
    selection, axes, offsets, option_file = starting.scoped(shared, item_options, scope)
    return starting.start(Mask(selection, axes, offsets, form), shared, item_options, writing, option_file)


def scan(
    shared: Shared,
    item_options: ItemOptions,
    writing: Writing,
    operator: OperatorOptions,
    scope: ScopeOptions,
    exclusive: Annotated[bool, option("--exclusive", help="Leave each item out of its own total.")] = False,
    append_total: Annotated[bool, option("--append-total", help="End an exclusive scan with the total.")] = False,
) -> int:
    """Compute running totals.

    \b
    Examples:
      gpucli scan degrees.npy --exclusive --append-total -o indptr.npy
      gpucli scan loss.npy --op min -o best_so_far.npy
    """
    if append_total and not exclusive:
        raise BadInput("--append-total needs --exclusive; an inclusive scan already ends with the total")
    if append_total and scope.by:
        raise BadInput("--append-total cannot be combined with --by; 'gpucli reduce --by' gives each key's total")
    parse_one_axis(scope.axes, "scan")
    own = {"exclusive": exclusive, "append_total": append_total}
    return _accumulate("scan", shared, item_options, writing, operator, scope, own, RankOptions())


def reduce(
    shared: Shared,
    item_options: ItemOptions,
    writing: Writing,
    operator: OperatorOptions,
    scope: ScopeOptions,
    ranking: RankOptions,
    figures: Annotated[
        list[str] | None,
        option(
            "--agg",
            metavar="NAME=EXPR,...",
            help="Figures made of aggregates, as in 'sum(x), cv = std(x) / mean(x)'. May repeat.",
        ),
    ] = None,
) -> int:
    """Fold an array to its sum, mean or another total, or to any figures that aggregates can make.

    \b
    Examples:
      gpucli reduce bids.kv --by key -o totals.csv
      gpucli reduce logits.npy --axis 1 --op logsumexp
      gpucli reduce loss.npy --agg 'sum(x), cv = std(x) / mean(x)'
    """
    own = {"writes_array": writing.output is not None}
    if figures or operator.op in _ONLY_IN_REDUCE:
        return _give_figures(figures, shared, item_options, writing, operator, scope, ranking)
    return _accumulate("reduce", shared, item_options, writing, operator, scope, own, ranking)


def _give_figures(
    texts: list[str] | None,
    shared: Shared,
    item_options: ItemOptions,
    writing: Writing,
    operator: OperatorOptions,
    scope: ScopeOptions,
    ranking: RankOptions,
) -> int:
    from gpucli.cli import starting
    from gpucli.commands.figures import Figures
    from gpucli.expr.figures import Figure, parse_figures
    from gpucli.report.fields import names_in_results

    for name, value in operator._asdict().items():
        if value is not None and (texts or name != "op"):
            raise BadInput(
                f"--{name.replace('_', '-')} cannot be combined with {'--agg' if texts else f'--op {operator.op}'}"
            )
    selection, axes, offsets, option_file = starting.scoped(shared, item_options, scope, drops_nan=not texts)
    taken = [*names_in_results(Figures.answer_type), *(key.name for key in selection.by)]
    figures = parse_figures(texts, taken) if texts else (Figure.of_operator(operator.op or ""),)
    operation = Figures(selection._replace(figures=figures), axes, offsets, writing.output is not None, not texts)
    return starting.start(operation, shared, item_options, writing, option_file, ranking=ranking)


def _accumulate(
    command: str,
    shared: Shared,
    item_options: ItemOptions,
    writing: Writing,
    operator: OperatorOptions,
    scope: ScopeOptions,
    own: dict[str, Any],
    ranking: RankOptions,
) -> int:
    """`own` has the arguments that only this command's operation takes."""
    from gpucli.cli import starting
    from gpucli.commands.reduce import Reduce
    from gpucli.commands.scan import Scan
    from gpucli.expr.syntax import parse_number
    from gpucli.types.layout import parse_type_option

    if operator.op not in (None, *SCAN_OPERATORS):
        names = SCAN_OPERATORS if command == "scan" else REDUCE_OPERATORS
        raise BadInput(f"--op takes one of {', '.join(names)}; not {operator.op!r:.40}")
    selection, axes, offsets, option_file = starting.scoped(shared, item_options, scope, drops_nan=command == "reduce")
    operation: Reduce | Scan
    if operator.op_file is None:
        dtype = None if operator.dtype is None else parse_type_option(operator.dtype)
        initial = None if operator.initial is None else parse_number(operator.initial, "--initial")
        operation = (Scan if command == "scan" else Reduce)(
            selection, axes, offsets, operator.op or "sum", dtype, initial, **own
        )
    else:
        from gpucli.custom.operator import OperatorFile, UserReduce, UserScan
        from gpucli.custom.reflection import read_wgsl

        if operator.op or operator.dtype:
            raise BadInput("--op-file gives both the operator and the type, so leave out --op and --dtype")
        parts = () if operator.initial is None else operator.initial.split(",")
        file = OperatorFile(operator.op_file, read_wgsl(operator.op_file))
        first = tuple(parse_number(part, "--initial") for part in parts)
        operation = (UserScan if command == "scan" else UserReduce)(
            selection, axes, offsets, file=file, first=first, **own
        )
    return starting.start(operation, shared, item_options, writing, option_file, ranking=ranking)


def stats(
    shared: Shared,
    item_options: ItemOptions,
    writing: Writing,
    scope: ScopeOptions,
    ranking: RankOptions,
    percentiles: Annotated[
        list[str] | None, option("--percentiles", metavar="P,P", help="Add these exact percentiles, as in 1,50,99.9.")
    ] = None,
) -> int:
    """Count NaN, infinities and zeros, and give the range, mean, spread and percentiles of the finite items.

    \b
    Examples:
      gpucli stats model.safetensors --expect 'nan == 0 and inf == 0'
      gpucli stats amplitudes.npy --by clusters.npy --percentiles 50,99
      gpucli stats trips.parquet
    """
    from gpucli.aggregates.percentiles import parse_percentiles
    from gpucli.cli import starting
    from gpucli.commands.stats import Stats

    selection, axes, offsets, option_file = starting.scoped(shared, item_options, scope)
    operation = Stats(selection, axes, offsets, parse_percentiles(percentiles or ()))
    return starting.start(operation, shared, item_options, writing, option_file, ranking=ranking)


def compact(
    shared: Shared,
    item_options: ItemOptions,
    writing: Writing,
    path: Annotated[
        str | None,
        option("--mask", metavar="FILE", help="Keep what this marks: bool, u32 or bits. Required without --where."),
        ONCE,
    ] = None,
    indices: Indices = False,
    axis: Annotated[
        list[str] | None, option("--axis", metavar="N", help="Keep whole slices, which --mask marks.")
    ] = None,
    select: Select = None,
) -> int:
    """Keep the items that match --where or that --mask marks, in order. One of the two is required.

    \b
    Examples:
      gpucli compact loss.npy --where 'x > mean(x)' --indices
      gpucli compact clusters.npy --with t=times.npy --where 't < 500' -o kept.npy
    """
    if axis and path is None:
        raise BadInput("compact --axis needs --mask, with a mark for each slice")
    if bool(item_options.where) == (path is not None):
        raise BadInput("compact needs one of --where and --mask")
    from gpucli.cli import starting
    from gpucli.commands.compact import Compact

    selection = starting.selection(item_options, select=select)
    if path is None:
        return starting.start(Compact(selection, indices=indices), shared, item_options, writing)
    mask, is_raw = starting.open_mask(path, shared)
    operation = Compact(selection, mask.source, is_raw, indices, parse_one_axis(axis, "compact"))
    return starting.start(operation, shared, item_options, writing, mask)


def histogram(
    shared: Shared,
    item_options: ItemOptions,
    writing: Writing,
    bins: Annotated[int, option("--bins", metavar="N", min=1, max=1 << 24, help="How many equal bins.")] = 10,
    range: Range = None,
    clamp: Annotated[bool, option("--clamp", help="Count finite outliers in the end bins.")] = False,
) -> int:
    """Count the items in equal bins, exactly as NumPy does.

    \b
    Examples:
      gpucli histogram loss.npy --bins 20
      gpucli histogram weights.npy --map 'log10(abs(x))' --range -8 0
    """
    _check_range(range, "--range", may_be_equal=True)
    from gpucli.cli import starting
    from gpucli.commands.histogram import Histogram

    return starting.start(
        Histogram(starting.selection(item_options), bins, range, clamp), shared, item_options, writing
    )


def sort(
    shared: Shared,
    item_options: ItemOptions,
    writing: Writing,
    descending: Annotated[bool, option("--descending", help="Largest first. NaN and nulls are still last.")] = False,
    indices: Indices = False,
    top: Annotated[int | None, option("--top", metavar="K", min=0, help="Only the first K of the result.")] = None,
    axis: OneAxis = None,
    select: Select = None,
) -> int:
    """Sort items or records, keeping equal ones in order.

    \b
    Examples:
      gpucli sort loss.npy --descending --top 10 --indices
      gpucli sort logits.npy --axis 1 --descending --top 5 -o top5.npy
    """
    from gpucli.cli import starting
    from gpucli.commands.sort import Sort

    operation = Sort(
        starting.selection(item_options, select=select), descending, indices, top, parse_one_axis(axis, "sort")
    )
    return starting.start(operation, shared, item_options, writing)


def unique(shared: Shared, item_options: ItemOptions, writing: Writing) -> int:
    """Count each distinct value, as (value, count) records in ascending order.

    \b
    Examples:
      gpucli unique tokens.npy -o counts.csv
      gpucli unique loss.npy --map 'round(x)'
    """
    from gpucli.cli import starting
    from gpucli.commands.unique import Unique

    return starting.start(Unique(starting.selection(item_options)), shared, item_options, writing)


def take(
    shared: Shared,
    writing: Writing,
    at: Annotated[
        str, option("--at", metavar="FILE", help="A file of integers. Negative ones count from the end."), ONCE
    ],
    axis: Annotated[list[str] | None, option("--axis", metavar="N", help="Take whole slices along this axis.")] = None,
    limit: Count = None,
    field: FieldName = None,
    concat: Concat = False,
    map: Map = None,
    with_options: With = None,
    skip_nan: SkipNan = False,
    select: Select = None,
) -> int:
    """Give the items at some indices, as np.take does.

    \b
    Examples:
      gpucli take logits.npy --at labels.npy --axis 1 -o columns.npy
      gpucli take loss.npy --at degrees.npy
    """
    from gpucli.cli import starting
    from gpucli.commands.take import Take

    item_options = ItemOptions(None, limit, field, concat, map, with_options, skip_nan)
    indices = starting.open_option_file(at, shared, "--at")
    operation = Take(starting.selection(item_options, select=select), indices.source, parse_one_axis(axis, "take"))
    return starting.start(operation, shared, item_options, writing, indices)


def rle(shared: Shared, item_options: ItemOptions, writing: Writing) -> int:
    """Encode runs of equal items as (value, length) records.

    \b
    Examples:
      gpucli rle degrees.npy -o runs.csv
      gpucli rle loss.npy --map 'floor(x)'
    """
    from gpucli.cli import starting
    from gpucli.commands.rle import RunLengths

    return starting.start(RunLengths(starting.selection(item_options)), shared, item_options, writing)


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
    map: Map = None,
    with_options: With = None,
    skip_nan: SkipNan = False,
    output: Annotated[
        str | None,
        option("--output", "-o", metavar="FILE", panel="Output", help="A .png, or a .npy of levels from 0 to 1."),
    ] = None,
    to: To = None,
    show: Show = None,
) -> int:
    """Turn a 2-D array into a picture.

    \b
    Examples:
      gpucli render waves.npy --percentile 1 99 --cmap viridis -o waves.png
      gpucli render logits.npy --scale symlog -o logits.png
    """
    _check_range(range, "--range")
    _check_range(percentile, "--percentile")
    if range and percentile:
        raise BadInput("give --range or --percentile, not both")
    if component is not None and magnitude:
        raise BadInput("give --component or --magnitude, not both")
    if percentile and not 0 <= percentile[0] <= percentile[1] <= 100:
        raise BadInput("--percentile takes values from 0 to 100")
    if scale == "log" and range and range[0] <= 0:
        raise BadInput("--scale log needs a --range above 0; symlog takes any")
    if not 0 < gamma < math.inf:
        raise BadInput("--gamma must be a number above 0")
    from gpucli.cli import starting
    from gpucli.commands.render import Render

    item_options = ItemOptions(field=field, map=map, with_options=with_options, skip_nan=skip_nan)
    operation = Render(
        starting.selection(item_options), scale, range, percentile, gamma, invert, component, magnitude, cmap
    )
    return starting.start(operation, shared, item_options, Writing(output, to, show=show))


def cat(
    shared: Shared,
    item_options: ItemOptions,
    writing: Writing,
    scope: AggregateScope,
    dtype: Annotated[
        str | None,
        option("--dtype", metavar="TYPE", help="Convert floats to this, as in bf16. Exit 2 if one would overflow."),
        ONCE,
    ] = None,
    select: Select = None,
) -> int:
    """Show the chosen items, or with -o write them. A form that lacks bf16 or fp8 gets those as f32.

    \b
    Examples:
      gpucli cat points.npy --slice 0:5,::2
      gpucli cat embeddings.npy --axis 1 --map 'x / norm(x)' -o unit.npy
      gpucli cat ddp.pt --rename 'module.*=*' --dtype bf16 -o bf16.safetensors
    """
    from gpucli.cli import starting
    from gpucli.commands.cat import Cat
    from gpucli.types.layout import parse_type_option

    field = None if dtype is None else parse_type_option(dtype)
    if field and (not field.is_float or field.is_big_endian or field.type == "f8_e8m0"):
        raise BadInput(f"--dtype takes a little-endian float with a sign, not {dtype}; a cast in --map gives others")
    selection, axes, offsets, option_file = starting.scoped(shared, item_options, scope, select=select)
    operation = Cat(selection, axes, offsets, bool(shared.reporting.expect), field.element if field else None)
    return starting.start(operation, shared, item_options, writing, option_file)


def compare(
    context: typer.Context,
    a: Annotated[str, file_argument("A", "An array or an archive; - is standard input.")],
    b: Annotated[str, file_argument("B", "What it should be. Archives pair their members by name.")],
    reading: Reading,
    reporting: Reporting,
    hardware: Hardware,
    streaming: Streaming,
    ranking: RankOptions,
    rtol: Annotated[
        float, option("--rtol", metavar="R", help="Allow R times the size of B's item. By default, 0."), ONCE
    ] = 0.0,
    atol: Annotated[
        float, option("--atol", metavar="T", help="Allow this much besides, as items near 0 need."), ONCE
    ] = 0.0,
    where: Annotated[
        list[str] | None,
        option("--where", metavar="EXPR", help="Only the pairs that match; x is A's item, and other is B's."),
    ] = None,
    map: Annotated[
        str | None, option("--map", metavar="EXPR", help="Compare this of each side's items, as in 'abs(x)'."), ONCE
    ] = None,
    limit: Count = None,
    field: FieldName = None,
    with_options: With = None,
    skip_nan: SkipNan = False,
) -> int:
    """Compare two arrays or archives item by item, and exit 1 unless they match. Without a tolerance, exactly.

    max_abs, max_rel, rmse, rel_l2 and cosine leave out pairs with a NaN or an infinity, which count as mismatched.

    --expect is a further test. To have only that one, allow any finite difference with --atol inf.

    \b
    Examples:
      gpucli compare after.safetensors before.safetensors --rtol 1e-2 --quiet
      gpucli compare tuned.safetensors sharded --atol inf --rank rel_l2 --top 10
    """
    if not (rtol >= 0 and atol >= 0):
        raise BadInput("--rtol and --atol take numbers from 0")
    from gpucli.cli import starting
    from gpucli.commands.compare import Compare

    shared = Shared(context, [a], reading, reporting, hardware, streaming)
    item_options = ItemOptions(where, limit, field, map=map, with_options=with_options, skip_nan=skip_nan)
    operation = Compare(starting.selection(item_options), b, rtol, atol)
    return starting.start(operation, shared, item_options, Writing(), other=b, ranking=ranking)


def _check_range(ends: tuple[float, float] | None, name: str, may_be_equal: bool = False) -> None:
    if ends and not (all(map(math.isfinite, ends)) and (ends[0] < ends[1] or (may_be_equal and ends[0] == ends[1]))):
        raise BadInput(f"{name} takes two finite numbers, the lower first")
