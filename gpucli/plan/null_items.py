"""For a result with an item for each row: flags the items that are null.

The operation runs as ever, and then once more for whether each item is there. This sets the two side by side.
"""

import numpy as np

from gpucli.io.source import Source
from gpucli.io.write.output import Output
from gpucli.io.write.sinks import ArraySpec
from gpucli.types.results import PLAIN_FIELD, null_flag

_BLOCK = 1 << 20


def write_with_null_flags(values: Source, marks: Source, lacks_nulls: bool, output: Output) -> None:
    """If it `lacks_nulls`, there is a value only for each true mark, and perhaps a scan's total after those."""
    dtype = np.dtype([(null_flag(PLAIN_FIELD), bool), (PLAIN_FIELD, values.layout.dtype)])
    sink, used = output.open(ArraySpec(dtype, None if lacks_nulls else marks.shape)), 0
    for start, is_present in marks.blocks(_BLOCK):
        count, records = int(np.count_nonzero(is_present)), np.zeros(len(is_present), dtype)
        found = values.items(used, count) if lacks_nulls else values.items(start, len(is_present))[is_present]
        records[null_flag(PLAIN_FIELD)], records[PLAIN_FIELD][is_present] = ~is_present, found
        sink.write(start, records)
        used += count
    if lacks_nulls and used < values.length:
        sink.write(marks.length, np.array([(False, values.items(used, 1)[0])], dtype))
