"""A shader's switches are declared, so that a slip of the pen is an error and not a silent `false`."""

import pytest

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


@pytest.mark.parametrize(
    ("main", "settings", "complaint"),
    [
        ("#switch WIDE;#if WIED;#endif", {"WIDE": True}, "uses WIED, which no #switch declares"),
        ("$WIDE", {"WIDE": True}, "uses WIDE, which no #switch declares"),
        ("#switch WIDE", {"WIED": True}, "needs the switch WIDE"),
        ("#switch FORM: a|b", {"FORM": "c"}, "cannot have FORM = c"),
        ("#switch FORM: a|b;#if FORM == c;#endif", {"FORM": "a"}, "a value that it cannot have"),
        ("#needs combine", {}, "lacks combine"),
    ],
)
def test_slips(assembled, main, settings, complaint):
    with pytest.raises(assembly.AssemblyError, match=complaint):
        assembled(main, settings)
