"""The commands that stream arrays. The thin client needs their names without importing them."""

PRIMITIVES = (
    "argmin",
    "argmax",
    "mask",
    "scan",
    "reduce",
    "stats",
    "compact",
    "histogram",
    "sort",
    "rle",
    "render",
    "cat",
    "compare",
)
