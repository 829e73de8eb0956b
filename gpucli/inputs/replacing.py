"""Guards an input that `-o` names: it may be replaced only by an output that leaves nothing of it behind."""

import os
from collections.abc import Collection, Iterable

from gpucli.ground.errors import BadInput, Failure
from gpucli.ground.text import listing
from gpucli.inputs.accounting import Origin
from gpucli.io.contents import ReadOptions, Stored
from gpucli.io.formats.registry import read_contents
from gpucli.io.opening import open_file
from gpucli.io.unread import trailing
from gpucli.io.write.output import Output


def guard_inputs(path: str, output: Output, origins: Iterable[Origin], written: Collection[str]) -> None:
    """`origins` are of all that the job reads, and `written` the names of the results that will go to the path."""
    if not _is_among(path, origins):
        return
    try:
        contents = read_contents(open_file(path, reads_ahead=False), ReadOptions())
    except Failure:  # It is raw, and so has no parts to lose.
        output.replace_input({})
        return
    lost = [remark.what for remark in contents.remarks]
    if members := [
        *contents.repeated,
        *(name for name in contents.members if name is not None and name not in written),
    ]:
        lost.insert(0, f"{listing(members)} would not be written back")
    if contents.format in ("parquet", "arrow"):
        lost.append("no table is written back as one")
    stored = contents.members[None]() if contents.format == "npy" else None
    if isinstance(stored, Stored) and stored.end is not None and (appended := trailing(contents.storage, stored.end)):
        lost.append(appended.what)
    if lost:
        raise BadInput(f"-o {path} would replace an input and lose part of it ({lost[0]}); write to another file")
    output.replace_input(contents.metadata())


def _is_among(path: str, origins: Iterable[Origin]) -> bool:
    """Under any name, and also as a shard of a model."""
    try:
        status = os.stat(path)
    except OSError:
        return False
    files = (file for container in {origin.container for origin in origins} for file in container.files())
    return any((file.fingerprint.device, file.fingerprint.inode) == (status.st_dev, status.st_ino) for file in files)
