"""The result of lines that hold no items."""

import math

import numpy as np

from gpucli.io.write.sinks import Sink
from gpucli.types.elements import Array

_BLOCK = 1 << 20


def fill(sink: Sink, value: Array) -> None:
    """Writes one value to every position of a sink whose shape is known."""
    count = math.prod(sink.shape)
    block = np.repeat(value.reshape(1), min(count, _BLOCK))
    for position in range(0, count, _BLOCK):
        sink.write(position, block[: count - position])
