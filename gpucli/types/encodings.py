"""How stored numbers stand for other values, as in NetCDF or a quantised model. decoding.py applies this."""

from typing import NamedTuple

from gpucli.types.blocks import BlockFormat


class Ticks(NamedTuple):
    """Turns numbers into dates or durations."""

    type: str
    per_unit: int  # The ticks of that type in one unit of the numbers.
    epoch: int = 0  # The tick that the number 0 stands for.


class Encoding(NamedTuple):
    """Its steps apply in this order. Types are given by their names."""

    taken_as: str | None = None  # An integer type of the other signedness, or bool.
    missing: tuple[int | float, ...] = ()  # These become NaN, or NaT.
    real: str | None = None  # The float type to convert to, in which the next two apply.
    scale: float | None = None
    offset: float | None = None
    ticks: Ticks | None = None
    # What a time counts, calendar included, whether or not it has `ticks`. Like units are spelt alike.
    time_units: str | None = None
    blocks: BlockFormat | None = None  # In place of all those: the field is the f32 that the file's blocks stand for.

    @property
    def once_decoded(self) -> "Encoding | None":
        """What is left to say of the values: the units of times that stay numbers."""
        return Encoding(time_units=self.time_units) if self.time_units and not self.ticks else None
