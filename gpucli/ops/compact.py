"""compact: the items that match, or that a mask marks, in order."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from gpucli.files.output import Output
from gpucli.files.sinks import ArraySpec
from gpucli.files.source import Source
from gpucli.ops.marks import marks_for
from gpucli.passes.compaction import compact, payload_rows, position_rows
from gpucli.plan.operation import Operation, Planner, Program
from gpucli.plan.phase import ChunkPhase, Rounds, Segment, Work
from gpucli.plan.sweep import Sweep
from gpucli.values.evaluation import Columns
from gpucli.values.expressions import MASK, Comparison, Load
from gpucli.values.query import Query
from gpucli.values.results import Answer
from gpucli.values.selection import Selection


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
        payload = None if self.indices else self.selection.payload(source.schema)
        mask = marks_for(source, self.mask, self.mask_is_raw) if self.mask else None
        query = self.selection.query(source.schema)._replace(payload=payload)
        if mask:
            query = query.where(Comparison("!=", Load(MASK, mask.source.layout.fields[0]), Fraction(0)))
        sink = output.open(ArraySpec(payload.layout.dtype if payload else np.dtype("<i8"), None))
        return CompactAnswer(source.length, (yield from Sweep(Keep("compact", query), source, sink, mask=mask).state()))


class Keep(ChunkPhase[int]):
    """Its state is how many items were kept."""

    needs_earlier_state = True

    def __init__(self, label: str, query: Query) -> None:
        self.label, self.query = label, query

    def start(self) -> int:
        return 0

    def on_chunk(self, work: Work, segment: Segment[int]) -> Rounds[int]:
        kept, payload = compact(work.gpu, self.label, work.items, self.query), self.query.payload
        counted = kept.download_count(work.gpu)
        yield
        count = kept.read_count(counted)
        rows = payload_rows(kept.items, payload) if payload else position_rows(kept.items, work.items.positions.first)
        work.deliver(rows, count, segment.sink, segment.before)
        return count

    def on_numpy(self, columns: Columns, segment: Segment[int]) -> int:
        mask, payload = self.query.mask(columns), self.query.payload
        kept = payload.values(columns)[mask] if payload else np.flatnonzero(mask) + columns.first_position
        segment.sink.write(segment.before, kept)
        return len(kept)

    def merge(self, earlier: int, later: int) -> int:
        return earlier + later
