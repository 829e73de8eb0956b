"""compact: the items that match, or that a mask marks, in order."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from gpucli.files.output import Output
from gpucli.files.sinks import ArraySpec
from gpucli.files.source import Source
from gpucli.ground.arithmetic import ceil_div
from gpucli.ground.errors import BadInput
from gpucli.ops.selection import Selection
from gpucli.passes.compaction import compact, payload_rows, position_rows
from gpucli.plan.operation import Operation, Planner, Program
from gpucli.plan.phase import ChunkPhase, Rounds, Segment, Work
from gpucli.plan.sweep import ColumnSource, Sweep
from gpucli.values.evaluation import Columns
from gpucli.values.expressions import Comparison, Load
from gpucli.values.layout import Layout
from gpucli.values.query import Query
from gpucli.values.results import Answer


@dataclass(slots=True)
class CompactAnswer(Answer):
    selected: int


@dataclass(frozen=True)
class Compact(Operation):
    selection: Selection
    mask: Source | None = None
    mask_is_raw: bool = False  # Then its length alone tells its form.
    indices: bool = False
    writes_array = True
    answer_type = CompactAnswer

    def run(self, planner: Planner, source: Source, output: Output) -> Program[CompactAnswer]:
        payload = None if self.indices else self.selection.payload(source.layout)
        beside = (_marks(self.mask, self.mask_is_raw, source),) if self.mask else ()
        sink = output.open(ArraySpec(payload.layout.dtype if payload else np.dtype("<i8"), None))
        query = self.selection.query(source.layout)._replace(payload=payload)
        if beside:
            query = query.where(Comparison("!=", Load(1, beside[0].source.layout.fields[0]), Fraction(0)))
        return CompactAnswer(source.length, (yield from Sweep(_Keep(query), source, sink, beside=beside).state()))


def _marks(mask: Source, is_raw: bool, source: Source) -> ColumnSource:
    """A mask may cover the whole array, or just what --count left of it."""
    field = mask.layout.fields[0]
    if mask.layout.is_record or field.is_float:
        raise BadInput(f"the --mask file holds {mask.layout.name}; it must be bool, integers or packed bits")
    lengths = source.length, source.uncut_length or source.length
    if mask.length in lengths:
        return ColumnSource(mask)
    if field.type == "u8" and mask.length in [ceil_div(length, 8) for length in lengths]:
        return ColumnSource(mask, is_packed=True)
    if is_raw and mask.length / 4 in lengths:
        return ColumnSource(mask._replace(layout=Layout.of(np.dtype("<u4")), shape=(mask.length // 4,)))
    raise BadInput(
        f"the mask's length is {mask.length}, but the input's is {source.length} "
        f"(as packed bits that is {ceil_div(source.length, 8)} u8 items)"
    )


class _Keep(ChunkPhase[int]):
    """Its state is how many items were kept."""

    needs_earlier_state = True

    def __init__(self, query: Query) -> None:
        self.query = query

    def start(self) -> int:
        return 0

    def on_chunk(self, work: Work, segment: Segment[int]) -> Rounds[int]:
        kept, payload = compact(work.gpu, "compact", work.items, self.query), self.query.payload
        counted = kept.download_count(work.gpu)
        yield
        count = kept.read_count(counted)
        rows = payload_rows(kept.items, payload) if payload else position_rows(kept.items, segment.chunk.start)
        work.deliver(rows, count, segment.sink, segment.before)
        return count

    def on_numpy(self, columns: Columns, segment: Segment[int]) -> int:
        mask, payload = self.query.mask(columns), self.query.payload
        kept = payload.values(columns[0])[mask] if payload else np.flatnonzero(mask) + segment.chunk.start
        segment.sink.write(segment.before, kept)
        return len(kept)

    def merge(self, earlier: int, later: int) -> int:
        return earlier + later
