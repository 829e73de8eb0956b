"""The manual's commands run."""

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
