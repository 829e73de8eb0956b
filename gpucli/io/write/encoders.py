"""The output forms that are more than a header and the items: CSV, archives and pictures."""

import io
import itertools
import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any, cast

import numpy as np

from gpucli.ground.errors import BadInput
from gpucli.ground.text import printable, spreadsheet_safe
from gpucli.io.formats import npy, safetensors
from gpucli.io.source import Source
from gpucli.io.write.destination import DestinationWriter
from gpucli.types.elements import Array
from gpucli.types.layout import Layout
from gpucli.types.results import ArrayResult

_ZIP_BLOCK = 16 << 20
_TEXT_BLOCK = 1 << 18  # Bytes of items, which take up to a hundred times as much as Python strings.


class Encoder(ABC):
    metadata: Mapping[str, str] = {}  # For a form that holds text about itself.

    def check_names(self, names: Sequence[str]) -> None:  # noqa: B027 (most forms take any)
        pass

    def check_array(self, array: ArrayResult) -> None:  # noqa: B027
        """Refuses, before the work, a type or number of axes that the form cannot hold."""

    @abstractmethod
    def write(self, arrays: Mapping[str, Source], file: DestinationWriter) -> None:
        """`file` may not be able to seek. Only archives get more than one array."""


class Csv(Encoder):
    separator = ","

    def check_array(self, array: ArrayResult) -> None:
        if len(array.shape) + (array.dtype.names is not None) > 2:
            kind = "items" if array.dtype.names is None else "records"
            raise BadInput(
                f"CSV holds 1-D records or up to 2-D items, but the result has {len(array.shape)}-D {kind}; use .npy"
            )

    def write(self, arrays: Mapping[str, Source], file: DestinationWriter) -> None:
        (source,) = arrays.values()
        if source.layout.is_record:
            self._write_records(source, file)
            return
        width = source.shape[1] if len(source.shape) == 2 else 1
        for start, items in source.blocks(_TEXT_BLOCK):  # A block may end within a row.
            cells = _as_text(items)
            separators = [self.separator] * len(cells)
            for at in range(-(start + 1) % width, len(cells), width):
                separators[at] = "\n"
            file.write("".join(itertools.chain.from_iterable(zip(cells, separators, strict=True))).encode())

    def _write_records(self, source: Source, file: DestinationWriter) -> None:
        import csv

        def write_rows(rows: Any) -> None:
            text = io.StringIO()
            csv.writer(text, delimiter=self.separator, lineterminator="\n").writerows(rows)
            file.write(text.getvalue().encode())

        write_rows([[spreadsheet_safe(name) for name, _ in _columns(np.empty(0, source.layout.stored))]])
        for _, items in source.blocks(_TEXT_BLOCK):
            write_rows(zip(*(_as_text(column) for _, column in _columns(items)), strict=True))


class Tsv(Csv):
    separator = "\t"


def _columns(items: Array, name: str = "") -> Iterator[tuple[str, Array]]:
    """Records as flat columns. Nested fields become `at.x`, and a field that is an array `v.0`, `v.1`."""
    if items.ndim > 1:
        for at in range(items.shape[1]):
            yield from _columns(items[:, at], f"{name}.{at}")
    elif items.dtype.names is not None:
        for field in items.dtype.names:
            yield from _columns(items[field], f"{name}.{field}" if name else field)
    else:
        yield name, items


def _as_text(column: Array) -> list[str]:
    """Floats get the fewest digits that give them back. Bools are 0 and 1, which np.loadtxt reads."""
    kind = column.dtype.kind
    if kind == "b":
        return _as_text((column.view("u1") != 0).view("u1"))
    if kind in "iu" or column.dtype == np.float64:
        return list(map(repr, column.tolist()))
    if kind == "m":  # Ticks, which another program can parse.
        return list(np.where(np.isnat(column), "NaT", column.astype("i8").astype(str)).tolist())
    if kind == "S":
        return [spreadsheet_safe(text.decode(errors="backslashreplace")) for text in column.tolist()]
    if kind == "U":
        return list(map(spreadsheet_safe, column.tolist()))
    if kind == "V":
        return [data.hex() for data in column.tolist()]
    return list((column.astype("f4") if column.dtype == np.float16 else column).astype(str).tolist())


class Npz(Encoder):
    def check_names(self, names: Sequence[str]) -> None:
        for name in names:
            if printable(name) != name or len(name) > 4096:
                raise BadInput(f"a .npz member cannot be named {name:.80}; use .safetensors")

    def write(self, arrays: Mapping[str, Source], file: DestinationWriter) -> None:
        import zipfile

        with zipfile.ZipFile(file, "w") as archive:
            for name, source in arrays.items():
                header = npy.header_bytes(source.layout.stored, source.shape)
                info = zipfile.ZipInfo(f"{name}.npy")  # Its fixed date keeps the bytes the same from run to run.
                info.file_size = len(header) + source.nbytes  # Decides whether it needs Zip64.
                with archive.open(info, "w") as member:
                    member.write(header)
                    for _, items in source.blocks(_ZIP_BLOCK):
                        member.write(items.view(f"V{items.itemsize}").view("u1").data)


class Safetensors(Encoder):
    def check_names(self, names: Sequence[str]) -> None:
        if safetensors.METADATA in names:
            raise BadInput(f"a safetensors tensor cannot be named {safetensors.METADATA}; use .npz")

    def check_array(self, array: ArrayResult) -> None:
        if array.dtype.kind in "mM":
            raise BadInput("safetensors holds only plain numbers; use .npz, or --map 'i64(x)' for the ticks")
        if not Layout.of(array.dtype).fields[0].is_numeric or array.dtype.names is not None:
            raise BadInput("safetensors holds only plain numbers; use .npz, or --matrix for fields of one type")

    def write(self, arrays: Mapping[str, Source], file: DestinationWriter) -> None:
        # The format allows no gaps, so the widest types go first to keep every tensor aligned.
        placed = sorted(arrays.items(), key=lambda named: -named[1].layout.stride)
        ends = itertools.accumulate(source.nbytes for _, source in placed)
        offsets = {name: [end - source.nbytes, end] for (name, source), end in zip(placed, ends, strict=True)}
        table = {
            name: {"dtype": source.layout.name.upper(), "shape": source.shape, "data_offsets": offsets[name]}
            for name, source in arrays.items()
        }
        metadata = {safetensors.METADATA: self.metadata} if self.metadata else {}
        header = json.dumps({**metadata, **table}, separators=(",", ":")).encode()
        header += b" " * (-len(header) % 8)
        file.write(len(header).to_bytes(8, "little") + header)
        for _, source in placed:
            file.copy(source)


class Png(Encoder):
    """Takes u8 items of shape (height, width, 3 or 4)."""

    def __init__(self) -> None:
        try:
            import PIL  # noqa: F401
        except ImportError:
            raise BadInput(
                "writing a PNG needs Pillow: run 'pip install pillow', or install the 'image' extra"
            ) from None

    def write(self, arrays: Mapping[str, Source], file: DestinationWriter) -> None:
        from PIL import Image

        (pixels,) = arrays.values()
        Image.fromarray(pixels.items(0, pixels.length).reshape(pixels.shape)).save(
            cast(IO[bytes], file), "PNG", compress_level=3
        )


ENCODERS: dict[str, type[Encoder]] = {"csv": Csv, "tsv": Tsv, "npz": Npz, "safetensors": Safetensors, "png": Png}
