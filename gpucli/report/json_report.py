"""JSON: a strict object on a line for each result, as soon as it is ready."""

import json

from gpucli.report.fields import profile_fields, reported_fields
from gpucli.report.outlet import Outlet
from gpucli.report.values import ALREADY_PLAIN, plain
from gpucli.types.elements import Array
from gpucli.types.results import Description, Result, Totals

_ITEMS_AT_ONCE = 1 << 16  # As Python objects and text, items take many times their own size.

encode_plain = json.JSONEncoder(allow_nan=False, check_circular=False).encode


class JsonReport:
    def __init__(self, outlet: Outlet) -> None:
        self._outlet = outlet

    def add(self, result: Result | Description) -> None:
        fields = reported_fields(result)
        many_items = None
        if fields.get("items") is not None and fields["items"].size > _ITEMS_AT_ONCE:
            many_items = fields.pop("items")
        if isinstance(result, Result) and result.passes is not None:
            fields["passes"] = [result.identity._asdict() | profile_fields(result, row) for row in result.passes]
        for name, value in fields.items():
            if type(value) not in ALREADY_PLAIN:
                fields[name] = plain(value)
        if many_items is not None:
            self._outlet.write(encode_plain(fields).removesuffix("}") + ', "items": ')
            self._write_items(many_items)
            self._outlet.write("}\n")
        else:
            self._outlet.write(encode_plain(fields) + "\n")

    def flush(self) -> None:
        self._outlet.flush()

    def finish(self, totals: Totals) -> None:
        self.flush()

    def _write_items(self, items: Array) -> None:
        if items.size <= _ITEMS_AT_ONCE:
            self._outlet.write(encode_plain(plain(items)))
            return
        rows = _ITEMS_AT_ONCE // (items.size // len(items))
        for start in range(0, len(items), rows or 1):
            self._outlet.write(", " if start else "[")
            if rows:
                self._outlet.write(encode_plain(plain(items[start : start + rows]))[1:-1])
            else:
                self._write_items(items[start])
        self._outlet.write("]")
