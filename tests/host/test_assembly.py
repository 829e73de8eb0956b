"""A shader's switches are declared, so that a slip of the pen is an error and not a silent `false`."""

import struct

import pytest
from support import ROOT, SAMPLES, assert_fails

from gpucli.gpu import assembly


@pytest.fixture
def assembled(monkeypatch):
    def assemble(main, settings, **others):
        files = {"main": main, **others}
        monkeypatch.setattr(assembly, "_read", lambda name: files[name].split(";"))
        return assembly.assemble("main", settings).source.splitlines()

    return assemble


def test_branches_and_templates(assembled):
    main = "#switch FORM: a|b;#switch N;#if FORM == a;one;#elif !N;two;#else;three $N;#endif"
    assert assembled(main, {"FORM": "b", "N": 4})[-1] == "three 4"
    lines = assembled("#include t T=x;#include t T=y;#include t T=x;#needs f_y", {}, t="#switch T;fn f_$T")
    assert [line for line in lines if line.startswith("fn")] == ["fn f_x", "fn f_y"]


def test_arguments_are_packed_as_they_are_declared(monkeypatch):
    monkeypatch.setattr(assembly, "_read", lambda name: ["#arg shift: i32", "#arg low: vec2<u32>", "#arg gamma: f32"])
    shader = assembly.assemble("main", {})
    assert "struct Args { low: vec2<u32>, shift: i32, gamma: f32 }" in shader.source
    packed = shader.packed_arguments({"gamma": 0.5, "low": 2**40, "shift": -3, "unused": b""})
    assert packed == struct.pack("<Qif", 2**40, -3, 0.5)


@pytest.mark.parametrize(
    ("main", "settings", "complaint"),
    [
        ("#switch WIDE;#if WIED;#endif", {"WIDE": True}, "uses WIED, which no #switch declares"),
        ("$WIDE", {"WIDE": True}, "uses WIDE, which no #switch declares"),
        ("#switch WIDE", {"WIED": True}, "needs the switch WIDE"),
        ("#switch FORM: a|b", {"FORM": "c"}, "cannot have FORM = c"),
        ("#switch FORM: a|b;#if FORM == c;#endif", {"FORM": "a"}, "a value that it cannot have"),
        ("#switch WIDE;#if WIDE;rest", {"WIDE": False}, "an #if without an #endif"),
        ("#needs combine", {}, "lacks combine"),
    ],
)
def test_slips(assembled, main, settings, complaint):
    with pytest.raises(assembly.AssemblyError, match=complaint):
        assembled(main, settings)


def test_every_shader_file_begins_with_a_comment():
    files = list((ROOT / "wgsl").rglob("*.wgsl"))
    assert files and [path.name for path in files if not path.read_text().startswith("// ")] == []


@pytest.mark.parametrize("choice", ["", " "])
def test_an_empty_device_matches_no_adapter(gpucli, choice):
    assert_fails(gpucli.run("reduce", SAMPLES / "a.npy", "--device", choice), 2, "--device is empty")
