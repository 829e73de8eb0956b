"""The README's examples print and write on Windows what they do on Linux, through the same Vulkan driver."""

import difflib
import json
import re
import shlex
import shutil
import tempfile
from pathlib import Path

from systems import ROOT, lavapipe, linux_python, run, windows_python


def readme_examples():
    """The words after `gpucli` in each."""
    script = "\n".join(re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL))
    lines = [shlex.split(line, comments=True) for line in script.splitlines()]
    examples = [words[1:] for words in lines if words[:1] == ["gpucli"]]
    assert examples, "the README has no examples"
    return examples


def check(folder):
    device = lavapipe()
    shutil.copytree(ROOT / "samples", folder / "samples")
    for example in readme_examples():
        try:
            # A table rounds its figures, so JSON is compared too.
            for words in [example] if "--format" in example else [example, [*example, "--format", "json"]]:
                written = compare(words, device, folder)
            for name, content in written.items():  # A later example may read it.
                (folder / name).write_bytes(content)
            yield shlex.join(example), None
        except AssertionError as error:
            yield shlex.join(example), str(error)


def compare(words, device, folder):
    """Gives the files that the command leaves on both systems."""
    printed, written = outcome(windows_python, words, folder, GPUCLI_DEVICE=device)
    # Redirected text has the local code page on Windows, and tables use only the characters that it has.
    expected, files = outcome(linux_python, words, folder, GPUCLI_DEVICE=device, PYTHONIOENCODING="cp1252")
    assert printed, "it printed nothing"
    if words[0] == "profile":  # Times differ, and the width of their columns with them.
        printed, expected = (passes_in(lines) if "json" in words else lines[:1] for lines in (printed, expected))
    assert printed == expected, "".join(difflib.unified_diff(expected, printed, "Linux", "Windows"))
    assert written == files, f"its files {list(written)} differ from Linux's {list(files)}"
    return written


def outcome(python, words, folder, **variables):
    """The lines that the command prints, and the files that it leaves, in a copy of the folder."""
    with tempfile.TemporaryDirectory() as copy:
        shutil.copytree(folder, copy, dirs_exist_ok=True)
        printed = run(python("-m", "gpucli", *words), copy, **variables).decode("cp1252")
        written = {path.name: path.read_bytes() for path in Path(copy).iterdir() if path.is_file()}
    return printed.splitlines(keepends=True), written


def passes_in(lines):
    return [f"{each['pass']}\n" for line in lines for each in json.loads(line)["passes"]]
