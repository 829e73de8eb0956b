"""Draws the time of argmin against file size: python tests/bench/chart.py RESULTS.json CHART.png"""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

STYLES = {
    "gpucli, cold": ("#1f5fbf", "-"),
    "gpucli, warm": ("#1f5fbf", "--"),
    "NumPy": ("#c8551b", "-"),
    "NumPy, 16 threads": ("#c8551b", "--"),
    "CuPy": ("#5c5c5c", "-"),
}


def draw(results, path):
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    axes = figure.subplots()
    for name, points in results["series"].items():
        colour, line = STYLES[name]
        sizes, seconds = zip(*points, strict=True)
        axes.loglog(sizes, seconds, line, color=colour, marker="o", markersize=3)
        axes.annotate(name, points[-1], xytext=(6, 0), textcoords="offset points", color=colour, va="center")
    axes.set_xticks(sizes, [f"{size:g}G" if size >= 1 else f"{size * 1024:g}M" for size in sizes])
    axes.yaxis.set_major_formatter("{x:g} s")
    axes.tick_params(axis="x", which="minor", bottom=False)
    axes.set(xlabel="file size in bytes", title=f"argmin as a whole command, on {results['device']}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e6e6e6")
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    draw(json.loads(Path(sys.argv[1]).read_text()), sys.argv[2])
