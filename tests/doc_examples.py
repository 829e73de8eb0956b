"""Runs the examples on a page of the manual. As a script, it rewrites what they print in the pages that it is given.

A page is one bash session. An `sh` block must succeed and leave stderr empty. In a `console` block, each command starts
with `$ `, and is followed by what it prints on both streams. Blocks of any other kind are not run.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from support import EXECUTABLE, SAMPLES

BLOCK = re.compile(r"^```(sh|console)\n(.*?)^```", re.DOTALL | re.MULTILINE)
_PROMPT = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


def prompts(text):
    """Each command of the `console` blocks, with the output that the page gives it."""
    return [pair for kind, block in BLOCK.findall(text) if kind == "console" for pair in _PROMPT.findall(block)]


def run(text, folder):
    """Gives what each of the `prompts` prints."""
    script = ["set -o pipefail"]
    for kind, block in BLOCK.findall(text):
        if kind == "sh":
            script.append(f"set -e\n{{\n{block}}} >/dev/null\nset +e")
        else:  # A NUL ends each output. The subshell leaves the command's code for an `echo $?`.
            script += [
                f"{{ {command}; }} 2>&1; code=$?; printf '\\0'; (exit $code)" for command, _ in _PROMPT.findall(block)
            ]
    (Path(folder) / "samples").symlink_to(SAMPLES)
    variables = {"PATH": f"{Path(EXECUTABLE).parent}{os.pathsep}{os.environ['PATH']}", "COLUMNS": "80"}
    done = subprocess.run(
        ["bash", "-c", "\n".join([*script, "true"])],
        capture_output=True,
        encoding="utf-8",
        cwd=folder,
        env=os.environ | variables,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split("\0")[:-1]


def rewrite(page):
    text = page.read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as folder:
        outputs = iter(run(text, folder))

    def with_output(prompt):
        return f"$ {prompt[1]}\n{next(outputs)}"

    def of_block(block):
        return block[0] if block[1] == "sh" else f"```console\n{_PROMPT.sub(with_output, block[2])}```"

    page.write_text(BLOCK.sub(of_block, text), encoding="utf-8")


if __name__ == "__main__":
    for path in sys.argv[1:]:
        rewrite(Path(path))
