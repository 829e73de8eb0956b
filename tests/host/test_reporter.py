"""The reporter by itself, fed made-up results: its shortcuts, its memory, and the progress bar."""

import io
import math
import os
import sys
import time
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import f32, imported, npy_bytes, rows

from gpucli.checks import expect
from gpucli.commands.argmin import ArgBestAnswer
from gpucli.commands.reduce import ReduceAnswer
from gpucli.report import csv_report
from gpucli.report.names import shortened
from gpucli.report.reporter import Reporter, Style
from gpucli.report.shown import rounded_to_fit
from gpucli.types.layout import parse_type
from gpucli.types.results import Identity, Note, Result

ERASE = "\r\x1b[K"


def result(answer, name="a", **rest):
    return Result(Identity("test", "file.npz", name, "f32", answer.count, "numpy"), answer, **rest)


@given(st.floats(-1e308, 1e308).filter(bool), st.sampled_from([7, 9, 12]))
def test_rounding_keeps_as_many_digits_as_fit(number, width):
    text = rounded_to_fit(number, width)
    assert len(text) <= width
    for digits in range(width):
        scientific = np.format_float_scientific(number, digits, unique=False, trim="-", exp_digits=1).replace("+", "")
        positional = np.format_float_positional(float(scientific), trim="-")
        if min(len(scientific), len(positional)) <= width:
            assert abs(Fraction(text) - Fraction(number)) <= abs(Fraction(scientific) - Fraction(number))


def test_names_that_differ_only_in_their_digits_keep_their_own():
    names = [f"model.layers.{layer}.self_attn.q_proj.weight" for layer in (10, 27)]
    assert [shortened(name, 25, "…") for name in names] == ["model…10…q_proj.weight", "model…27…q_proj.weight"]


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("value == 0.1", "1000001010000"),
        ("value <= 16777217", "1100111110100"),
        ("value > 9007199254740992", "0010000001000"),
        ("isfinite(value) or count > 3", "1100111111100"),
    ],
)
def test_results_of_many_types_are_judged_together(text, holds):
    """A literal is rounded to each item's own type. The last two are a null, and a record, which is no number."""
    singles = [(np.float32(number), "f32") for number in (0.1, -0.0, math.inf, math.nan, 2.0**24)]
    others = [(np.float16(0.2), "f16"), (np.float32(0.10009765625), "bf16"), (np.int8(0), "i8"), (0.1, None)]
    others += [(np.int64(2**53 + 1), "i64"), (np.True_, "bool"), (None, None), (np.zeros(1, "i4,i4")[0], None)]
    results = [
        result(ReduceAnswer(3, value), item_fields={"value": parse_type(name)} if name else {})
        for value, name in singles + others
    ]
    findings = expect.Expectations([text], ReduceAnswer, (), (), ()).judge(results)
    assert "".join("0" if finding.failures else "1" for finding in findings) == holds


def test_csv_rows_wait_on_disk_and_still_share_one_header(monkeypatch, capsys):
    monkeypatch.setattr(csv_report, "_MOST_BYTES_HELD", 500)
    record = np.array([(7, "=a,b")], [("key", "u4"), ("label", "U4")])[0]
    with Reporter("test", Style("csv")) as reporter:
        for index in range(100):
            reporter.add(result(ArgBestAnswer(5, index, [index], record=record if index == 60 else None)))
    table = rows(capsys.readouterr().out)
    assert [row["index"] for row in table] == list(map(str, range(100))) and "record" not in table[0]
    assert [row["record.label"] for row in table[59:62]] == ["", "'=a,b", ""]


class Terminal(io.StringIO):
    encoding = "utf-8"

    def isatty(self):
        return True


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setenv("TERM", "xterm")
    return now


def run_with_progress(monkeypatch, clock, stdout, terminal, format="json"):
    """2,000 results in two seconds, and a note among them."""
    monkeypatch.setattr(sys, "stdout", stdout)
    monkeypatch.setattr(sys, "stderr", terminal)
    with Reporter("test", Style(format)) as reporter:
        for done in range(2000):
            clock[0] += 0.001
            reporter.progress(done * 10**6, 2000 * 10**6)
            reporter.add(Note("a note") if done == 1500 else result(ReduceAnswer(done)))
    return terminal.getvalue()


def test_the_bar_makes_way_for_results_and_comes_back(monkeypatch, clock):
    terminal = Terminal()
    text = run_with_progress(monkeypatch, clock, terminal, terminal)
    left_on_screen = [line.rpartition(ERASE)[2] for line in text.split("\n")]
    assert left_on_screen.pop() == "" and left_on_screen.pop(1500) == "gpucli: a note"
    assert len(left_on_screen) == 1999 and all(line.startswith('{"command"') for line in left_on_screen)
    assert 20 <= text.count("of 2 GB, 1 GB/s") <= 31


def test_the_bar_stays_while_results_go_to_a_file(monkeypatch, clock, tmp_path):
    with open(tmp_path / "results.json", "w") as file:
        text = run_with_progress(monkeypatch, clock, file, Terminal())
    assert text.count(ERASE) - text.count("of 2 GB") == 2  # For the note, and at the end.


def test_a_result_is_out_while_the_next_input_is_still_to_come(no_kernels):
    os.mkfifo("slow.npy")
    with no_kernels.start("argmin", f32(2, 1), f32(1, 2), "slow.npy", "--format", "json", stdout=-1) as process:
        try:
            assert b'"index": 1' in process.stdout.readline() and b'"index": 0' in process.stdout.readline()
        finally:
            with open("slow.npy", "wb") as pipe:
                pipe.write(npy_bytes(f32(3, 2, 1)))
        assert b'"index": 2' in process.stdout.readline()


def test_only_a_profile_needs_rich(no_kernels):
    tracing = {"PYTHONPROFILEIMPORTTIME": "1"}
    assert "rich" not in imported(no_kernels.installed("histogram", f32(1, 2), env=tracing))
    assert "rich" not in imported(no_kernels.installed("stats", f32(1, 2), f32(3), env=tracing))
