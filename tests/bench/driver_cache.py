"""Runs gpucli as in a fresh container, where the driver has compiled none of its shaders yet."""

import tempfile
from functools import cache
from pathlib import Path

_NO_CACHE = {"__GL_SHADER_DISK_CACHE": "0", "MESA_SHADER_CACHE_DISABLE": "true"}


def _cache_in(folder):
    return {"__GL_SHADER_DISK_CACHE_PATH": folder, "MESA_SHADER_CACHE_DIR": folder}


@cache
def _driver_takes_a_folder(bench):
    with tempfile.TemporaryDirectory() as folder:
        bench.once("argmin", bench.files.tiny(), variables=_cache_in(folder))
        return any(path.is_file() for path in Path(folder).rglob("*"))


def with_empty_cache(bench, *words):
    """One run with a new cache folder, which it pays to fill. A driver that ignores the folder has its cache off."""
    with tempfile.TemporaryDirectory() as folder:
        return bench.once(*words, variables=_cache_in(folder) if _driver_takes_a_folder(bench) else _NO_CACHE)
