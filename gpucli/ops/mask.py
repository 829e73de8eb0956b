"""mask: a verdict on each item."""

from dataclasses import dataclass

import numpy as np

from gpucli.files.output import Output
from gpucli.files.sinks import ArraySpec, Sink
from gpucli.files.source import Source
from gpucli.gpu.assembly import Settings
from gpucli.gpu.recorder import ceil_div
from gpucli.ops.base import Chunk, Operation, Phase, Rows, Runner, Work
from gpucli.ops.lines import new_tally, read_tally
from gpucli.ops.selection import Selection
from gpucli.ops.where import Filter
from gpucli.values.layout import Array
from gpucli.values.results import Answer

_FORMS = {"bool": np.dtype(bool), "u32": np.dtype("<u4"), "bits": np.dtype("u1")}


@dataclass(slots=True)
class MaskAnswer(Answer):
    selected: int


@dataclass(frozen=True)
class Mask(Operation):
    selection: Selection
    form: str = "bool"
    writes_array = True
    answer_type = MaskAnswer

    def run(self, runner: Runner, source: Source, output: Output) -> MaskAnswer:
        phase = _Verdicts(self.selection.filter(source.layout), self.form)
        count = source.length
        sink = output.open(ArraySpec(phase.dtype, (ceil_div(count, 8),) if self.form == "bits" else source.shape))
        ends = 8 * (sink.ends or 0)  # In items, for when eight make one packed byte.
        if source.transposed and sink.ends is not None and count > 4 * ends:
            # At most the ends are shown, so the count need not wait for a transposition.
            for part in (range(ends), range((count - ends) // 8 * 8, count)) if ends else ():
                runner.fold(phase, source, sink, part)
            return MaskAnswer(count, runner.fold(phase, source.transposed))
        return MaskAnswer(count, runner.fold(phase, source, sink))


class _Verdicts(Phase[int]):
    def __init__(self, filter: Filter, form: str) -> None:
        self.filter, self.form, self.dtype = filter, form, _FORMS[form]
        self.scratch_bytes = self.widest_bytes = self.dtype.itemsize
        self.per_output = 8 if form == "bits" else 1  # Chunks start on multiples of eight.

    def start(self) -> int:
        return 0

    def on_gpu(self, work: Work, before: int) -> int:
        gpu, items = work.gpu, work.items
        count = ceil_div(items.capacity, self.per_output)
        output = gpu.scratch("mask", count * self.dtype.itemsize)
        tally = new_tally(gpu, "mask")
        rows = 8 if self.form == "bits" else gpu.tuning.mask_rows
        options: Settings = {"STRIDE": items.stride, "QUADS": True, "TALLY": True, "FORM": self.form, "ROWS": rows}
        gpu.dispatch(
            "mask.test",
            gpu.kernel("mask", {**self.filter.settings, **options}),
            ceil_div(items.capacity, 4 * rows * gpu.tuning.workgroup_size),
            items.nbytes + count * self.dtype.itemsize,
            **items.values,
            **self.filter.values,
            output=output,
            tally=tally,
        )
        selected = read_tally(*gpu.read(tally)).kept
        work.emit(Rows(output, self.dtype.itemsize, self.dtype), count, work.chunk.start // self.per_output)
        return selected

    def on_numpy(self, items: Array, chunk: Chunk, sink: Sink, before: int) -> int:
        mask = self.filter.mask(items)
        sink.write(
            chunk.start // self.per_output, np.packbits(mask, bitorder="little") if self.form == "bits" else mask
        )
        return int(np.count_nonzero(mask))

    def merge(self, earlier: int, later: int) -> int:
        return earlier + later
