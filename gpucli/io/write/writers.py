"""The outputs that write a file for `-o`."""

import copy
import functools
import math
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from gpucli.ground.errors import BadInput, from_os_error
from gpucli.io.formats import npy
from gpucli.io.source import Source
from gpucli.io.storage.base import ScratchFile
from gpucli.io.storage.descriptors import write_all
from gpucli.io.write.destination import Destination, DestinationWriter
from gpucli.io.write.forms import FORMS_WITH_NARROW_TYPES, OutputFile
from gpucli.io.write.mapped import MappedScratchFile
from gpucli.io.write.output import Output
from gpucli.io.write.sinks import ArraySpec, ScratchSink, Sink, WholeSink
from gpucli.types.layout import Layout
from gpucli.types.results import ArrayResult

if TYPE_CHECKING:
    from gpucli.io.rows.result_table import ResultTable

DIRECT_FORMS = ("npy", "raw", "kv")


def open_output(file: OutputFile, matrix: bool = False, is_check: bool = False, named: bool = False) -> "FileOutput":
    """Fails now if the path cannot be written. `named` lets a cluster's workers write to its file."""
    if file.form in DIRECT_FORMS:
        return DirectOutput(Destination(file.path, named, is_check=is_check), file.form, matrix)
    return EncodedOutput(file, matrix, is_check, named)


class FileOutput(Output):
    destination: Destination
    form: str
    is_final = True

    def another(self) -> "FileOutput":
        return self  # The file holds one array.

    def close(self) -> None:
        self.destination.close()

    def _described(self, sink: Sink) -> ArrayResult:
        return super()._described(sink)._replace(path=self.destination.path)


class SharedFile(NamedTuple):
    """Lets another process write part of an array into a temporary file."""

    path: str
    start: int
    spec: ArraySpec

    def sink(self) -> Sink:
        return WholeSink(self.spec, self._write)

    def _write(self, offset: int, data: memoryview) -> None:
        try:
            with open(self.path, "r+b", buffering=0) as file:
                write_all(file.fileno(), data, self.start + offset)
        except OSError as error:
            raise from_os_error(f"cannot write in {os.path.dirname(self.path)}", error) from error


class DirectOutput(FileOutput):
    """One array whose items go straight to their places in the file, from any thread."""

    def __init__(self, destination: Destination, form: str, matrix: bool = False, is_picture: bool = False) -> None:
        super().__init__(is_picture, matrix)
        self.destination, self.form = destination, form
        self.has_narrow_types = form in FORMS_WITH_NARROW_TYPES

    @property
    def can_restart(self) -> bool:
        return not self.destination.written

    def shared(self) -> SharedFile:
        assert self.sink and self.destination.temporary
        return SharedFile(self.destination.temporary, len(self._header(self.sink)), self.sink.spec)

    def finish(self, name: str) -> ArrayResult | None:
        assert self.sink
        if not self.destination.is_stream:
            self.destination.write(0, memoryview(self._header(self.sink)))  # Only now is the length sure.
        return super().finish(name)

    def commit(self) -> None:
        if self.destination.is_stream and not self.destination.written:  # It is empty, or was held back.
            assert self.sink
            stream = DestinationWriter(self.destination)
            stream.write(self._header(self.sink))
            if isinstance(self.sink, ScratchSink):
                stream.copy(self.sink.source())
        self.destination.commit(synced=self.replaces_input)

    def _make_sink(self, spec: ArraySpec) -> Sink:
        if self.form == "kv":
            self._check_pairs(spec)
        stream = self.destination.is_stream
        if stream and (spec.scattered or (spec.shape is None and self.form == "npy")):
            return ScratchSink(spec)
        header = self._header(Sink(spec))
        self.destination.reserve(len(header) + math.prod(spec.shape or (0,)) * spec.stored.itemsize)
        return WholeSink(spec, functools.partial(_write_after, self.destination, header), ordered=stream)

    def _header(self, sink: Sink) -> bytes:
        array = self._described(sink)
        return npy.header_bytes(array.dtype, array.shape) if self.form == "npy" else b""

    def _check_pairs(self, spec: ArraySpec) -> None:
        layout = Layout.of(spec.dtype)
        records = layout.is_key_value and [field.offset for field in layout.fields] == [0, 4] and layout.stride == 8
        rows = layout.name == "u32" and spec.shape is not None and len(spec.shape) > 1 and spec.shape[-1] == 2
        if not records and not rows:
            raise BadInput(f"a .kv output takes only u32 pairs, not {layout.name}; use .npy or .raw")


def _write_after(destination: Destination, header: bytes, offset: int, data: memoryview) -> None:
    if destination.is_stream and not destination.written:  # Not sooner, so that a retry can still restart.
        destination.write(0, memoryview(header))
    destination.write(len(header) + offset, data)


class _Gathering:
    """One temporary file beside the output, with a stretch for each array."""

    def __init__(self, folder: str | None) -> None:
        self.finished: dict[str, Source] = {}
        self.end = 0  # Of the stretches given out.
        self._folder = folder

    @functools.cached_property
    def file(self) -> ScratchFile:
        return MappedScratchFile(self._folder)


class EncodedOutput(FileOutput):
    """Arrays that gather in a temporary file, and are encoded once they are all there."""

    def __init__(
        self, file: OutputFile, matrix: bool, is_check: bool = False, named: bool = False, in_place: bool = False
    ) -> None:
        from gpucli.io.write.encoders import encoder_for

        super().__init__(file.form == "png", matrix)
        self.form, self._encoder = file.form, encoder_for(file.form)
        self.destination = Destination(file.path, named, in_place, file.form in ("csv", "tsv"), is_check)
        self._of_table: ArrayResult | None = None  # That is encoded at once.
        self._is_archive, self.has_narrow_types = file.is_archive, file.form in FORMS_WITH_NARROW_TYPES
        self._gathering = _Gathering(self.destination.folder)
        self._stretch: range | None = None  # The open array's bytes. Empty if its length is not yet known.

    def another(self) -> "EncodedOutput":
        if not self._is_archive:
            return self
        other = copy.copy(self)  # With the same gathering.
        other.sink = other._stretch = None
        return other

    def check_names(self, names: Sequence[str]) -> None:
        self._encoder.check_names(names)

    def keep_metadata(self, metadata: Mapping[str, str]) -> None:
        self._encoder.metadata = {**self._encoder.metadata, **metadata}

    @property
    def takes_tables(self) -> bool:
        return self._encoder.takes_tables and not self.matrix

    @property
    def can_restart(self) -> bool:
        return not self.destination.written

    def copy_table(self, table: "ResultTable") -> None:
        if not self.takes_tables:
            super().copy_table(table)
            return
        self._of_table = ArrayResult(table.shape, table.layout.stored, self.destination.path, narrow=table.layout)
        self._encoder.check_array(self._of_table)
        self._encoder.write_table(table, DestinationWriter(self.destination))

    def finish(self, name: str) -> ArrayResult | None:
        if self._of_table:
            return self._of_table
        array, gathering = super().finish(name), self._gathering
        assert array and self._stretch is not None
        source = Source(gathering.file, self._stretch.start, array.layout, array.shape)
        if source.nbytes > len(self._stretch):
            assert gathering.end == self._stretch.stop, "an array of unknown length must be the last one opened"
            gathering.end = source.offset + source.nbytes
        gathering.finished[name] = source
        self._stretch = None
        return array

    def commit(self) -> None:
        if self._gathering.finished or not self.takes_tables:
            self._encoder.write(self._gathering.finished, DestinationWriter(self.destination))
        self.destination.commit(synced=self.replaces_input)

    def _make_sink(self, spec: ArraySpec) -> Sink:
        self._encoder.check_array(self._described(Sink(spec)))
        gathering = self._gathering
        if self._stretch is not None and self._stretch.stop == gathering.end:  # A retry can have its space again.
            gathering.end = self._stretch.start
        file, start = gathering.file, gathering.end
        if spec.shape is not None:
            gathering.end += math.prod(spec.shape) * spec.stored.itemsize
        self._stretch = range(start, gathering.end)
        return WholeSink(spec, lambda offset, data: file.write(start + offset, data))
