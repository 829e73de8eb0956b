"""Guards an input that `-o` names: it may be replaced only by an output that leaves nothing of it behind."""

import os
from collections.abc import Collection, Iterable

from gpucli.ground.errors import BadInput, Failure
from gpucli.ground.text import listing
from gpucli.inputs.accounting import Origin
from gpucli.io.contents import ReadOptions, Stored
from gpucli.io.formats.registry import read_contents
from gpucli.io.opening import open_file
from gpucli.io.renaming import Rename, new_names
from gpucli.io.storage.base import DiskFile
from gpucli.io.unread import trailing
from gpucli.io.write.output import Output


def guard_inputs(
    path: str,
    output: Output,
    origins: Iterable[Origin],
    written: Collection[str],
    renames: tuple[Rename, ...],
    rewritten_tables: Iterable[DiskFile] = (),
) -> None:
    """`origins` are of all that the job reads, and `written` the names of the results that will go to the path.

    The `rewritten_tables` will go there as tables, with all of their columns.
    """
    if not _is_among(path, (file for each in {origin.container for origin in origins} for file in each.files())):
        return
    try:
        contents = read_contents(open_file(path, reads_ahead=False), ReadOptions())
    except Failure:  # It is raw, and so has no parts to lose.
        output.replaces_input = True
        return
    names = new_names((name for name in contents.members if name is not None), renames)
    lost = [remark.what for remark in contents.remarks]
    if members := [*contents.repeated, *(old for old, new in names.items() if new not in written)]:
        lost.insert(0, f"{listing(members)} would not be written back")
    if contents.format in ("parquet", "arrow") and not _is_among(path, rewritten_tables):
        lost.append("its columns would not all be written back as a table")
    if contents.format == "gguf":
        lost.append("its vocabulary and settings are not written back as GGUF")
    stored = contents.members[None]() if contents.format == "npy" else None
    if isinstance(stored, Stored) and stored.end is not None and (appended := trailing(contents.storage, stored.end)):
        lost.append(appended.what)
    if lost:
        raise BadInput(f"-o {path} would replace an input and lose part of it ({lost[0]}); write to another file")
    output.replaces_input = True
    output.keep_metadata(contents.metadata())


def _is_among(path: str, files: Iterable[DiskFile]) -> bool:
    """Under any name, and also as a shard of a model."""
    try:
        status = os.stat(path)
    except OSError:
        return False
    return any((file.fingerprint.device, file.fingerprint.inode) == (status.st_dev, status.st_ino) for file in files)
