"""The records and expressions that take longest to compile, with an empty driver cache.

The inputs are small at any --shrink. The figure is what the whole command takes beyond a tiny one with a full cache,
so it counts generating and translating the shaders as well as the driver's work.
"""

import itertools
from functools import cache, partial

import answers
import numpy as np
from driver_cache import with_empty_cache
from files import load

MOST_SECONDS = 3
LONGEST_EXPRESSION = 4096
DEEPEST_EXPRESSION = 32
INPUT_BYTES = 2 << 20  # Enough for many workgroups, so that no kernel is left out.
NUMBERS = ["u1", "i8", "f4", "i2", "f8", "u4", "f2", "u8", "i1", ">i4", "u2", ">f4"]

# The first field of each is `a`, which `sort` orders by.
RECORDS = {
    "43-bytes": np.dtype([("a", "u4"), ("b", "u1"), ("c", "i8"), ("d", "f2"), ("e", ">f8"), ("f", "S20")]),
    "43-fields": np.dtype([("a", "u1"), *((f"f{number}", "u1") for number in range(42))]),
    "padded": np.dtype([("a", "f8"), *((f"f{number}", kind) for number, kind in enumerate(NUMBERS * 4))], align=True),
    "4095-bytes": np.dtype([("a", "i8"), ("b", "S4087")]),
}
PLAIN = np.dtype("f4")
PAIR = np.dtype([("a", "i8"), ("c", "f4")])
MIXED = np.dtype(list(zip("abcdefghijkl", NUMBERS, strict=True)))


def random_items(dtype):
    """Whole numbers that every type holds exactly, so that NumPy's comparisons between types are exact too."""
    generator, items = np.random.default_rng(0), np.zeros(INPUT_BYTES // dtype.itemsize, dtype)
    if not dtype.names:
        return generator.integers(0, 1000, len(items)).astype(dtype)
    for name in dtype.names:
        items[name] = generator.integers(0, 100, len(items))
    return items[np.sort(generator.integers(0, len(items), len(items)))]  # With runs, for `rle`.


def many_terms():
    """400 comparisons with numbers, no two of them neighbours."""
    values = range(0, 800, 2)
    return " or ".join(f"x=={value}" for value in values), lambda items: np.isin(items, values)


def longest():
    """As many comparisons between fields of different types as fit."""
    text, clauses = "", []
    for a, b, c in itertools.permutations(MIXED.names, 3):
        longer = f"{text} or {a}=={b}<{c}" if text else f"{a}=={b}<{c}"
        if len(longer) > LONGEST_EXPRESSION:
            break
        text = longer
        clauses.append((a, b, c))
    return text, lambda items: np.any([(items[a] == items[b]) & (items[b] < items[c]) for a, b, c in clauses], axis=0)


def deepest():
    """`and` and `or` in turn, nested as deep as is allowed."""
    pairs = list(itertools.permutations(MIXED.names, 2))[::3][: DEEPEST_EXPRESSION - 1]
    text = "a<50"
    for level, (a, b) in enumerate(pairs):
        text = f"{a}<{b} {'and' if level % 2 else 'or'} ({text})"

    def keeps(items):
        kept = items["a"] < 50
        for level, (a, b) in enumerate(pairs):
            kept = (np.logical_and if level % 2 else np.logical_or)(items[a] < items[b], kept)
        return kept

    return text, keeps


# The type of the items, the text of --where with its NumPy twin, and the commands to try.
EXPRESSIONS = {
    "400-terms": (PLAIN, many_terms(), ["mask", "compact", "stats", "scan", "sort"]),
    "4096-characters": (MIXED, longest(), ["compact", "argmin", "histogram", "rle"]),
    "32-levels": (MIXED, deepest(), ["compact"]),
    "i64-with-f32": (PAIR, ("a==c", lambda items: items["a"] == items["c"]), ["compact", "reduce", "scan", "sort"]),
}
MAPS = {
    "map-entropy": "where(c > 0, -c * log2(c), 0)",
    "map-digits": "a // 10 % 10",
    "map-f64": "sqrt(a * 0.5 + c) / (c + 1)",
    "map-softplus": "log(1 + exp(-c)) / sqrt(c + 1) + c ** 7",
    "map-400-divisions": " + ".join(f"({'+'.join(f'a//{20 * row + k}' for k in range(20))})" for row in range(20)),
    "map-100-terms": " + ".join(f"abs(c - {number}) * {number + 0.5}" for number in range(100)),
}
WRITING = ("mask", "compact", "scan", "sort", "rle")
OF_ONE_FIELD = ("argmin", "reduce", "stats", "histogram", "scan")


def check(command, items, keeps, result, *written):
    if command in ("mask", "compact"):
        getattr(answers, f"check_{command}")(items, result, *written, keeps=keeps)
        return
    positions = np.flatnonzero(keeps(items)) if keeps else np.arange(len(items))
    kept = items[positions]
    if items.dtype.names and command in OF_ONE_FIELD:
        kept = kept["c"]
    if command == "argmin":
        answers.expect("index", result["index"], positions[kept.argmin()])
    else:
        getattr(answers, f"check_{command}")(kept, result, *written)


@cache
def start_up(bench):
    return bench.gpucli("argmin", bench.files.tiny()).seconds


def compile_time(name, dtype, command, where, bench):
    items, out = random_items(dtype), bench.files.out
    text, keeps = where or (None, None)
    words = [command, bench.files.made(f"{name}.npy", items.nbytes, lambda path: np.save(path, items))]
    words += ["--where", text] if text else []
    words += ["--field", "c"] if dtype.names and command in OF_ONE_FIELD else []
    words += ["-o", out] if command in WRITING else []
    run = with_empty_cache(bench, *words)
    check(command, items, keeps, run.result, *([load(out)] if command in WRITING else []))
    add_time(bench, run)


def add_time(bench, run):
    extra = run.seconds - start_up(bench)
    cells = f"{run.seconds:.2f} s", f"tiny command {start_up(bench):.2f} s", f"{extra:+.2f} s", f"+{MOST_SECONDS} s"
    bench.table.add(*cells, met=extra <= MOST_SECONDS, mebibytes=run.mebibytes)


def map_time(text, command, bench):
    items = random_items(PAIR)
    path = bench.files.made("i64-with-f32.npy", items.nbytes, lambda path: np.save(path, items))
    words = [command, path, "--map", text, *(["-o", bench.files.out] if command in WRITING else [])]
    run = with_empty_cache(bench, *words)
    bench.once(*words, "--verify")
    add_time(bench, run)


def rows():
    for name, text in MAPS.items():
        for command in ("stats", "scan", "sort"):
            yield f"compile/{name}/{command}", partial(map_time, text, command)
    for name, dtype in RECORDS.items():
        for command, where in (("rle", None), ("compact", ("a<50", lambda items: items["a"] < 50)), ("sort", None)):
            yield f"compile/{name}/{command}", partial(compile_time, name, dtype, command, where)
    for name, (dtype, where, commands) in EXPRESSIONS.items():
        for command in commands:
            yield f"compile/{name}/{command}", partial(compile_time, name, dtype, command, where)


ROWS = dict(rows())
