"""Each operator, function and cast of the grammar gives NumPy's values, on edge values of every type."""

import os
import random

import numpy as np
import oracle
import pytest
from oracle import DTYPES, FLOATS, Term, edge_values
from support import PATHS, assert_fails, assert_same, f32, fault

LENGTH = 3001
TREES = int(os.environ.get("GPUCLI_TEST_TREES", 60))  # Raise it for a longer search.


@pytest.fixture(params=[pytest.param(name, marks=PATHS[name][1]) for name in ("tuned", "portable", "numpy")])
def path(request, gpucli):
    with np.errstate(all="ignore"):
        yield gpucli.with_options(*PATHS[request.param][0])


def inputs(types, length=LENGTH, seed=0):
    """The words that name the files, and the terms x, b and c."""
    terms = [
        Term(name, type, edge_values(type, length, seed + number))
        for number, (name, type) in enumerate(zip("xbc", types, strict=False))
    ]
    first, *others = (oracle.save(*term[:3]) for term in terms)
    return [first, *(f"--with={term.text}={file}" for term, file in zip(terms[1:], others, strict=True))], terms


def check(gpucli, files, term, tolerance=0):
    words = "cat", *files, f"--map={term.text}"
    if term.needs_f64 and not gpucli.has_f64:
        assert_fails(gpucli.run(*words), 3, "shader-f64")
        return
    got, wanted = gpucli.array(*words), term.values
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), term.text
    same = got == wanted
    if term.type in FLOATS:
        if tolerance:
            same = np.isclose(got, wanted, tolerance, np.finfo(got.dtype).smallest_subnormal)
        same = same & (np.signbit(got) == np.signbit(wanted)) | (np.isnan(got) & np.isnan(wanted))
    wrong = np.flatnonzero(~(same | term.flushed))[:5]
    assert not len(wrong), f"{term.text} at {wrong}: {got[wrong]}, not {wanted[wrong]}"


@pytest.mark.parametrize("types", [("i64", "i64"), ("u64", "u64"), ("i32", "u8")], ids="-".join)
def test_integer_operators(path, types):
    files, (x, b) = inputs(types, 20_001)
    for symbol in oracle.OPERATORS:
        check(path, files, oracle.binary(symbol, x, b))
    for name in ("-", "~", "abs", "round"):
        check(path, files, oracle.unary(name, x))
    for exponent in (0, 1, 2, 3, 4, 5, 63, 10_000):
        check(path, files, oracle.power(x, exponent))
    check(path, files, oracle.extreme("clip", x, b, oracle.literal(2**33)))


@pytest.mark.parametrize("type", ["f32", "f64"])
def test_float_operations_that_round_as_numpy_does(path, type):
    files, (x, b) = inputs([type, type], 20_001)
    for symbol in "+-*/":
        check(path, files, oracle.binary(symbol, x, b))
    for name in ("-", "abs", "floor", "ceil", "round", "sqrt"):
        check(path, files, oracle.unary(name, x))
    for name in ("min", "max"):
        check(path, files, oracle.extreme(name, x, b))


@pytest.mark.parametrize(("type", "tolerance"), [("f32", 6e-7), ("f64", 2e-15)])
def test_exp_logarithms_and_powers(path, type, tolerance):
    files, (x, b) = inputs([type, "i16"], 20_001)
    # Small integers over 40 reach past both ends of exp, and over 40,000 they lie close to 1.
    spread = oracle.binary("/", oracle.cast(type, b), oracle.literal(40 if type == "f64" else 300))
    near_one = oracle.binary("+", oracle.binary("/", oracle.cast(type, b), oracle.literal(1e6)), oracle.literal(1))
    for operand in (x, spread):
        check(path, files, oracle.unary("exp", operand), tolerance)
    for operand in (x, near_one):
        for name in ("log", "log2", "log10"):
            check(path, files, oracle.unary(name, operand), tolerance)
        for exponent in (-10_000, -3, -2, -1, 0, 3, 4, 7, 365):
            check(path, files, oracle.power(operand, exponent), tolerance)


def test_f64_needs_no_more_of_the_hardwares_quotients_and_roots_than_an_f32s_precision(gpucli):
    coarsens = """
from gpucli.gpu import assembly
read, estimates = assembly._read, ["1.0 / divisor", "sqrt(square)", "0.5 / first"]
def coarse(line):
    for each in estimates:
        line = line.replace(f"hidden_f64({each})", f"hidden_f64(f64(f32({each}) * 1.0000003))")
    return line
assembly._read = lambda name: list(map(coarse, read(name)))
assert "".join(assembly._read("functions/hardware") + assembly._read("functions/float_division")).count("000003") == 3
"""
    x = np.random.default_rng(0).uniform(0.1, 9, 5000)
    cases = {"3 / sqrt(x)": (3 / np.sqrt(x), 0), "log1p(x) * x ** -3": (np.log1p(x) * x**-3, 2e-15)}
    for text, (wanted, tolerance) in cases.items():
        outcome = gpucli.installed("cat", x, "--map", text, "-o", "got.npy", env=fault(coarsens))
        if not gpucli.has_f64:
            assert_fails(outcome, 3, "shader-f64")
            continue
        assert (outcome.code, outcome.err) == (0, "")
        np.testing.assert_allclose(np.load("got.npy"), wanted, tolerance)


@pytest.mark.parametrize(("dtype", "most"), [("f4", 38), ("f8", 308)])
def test_logarithms_of_exact_powers_are_whole(gpucli, dtype, most):
    exponents = np.arange(most + 1)
    tens = np.array([float(10**exponent) for exponent in exponents.tolist()], dtype)
    assert gpucli.array("cat", tens, "--map", "log10(x)").tolist() == exponents.tolist()
    twos = np.ldexp(np.ones(1, dtype), np.arange(-149, 128))
    assert gpucli.array("cat", twos, "--map", "log2(x)").tolist() == list(range(-149, 128))


@pytest.mark.parametrize("text", ["x - x", "x / x", "(x + b) - b", "x * b / b", "x * b - x * b", "sqrt(x) * sqrt(x)"])
def test_floats_are_not_taken_for_real_numbers(path, text):
    x, b = np.array([np.inf, np.nan, 0, -4, 1, 1e30], "f4"), np.array([1, 1, 0, np.inf, 1e20, 1e30], "f4")
    np.save("b.npy", b)
    wanted = eval(text, {"x": x, "b": b, "sqrt": np.sqrt})
    np.testing.assert_array_equal(path.array("cat", x, "--with", "b=b.npy", "--map", text), wanted)
    # Also in a kernel that has many copies of the expression.
    assert path.result("stats", x, "--with", "b=b.npy", "--map", text)["nan"] == np.isnan(wanted).sum()
    for command in ("reduce", "scan"):
        totals = path.array(command, x[:, None], "--with", "b=b.npy", "--map", text, "--axis", 1)
        np.testing.assert_array_equal(totals.ravel(), wanted)
    assert np.isnan(float(path.result("scan", x, "--with", "b=b.npy", "--map", text)["total"]))


@pytest.mark.parametrize("source", ["bool", "i8", "u32", "i64", "u64", *FLOATS])
def test_casts(path, source):
    files, (x,) = inputs([source])
    for target in DTYPES:
        check(path, files, oracle.cast(target, x))


def test_narrowing_rounds_only_once(path):
    """Each lies just beyond a tie, by less than an f32 can hold."""
    for type, bits in (("bf16", 8), ("f16", 11)):
        assert path.array("cat", np.array([1 + 2.0**-bits + 2.0**-40]), "--map", f"{type}(x)") == 1 + 2.0 ** (1 - bits)
    assert path.array("cat", np.array([2**60 + 2**52 + 1]), "--map", "bf16(x)") == 2.0**60 + 2.0**53


@pytest.mark.parametrize(
    "types", [("i64", "f64"), ("u64", "i8"), ("u32", "f16"), ("i32", "u32"), ("bf16", "f16")], ids="-".join
)
def test_comparisons_between_types_are_exact(path, types):
    files, (x, b) = inputs(types)
    for symbol in ("<", ">=", "!="):
        check(path, files, oracle.compared(symbol, x, b))


@pytest.mark.parametrize("group", range(4))
def test_random_trees(path, group):
    for seed in range(group, TREES, 4):
        chance = random.Random(seed)
        files, leaves = inputs(chance.choices(list(DTYPES), k=3), 777, seed)
        leaves.append(Term("index", "i64", np.arange(777)))
        check(path, files, oracle.random_term(chance, leaves, chance.choice([2, 3, 3, 4])))


def spread(dtype, length=20_001, seed=0):
    """Floats of either sign and of every exponent, and as many of ordinary sizes, with the awkward ones among them."""
    chance, info = np.random.default_rng(seed), np.finfo(dtype)
    exponents = np.where(chance.random(length) < 0.5, chance.integers(info.minexp - info.nmant, info.maxexp, length), 0)
    values = np.ldexp(chance.uniform(-1, 1, length), exponents + (exponents == 0) * chance.integers(-3, 18, length))
    awkward = [0.0, -0.0, 1, -1, 2, -2, 3, -3, 0.5, -0.5, 10, 257, -257, np.inf, -np.inf, np.nan, info.max, info.tiny]
    values[: length // 5] = chance.choice(awkward, length // 5)
    return values.astype(dtype)


def float_types(gpucli):
    return [("f4", 1e-6), *([("f8", 1e-14)] if gpucli.has_f64 else [])]


def assert_near(got, wanted, relative=0, absolute=0):
    """`wanted` may be of a wider type."""
    wanted = wanted.astype(got.dtype)
    np.testing.assert_allclose(got, wanted, relative, absolute + np.finfo(got.dtype).smallest_subnormal)
    assert np.array_equal(np.signbit(got[wanted == 0]), np.signbit(wanted[wanted == 0]))


def test_sin_and_cos_of_any_angle(path):
    for dtype, bound in float_types(path):
        x = np.append(spread(dtype), np.arange(-2000, 2000) * np.pi / 4).astype(dtype)
        for name in ("sin", "cos"):
            got = path.array("cat", x, "--map", f"{name}(x)")
            assert_near(got, getattr(np, name)(x.astype(np.longdouble)), absolute=bound / 4)


def test_tanh_log1p_sign_and_radians(path):
    for dtype, bound in float_types(path):
        x = spread(dtype)
        for name in ("tanh", "log1p", "sign"):
            got = path.array("cat", x, "--map", f"{name}(x)")
            assert_near(got, getattr(np, name)(x.astype(np.longdouble)), bound / 2)
    assert path.array("cat", f32(180, -90), "--map", "radians(x) / pi").tolist() == [1, -0.5]
    assert_same(path.array("cat", np.array([-7, 0, 9], "i2"), "--map", "sign(x)"), np.array([-1, 0, 1]))


def test_remainders_and_whole_quotients_of_floats(path):
    for dtype, _ in float_types(path):
        x, b = spread(dtype), spread(dtype, seed=1)
        np.save("b.npy", b)
        assert_near(path.array("cat", x, "--with", "b=b.npy", "--map", "x % b"), x % b)
        assert_near(path.array("cat", x, "--with", "b=b.npy", "--map", "x // b"), x // b)


def test_powers_with_any_exponent(path):
    chance = np.random.default_rng(2)
    for dtype, bound in float_types(path):
        x, b = spread(dtype), spread(dtype, seed=1)
        x[-3000:] = 1 + np.ldexp(chance.uniform(-1, 1, 3000), chance.integers(-np.finfo(dtype).nmant, 0, 3000))
        b[-9000:] = (
            chance.uniform(-1.1, 1.1, 9000) * np.log(np.finfo(dtype).max) / np.log(np.abs(x[-9000:]))
        )  # In range.
        np.save("b.npy", b)
        assert_near(
            path.array("cat", x, "--with", "b=b.npy", "--map", "x ** b"), x.astype(np.longdouble) ** b, bound / 2
        )
    assert path.array("cat", f32(0, 1, 2, 10, -1), "--map", "10 ** x").tolist() == f32(1, 10, 100, 1e10, 0.1).tolist()
    assert path.array("cat", f32(4, 0.25), "--map", "x ** 0.5").tolist() == [2, 0.5]


def test_powers_of_integers(path):
    exponents = np.array([0, 1, 39, 64, 2**40 + 1, 2**64 - 1], "u8")
    wanted = np.array([pow(-3, each, 2**64) for each in exponents.tolist()], "u8").view("i8")
    assert_same(path.array("cat", exponents, "--map", "(-3) ** x"), wanted)
    if path.has_f64:  # An exponent that may be negative gives floats.
        assert_same(path.array("cat", np.array([-2, 0, 62], "i1"), "--map", "2 ** x"), np.array([0.25, 1, 2.0**62]))
