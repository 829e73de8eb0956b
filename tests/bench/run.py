"""Measures gpucli and its peers in one run, checks every answer, and prints the ratios.

At full size it needs about 45 GiB of disk and 64 GiB of memory.
"""

import argparse
import json
import tempfile
from pathlib import Path

import cluster
import commands
import kernels
import server_memory
from harness import Table, gpucli, make_file

PARTS = {
    "cold": commands.cold,
    "warm": commands.warm,
    "sizes": commands.sizes,
    "scaling": commands.scaling,
    "layouts": commands.layouts,
    "cluster": cluster.run,
    "server-memory": server_memory.run,
    "kernels": kernels.run,  # Last, because it leaves a device open in this process.
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--folder", type=Path, help="where the data files go and stay (default: a temporary one)")
    parser.add_argument("--shrink", type=int, default=1, help="divide every size by this power of four")
    parser.add_argument("--results", type=Path, help="write the figures as JSON, for chart.py")
    options, table = parser.parse_args(), Table()
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.folder or Path(temporary)
        make_file(folder / "tiny.npy", 1024)
        device = gpucli("argmin", folder / "tiny.npy", "--device", "wgpu", "--no-server", repeat=1).result["device"]
        print(f"On {device}, with sizes divided by {options.shrink}")
        print("| Work | gpucli | Peer | Ratio | Target | |\n|---|---|---|---|---|---|")
        for name in options.only:
            PARTS[name](folder, options.shrink, table)
            if options.results:
                options.results.write_text(json.dumps({"device": device, "rows": table.rows, "series": table.series}))


if __name__ == "__main__":
    main()
