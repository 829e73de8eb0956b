"""Conditions of every shape give NumPy's verdicts, whether they are fused or get a pass of their own."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import COMPARISONS
from support import assert_same, records

GENERATOR = np.random.default_rng(0)
KINDS = {"a": "i1", "b": ">f4", "c": "u8", "d": "f2", "e": ">i2", "f": "f8", "g": "?", "h": "f4"}
FLOATS = [-3, -1, -0.5, -0.0, 0, 0.5, 1, 2, 3, np.nan, np.inf, -np.inf]


def column(kind):
    pool = FLOATS if "f" in kind else range(0 if kind in ("u8", "?") else -3, 4)
    return GENERATOR.choice(pool, 1500).astype(kind)


TABLE = records(**{name: column(kind) for name, kind in KINDS.items()})
WIDE = {name: TABLE[name].astype("f8") for name in KINDS}  # Exact, for such small numbers.

names = st.sampled_from(list(KINDS))
operands = names | st.sampled_from([-4, -1, -0.5, 0, 0.5, 1, 2, 300])
# Each is its text, and NumPy's verdicts.
comparisons = st.builds(
    lambda left, symbol, right: (f"{left} {symbol} {right}", COMPARISONS[symbol](WIDE[left], WIDE.get(right, right))),
    names,
    st.sampled_from(list(COMPARISONS)),
    operands,
)
predicates = st.builds(
    lambda function, name: (f"{function}({name})", getattr(np, function)(WIDE[name])),
    st.sampled_from(["isnan", "isinf", "isfinite"]),
    names,
)


def joined(word, terms):
    texts, verdicts = zip(*terms, strict=True)
    return "(" + f" {word} ".join(texts) + ")", (np.all if word == "and" else np.any)(verdicts, axis=0)


conditions = st.recursive(
    comparisons | predicates,
    lambda inner: (
        st.builds(joined, st.sampled_from(["and", "or"]), st.lists(inner, min_size=2, max_size=4))
        | inner.map(lambda term: (f"(not {term[0]})", ~term[1]))
    ),
    max_leaves=16,
)


@given(conditions)
def test_where_of_any_shape(tiny_path, condition):
    text, verdicts = condition
    assert_same(tiny_path.array("mask", TABLE, "--where", text), verdicts)


@pytest.mark.parametrize(("dtype", "length"), [("i2", 8), ("i2", 9), (">u4", 300), ("f8", 9), ("f8", 300)])
@pytest.mark.matrix
def test_where_is_a_long_list(tiny_path, dtype, length):
    items, wanted = GENERATOR.integers(0, 1000, 5003).astype(dtype), np.arange(length) * 3
    text = " or ".join(f"x=={number}" for number in wanted)
    kept = np.isin(items, wanted)
    assert_same(tiny_path.array("compact", items, "--where", text), items[kept])
    assert tiny_path.result("argmax", items, "--where", f"not ({text})")["value"] == items[~kept].max()


def test_a_where_between_types_in_every_kind_of_pass(tiny_path):
    where, kept = ["--where", "a < f or c == h"], (WIDE["a"] < WIDE["f"]) | (WIDE["c"] == WIDE["h"])
    e = TABLE["e"]
    assert_same(tiny_path.array("compact", TABLE, *where), TABLE[kept])
    assert_same(tiny_path.array("scan", TABLE, *where, "--field", "e"), e[kept].cumsum())
    assert_same(tiny_path.array("sort", TABLE, *where, "--field", "e", "--top", 9)["e"], np.sort(e[kept])[:9])
    assert tiny_path.result("histogram", TABLE, *where, "--field", "e")["counts"] == np.histogram(e[kept])[0].tolist()
    assert tiny_path.result("rle", TABLE, *where, "--field", "e")["runs"] == 1 + np.count_nonzero(np.diff(e[kept]))


def test_every_f16_widens_exactly(every_path):
    items = np.arange(1 << 16, dtype="u2").view("f2")
    widened = every_path.array("reduce", items[:, None], "--axis", 1, "--op", "max", "--dtype", "f32")
    np.testing.assert_array_equal(widened, items.astype("f4"))
