"""The units of dates and durations, and the quoted literals that stand for them."""

import re
import warnings
from fractions import Fraction
from typing import Literal, NamedTuple

import numpy as np

Kind = Literal["date", "duration"]

NOT_A_TIME = -(2**63)  # NaT's ticks.
_MONTHS = {"Y": 12, "M": 1}
_SECONDS = {
    "W": Fraction(604_800),
    "D": Fraction(86_400),
    "h": Fraction(3600),
    "m": Fraction(60),
    **{unit: Fraction(1, 1000**power) for power, unit in enumerate(("s", "ms", "us", "ns", "ps", "fs", "as"))},
}
UNITS = (*_MONTHS, *_SECONDS)
_UNIT_WORDS = {
    "week": "W",
    "day": "D",
    "d": "D",
    "hour": "h",
    "minute": "m",
    "min": "m",
    "second": "s",
    "millisecond": "ms",
    "microsecond": "us",
    "nanosecond": "ns",
}
_DURATION = r"([-+]?\d{1,30}(?:\.\d{1,30})?) ?([A-Za-z]+)"
_DATE = r"(\d{4}(?:-[-\d]{2,5})?(?:[T ][\d:]+)?)(?:(?<=:\d\d:\d\d)(\.\d{1,18}))?(Z|[-+]\d\d(?::?\d\d)?)?"


class Time(NamedTuple):
    """A literal, exactly."""

    kind: Kind
    seconds: Fraction  # For a date, since 1970 began in UTC.


def parse_time(text: str) -> Time | None:
    """An ISO 8601 date with any time of day, or a duration such as '90s' or '1.5 hours'."""
    if duration := re.fullmatch(_DURATION, text):
        word = duration[2]
        unit = word if word in _SECONDS else _UNIT_WORDS.get(word.removesuffix("s"))
        return Time("duration", Fraction(duration[1]) * _SECONDS[unit]) if unit else None
    if not (date := re.fullmatch(_DATE, text)):
        return None
    try:  # NumPy is not given the fraction, with which distant years would overflow.
        with warnings.catch_warnings(action="ignore"):  # That it converts a time zone to UTC.
            whole = np.datetime64(date[1] + (date[3] or ""), "s")
    except ValueError:
        return None
    return Time("date", int(whole.astype(np.int64)) + Fraction(date[2] or 0))


def in_ticks(time: Time, unit: str) -> Fraction | None:
    """None for a duration in months or years, whose lengths vary. A date within one of those lies at its middle."""
    if unit in _SECONDS:
        return time.seconds / _SECONDS[unit]
    if time.kind == "duration":
        return None
    period = np.datetime64(int(time.seconds // 1), "s").astype(f"M8[{unit}]")
    is_start = int(period.astype("M8[s]").astype(np.int64)) == time.seconds
    return int(period.astype(np.int64)) + Fraction(not is_start, 2)


def unit_ratio(unit: str, other: str) -> Fraction | None:
    """How many ticks of the other make one of this unit, unless that varies."""
    if unit in _MONTHS and other in _MONTHS:
        return Fraction(_MONTHS[unit], _MONTHS[other])
    return _SECONDS[unit] / _SECONDS[other] if unit in _SECONDS and other in _SECONDS else None
