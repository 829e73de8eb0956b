"""A command of each kind prints and writes on Windows what it does on Linux, through the same Vulkan driver."""

import difflib
import json
import shlex
import shutil
import tempfile
from pathlib import Path

from systems import ROOT, lavapipe, linux_python, run, windows_python

# A later one may read what an earlier one wrote.
EXAMPLES = """\
argmin samples/bids.kv
argmin samples/loss_with_nan.npy --skip-nan --format json
argmax samples/a.npy --with b=samples/want.npy --map 'abs(x - b)'
stats samples/model.safetensors --expect 'nan == 0 and inf == 0'
compare samples/after.safetensors samples/before.safetensors --rtol 1e-2
stats samples/amplitudes.npy --by samples/clusters.npy --percentiles 50,99
reduce samples/logits.npy --axis 1 --agg 'entropy = -sum(exp(x - logsumexp(x)) * (x - logsumexp(x)))'
mask samples/weights.npy --where 'abs(x - mean(x)) > 6 * std(x)' --expect 'selected == 0'
unique samples/tokens.npy -o counts.csv
histogram samples/loss.npy --bins 20
compact samples/clusters.npy --with t=samples/times.npy --where '25000 <= t < 50000' -o kept.npy
sort samples/loss.npy --top 10 --descending
scan samples/degrees.npy --exclusive --append-total -o indptr.npy
rle samples/degrees.npy -o runs.csv
cat samples/points.npy --slice 0:5,::2
generate uniform --shape 1e6 -o x.npy
run samples/saxpy.wgsl -i x.npy -i x.npy -o y.npy --set A=3
profile scan x.npy --repeat 30
"""


def check(folder):
    device = lavapipe()
    shutil.copytree(ROOT / "samples", folder / "samples")
    for example in map(shlex.split, EXAMPLES.splitlines()):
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
