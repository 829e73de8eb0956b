"""The manual's commands run, and the code keeps to the layers that it describes."""

import ast
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import EXECUTABLE, ROOT, SAMPLES, assert_same


def run_examples(page):
    """Runs the page's `sh` blocks, stopping at the first failure."""
    os.symlink(SAMPLES, "samples")
    script = "\n".join(re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))
    path = f"{Path(EXECUTABLE).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(["bash", "-ec", script], capture_output=True, text=True, env=os.environ | {"PATH": path})
    assert done.stdout and (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    "page", ["README.md", *(f"docs/{name}.md" for name in ("wgsl", "profiles", "checks", "results", "formats"))]
)
def test_examples(gpucli, page):
    run_examples(page)


def test_recipes(gpucli):
    run_examples("docs/recipes.md")
    degrees, times, clusters, distances = (
        np.load(SAMPLES / f"{name}.npy") for name in ("degrees", "times", "clusters", "distances")
    )
    assert_same(np.load("indptr.npy"), np.append(0, degrees.cumsum()))
    assert_same(np.load("kept_clusters.npy"), clusters[(times >= 25000) & (times < 50000)])
    assert_same(np.load("nearest.npy"), distances.argmin(1))


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_follow_the_layers():
    table = re.findall(
        r"^\| `(\w+)` \|[^|]*\|([^|]*)\|([^|]*)\|$", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE
    )
    allowed = {layer: {layer, *re.findall(r"\w+", layers)} for layer, layers, _ in table}
    owners = {library: layer for layer, _, libraries in table for library in re.findall(r"\w+", libraries)}
    package = ROOT / "gpucli"
    assert allowed.keys() == {path.parent.name for path in package.glob("*/__init__.py")}
    for path in package.rglob("*.py"):
        layer = path.relative_to(package).parts[0]
        for top, *rest in imports(path):
            assert owners.get(top, layer) == layer and top != "wgpu", f"{path} imports {top}"
            if top == "gpucli" and rest[0] in allowed and path.name != "__main__.py":
                assert rest[0] in allowed.get(layer, ()), f"{path} imports {rest[0]}"
