"""The formats that `-o` writes."""

import functools
import io
import math
import os
from typing import NamedTuple

from gpucli.errors import BadInput, from_os_error
from gpucli.files import npy
from gpucli.files.destination import Destination
from gpucli.files.sinks import ArraySpec, Output, ScratchSink, Sink, WholeSink
from gpucli.files.storage import COPY_BLOCK, write_all
from gpucli.layout import Layout

_FORMATS = {".raw": "raw", ".kv": "kv", ".bin": "kv", ".png": "png"}
_REFUSED = (".npz", ".safetensors", ".csv")


def output_format(path: str, pictures: bool) -> str:
    suffix = os.path.splitext(path)[1].lower()
    if suffix in _REFUSED or (suffix == ".png" and not pictures):
        hint = "for a CSV report use --format csv" if suffix == ".csv" else "use .npy, .raw or .kv"
        raise BadInput(f"-o cannot write {suffix} files here ({path}); {hint}")
    if pictures and suffix not in ("", ".png", ".npy", ".raw"):
        raise BadInput(f"render cannot write {suffix} files ({path}); use .png, or .npy for the levels")
    return _FORMATS.get(suffix, "npy")


def open_output(path: str, format: str, shared: bool = False, in_place: bool = False) -> "FileOutput":
    """`shared` gives the temporary file a name, which other processes can then open `in_place`."""
    if format != "png":
        return FileOutput(Destination(path, shared, in_place), format)
    try:
        import PIL  # noqa: F401
    except ImportError:
        raise BadInput("writing a PNG needs Pillow: run 'pip install pillow', or install the 'image' extra") from None
    return _PictureOutput(Destination(path, shared, in_place), format)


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


class FileOutput(Output):
    keeps_everything = True

    def __init__(self, destination: Destination, format: str) -> None:
        super().__init__(is_picture=format == "png")
        self.destination = destination
        self.format = format

    @property
    def can_restart(self) -> bool:
        return not self.destination.written

    def shared(self) -> SharedFile:
        assert self.sink and self.destination.temporary
        return SharedFile(self.destination.temporary, len(self._header(self.sink)), self.sink.spec)

    def commit(self) -> None:
        sink = self.sink
        assert sink
        header = self._header(sink)
        if not self.destination.written:
            self.destination.write(0, memoryview(header))
        if isinstance(sink, ScratchSink):
            for at in range(0, sink.file.size, COPY_BLOCK):
                self.destination.write(len(header) + at, memoryview(sink.file.peek(at, COPY_BLOCK)))
        self.destination.commit()

    def close(self) -> None:
        self.destination.close()

    def _make_sink(self, spec: ArraySpec) -> Sink:
        if self.format == "kv":
            self._check_pairs(spec)
        stream = self.destination.is_stream
        if stream and (spec.scattered or (spec.shape is None and self.format == "npy")):
            return ScratchSink(spec)
        header = self._header(Sink(spec))
        self.destination.reserve(len(header) + math.prod(spec.shape or ()) * spec.dtype.itemsize * bool(spec.shape))
        return WholeSink(spec, functools.partial(_write_after, self.destination, header), ordered=stream)

    def _header(self, sink: Sink) -> bytes:
        return npy.header_bytes(sink.spec.dtype, sink.shape) if self.format == "npy" else b""

    def _check_pairs(self, spec: ArraySpec) -> None:
        layout = Layout.of(spec.dtype)
        records = layout.is_key_value and [field.offset for field in layout.fields] == [0, 4] and layout.stride == 8
        rows = layout.name == "u32" and len(spec.shape or ()) > 1 and (spec.shape or ())[-1] == 2
        if not records and not rows:
            raise BadInput(f"{self.destination.path} takes only u32 pairs, not {layout.name}; use .npy or .raw")


def _write_after(destination: Destination, header: bytes, offset: int, data: memoryview) -> None:
    if destination.is_stream and not destination.written:  # Not sooner, so that a retry can still restart.
        destination.write(0, memoryview(header))
    destination.write(len(header) + offset, data)


class _PictureOutput(FileOutput):
    """Takes u8 items of shape (height, width, 3 or 4)."""

    def commit(self) -> None:
        from PIL import Image

        assert isinstance(self.sink, ScratchSink)
        pixels = self.sink.source()
        encoded = io.BytesIO()
        Image.fromarray(pixels.items(0, pixels.length).reshape(pixels.shape)).save(encoded, "PNG", compress_level=3)
        self.destination.write(0, encoded.getbuffer())
        self.destination.commit()

    def _make_sink(self, spec: ArraySpec) -> Sink:
        return ScratchSink(spec)
