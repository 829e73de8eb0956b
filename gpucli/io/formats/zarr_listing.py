"""Finds the arrays of a Zarr store. zarr's own listing fails as a whole over one bad array, and misses a lost one."""

import json
import os
import posixpath
import re
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from gpucli.io.signatures import ZARR_HEADERS
from gpucli.io.unread import Unread

Folder = Path | zipfile.Path

CHUNK_KEY = re.compile(r"c|(c[./])?\d+([./]\d+)*")  # By any of the formats' encodings.
_LINK = Unread("a link to another directory", True, "links are not followed, so name that directory")
_HEADLESS = Unread("chunks without a header", True, "fetch or save the store again")


class Header(NamedTuple):
    """An array's, not yet parsed, so that a damaged one fails alone."""

    text: bytes
    attributes: bytes | None  # Version 2 keeps them apart.


# By each array's path. None stands for one that a group's consolidated metadata lists, and that is absent.
Headers = dict[str, Header | Unread | None]


def headers_in_directory(top: Path) -> Headers:
    return _headers_under(top, "", lambda path: os.listdir(top / path))


def headers_in_zip(archive: zipfile.ZipFile) -> Headers:
    names: dict[str, set[str]] = defaultdict(set)  # zipfile would go through the whole archive to list each folder.
    for member in archive.namelist():
        parts = member.rstrip("/").split("/")
        for depth, name in enumerate(parts):
            names["/".join(parts[:depth])].add(name)
    return _headers_under(zipfile.Path(archive), "", lambda path: names[path] - {""})


def _headers_under(folder: Folder, path: str, names_in: Callable[[str], Iterable[str]]) -> Headers:
    texts = [(name, (folder / name).read_bytes()) for name in ZARR_HEADERS if (folder / name).is_file()]
    if texts and _is_of_array(*texts[0]):
        return {path: Header(texts[0][1], _read_if_there(folder / ".zattrs") if texts[0][0] == ".zarray" else None)}
    entries = [folder / name for name in sorted(names_in(path))]
    if not texts and any(map(_holds_chunks, entries)):
        return {path: _HEADLESS}
    found: Headers = {}
    for inner in entries:
        if isinstance(inner, Path) and inner.is_symlink() and inner.is_dir():
            found[posixpath.join(path, inner.name)] = _LINK
        elif inner.is_dir():
            found |= _headers_under(inner, posixpath.join(path, inner.name), names_in)
    links = tuple(f"{name}/" for name, header in found.items() if header is _LINK)
    for name, has_attributes_file in _consolidated_arrays(folder, dict(texts)).items():
        listed = posixpath.join(path, name)
        header = found.get(listed, _HEADLESS)
        lacks_attributes = has_attributes_file and isinstance(header, Header) and header.attributes is None
        if lacks_attributes or (header is _HEADLESS and not listed.startswith(links)):
            found[listed] = None
    return found


def _consolidated_arrays(group: Folder, texts: dict[str, bytes]) -> dict[str, bool]:
    """Whether each must have a file of attributes, without which its values would mean something else."""
    if "zarr.json" in texts:
        listed = (json.loads(texts["zarr.json"]).get("consolidated_metadata") or {}).get("metadata", {})
        return {name: False for name, node in listed.items() if node.get("node_type") == "array"}
    text = _read_if_there(group / ".zmetadata")
    files = json.loads(text)["metadata"] if text else {}
    names = (key.removesuffix("/.zarray") for key in files if key.endswith("/.zarray"))
    return {name: bool(files.get(f"{name}/.zattrs")) for name in names}


def _read_if_there(file: Folder) -> bytes | None:
    return file.read_bytes() if file.is_file() else None


def _holds_chunks(entry: Folder) -> bool:
    """Whether it is a chunk's file, or the folder in which version 3 keeps them."""
    if entry.name == "c":
        return not any((entry / name).is_file() for name in ZARR_HEADERS)
    return bool(CHUNK_KEY.fullmatch(entry.name)) and entry.is_file()


def _is_of_array(name: str, header: bytes) -> bool:
    if name != "zarr.json":
        return name == ".zarray"
    try:
        return bool(json.loads(header)["node_type"] != "group")
    except (ValueError, LookupError, TypeError):  # It is damaged, and as an array's it fails in its turn.
        return True
