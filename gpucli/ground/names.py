"""The commands that stream arrays. The thin client needs their names without importing them."""

ARRAY_COMMANDS = (
    "argmin",
    "argmax",
    "mask",
    "scan",
    "reduce",
    "stats",
    "compact",
    "histogram",
    "sort",
    "unique",
    "take",
    "rle",
    "render",
    "cat",
    "compare",
)
