"""One result for people: a heading, and a line for each field."""

from rich.table import Table
from rich.text import Text

from gpucli.ground.text import counted, printable
from gpucli.report.items import print_histogram, print_items
from gpucli.report.passes import print_passes
from gpucli.report.screen import Screen, shown, shown_ends, shown_size
from gpucli.values.layout import Layout
from gpucli.values.results import ARRAY_FIELDS, IDENTITY_FIELDS, SERVER_FIELDS, ArrayResult, Fields, Result, subject

_HOW_TO_GET_THE_REST = "--show all prints every item, and -o FILE saves them"


def own_fields(result: Result) -> Fields:
    """The fields worth a place in a table. It reads the same with and without the server."""
    hidden = (*IDENTITY_FIELDS, *SERVER_FIELDS, "name", *(ARRAY_FIELDS if "items" in result.fields else ()))
    fields = {name: value for name, value in result.fields.items() if name not in hidden and value is not None}
    if len(fields.get("coords", ())) < 2:
        fields.pop("coords", None)  # It only repeats the index.
    return fields


def print_block(screen: Screen, result: Result, most_rows: int) -> None:
    _print_heading(screen, result.fields)
    fields = own_fields(result)
    is_histogram = "counts" in fields
    lines = _field_lines(result, fields)
    array = result.first_array
    if result.written_to is not None:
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
    if result.passes is not None:
        print_passes(screen, result.passes)


def _print_heading(screen: Screen, fields: Fields) -> None:
    name = subject(fields.get("file"), fields.get("array")) or fields.get("name")
    screen.line(
        (printable(" ".join(filter(None, [fields["command"], name]))), "bold"),
        printable(f"  {fields['count']:,} x {fields['dtype']}") if fields.get("dtype") else "",
        (printable(f"  on {fields['device']}") if fields.get("device") else "", "dim"),
    )


def _field_lines(result: Result, fields: Fields) -> list[tuple[str, str]]:
    lines = []
    gave_nothing = not result.arrays and not fields.keys() & {"value", "total"}
    if result.fields.get("count") == 0 and result.fields.get("device") and gave_nothing:
        lines.append(("result", "empty"))
    for name, value in fields.items():
        if name == "limits":
            lines += [(limit, shown(size)) for limit, size in value.items()]
        elif name == "files":
            lines += [("" if at else name, _resident_file(file)) for at, file in enumerate(value)]
        elif name not in ("counts", "edges", "outputs"):  # These get lines of their own.
            lines.append((name, shown(value)))
    return lines


def _resident_file(file: Fields) -> str:
    others = f" and {counted(file['files'] - 1, 'other')}" if file["files"] > 1 else ""
    # A server that was started before an upgrade does not count arrays.
    arrays = f" in {file['arrays']:,} arrays" if file.get("arrays", 1) > 1 else ""
    return f"{printable(file['file'])}{others}: {shown_size(file['bytes'])}{arrays}"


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
