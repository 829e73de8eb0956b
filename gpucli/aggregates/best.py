"""The best item of a line: where it lies, and what it is."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from gpucli.aggregates.base import Aggregate, Locate, Total
from gpucli.expr.query import Query
from gpucli.expr.tree import POSITION
from gpucli.gpu.memory import Span
from gpucli.gpu.recording import Recording, Rounds
from gpucli.ground.errors import BadInput
from gpucli.io.slicing import Locator
from gpucli.passes.arrays import ArrayPlace
from gpucli.passes.items import NO_POSITION, Items, Rows, value_settings
from gpucli.passes.lines import EvenLines, Lines
from gpucli.passes.monoid import Monoid
from gpucli.types.elements import Array, DType, missing
from gpucli.types.keys import narrow_keys
from gpucli.types.layout import Layout


class Best(Aggregate):
    """By the query's first value, then by any second one, then by the lowest position.

    The two zeros are equal, and NaN beats every number. Its fields are some of `index`, `value` and `record`. The index
    of no item is -1. A record is the query's payload, and is only for whole arrays. `box` is the shape in memory of a
    Fortran-order chunk, whose positions are then in C order.
    """

    def __init__(self, query: Query, largest: bool, fields: Mapping[str, Layout], box: tuple[int, ...] = ()) -> None:
        self.label, self.largest = "argmax" if largest else "argmin", largest
        self.query, self.fields, self.box = query, fields, box
        self.elements = [value.type for value in query.values[: -1 if self.has_own_positions else None]]
        self._keys = [
            (name, f"<u{each.gpu_size}") for name, each in zip(("first", "second"), self.elements, strict=False)
        ]
        self._value = [("value", self._keys[0][1])] if "value" in fields else []
        record = [("record", f"V{query.payload.size}")] if query.payload else []
        self.identity = np.zeros(1, [*self._keys, ("position", "<i8"), *self._value, *record])
        self.identity["position"] = -1
        for (name, _), element in zip(self._keys, self.elements, strict=True):
            self.identity[name] = element.all_bits

    def with_own_positions(self) -> Aggregate:
        best = _BestWithPositions(self.query._replace(values=(*self.query.values, POSITION)), self.largest, self.fields)
        best.label = self.label
        return best

    @functools.cached_property
    def gpu_query(self) -> Query:
        return self.query._replace(payload=None)

    def monoid(self, exactly: bool = False) -> Monoid:
        settings = {
            **value_settings(*self.elements),
            "SECOND": self.elements[1].wgsl_name if len(self.elements) > 1 else "none",
            "LARGEST": self.largest,
            "KEEPS_VALUE": bool(self._value),
            "OWN_POSITIONS": self.has_own_positions,
            "FORTRAN_AXES": len(self.box),
        }
        state = np.dtype([*self._keys, ("position", "<i8" if self.has_own_positions else "<u4"), *self._value], True)
        extents = b"".join(extent.to_bytes(16, "little") for extent in reversed(self.box))
        return Monoid("best", settings, state, {"extents": extents}, finished_size=0 if self._value else 8)

    def from_states(self, states: Array) -> Array:
        partials = _copied(states, self.identity.dtype)
        if not self.has_own_positions:
            partials["position"][states["position"] == NO_POSITION] = -1
        return partials

    def to_states(self, partials: Array) -> Array:
        return _copied(partials, self.monoid().state)

    def rows(self, finished: Span, locate: Locate = np.asarray) -> Rows:
        return super().rows(finished, locate) if self._value else Rows(finished, 8, np.dtype("<i8"), locate)

    def fold_arrays(
        self, gpu: Recording, items: Items, places: Sequence[ArrayPlace], before: Total | None
    ) -> Rounds[tuple[Array, list[int]]]:
        """A second round fetches the records."""
        partials, kept = yield from super().fold_arrays(gpu, items, places, before)
        if self.query.payload:
            rows = np.maximum(partials["position"], 0)
            if self.box:
                rows = np.asarray(np.ravel_multi_index(np.unravel_index(rows, self.box, order="F"), self.box))
            starts = [(place.first + row) * items.stride for place, row in zip(places, rows.tolist(), strict=True)]
            records = [gpu.download(items.span.part(start, items.stride)) for start in starts]
            yield
            partials["record"] = np.frombuffer(b"".join(each.data for each in records), f"V{items.stride}")
        return partials, kept

    def fold(self, values: Sequence[Array], lines: Lines) -> Array:
        compared = values[: len(self.elements)]
        if len(compared) == 1 and isinstance(lines, EvenLines):
            rows = (np.argmax if self.largest else np.argmin)(lines.shaped(compared[0]), axis=1).reshape(-1)
        else:
            rows = _first_lowest(self._order_keys(compared), lines)
        partials, winners = np.empty(lines.count, self.identity.dtype), [lines.at(each, rows) for each in values]
        for (name, _), keys in zip(self._keys, self._order_keys(winners), strict=True):
            partials[name] = keys
        partials["position"] = winners[-1] if self.has_own_positions else rows
        if self._value:
            partials["value"] = self.elements[0].to_bits(winners[0])
        if self.query.payload:
            partials["record"] = winners[-1]
        return partials

    def merged(self, partials: Array, lines: Lines) -> Array:
        keys = [*(partials[name] for name, _ in self._keys), partials["position"].view("<u8")]  # So -1 comes last.
        return lines.at(partials, _first_lowest(keys, lines))

    def located(self, partials: Array, locate: Locate) -> Array:
        if locate == Locator():
            return partials
        partials = partials.copy()
        partials["position"] = locate(partials["position"])
        return partials

    def finish(self, partials: Array) -> Sequence[Array]:
        figures = {"index": partials["position"]}
        if self._value:
            figures["value"] = self.elements[0].from_bits(partials["value"])
        if self.query.payload:
            figures["record"] = self.query.payload.layout.decode(
                partials["record"].copy().view(self.query.payload.layout.stored)
            )
        return [figures[name] for name in self.fields]

    def _order_keys(self, values: Sequence[Array]) -> list[Array]:
        """The smallest wins."""
        pairs = zip(values, self.elements, strict=False)
        return [narrow_keys(each, element, self.largest, nan_first=True) for each, element in pairs]


class _BestWithPositions(Best):
    has_own_positions = True  # They are its query's last value.


class PickedItem(Best):
    """min or max, of lines that may be empty. Such a line has NaN or NaT, and for other types is an error."""

    def __init__(self, query: Query, largest: bool, written: Layout, label: str) -> None:
        super().__init__(query, largest, {"value": written})
        self.label = label

    def with_own_positions(self) -> Aggregate:
        return self

    def finish(self, partials: Array) -> Sequence[Array]:
        (values,), is_empty, element = super().finish(partials), partials["position"] < 0, self.elements[0]
        if is_empty.any() and not element.has_nan:
            name = "max" if self.largest else "min"
            raise BadInput(
                f"the {name} of no items would be NaN, which {element.name} lacks; "
                "cast to a float, as in f64(x), or give --initial with --op"
            )
        values = np.where(is_empty, missing(element), values) if element.has_nan else values
        return [values.astype(self.fields["value"].dtype, copy=False)]


def _first_lowest(keys: Sequence[Array], lines: Lines) -> Array:
    """The position in each line of its lowest key. Each further key breaks the ties that are left."""
    is_lowest = None
    for each in map(lines.shaped, keys):
        rivals = each if is_lowest is None else np.where(is_lowest, each, np.iinfo(each.dtype).max)
        is_equal = each == lines.spread(lines.reduce(np.minimum, rivals))
        is_lowest = is_equal if is_lowest is None else is_lowest & is_equal
    assert is_lowest is not None
    return lines.first(is_lowest)


def _copied(records: Array, dtype: DType) -> Array:
    """The fields that the two types share."""
    copy = np.zeros(len(records), dtype)
    for name in set(dtype.names or ()) & set(records.dtype.names or ()):
        copy[name] = records[name]
    return copy
