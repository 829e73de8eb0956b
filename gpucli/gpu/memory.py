"""GPU memory as passes see it: handles, which need no device and give their memory back when they are dropped."""

import weakref
from collections.abc import Container
from typing import NamedTuple

from gpucli.gpu.device import Buffer, Device, Region
from gpucli.ground.arithmetic import round_up

ALIGNMENT = 256  # Of binding offsets. Buffers are padded to it too, so kernels may load whole quads.
_MOST_WASTE = 4  # A slot serves requests down to this part of its size.


def padded(size: int, unit: int = ALIGNMENT) -> int:
    """The next multiple of `unit`, and at least one."""
    return round_up(max(size, 1), unit)


class Slot:
    """Room for one buffer, which is made only when a submission first needs it."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.buffer: Buffer | None = None
        self.holder: weakref.ref[Lease] | None = None

    @property
    def is_idle(self) -> bool:
        return self.holder is None or self.holder() is None


class Lease:
    """The right to a slot's contents. Once nothing refers to it, later passes may overwrite them."""

    def __init__(self, slot: Slot) -> None:
        self.slot = slot
        slot.holder = weakref.ref(self)


class Place(NamedTuple):
    """Bytes of a slot, as a recorded command names them. Unlike a span, it does not keep them."""

    slot: Slot
    offset: int
    size: int

    def on(self, device: Device) -> Region:
        """Makes the slot's buffer, if this is its first use."""
        if self.slot.buffer is None:
            self.slot.buffer = device.buffer(self.slot.size)
        return Region(self.slot.buffer, self.offset, self.size)


class Span(NamedTuple):
    """A handle to bytes of GPU memory."""

    lease: Lease
    offset: int
    size: int

    @staticmethod
    def fresh(size: int) -> "Span":
        """Memory outside any pool, which starts as zeros."""
        return Span(Lease(Slot(padded(size))), 0, padded(size))

    @property
    def place(self) -> Place:
        return Place(self.lease.slot, self.offset, self.size)

    def part(self, offset: int, size: int) -> "Span":
        """It keeps the whole slot. Only a part that starts on a multiple of ALIGNMENT can be bound."""
        return Span(self.lease, self.offset + offset, size)

    def after(self, skipped: int) -> "Span":
        return Span(self.lease, self.offset + skipped, self.size - skipped)


class Pool:
    """Slots that are used again from one pass, chunk and job to the next.

    A queue runs commands in the order of their recording, so a slot can be leased anew while its last use is waiting.
    """

    def __init__(self) -> None:
        self.slots: list[Slot] = []

    @property
    def size(self) -> int:
        return sum(slot.size for slot in self.slots)

    def take(self, size: int, room: int = 0) -> Span:
        """At least `size` bytes, with undefined contents. If that takes a new slot, it has `room` to spare."""
        size = padded(size)
        fitting = [slot for slot in self.slots if size <= slot.size <= _MOST_WASTE * size and slot.is_idle]
        if not fitting:
            fitting.append(Slot(size + room // ALIGNMENT * ALIGNMENT))
            self.slots += fitting
        return Span(Lease(min(fitting, key=lambda slot: slot.size)), 0, size)

    def drop_idle(self, but: Container[Slot] = ()) -> None:
        """Forgets the slots that no span keeps. `but` has those that a waiting recording still names."""
        self.slots = [slot for slot in self.slots if not slot.is_idle or slot in but]
