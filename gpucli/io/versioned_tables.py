"""Tables whose own log says which of their Parquet files count. Files that were replaced or deleted stay on disk."""

import glob
import itertools
import os
from collections.abc import Iterable
from pathlib import Path

from gpucli.ground.errors import BadInput

_MARKS = {"Delta": "_delta_log", "Iceberg": "metadata/*.metadata.json*", "Hudi": ".hoodie"}


def check_none_is_versioned(paths: Iterable[str]) -> None:
    """For files, or a directory, that are about to be taken as one table."""
    places = {Path(resolved(path)) for path in paths for resolved in (os.path.abspath, os.path.realpath)}
    folders = {folder for place in places for folder in (place, *place.parents)}
    for folder, (kind, mark) in itertools.product(sorted(folders), _MARKS.items()):
        if glob.glob(mark, root_dir=folder):
            raise BadInput(
                f"{folder} is a versioned table ({kind}), whose old files stay on disk and would be counted too; "
                f"export its current rows to Parquet with a reader for {kind}"
            )
