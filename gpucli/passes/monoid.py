"""What reductions and scans combine: a file of wgsl/monoids/, and the counters that it may keep on the side."""

from typing import NamedTuple

import numpy as np

from gpucli.expr.query import Query
from gpucli.gpu.assembly import Settings
from gpucli.gpu.kernels import UserCode
from gpucli.gpu.memory import Span
from gpucli.gpu.recording import NO_INPUTS, Inputs, Recording
from gpucli.gpu.tuning import Tuning
from gpucli.passes.items import Items, Reader, reader_for
from gpucli.types.elements import DType

TALLY_SIZE = 16


class Monoid(NamedTuple):
    """A file of wgsl/monoids/, and what passes must know of it. monoid.wgsl there says what each declares."""

    name: str
    settings: Settings
    state: DType  # Laid out as WGSL lays out its State.
    inputs: Inputs = NO_INPUTS
    commutes: bool = True  # Otherwise its elements are combined in their order, which is slower.
    is_exact: bool = False  # Any order of combining gives the same bits, so tiles can be chained.
    is_vector: bool = False  # A State is a u32 or a vector of them, which lanes can exchange. It must commute.
    is_costly: bool = False  # To compile, so kernels should repeat it few times.
    is_huge: bool = False  # Even more so: a reduction has just one copy of it.
    own_fold: str = ""  # One of wgsl/reduce/fold_*.wgsl that only it can use, on the items of `reduce_arrays`.
    tallies: bool = False  # Its `lift` adds to a Tally.
    begins_lines: bool = False  # It has inputs for each line, so it is only for `reduce_arrays`.
    finished_size: int = 0  # Of a result, if the monoid has a `finish` that makes one from a State.
    user_code: UserCode | None = None

    def output_size(self, finish: bool) -> int:
        """The bytes of a result, or without `finish` of a State."""
        return self.finished_size if finish and self.finished_size else self.state.itemsize


COUNTING = Monoid("count", {}, np.dtype("<u4"), is_exact=True, is_vector=True)
NOTHING = Monoid("nothing", {}, np.dtype("<u4"))


class Carry(NamedTuple):
    """States that come before the lines: none, one for them all, or one for each."""

    states: bytes

    def inputs(self, monoid: Monoid) -> Inputs:
        """For wgsl/monoids/carry.wgsl."""
        size = monoid.state.itemsize
        return {"carry": self.states or bytes(size), "carries": len(self.states) // size}


NO_CARRY = Carry(b"")


class Tally(NamedTuple):
    """The counters of wgsl/monoids/tally.wgsl. Those that a kernel does not keep are zero."""

    kept: int  # Items that met the conditions. Reductions count them only if there are some conditions.
    nans: int = 0
    not_finite: int = 0  # NaNs included.
    tiny: int = 0  # Not a count: only whether it is zero means anything.

    @property
    def zeros(self) -> int:
        """No monoid counts both, so they share a counter."""
        return self.tiny


def new_tallies(gpu: Recording, label: str, count: int = 1) -> Span:
    """So many tallies of zeros, for kernels to add to."""
    return gpu.zeroed(f"{label}.clear", TALLY_SIZE * count).part(0, TALLY_SIZE * count)


def read_tallies(data: bytes) -> list[Tally]:
    """Decodes a download of what `new_tallies` gave."""
    return list(map(Tally._make, np.frombuffer(data, "<u4").reshape(-1, 4).tolist()))


def elements_reader(
    gpu: Recording, label: str, items: Items, query: Query | None, monoid: Monoid, quads: bool, finish: bool
) -> Reader:
    """For wgsl/monoids/elements.wgsl. With no query, the items are States that an earlier pass wrote."""
    settings, inputs = (
        reader_for(gpu, label, items, query, quads) if query else ({}, {**items.inputs, "states": items.span})
    )
    own: Settings = {
        "MONOID": monoid.name,
        "FROM_STATES": query is None,
        "FINISH": finish and bool(monoid.finished_size),
    }
    return Reader({**monoid.settings, **settings, **own}, {**monoid.inputs, **inputs})


def team_settings(tuning: Tuning, subgroups: bool) -> Settings:
    """For wgsl/lib/teams.wgsl and the look-backs."""
    if not subgroups:
        return {"SUBGROUPS": False, "MIN_LANES": 1, "FIXED_LANES": 0, "NARROW_VOTES": True}
    return {
        "SUBGROUPS": True,
        "MIN_LANES": tuning.min_lanes,
        "FIXED_LANES": tuning.fixed_lanes,
        "NARROW_VOTES": 0 < tuning.fixed_lanes <= 32,
        "SPINS": tuning.spins,
        "TICKETS": not tuning.starts_in_order,
    }
