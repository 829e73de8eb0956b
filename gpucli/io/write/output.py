"""Where a job's array results go. This file has the outputs that write no file: see writers.py for the others."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from gpucli.ground.errors import BadInput
from gpucli.io.source import Source
from gpucli.io.write.sinks import ArraySpec, Excerpt, ExcerptSink, ScratchSink, Sink
from gpucli.types.elements import Array, DType
from gpucli.types.layout import Layout
from gpucli.types.results import ArrayResult, Showing

if TYPE_CHECKING:
    from gpucli.io.rows.result_table import ResultTable


class Output:
    """Takes each array by `open`, writes to its sink, and `finish`. Then `commit` lets them all appear.

    This one discards them.
    """

    sink: Sink | None = None
    has_narrow_types = False  # Otherwise bf16 and fp8 become f32.
    is_final = False  # Users get it. Otherwise a device's own array will do, with its positions, codes and flags.
    replaces_input = False  # The file is one of the job's inputs.

    def __init__(self, is_picture: bool = False, matrix: bool = False) -> None:
        self.is_picture, self.matrix = is_picture, matrix

    def check_names(self, names: Sequence[str]) -> None:
        """Refuses, before the work, names that `finish` could not store."""

    def another(self) -> "Output":
        """An output for one more array of the same job, so that several arrays can be open at once.

        Those that are open together must have known shapes. Call `finish` in the order of the inputs, or never for one
        that failed. Only the job's own output gets `commit` and `close`.
        """
        return type(self)(self.is_picture, self.matrix)

    def open(self, spec: ArraySpec) -> Sink:
        """Opening again before `finish`, as a retry does, starts the array afresh."""
        if self.matrix and spec.dtype.names is not None:
            is_uniform = spec.narrow and len({field.type for field in spec.narrow.fields}) == 1
            spec = spec._replace(dtype=_as_columns(spec.dtype), narrow=spec.narrow if is_uniform else None)
        self.sink = self._make_sink(spec if self.has_narrow_types else spec._replace(narrow=None))
        return self.sink

    def copy(self, source: Source, narrow: Layout | None = None) -> None:
        """Opens an array and fills it from a source. `narrow` is its type, if the source has that widened."""
        sink = self.open(ArraySpec.of(narrow or source.layout, source.shape))
        for start, items in source.blocks():
            sink.copy(start, items, source.layout)

    def refer_to(self, source: Source) -> None:
        """As `copy`, for a source that is as quick to read again. Only an output that is read back keeps it."""

    def copy_table(self, table: "ResultTable") -> None:
        """As `copy`. It raises BadInput for a null, or anything else, that NumPy's arrays cannot hold."""
        from gpucli.io.rows.to_numpy import exact_items, exact_type

        sink, position = self.open(ArraySpec(exact_type(table), table.shape)), 0
        for items in exact_items(table):
            sink.write(position, items)
            position += len(items)

    def keep_metadata(self, metadata: Mapping[str, str]) -> None:
        """Adds an input's text about itself to the file's, if its form has any."""

    @property
    def can_restart(self) -> bool:
        return True

    def finish(self, name: str) -> ArrayResult | None:
        """Ends the open array, if there is one. An archive stores it under `name`."""
        return self._described(self.sink) if self.sink else None

    def commit(self) -> None:
        pass

    def close(self) -> None:
        """Removes whatever was not committed."""

    def _make_sink(self, spec: ArraySpec) -> Sink:
        return Sink(spec)

    def _described(self, sink: Sink) -> ArrayResult:
        """The sink's array as users get it: with --matrix, a record's fields are a last axis."""
        dtype, narrow = sink.spec.dtype, sink.spec.narrow
        if self.matrix and dtype.names is not None:
            narrow = narrow and Layout.plain(narrow.fields[0])
            return ArrayResult((*sink.shape, len(dtype.names)), dtype[0], narrow=narrow)
        return ArrayResult(sink.shape, dtype, narrow=narrow)


def _as_columns(records: DType) -> DType:
    """The same fields with no padding, so that their bytes are those of a matrix."""
    layout = Layout.of(records)
    if len({field.stored for field in layout.fields}) > 1 or not layout.fields[0].is_numeric:
        raise BadInput(f"--matrix needs fields of one numeric type, but these are {layout.name:.200}")
    return Layout.packed(list(layout.fields)).stored


class ShownOutput(Output):
    """Keeps as much of an array as the report will show."""

    sink: ExcerptSink | None
    is_final = True

    def __init__(self, showing: Showing, matrix: bool = False) -> None:
        super().__init__(matrix=matrix)
        self._showing = showing
        self._of_table: ArrayResult | None = None

    def another(self) -> "ShownOutput":
        return ShownOutput(self._showing, self.matrix)

    def open(self, spec: ArraySpec) -> Sink:
        self._of_table = None
        return super().open(spec)

    def copy_table(self, table: "ResultTable") -> None:
        from gpucli.io.rows.to_numpy import shown

        if self.matrix:
            super().copy_table(table)
            return
        parts = self._parts_shown(table.shape, math.prod(table.shape))
        items = shown(table, parts)
        pieces = np.split(items, len(parts)) if parts else []
        self.sink, self._of_table = None, _with_items(ArrayResult(table.shape, items.dtype), pieces)

    def finish(self, name: str) -> ArrayResult | None:
        if not self.sink:
            return self._of_table
        array = self._described(self.sink)
        return _with_items(
            array, list(map(self.sink.items, self._parts_shown(array.shape, math.prod(self.sink.shape))))
        )

    def _parts_shown(self, shape: tuple[int, ...], length: int) -> list[range]:
        """All of an array's items, or its two ends, or none."""
        if self._showing.allows_whole(shape):
            return [range(length)]
        each = min(self._showing.ends, max(0, length - 1) // 2)
        return [range(each), range(length - each, length)] if self._showing.ends else []

    def _make_sink(self, spec: ArraySpec) -> Sink:
        most_items, most_rows, ends = self._showing
        if spec.shape is None:  # Whether it can be shown whole is known only at the end.
            head = min(most_items, most_rows)
        else:
            head = math.prod(spec.shape) if self._showing.allows_whole(self._described(Sink(spec)).shape) else 0
        return Excerpt(spec, max(head, ends), ends).sink()


def _with_items(array: ArrayResult, parts: Sequence[Array]) -> ArrayResult:
    if len(parts) == 1:
        return array._replace(items=parts[0].view(array.dtype).reshape(array.shape))
    return array._replace(ends=(parts[0], parts[1])) if parts else array


class ScratchOutput(Output):
    """Keeps the array in a temporary file, with bf16 and fp8 as f32."""

    sink: ScratchSink | None
    narrow: Layout | None = None  # What it would have been in a form that has those.
    _referred: Source | None = None

    def open(self, spec: ArraySpec) -> Sink:
        self.narrow, self._referred = spec.narrow, None
        return super().open(spec)

    def refer_to(self, source: Source) -> None:
        self.sink, self._referred = None, source

    def array(self) -> Source | None:
        """What was written, if an array was opened."""
        return self.sink.source() if self.sink else self._referred

    def _make_sink(self, spec: ArraySpec) -> Sink:
        return ScratchSink(spec)
