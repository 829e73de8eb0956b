"""One result for people: a heading, and a line for each field."""

from collections.abc import Sequence

from gpucli.ground.text import counted, printable
from gpucli.report.fields import roles, value_in_role
from gpucli.report.items import makes_a_table, print_histogram, print_items, print_table
from gpucli.report.screen import Screen
from gpucli.report.shown import shown, shown_ends
from gpucli.report.widths import justified, width_of
from gpucli.types.layout import Field
from gpucli.types.results import ArrayResult, Description, Facts, Result, Role

_HOW_TO_GET_THE_REST = "--show all prints every item, and -o FILE saves them"
_WIDEST_TYPE = 32  # In a heading. Only that of records can be longer.
_SHOWN_ELSEWHERE = (Role.HIDDEN, Role.TITLE, Role.DEVICE, Role.BIN_COUNTS, Role.BIN_EDGES, Role.METADATA)

Line = tuple[str, str]  # A label, which is empty where the line goes on from the one before, and a text.


def print_block(screen: Screen, result: Result, most_rows: int) -> None:
    """It leaves out the server's fields, so that it reads the same with and without the server."""
    identity, answer, array = result.identity, result.answer, result.first_array
    size = ""
    if identity.dtype and (identity.count or not result.fault):
        is_long = len(identity.dtype) > _WIDEST_TYPE and ":" in identity.dtype
        size = f"  {counted(identity.count, 'record')}" if is_long else f"  {identity.count:,} x {identity.dtype}"
    other = value_in_role(answer, Role.TITLE)
    title = f"{identity.subject} with {other}" if other else identity.subject
    _print_heading(screen, identity.command, title, size, identity.device)
    counts = value_in_role(answer, Role.BIN_COUNTS)
    lines = _field_lines(answer)
    if identity.count == 0 and identity.device and not array and value_in_role(answer, Role.TOTAL) is None:
        lines.insert(0, ("result", "empty"))
    if result.nulls:
        lines.append(("nulls", f"{counted(result.nulls, 'row')} with a null in a column that is used"))
    if result.written_to is not None:
        lines += [("wrote", _written(each)) for each in result.arrays]
    elif array and counts is None:
        lines += _array_lines(array)
    _print_lines(screen, lines)
    print_metadata(screen, answer)
    _print_fields(screen, result.listed_fields)
    if counts is not None:
        print_histogram(screen, counts, value_in_role(answer, Role.BIN_EDGES), most_rows)
    elif array and array.items is not None and array.items.size and array.items.ndim:
        print_items(screen, array.items, array.first_row)
    elif array and makes_a_table(array):
        print_table(screen, array)
        screen.line((f"  {_HOW_TO_GET_THE_REST}", "dim"))
    if result.passes is not None:
        from gpucli.report.passes import print_passes  # It imports Rich.

        print_passes(screen, result.passes)


def print_metadata(screen: Screen, facts: Facts) -> None:
    for name, text in (value_in_role(facts, Role.METADATA) or {}).items():
        screen.line((screen.cut(printable(f"  {name}: {text[:1000]}"), screen.width), "dim"))


def _print_fields(screen: Screen, fields: Sequence[Field]) -> None:
    rows = [(printable(field.name), printable(field.type_in_file)) for field in fields]
    width = min(screen.width // 2, max([len("field"), *(width_of(name) for name, _ in rows)]))
    if rows:
        screen.line((f"  {justified('field', width)}  type", "cyan"))
    for name, kind in rows:
        screen.line(f"  {justified(name, width)}  {kind}")


def print_description(screen: Screen, description: Description) -> None:
    facts = description.facts
    _print_heading(screen, description.command, value_in_role(facts, Role.TITLE), "", value_in_role(facts, Role.DEVICE))
    _print_lines(screen, _field_lines(facts))


def _print_heading(screen: Screen, command: str, title: str | None, size: str, device: str | None) -> None:
    screen.line(
        (printable(f"{command} {title}" if title else command), "bold"),
        printable(size),
        (printable(f"  on {device}") if device else "", "dim"),
    )


def _print_lines(screen: Screen, lines: list[Line]) -> None:
    label_width = max((len(label) for label, _ in lines), default=0)
    for label, text in lines:
        screen.wrap(text, f"  {label.ljust(label_width)}  ", "cyan")


def _field_lines(facts: Facts) -> list[Line]:
    lines: list[Line] = []
    for name, value in facts.members_by_name().items():
        role = roles(facts).get(name)
        repeats_index = role in (Role.COORDINATES, Role.COORDINATES_IN_DETAIL) and len(value or ()) < 2
        if value is None or role in _SHOWN_ELSEWHERE or repeats_index:
            continue
        if isinstance(value, dict):
            lines += [(key, shown(entry)) for key, entry in value.items()]
        elif role is Role.LINES:
            lines += [("" if at else name, printable(str(entry))) for at, entry in enumerate(value)]
        else:
            lines.append((name, shown(value)))
    return lines


def _written(array: ArrayResult) -> str:
    return printable(f"{array.path}: {array.layout.name}, shape {array.shape}")


def _array_lines(array: ArrayResult) -> list[Line]:
    lines = [("shape", str(array.shape))]
    if makes_a_table(array):
        return lines
    if array.items is None and array.ends:
        lines += [("items", shown_ends(*array.ends)), ("", _HOW_TO_GET_THE_REST)]
    elif array.items is None:
        lines.append(("items", _HOW_TO_GET_THE_REST))
    elif not array.items.size:
        lines.append(("items", "empty"))
    elif not array.items.ndim:
        lines.append(("items", shown(array.items[()])))
    return lines
