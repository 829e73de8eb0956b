"""The members of a .npz archive: a zip of .npy files."""

import functools
import zipfile

import numpy as np

from gpucli.io.contents import Contents, Members, ReadOptions, Stored, repeats_among
from gpucli.io.formats import npy
from gpucli.io.opening import InputFile
from gpucli.io.signatures import NPY_MAGIC, is_text
from gpucli.io.source import Source
from gpucli.io.storage import zips
from gpucli.io.storage.base import Storage
from gpucli.io.unread import Unread
from gpucli.types.layout import Layout


def contents(file: InputFile, options: ReadOptions) -> Contents:
    storage, archive = file.seekable(), file.zip
    # macOS adds the second kind, for each file's attributes.
    files = [info for info in archive.infolist() if not (info.filename.endswith("/") or "__MACOSX/" in info.filename)]
    names = [info.filename.removesuffix(".npy") for info in files]
    members: Members = {
        name: functools.partial(_describe, storage, archive, info) for name, info in zip(names, files, strict=True)
    }
    return Contents("npz", storage, members, zips.remarks_on(archive, storage), repeated=repeats_among(names))


def _describe(storage: Storage, archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Stored | Unread:
    member = zips.open_member(storage, archive, info)
    if info.filename.endswith(".npy") or member.peek(0, len(NPY_MAGIC)) == NPY_MAGIC:
        return npy.read_header(member)
    if is_text(member.peek(0, 4096)):
        characters = Source(member, 0, Layout.of(np.dtype("S1")), (info.file_size,))
        return Unread("text, not a .npy array", False, text=characters)
    return Unread("binary data, not a .npy array", True)
