"""Ways to run the command, data to run it on, and ways to hold its answers against plain NumPy's."""

import contextlib
import csv
import decimal
import fcntl
import io
import itertools
import json
import operator
import os
import pty
import resource
import shutil
import signal
import struct
import subprocess
import sys
import tempfile
import termios
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from gpucli.cli import app

ROOT = Path(__file__).parents[1]
SAMPLES = ROOT / "samples"
EXECUTABLE = shutil.which("gpucli", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))

_TUNED, _PORTABLE, _TINY = pytest.mark.tuned_path, pytest.mark.portable_path, pytest.mark.tiny
PATHS = {
    "tuned": ([], [_TUNED]),
    "portable": (["--portable"], [_PORTABLE]),
    # 32 threads is the fewest that still fill a subgroup on every adapter tested.
    "tuned-tiny": (["--workgroup-size", 32, "--max-workgroups", 3, "--chunk-size", "10000"], [_TUNED, _TINY]),
    "portable-tiny": (
        ["--portable", "--workgroup-size", 2, "--max-workgroups", 7, "--chunk-size", "4KiB"],
        [_PORTABLE, _TINY],
    ),
    "numpy": (["--device", "cpu", "--chunk-size", "4KiB"], [pytest.mark.numpy_path]),
}
on_both = pytest.mark.parametrize("device", [pytest.param("wgpu", marks=pytest.mark.portable), "cpu"])
TYPES = ["?", "u1", "i1", ">u2", "i2", "u4", ">i4", "u8", "i8", "f2", "f4", ">f8"]
# Around quads, words of bits, subgroups, tiles, levels and chunks, on each path.
SIZES = sorted(
    {0, 1, 3, 70_001} | {2**power + step for power in (2, 5, 7, 8, 9, 10, 11, 12, 13, 14, 16) for step in (-1, 0, 1)}
)

HOW_TO_GET_ITEMS = "gpucli: items is null beyond 1,000 of them; add --show all, or -o FILE\n"


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def results(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def is_clean(self):
        """Of JSON: it succeeded, and said nothing but how to get items that a result does lack."""
        if self.code == 0 and self.err == HOW_TO_GET_ITEMS:
            return any(each["shape"] is not None and each["items"] is None for each in self.results)
        return (self.code, self.err) == (0, "")

    @property
    def data(self):
        """The bytes of stdout."""
        return self.out.encode(errors="surrogateescape")


class Gpucli:
    """Runs command lines in the current directory. An array among the words is saved to a file first."""

    def __init__(self, *options):
        self.options = options

    def with_options(self, *options):
        return Gpucli(*self.options, *options)

    @property
    def has_f64(self):
        """Whether the options allow f64 arithmetic. The adapter is taken to offer it."""
        return "--portable" not in self.options

    def words(self, words):
        for at, word in enumerate([*words[:1], *self.options, *words[1:]]):
            if isinstance(word, np.ndarray):
                np.save(f"input{at}.npy", word)
                word = f"input{at}.npy"
            yield str(word)

    def run(self, *words):
        """In this process, which keeps its device and pipelines."""
        out, err = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            code = app.main(list(self.words(words)))
        return Outcome(code, out.getvalue(), err.getvalue())

    def results(self, *words):
        """Of a command that must succeed with nothing on stderr, unless that is how to get its items."""
        outcome = self.run(*words, "--format", "json")
        assert outcome.is_clean, (outcome.err, list(self.words(words)))
        return outcome.results

    def result(self, *words):
        (result,) = self.results(*words)
        return result

    def array(self, *words):
        """What the command writes with -o. Its result is left in `last`."""
        self.last = self.result(*words, "-o", "out.npy")
        return np.load("out.npy")

    def start(self, *words, env=None, **options):
        """The installed command, in a process of its own. `env` adds variables, or with None removes them."""
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        environment = {name: value for name, value in (os.environ | (env or {})).items() if value is not None}
        return subprocess.Popen([EXECUTABLE, *self.words(words)], env=environment, **options)

    def unheard(self, *words, streams=("stdout",), **options):
        """The installed command, with these streams on a pipe whose reader has gone."""
        reader, writer = os.pipe()
        os.close(reader)
        try:
            return self.installed(*words, **dict.fromkeys(streams, writer), **options)
        finally:
            os.close(writer)

    def installed(self, *words, input=None, **options):
        """As `start`, but waits for the outcome. `input` is the bytes of stdin."""
        if input is not None:
            options["stdin"] = subprocess.PIPE
        with self.start(*words, **options) as process:
            try:
                out, err = process.communicate(input, timeout=240)
            finally:
                process.kill()
        return Outcome(process.returncode, (out or b"").decode(errors="surrogateescape"), (err or b"").decode())


def fault(code):
    """An environment in which the installed command first runs this code, to stage a failure on cue."""
    folder = tempfile.mkdtemp(dir=os.environ["XDG_RUNTIME_DIR"])
    Path(folder, "sitecustomize.py").write_text(code)
    return {"PYTHONPATH": os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))}


# A first compile that never returns to Python. It makes a file as it begins.
ENDLESS_COMPILE = """
import ctypes, itertools, pathlib
from gpucli.gpu.device import Device
compile, calls = Device.pipeline, itertools.count()
def first_never_returns(*arguments):
    if next(calls):
        return compile(*arguments)
    mutex = ctypes.create_string_buffer(64)
    ctypes.CDLL(None).pthread_mutex_lock(mutex)
    pathlib.Path("compiling").touch()
    ctypes.CDLL(None).pthread_mutex_lock(mutex)
Device.pipeline = first_never_returns
"""


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def f32(*values):
    return np.array(values, "f4")


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def on_terminal(gpucli, *words, columns=80, feed=None, **options):
    """What the command shows on a terminal that is both its stdout and its stderr."""
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("HHHH", 24, columns, 0, 0))
    options["env"] = {"TERM": "xterm", **options.get("env", {})}
    with gpucli.start(*words, stdout=terminal, stderr=terminal, stdin=-1, **options) as process:
        os.close(terminal)
        if feed:
            feed(process.stdin)
        process.stdin.close()
        shown = b""
        with contextlib.suppress(OSError):
            while more := os.read(screen, 65536):
                shown += more
    os.close(screen)
    return shown.decode()


def imported(outcome):
    """The modules that a command loaded, if it ran with PYTHONPROFILEIMPORTTIME set."""
    return {line.split("|")[-1].strip() for line in outcome.err.splitlines()}


def default_signals():
    """For a child of a background job or of nohup, which would inherit an ignored SIGINT or SIGHUP."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


def limit_descriptors(most):
    """A `preexec_fn` that sets the child's `ulimit -n`."""
    return lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def flip_middle_bit(path):
    data = bytearray(Path(path).read_bytes())
    data[len(data) // 2] ^= 1
    Path(path).write_bytes(data)


def assert_fails(outcome, code, *phrases):
    """With no results, and a message of a line or two that has these phrases."""
    assert outcome.code == code, outcome
    assert outcome.out == ""
    assert 1 <= len(outcome.err.splitlines()) <= 2 and "internal error" not in outcome.err, outcome.err
    for phrase in phrases:
        assert phrase in outcome.err


def assert_same(actual, expected):
    """The same type, shape and bits."""
    expected = np.asarray(expected)
    expected = expected.astype(expected.dtype.newbyteorder("<"))
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    for name in expected.dtype.names or ():
        assert_same(actual[name], expected[name])
    if expected.dtype.names is None:
        np.testing.assert_array_equal(actual, expected)
        assert actual.tobytes() == expected.tobytes()


def assert_same_values(actual, expected):
    """A NaN may have any bits, but a zero must have its sign."""
    assert_same(np.where(np.isnan(actual), np.nan, actual), np.where(np.isnan(expected), np.nan, expected))


def assert_accurate(actual, data, axis=None, fold=np.cumsum):
    """Float sums of the data, each within the promised share of its own sum of magnitudes."""
    wide = data.astype(np.longdouble)
    bound = (1e-14 if data.itemsize == 8 else 2e-6) * fold(np.abs(wide), axis)
    assert np.all(np.abs(actual - fold(wide, axis)) <= bound)


def true_products(data, dtype):
    """Every prefix's product, worked to 60 digits with no limit on the exponent, and then rounded."""
    with decimal.localcontext(prec=60, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN), np.errstate(over="ignore"):
        products = itertools.accumulate(map(decimal.Decimal, data.tolist()), operator.mul)
        return np.array([float(product) for product in products]).astype(dtype)


def assert_rounded(actual, expected):
    """Float products, against `true_products`."""
    info = np.finfo(expected.dtype)
    relative = 1e-13 if expected.dtype == "f8" else info.eps
    np.testing.assert_allclose(actual, expected, rtol=relative, atol=info.smallest_subnormal, strict=True)
    assert np.array_equal(np.signbit(actual), np.signbit(expected))


def stable_order(values, descending=False, axis=-1):
    """The positions that sort the values. NaN is last either way."""
    if descending:
        values = -values if values.dtype.kind == "f" else ~values
    return np.argsort(values, axis, kind="stable")


def assert_stats(result, items):
    """A JSON result of `stats`, against its items."""
    counts = items.size, np.isnan(items).sum(), np.isinf(items).sum(), (items == 0).sum()
    assert (result["count"], result["nan"], result["inf"], result["zeros"]) == counts
    finite = items[np.isfinite(items)]
    if not len(finite):
        assert [result[name] for name in ("min", "max", "mean", "std")] == [None] * 4
        return
    assert (items.dtype.type(result["min"]), items.dtype.type(result["max"])) == (finite.min(), finite.max())
    wide = finite.astype(np.longdouble)
    assert abs(result["mean"] - wide.mean()) <= 1e-5 * np.abs(wide).mean()
    assert abs(result["std"] - wide.std()) <= 1e-5 * wide.std()


def assert_summaries(actual, parts, percentiles=()):
    """Records of `stats`, against the items of each."""
    names = ["count", "nan", "inf", "min", "max", "mean", "std", "zeros"]
    names += [f"p{each}".replace(".", "_") for each in percentiles]
    assert [name for name in actual.dtype.names if name != "key"] == names
    for record, items in zip(actual, parts, strict=True):
        counts = len(items), np.isnan(items).sum(), np.isinf(items).sum(), (items == 0).sum()
        assert (record["count"], record["nan"], record["inf"], record["zeros"]) == counts
        finite, figures = items[np.isfinite(items)], [record[name] for name in names[8:]]
        if not len(finite):
            assert np.isnan([*(record[name] for name in names[3:7]), *figures]).all()
            continue
        assert (record["min"], record["max"]) == (finite.min(), finite.max())
        wide = finite.astype(np.longdouble)
        assert abs(record["mean"] - wide.mean()) <= 1e-5 * np.abs(wide).mean() + 5e-324
        assert abs(record["std"] - wide.std()) <= 1e-5 * wide.std() + 5e-324
        if percentiles:
            assert_percentiles(figures, finite, percentiles)


def assert_percentiles(figures, finite, percentiles):
    """NumPy places a percentile between two ranks in floats, so it is itself a little off where those are far apart."""
    wide = finite.astype("f8")
    lower, higher = (np.percentile(wide, percentiles, method=method) for method in ("lower", "higher"))
    expected = np.percentile(wide.astype(np.longdouble), percentiles)
    bound = 1e-10 * np.maximum(np.abs(lower), np.abs(higher)) + 5e-324
    assert np.all(np.abs(figures - expected) <= bound), (figures, expected)


def random_array(dtype, shape, seed=0, special=True):
    """The type's whole range, with repeats, and with its awkward values unless `special` is false."""
    generator, dtype, size = np.random.default_rng(seed), np.dtype(dtype), int(np.prod(shape))
    native = dtype.newbyteorder("=")
    if dtype.kind == "b":
        return generator.random(shape) < 0.5
    if dtype.kind == "f":
        info = np.finfo(native)
        values = generator.normal(0, 100, size).astype(native)
        awkward = [
            np.nan,
            -np.nan,
            np.inf,
            -np.inf,
            0.0,
            -0.0,
            info.smallest_subnormal,
            -info.smallest_subnormal,
            info.max,
        ]
    else:
        info = np.iinfo(native)
        values = generator.integers(info.min, info.max, size, native, endpoint=True)
        awkward = [info.min, info.max, 0, 1]
    if size:
        values[generator.integers(size, size=size // 4)] = values[generator.integers(size, size=size // 4)]
    if size and special:
        values[generator.integers(size, size=size // 20)] = generator.choice(np.array(awkward, native), size // 20)
    return values.astype(dtype).reshape(shape)


def records(**fields):
    return np.rec.fromarrays(list(fields.values()), names=list(fields)).view(np.ndarray)


def npy_bytes(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def npy_with_header(header, data=b"", version=1):
    text = header.encode()
    return b"\x93NUMPY" + bytes([version, 0]) + len(text).to_bytes(2 if version == 1 else 4, "little") + text + data


def safetensors_bytes(**tensors):
    """Each tensor is (type name, array)."""
    header, data = {"__metadata__": {"format": "pt"}}, bytearray()
    for name, (type_name, array) in tensors.items():
        header[name] = {"dtype": type_name, "shape": array.shape, "data_offsets": [len(data), len(data) + array.nbytes]}
        data += array.tobytes()
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def sparse_npy(path, dtype, length):
    """A large array of zeros that takes no disk space. Returns it mapped."""
    return np.lib.format.open_memmap(path, "w+", dtype, (length,))
