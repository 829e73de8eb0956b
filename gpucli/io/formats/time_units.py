"""Units such as "hours since 1900-01-01", and the dates or durations that they make of an array's numbers."""

import re
from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from gpucli.expr.decoding import decoded_items
from gpucli.io.source import Source
from gpucli.types.elements import TYPES, Array
from gpucli.types.encodings import Encoding, Ticks
from gpucli.types.times import NOT_A_TIME, unit_ratio

_SPELLINGS = {
    "D": "day d",
    "h": "hour hr h",
    "m": "minute min",
    "s": "second sec s",
    "ms": "millisecond millisec msec ms",
    "us": "microsecond microsec usec us",
    "ns": "nanosecond nanosec nsec ns",
}
_UNITS = {
    word + plural: unit
    for unit, words in _SPELLINGS.items()
    for word in words.split()
    for plural in ("", "s")
    if word + plural != "ss"
}
_CALENDAR_ALIASES = {"gregorian": "standard", "365_day": "noleap", "366_day": "all_leap"}
_START = re.compile(
    r"(?P<year>-?\d{1,4})(?:[-/]?(?P<month>\d\d?)(?:[-/]?(?P<day>\d\d?))?)?"
    r"(?:(?:[T_]| +)(?P<hour>\d\d?)(?::?(?P<minute>\d\d?)(?::?(?P<second>\d\d?(?:\.\d{0,18})?))?)?"
    r"(?:(?: *(?:UTC|GMT)? *(?P<sign>[-+])| +)(?P<zone_hour>\d\d?)(?::?(?P<zone_minute>\d\d))?)?)?"
    r" *(?:Z|UTC|GMT)?",
    re.IGNORECASE,
)
_FIRST_GREGORIAN_DAY = (1582, 10, 15)  # Before it, the standard calendar is the Julian one.
_JULIAN_DAY_OF_1970 = 2_440_588
_MOST_SCANNED = 1 << 27  # Items. Of more, only those at the ends are looked at.
_AT_AN_END = 1 << 16


class _Start(NamedTuple):
    """The instant that the number 0 stands for."""

    day: tuple[int, int, int]
    seconds: Fraction  # Since that day began, in UTC.


def as_dates(source: Source, encoding: Encoding, units: str, calendar: str) -> Encoding:
    """In nanoseconds, or microseconds if they may lie beyond those. Times that NumPy cannot hold stay numbers."""
    calendar = _CALENDAR_ALIASES.get(calendar.lower(), calendar.lower())
    word, _, start_text = (part.strip() for part in units.partition(" since "))
    unit, start = _UNITS.get(word.lower()), _parsed_start(start_text)
    if not unit or not start:
        return encoding._replace(time_units=f"{word} since {start_text} ({calendar})")
    spelt = "{}s since {:04}-{:02}-{:02}".format(_SPELLINGS[unit].split()[0], *start.day)
    encoding = encoding._replace(time_units=f"{spelt}{f' + {start.seconds} s' if start.seconds else ''} ({calendar})")
    if calendar not in ("standard", "proleptic_gregorian") or (day := _days_since_1970(start.day, calendar)) is None:
        return encoding
    epoch, items = 86_400 * day + start.seconds, _extremes(source, encoding)
    results = ["datetime64[ns]", "datetime64[us]"]
    for result in results if source.length <= _MOST_SCANNED else reversed(results):
        if found := _with_ticks(source, encoding, items, result, unit, epoch):
            dates = _values(source, found, items)
            is_julian = (
                calendar == "standard" and result != "datetime64[ns]" and (dates < np.datetime64("1582-10-15")).any()
            )
            return encoding if is_julian else found
    return encoding


def as_durations(source: Source, encoding: Encoding, units: str, own_type: str) -> Encoding:
    """`own_type` is the one that they had when xarray wrote them."""
    unit, items = _UNITS.get(units.lower()), _extremes(source, encoding)
    has_fractions = source.layout.fields[0].is_float or encoding.real
    types = ["timedelta64[ns]", own_type] if has_fractions else [own_type, "timedelta64[ns]"]
    candidates = (
        _with_ticks(source, encoding, items, each, unit, Fraction(0)) for each in types if unit and each in TYPES
    )
    return next(filter(None, candidates), encoding)


def _with_ticks(
    source: Source, encoding: Encoding, items: Array, result: str, unit: str, epoch_seconds: Fraction
) -> Encoding | None:
    """Unless that type is too coarse for the units, or cannot hold all of these items."""
    per_unit, per_second = (unit_ratio(each, TYPES[result].unit) for each in (unit, "s"))
    if per_unit is None or per_second is None or per_unit % 1 or epoch_seconds * per_second % 1:
        return None
    found = encoding._replace(ticks=Ticks(result, int(per_unit), int(epoch_seconds * per_second)))
    return None if np.isnat(_values(source, found, items)).any() else found


def _extremes(source: Source, encoding: Encoding) -> Array:
    """Stored items, among which are the earliest and the latest that are not missing."""
    blocks: Iterable[Array] = (items for _, items in source.blocks())
    if source.length > _MOST_SCANNED:
        blocks = (source.items(start, _AT_AN_END) for start in (0, source.length - _AT_AN_END))
    found = [np.empty(0, source.layout.stored)]
    for items in blocks:
        numbers = _values(source, encoding._replace(real=encoding.real or "f64"), items)
        is_present = ~np.isnan(numbers) & (numbers != NOT_A_TIME)  # xarray writes NaT's own ticks for it.
        if is_present.any():
            found.append(items[is_present][[numbers[is_present].argmin(), numbers[is_present].argmax()]])
    return np.concatenate(found, dtype=source.layout.stored)


def _values(source: Source, encoding: Encoding, items: Array) -> Array:
    return decoded_items(source.layout.fields[0]._replace(encoding=encoding), items)


def _parsed_start(text: str) -> _Start | None:
    if not (match := _START.fullmatch(text)):
        return None
    hour, minute, zone_hour, zone_minute = (
        int(match[name] or 0) for name in ("hour", "minute", "zone_hour", "zone_minute")
    )
    zone = (60 * zone_hour + zone_minute) * (-1 if match["sign"] == "-" else 1)
    seconds = 60 * (60 * hour + minute - zone) + Fraction(match["second"] or 0)
    return _Start((int(match["year"]), int(match["month"] or 1), int(match["day"] or 1)), seconds)


def _days_since_1970(date: tuple[int, int, int], calendar: str) -> int | None:
    """None for a day that does not exist."""
    year, month, day = date
    if calendar == "standard" and date < _FIRST_GREGORIAN_DAY:
        if year < 1 or not (1 <= month <= 12 and 1 <= day <= 31):
            return None
        # Years are counted from March of 4801 BC, so that a leap day comes last. Each 5 months have 153 days.
        years, months = divmod(12 * (year + 4800) + month - 3, 12)
        return day + (153 * months + 2) // 5 + 365 * years + years // 4 - 32_083 - _JULIAN_DAY_OF_1970
    try:
        return int(np.datetime64(f"{year:04}-{month:02}-{day:02}", "D").astype(np.int64))
    except ValueError:
        return None
