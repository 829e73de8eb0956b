"""mask: a verdict on each item."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpucli.expr.costs import affordable_copies
from gpucli.expr.evaluation import Columns
from gpucli.expr.query import Query
from gpucli.expr.schema import Schema
from gpucli.expr.selection import Selection
from gpucli.gpu.assembly import Settings
from gpucli.gpu.recording import Rounds
from gpucli.ground.arithmetic import ceil_div
from gpucli.io.source import Source
from gpucli.io.write.output import Output
from gpucli.io.write.sinks import ArraySpec
from gpucli.passes.arrays import array_table
from gpucli.passes.items import Rows, reader_for
from gpucli.passes.monoid import new_tallies, read_tallies
from gpucli.plan.operation import Operation, Planner, Program, once_for_each
from gpucli.plan.phase import Pending, Phase, Portion, Work, places_of
from gpucli.plan.segments import Offsets
from gpucli.plan.sweep import Sweep
from gpucli.types.results import Answer

_FORMS = {"bool": np.dtype(bool), "u32": np.dtype("<u4"), "bits": np.dtype("u1")}


@dataclass(slots=True)
class MaskAnswer(Answer):
    selected: int


@dataclass(frozen=True)
class Mask(Operation):
    """NaN passes no comparison but `!=`. Bits are packed lowest first, and the last byte is padded with zeros."""

    selection: Selection
    axes: tuple[int, ...] = ()
    offsets: Offsets | None = None
    form: str = "bool"
    writes_array = True
    answer_type = MaskAnswer
    can_batch = filters_lines = True
    uses_item = leaves_out_nulls = False

    @property
    def null_fields(self) -> tuple[str, ...]:
        return ()  # A scope is only for its aggregates.

    def run(self, planner: Planner, source: Source, output: Output) -> Program[MaskAnswer]:
        phase = self._phase(source.schema)
        count = source.length
        sink = output.open(ArraySpec(phase.dtype, (ceil_div(count, 8),) if self.form == "bits" else source.shape))
        ends = 8 * (sink.ends or 0)  # In items, for when eight make one packed byte.
        if source.transposed and sink.ends is not None and count > 4 * ends:
            # At most the ends are shown, so the count need not wait for a transposition.
            for part in (range(ends), range((count - ends) // 8 * 8, count)) if ends else ():
                yield from Sweep(phase, source, sink, part=part).state()
            return MaskAnswer(count, (yield from Sweep(phase, source.transposed).state()))
        return MaskAnswer(count, (yield from Sweep(phase, source, sink).state()))

    @once_for_each
    def _phase(self, schema: Schema) -> "_Verdicts":
        return _Verdicts(self.selection.query(schema), self.form)


class _Verdicts(Phase[int]):
    """It writes each verdict at its item's position. Its state is how many items passed."""

    def __init__(self, query: Query, form: str) -> None:
        self.query, self.form, self.dtype = query, form, _FORMS[form]
        self.grain = self.per_output = 8 if form == "bits" else 1

    def start(self) -> int:
        return 0

    def on_gpu(self, work: Work, portions: Sequence[Portion[int]]) -> Rounds[list[int]]:
        gpu, items, per_output = work.gpu, work.items, self.per_output
        rows = 8 if self.form == "bits" else max(1, affordable_copies(self.query, 4 * gpu.tuning.mask_rows) // 4)
        settings, inputs = reader_for(gpu, "mask", items, self.query, quads=True)
        table = array_table(places_of(portions), 4 * rows * gpu.tuning.workgroup_size)
        size = ceil_div(items.capacity, per_output) * self.dtype.itemsize
        output, tallies = gpu.buffer(size), new_tallies(gpu, "mask", len(portions))
        own: Settings = {"TALLY": True, "FORM": self.form, "ROWS": rows}
        kernel = gpu.kernel("select/mask", {**settings, **own})
        traffic = items.nbytes + size
        gpu.dispatch(
            "mask.test", kernel, table.all_pieces, traffic, **inputs, **table.inputs, output=output, tallies=tallies
        )
        verdicts, tallied = Rows(output, self.dtype.itemsize, self.dtype), gpu.download(tallies)
        for portion in portions:
            chunk, own_verdicts = portion.chunk, verdicts.after(portion.first // per_output)
            work.deliver(own_verdicts, ceil_div(chunk.size, per_output), portion.sink, chunk.start // per_output)
        yield
        return [tally.kept for tally in read_tallies(tallied.data)]

    def on_numpy(self, columns: Columns, portion: Portion[int]) -> Pending[int]:
        mask = self.query.mask(columns)
        written = np.packbits(mask, bitorder="little") if self.form == "bits" else mask
        position = portion.chunk.start // self.per_output
        return Pending(int(np.count_nonzero(mask)), lambda _: portion.sink.write(position, written))

    def merge(self, earlier: int, later: int) -> int:
        return earlier + later
