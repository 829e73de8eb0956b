"""A directory of Parquet files, as one table. Folders named `key=value`, as Hive has them, are further columns."""

import datetime
import os
import re
from collections.abc import Callable, Collection, Sequence
from typing import TypeVar
from urllib.parse import unquote_to_bytes

import numpy as np
import pyarrow as pa

from gpucli.ground.errors import BadInput, Failure
from gpucli.ground.text import listing
from gpucli.io.contents import Contents, ReadOptions, is_among
from gpucli.io.formats import parquet
from gpucli.io.formats.arrow_columns import ArrowTable
from gpucli.io.formats.arrow_values import from_numbers, from_texts
from gpucli.io.formats.folders import is_parquet_name, table_files
from gpucli.io.formats.joined_tables import JoinedTables, Part
from gpucli.io.opening import InputFile, open_file
from gpucli.io.signatures import is_parquet
from gpucli.io.storage.block_cache import as_damage
from gpucli.io.unread import Unread
from gpucli.io.versioned_tables import check_none_is_versioned

T = TypeVar("T")

_NULL = b"__HIVE_DEFAULT_PARTITION__"
_NO_DATA = re.compile(r"(\.(md|txt|json|ya?ml|crc|py|sql|log)|\b(README|LICENSE))\Z", re.IGNORECASE)


def contents(file: InputFile, options: ReadOptions) -> Contents:
    names = table_files(file.path)
    parts = [name for name in names if is_parquet_name(file.path, name)]
    paths = [os.path.join(file.path, name) for name in parts]
    check_none_is_versioned(paths)
    tables, folders = list(map(_table, parts, paths)), list(map(_keys_in, parts))
    values: dict[str, set[bytes]] = {}
    for key, value in (pair for each in folders for pair in each.items()):
        values.setdefault(key, set()).add(value)
    with as_damage("the name of a folder is not UTF-8"):
        constants = {key: _typed(texts - {_NULL}) for key, texts in values.items()}
    joined = JoinedTables(
        [  # A file may have such a column itself.
            Part(name, table, {key: constants[key][value] for key, value in own.items() if key not in table.leaves})
            for name, table, own in zip(parts, tables, folders, strict=True)
        ]
    )
    for name, conflict in joined.conflicts.items():
        if not is_among(name, options.excluded):
            raise BadInput(conflict)
    others = sorted(name for name in set(names).difference(parts) if not _NO_DATA.search(name))
    remarks = [Unread(f"{listing(others)} went unread, not being Parquet", True, "move them away")] if others else []
    return joined.contents()._replace(remarks=remarks)


def _table(name: str, path: str) -> ArrowTable:
    try:
        storage = open_file(path, reads_ahead=False).seekable()
        if not is_parquet(storage, ""):
            raise BadInput("it is empty or is not Parquet, despite its name; fetch or save it again")
        table = parquet.table_in(storage)
    except Failure as failure:
        raise failure.prefixed(name) from None
    for file in storage.files():
        file.park()
    return table


def _keys_in(name: str) -> dict[str, bytes]:
    pairs = (
        map(unquote_to_bytes, os.fsencode(folder).split(b"=", 1)) for folder in name.split("/")[:-1] if "=" in folder
    )
    return {key.decode(errors="replace"): value for key, value in pairs}


def _typed(values: Collection[bytes]) -> dict[bytes, pa.Scalar]:
    """Integers or dates, if all are written just as those would be. So `zip=01234` stays text."""
    texts = list(values)
    if (numbers := _all_as(int, texts)) and all(abs(number) < 2**63 for number in numbers):
        column = from_numbers(np.array(numbers, "i8"), pa.int64())
    elif dates := _all_as(datetime.date.fromisoformat, texts):
        column = from_numbers(np.array(dates, "M8[D]").astype("i4"), pa.date32())
    else:
        column = from_texts(texts).cast(pa.string())
    return dict(zip(texts, column, strict=True)) | {_NULL: pa.nulls(1, column.type)[0]}


def _all_as(parse: Callable[[str], T], texts: Sequence[bytes]) -> list[T]:
    """None at all, unless each can be parsed and would be written back the same."""
    try:
        parsed = [parse(text.decode()) for text in texts]
    except ValueError:
        return []
    return parsed if [str(each).encode() for each in parsed] == texts else []
