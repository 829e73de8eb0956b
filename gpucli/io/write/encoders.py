"""Which encoder each output form has, and those of archives and pictures."""

import itertools
import json
from collections.abc import Mapping, Sequence
from typing import IO, cast

from gpucli.ground.errors import BadInput, one_line
from gpucli.ground.text import printable
from gpucli.io.formats import npy, safetensors
from gpucli.io.source import Source
from gpucli.io.write.destination import DestinationWriter
from gpucli.io.write.encoder import Encoder
from gpucli.types.layout import Layout
from gpucli.types.results import ArrayResult

_ZIP_BLOCK = 16 << 20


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


def encoder_for(form: str) -> Encoder:
    if form in ("csv", "tsv"):
        from gpucli.io.write.text_encoders import Csv, Tsv

        return Csv() if form == "csv" else Tsv()
    if form in ("parquet", "arrow"):
        try:
            from gpucli.io.write.table_encoders import Arrow, Parquet
        except ImportError as error:
            raise BadInput(
                f"writing {form} needs an extra ({one_line(error)}); run: pip install 'gpucli[tables]'"
            ) from None
        return Parquet() if form == "parquet" else Arrow()
    encoders: dict[str, type[Encoder]] = {"npz": Npz, "safetensors": Safetensors, "png": Png}
    return encoders[form]()
