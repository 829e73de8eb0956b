"""The files of a directory that is one input."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from gpucli.ground.errors import from_os_error
from gpucli.io.opening import may_block, open_file
from gpucli.io.signatures import is_parquet


def files_under(folder: str, on_error: Callable[[OSError], None] | None = None) -> Iterator[str]:
    """At any depth, but for hidden ones. A linked directory is entered once."""
    seen = set()
    for place, folders, names in os.walk(folder, onerror=on_error, followlinks=True):
        is_new = os.path.realpath(place) not in seen
        seen.add(os.path.realpath(place))
        folders[:] = [name for name in folders if is_new and not name.startswith(".")]
        inner = Path(place).relative_to(folder)
        yield from ((inner / name).as_posix() for name in names if is_new and not name.startswith("."))


def table_files(folder: str) -> list[str]:
    """In order. Writers keep their own records, and unfinished work, under names that start with an underscore."""
    return sorted(
        name
        for name in files_under(folder, _raise)
        if not any(part.startswith("_") and "=" not in part for part in name.split("/"))
    )


def is_parquet_name(folder: str, name: str) -> bool:
    """Hive and Athena give their files no suffix, so those are looked into."""
    suffix, path = os.path.splitext(name)[1].lower(), os.path.join(folder, name)
    if suffix:
        return suffix in (".parquet", ".parq", ".pq")
    return not may_block(path) and is_parquet(open_file(path, reads_ahead=False).storage, "")


def _raise(error: OSError) -> None:
    raise from_os_error(f"cannot open {error.filename}", error) from error
