"""Totals and running totals of the groups among elements that are sorted by key: see wgsl/group/group_ranges.wgsl.

A group's *entry* holds its key, its count and its State. Elements are items, or the entries that earlier chunks gave.
They combine in their order and in a fixed tree, so the operator need not commute, and float results repeat.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpucli.expr.query import Query
from gpucli.expr.tree import INPUT, Load, Value
from gpucli.gpu.assembly import Settings
from gpucli.gpu.kernels import Kernel
from gpucli.gpu.memory import Span
from gpucli.gpu.recording import Inputs, Recording, Rounds
from gpucli.ground.arithmetic import ceil_div, round_up
from gpucli.passes.aligned import SortedTable, Table, sorted_by_all, table_of
from gpucli.passes.compaction import last_of_each_key
from gpucli.passes.items import Items, Reader, reader_for
from gpucli.passes.monoid import NO_CARRY, Carry, Monoid
from gpucli.types.elements import DType, ElementType
from gpucli.types.layout import Layout

_FAN_IN = 16  # What one node totals. The shaders have it built in.


def entry_dtype(keys: Sequence[ElementType], state: DType) -> DType:
    """Entry of wgsl/group/group_ranges.wgsl, which spilled runs and NumPy use too.

    Its `key` is an order key, or for several keys a record of those.
    """
    words = [(f"part_{at}", f"<u{key.gpu_size}") for at, key in enumerate(keys)]
    key = np.dtype(words, align=True) if len(keys) > 1 else np.dtype(words[0][1])
    alignment = _alignment(state)
    offset = round_up(8 + key.itemsize, alignment)
    return np.dtype(
        {
            "names": ["count", "key", "state"],
            "formats": ["<i8", key, state],
            "offsets": [0, 8, offset],
            "itemsize": round_up(offset + state.itemsize, max(8, alignment)),
        }
    )


def _alignment(state: DType) -> int:
    """Enough for any WGSL type of this size, since a size is a multiple of its alignment."""
    return min(16, state.itemsize & -state.itemsize)


class Ends(NamedTuple):
    """Where the groups of some sorted rows end."""

    group_count: int
    lasts: Span


class Groups(NamedTuple):
    """Sorted elements, where their groups end, and the nodes above them."""

    rows: SortedTable
    group_count: int
    lasts: Span  # The u32 index of each group's last element.
    monoid: Monoid
    entry_size: int
    reader: Reader  # Its inputs keep the nodes.
    element_size: int  # For profiles.

    @property
    def element_count(self) -> int:
        return self.rows.table.items.capacity

    def kernel(self, gpu: Recording, shader: str, **settings: bool) -> Kernel:
        """One that includes wgsl/group/group_ranges.wgsl. Its dispatch needs the reader's inputs."""
        return gpu.kernel(shader, {**self.reader.settings, **settings}, self.monoid.user_code)


def ends_of_groups(gpu: Recording, label: str, table: Table, keys: Sequence[Load]) -> Rounds[Ends]:
    """Among rows that are sorted by these keys. There must be some. A dry run takes each row for a group.

    Equal order keys make a group, so the two zeros are one, and so are all NaNs.
    """
    with gpu.small_tiles():
        ends = last_of_each_key(gpu, f"{label}.ends", table.only(keys), keys)
    counted = ends.download_count(gpu)
    yield
    return Ends(table.items.capacity if gpu.is_dry_run else ends.read_count(counted), ends.items.span)


def groups_of_items(
    gpu: Recording,
    label: str,
    rows: SortedTable,
    keys: Sequence[Load],
    ends: Ends,
    operands: Sequence[Value],
    monoid: Monoid,
) -> Groups:
    """`operands` are what the monoid must be given of each row."""
    settings, inputs = reader_for(gpu, label, rows.table.items, Query((*operands, *keys)), quads=False)
    parts = [f"key_{key.type.wgsl_name}(value_{at}(item))" for at, key in enumerate(keys, len(operands))]
    own: Settings = {"FROM_STATES": False, "KEY_PARTS": ", ".join(parts)}
    size = sum(operand.type.gpu_size for operand in operands)
    return _grouped(gpu, label, rows, keys, ends, monoid, Reader({**settings, **own}, inputs), size)


def groups_of_entries(gpu: Recording, label: str, entries: Items, dtype: DType, monoid: Monoid) -> Rounds[Groups]:
    """Sorts entries of this dtype by key, and finds their groups. Ties keep their order. There must be some."""
    parts = (Load(INPUT, field) for field in Layout.of(dtype).leaves() if field.name.partition(".")[0] == "key")
    keys = table_of(gpu, label, entries, Query(tuple(parts)))
    rows = yield from sorted_by_all(gpu, label, keys, keys.values, is_tracked=True)
    del keys  # So that later passes can have its memory.
    assert rows.origins
    reader = Reader({"FROM_STATES": True}, {"entries": entries.span, "order": rows.origins})
    ends = yield from ends_of_groups(gpu, label, rows.table, rows.table.values)
    return _grouped(gpu, label, rows, rows.table.values, ends, monoid, reader, 4 + dtype.itemsize)


def _grouped(
    gpu: Recording,
    label: str,
    rows: SortedTable,
    keys: Sequence[Load],
    ends: Ends,
    monoid: Monoid,
    elements: Reader,
    element_size: int,
) -> Groups:
    """Fills the nodes."""
    count, entry_size = rows.table.items.capacity, entry_dtype([key.type for key in keys], monoid.state).itemsize
    own: Settings = {
        "MONOID": monoid.name,
        "KEY_MEMBERS": ", ".join(
            f"part_{at}: {'Wide' if key.type.size == 8 else 'u32'}" for at, key in enumerate(keys)
        ),
        "STATE_ALIGNMENT": _alignment(monoid.state),
        "TALLY": False,
        "FINISH": False,
    }
    nodes = gpu.buffer((count // (_FAN_IN - 1) + 1) * entry_size)
    inputs: Inputs = {**monoid.inputs, **elements.inputs, "elements": count, "nodes": nodes, "lasts": ends.lasts}
    reader = Reader({**monoid.settings, **elements.settings, **own}, inputs)
    groups = Groups(rows, ends.group_count, ends.lasts, monoid, entry_size, reader, element_size)
    level, below = 1, element_size
    while size := count // _FAN_IN**level:
        gpu.dispatch(
            f"{label}.level.{level - 1}",
            groups.kernel(gpu, "group/group_nodes"),
            ceil_div(size, gpu.tuning.workgroup_size),
            size * (_FAN_IN * below + entry_size),
            **inputs,
            level=level,
        )
        level, below = level + 1, entry_size
    return groups


def total_groups(gpu: Recording, label: str, groups: Groups, wanted: range, carry: Carry = NO_CARRY) -> Items:
    """The entries of the groups with these numbers, in rising order of key. Each State comes after the carry."""
    output = Items.of(gpu.buffer(len(wanted) * groups.entry_size), groups.entry_size, len(wanted))
    gpu.dispatch(
        f"{label}.totals",
        groups.kernel(gpu, "group/group_totals"),
        ceil_div(len(wanted), gpu.tuning.workgroup_size),
        len(wanted) * (4 + groups.element_size + groups.entry_size),
        **groups.reader.inputs,
        **carry.inputs(groups.monoid),
        first_group=wanted.start,
        groups=len(wanted),
        output=output.span,
    )
    return output


def scan_groups(
    gpu: Recording, label: str, groups: Groups, exclusive: bool, finish: bool, carry: Carry, prefixes: Span | None
) -> Span:
    """Each element's running total within its group, in the order from before the sort, which must be tracked.

    A total starts from the carry, and then from the group's State in `prefixes`, if there are any. With `finish`, it is
    the result that users get and not a State.
    """
    monoid, count = groups.monoid, groups.element_count
    size = monoid.output_size(finish)
    output = gpu.buffer(count * size)
    finishes = finish and bool(monoid.finished_size)
    assert groups.rows.origins
    gpu.dispatch(
        f"{label}.apply",
        groups.kernel(gpu, "group/group_scan", EXCLUSIVE=exclusive, PREFIXED=bool(prefixes), FINISH=finishes),
        ceil_div(count, gpu.tuning.workgroup_size),
        count * (4 + groups.element_size + size),
        **groups.reader.inputs,
        **carry.inputs(monoid),
        groups=groups.group_count,
        origins=groups.rows.origins,
        prefixes=prefixes or 0,
        output=output,
    )
    return output


def joined_entries(gpu: Recording, tables: Sequence[Items]) -> Items:
    """Copies lists of entries end to end. There must be a list, and all lengths must be known to the host."""
    stride, count = tables[0].stride, sum(table.capacity for table in tables)
    joined, used = gpu.buffer(count * stride), 0
    for table in tables:
        gpu.copy(table.span.part(0, table.nbytes), joined.part(used, table.nbytes))
        used += table.nbytes
    return Items.of(joined, stride, count)
