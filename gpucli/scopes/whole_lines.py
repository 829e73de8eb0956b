"""Work along an axis that needs each line whole, such as sorting it, on lines of any length."""

from collections.abc import Callable
from typing import NamedTuple

from gpucli.expr.tree import INPUT, Load, Value
from gpucli.io.fortran import in_c_order
from gpucli.io.source import Source
from gpucli.io.write.sinks import ArraySpec, ScratchSink, ShiftedSink, Sink
from gpucli.plan.chunks import Axis
from gpucli.plan.evaluation import WriteValues
from gpucli.plan.operation import Planner, Program
from gpucli.plan.phase import AxisPhase
from gpucli.plan.sweep import Sweep


class LineWork(NamedTuple):
    """Both functions are told which value of the items to work on."""

    width: int  # Results for each line.
    phase: Callable[[Axis, Value], AxisPhase[None]]  # For chunks of whole lines.
    one_line: Callable[[Source, Value, Sink], Program[object]]  # For a line that is longer than a chunk.


def along_whole_lines(
    planner: Planner, source: Source, axis: Axis, value: Value, work: LineWork, sink: Sink
) -> Program[None]:
    """The sink gets an array of (outer, width, inner), in order.

    Lines that lie side by side, and are too many for a chunk, are transposed through temporary files.
    """
    if sweep := _fitting(planner, Sweep(work.phase(axis, value), source, sink), axis):
        yield from sweep.state()
        return
    if not (isinstance(value, Load) and value.column == INPUT):  # It may depend on where the items lie.
        written = ScratchSink(ArraySpec(value.type.dtype, source.shape))
        yield from Sweep(WriteValues("map", value), source, written).state()
        source = written.source()
        value = Load(INPUT, source.layout.fields[0])
    length, inner, width = axis.length, axis.inner, work.width
    for number in range(axis.outer):
        # Bytes in C order are those of the transposed array in Fortran order.
        lines = in_c_order(source.at_offset(number * length * inner, (inner, length)))._replace(transposed=None)
        target = ShiftedSink(sink, number * width * inner)
        if 1 in (width, inner):
            yield from _along_rows(planner, lines, value, work, target)
            continue
        by_line = ScratchSink(ArraySpec(sink.spec.dtype, (inner * width,)))
        yield from _along_rows(planner, lines, value, work, by_line)
        for start, items in in_c_order(by_line.source().at_offset(0, (width, inner))).blocks():
            target.write(start, items)


def _along_rows(planner: Planner, lines: Source, value: Value, work: LineWork, sink: Sink) -> Program[None]:
    axis = Axis(lines.shape, 1)
    if sweep := _fitting(planner, Sweep(work.phase(axis, value), lines, sink), axis):
        yield from sweep.state()
        return
    for row in range(axis.outer):
        line = lines.at_offset(row * axis.length, (axis.length,))
        yield from work.one_line(line, value, ShiftedSink(sink, row * work.width))


def _fitting(planner: Planner, sweep: Sweep[None], axis: Axis) -> Sweep[None] | None:
    """The sweep, if its chunks will have whole lines and no gaps. They are large only where that takes it."""
    for wants_large_chunks in (False, True):
        sweep.phase.wants_large_chunks = wants_large_chunks
        if axis.length * axis.inner <= planner.chunk_limit(sweep):
            return sweep
    return None
