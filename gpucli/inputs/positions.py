"""The columns behind `index[0]`, and behind `index` where a kernel could not count it out."""

import re
from collections.abc import Collection

from gpucli.ground.errors import BadInput
from gpucli.io.slicing import Slicing, View
from gpucli.io.source import Source
from gpucli.io.views import broadcast, counting


def with_positions(source: Source, names: Collection[str], slicing: Slicing | None, may_move: bool) -> Source:
    """Sets those that the `names` need beside an array that is still to be sliced. Axes are numbered as in the slice.

    Its items `may_move` if it may be transposed.
    """
    view = View.of(source.shape, slicing)
    for name in sorted(names):
        if source.layout.find(name) or name in dict(source.further):
            continue
        if name == "index" and (may_move or view.has_gaps):
            source = source.with_further(name, counting(source.length))
        elif along := re.fullmatch(r"index\[(.*)\]", name):
            if not -len(view.axes) <= int(along[1]) < len(view.axes):
                raise BadInput(f"{name} is out of range for a {len(view.axes)}-D array")
            extents = source.shape[view.axes[int(along[1])] :]
            positions = counting(extents[0]).at_offset(0, (extents[0], *[1] * (len(extents) - 1)))
            source = source.with_further(name, broadcast(positions, source.shape))
    return source
