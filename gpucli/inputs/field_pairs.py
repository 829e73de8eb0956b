"""Which field of one side of `compare` goes with which of the other, and whether those can be compared at all."""

from gpucli.expr.schema import Schema, item_of
from gpucli.expr.tree import FIRST_FURTHER, INPUT
from gpucli.ground.errors import BadInput
from gpucli.types.layout import Field, Layout, leaf_names

_NARROWING = "narrow them with --exclude or --field"


def paired_fields(schema: Schema, field: str | None) -> list[tuple[Field, Field]]:
    """Each pair is of numbers on both sides, or of text on both. `field` is --field."""
    pairs = _by_name_or_order(schema.layout, schema.layout_of(FIRST_FURTHER), field)
    for ours, theirs in pairs:
        if not (ours.is_numeric and theirs.is_numeric) and not (ours.is_text and theirs.is_text):
            types = ours.type if ours.type == theirs.type else f"{ours.type} with {theirs.type}"
            raise BadInput(f"cannot compare {types}" + (f" in {ours.name!r}; {_NARROWING}" if ours.name else ""))
    return pairs


def unlike_time_units(schema: Schema) -> str | None:
    """Both sides' units, if they are times that did not both become dates, and do not count the same thing."""
    ours, theirs = (schema.layout_of(column).fields[0].encoding for column in (INPUT, FIRST_FURTHER))
    if not (ours and ours.time_units and theirs and theirs.time_units) or (ours.ticks and theirs.ticks):
        return None
    is_alike = ours.time_units == theirs.time_units and not (ours.ticks or theirs.ticks)
    return None if is_alike else f"{ours.time_units} against {theirs.time_units}"


def _by_name_or_order(ours: Layout, theirs: Layout, field: str | None) -> list[tuple[Field, Field]]:
    """--field applies to a side that has records. Whole records pair by name, or in order if no name is shared."""
    items = [
        item_of(side, field if side.is_record or not other.is_record else None)
        for side, other in ((ours, theirs), (theirs, ours))
    ]
    if items[0] and items[1]:
        return [(items[0], items[1])]
    if not ours.is_record or not theirs.is_record:
        raise BadInput(f"cannot compare {ours.name:.100} with {theirs.name:.100}; add --field or --columns")
    names = [[name[1:] for name in leaf_names(side.stored, "")] for side in (ours, theirs)]
    if set(names[0]) == set(names[1]):
        names[1] = names[0]
    elif len(names[0]) != len(names[1]) or set(names[0]) & set(names[1]):
        raise BadInput(f"the fields differ: {ours.field_names} against {theirs.field_names}; {_NARROWING}")
    return [(ours.field(a), theirs.field(b)) for a, b in zip(*names, strict=True)]
