"""Arithmetic on sizes, which stays exact however large they are."""


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def round_up(number: int, multiple: int) -> int:
    return ceil_div(number, multiple) * multiple


def contiguous_box(shape: tuple[int, ...], start: int, limit: int) -> tuple[int, ...]:
    """The largest box of a C-order array that begins at `start`, has no gaps, and holds at most `limit` items."""
    extents = []
    for extent in reversed(shape):
        start, at = divmod(start, extent)
        extents.append(max(1, min(extent - at, limit)))
        limit = limit // extent if extents[-1] == extent else 0
    return tuple(reversed(extents))


def floor_power_of_two(value: int) -> int:
    """The largest that is at most `value`, and at least 1."""
    return 1 << (max(value, 1).bit_length() - 1)
