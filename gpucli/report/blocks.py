"""One result for people: a heading, and a line for each field."""

from rich.table import Table
from rich.text import Text

from gpucli.ground.text import printable
from gpucli.report.items import print_histogram, print_items
from gpucli.report.passes import print_passes
from gpucli.report.screen import Screen, shown, shown_ends
from gpucli.report.values import ARRAY_FIELDS, IDENTITY_FIELDS, Fields, fields_of, pass_fields
from gpucli.values.layout import Layout
from gpucli.values.results import SERVER_FIELDS, ArrayResult, Description, Result, subject

_HOW_TO_GET_THE_REST = "--show all prints every item, and -o FILE saves them"


def own_fields(result: Result | Description) -> Fields:
    """The fields worth a place in a table. It reads the same with and without the server."""
    hidden = (*IDENTITY_FIELDS, *SERVER_FIELDS, "name", *(ARRAY_FIELDS if "items" in fields_of(result) else ()))
    fields = {name: value for name, value in fields_of(result).items() if name not in hidden and value is not None}
    if len(fields.get("coords", ())) < 2:
        fields.pop("coords", None)  # It only repeats the index.
    return fields


def print_block(screen: Screen, result: Result | Description, most_rows: int) -> None:
    _print_heading(screen, fields_of(result))
    fields = own_fields(result)
    is_histogram = "counts" in fields
    lines = _field_lines(result, fields)
    array = result.first_array if isinstance(result, Result) else None
    if isinstance(result, Result) and result.written_to is not None:
        lines += [("wrote", _written(each)) for each in result.arrays]
    elif array and not is_histogram:
        lines += _array_lines(array)
    table = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
    table.add_column(style="cyan", no_wrap=True)
    table.add_column(overflow="fold")
    for name, text in lines:
        table.add_row(name, Text(text))
    screen.render(table)
    if is_histogram:
        print_histogram(screen, fields["counts"], fields["edges"], most_rows)
    elif array and array.items is not None and array.items.size and array.items.ndim:
        print_items(screen, array.items)
    if (passes := pass_fields(result)) is not None:
        print_passes(screen, passes)


def _print_heading(screen: Screen, fields: Fields) -> None:
    name = subject(fields.get("file"), fields.get("array")) or fields.get("name")
    screen.line(
        (printable(" ".join(filter(None, [fields["command"], name]))), "bold"),
        printable(f"  {fields['count']:,} x {fields['dtype']}") if fields.get("dtype") else "",
        (printable(f"  on {fields['device']}") if fields.get("device") else "", "dim"),
    )


def _field_lines(result: Result | Description, fields: Fields) -> list[tuple[str, str]]:
    lines = []
    gave_nothing = isinstance(result, Result) and not result.arrays and not fields.keys() & {"value", "total"}
    if fields_of(result).get("count") == 0 and fields_of(result).get("device") and gave_nothing:
        lines.append(("result", "empty"))
    for name, value in fields.items():
        if name == "limits":
            lines += [(limit, shown(size)) for limit, size in value.items()]
        elif name == "files":
            lines += [("" if at else name, printable(str(file))) for at, file in enumerate(value)]
        elif name not in ("counts", "edges", "outputs"):  # These get lines of their own.
            lines.append((name, shown(value)))
    return lines


def _written(array: ArrayResult) -> str:
    return printable(f"{array.path}: {Layout.of(array.dtype).name}, shape {array.shape}")


def _array_lines(array: ArrayResult) -> list[tuple[str, str]]:
    lines = [("shape", str(array.shape))]
    if array.items is None:
        lines += [("items", shown_ends(*array.ends))] if array.ends else []
        lines.append(("" if array.ends else "items", _HOW_TO_GET_THE_REST))
    elif not array.items.size:
        lines.append(("items", "empty"))
    elif not array.items.ndim:
        lines.append(("items", shown(array.items[()])))
    return lines
