"""The attributes of HDF5 and Zarr, which NetCDF's conventions give a meaning."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

# With the value of each that changes nothing.
_REINTERPRETING = {
    "scale_factor": 1,
    "add_offset": 0,
    "_FillValue": np.nan,
    "missing_value": np.nan,
    "_Unsigned": "false",
}


def note_on(attributes: Mapping[str, Any]) -> str | None:
    """Says so where other programs would give other values than the stored ones."""
    found = [
        f"{name} {text}"
        for name, neutral in _REINTERPRETING.items()
        if name in attributes and not _is_neutral(text := _shown(attributes[name]), neutral)
    ]
    if not found:
        return None
    advice = "--map and --where can do so"
    if any(each.startswith("_Unsigned") for each in found):
        advice += ", if --where tests the signed item and --map casts it first, as in 'u16(x) * 0.5'"
    return f"values are as stored, without applying {', '.join(found)}; {advice}"


def texts_among(attributes: Mapping[str, Any]) -> dict[str, str]:
    texts = {}
    for name in attributes:
        with suppress(TypeError, OSError):  # h5py has no value for some types, and those are not text.
            if isinstance(value := attributes[name], str | bytes):
                texts[_text(name)] = _text(value)
    return texts


def _text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _shown(value: Any) -> str:
    return " ".join(map(_text, np.asarray(value).reshape(-1)[:4]))[:60]


def _is_neutral(text: str, neutral: object) -> bool:
    return text.lower().removesuffix(".0") == str(neutral)
