"""The benchmark's output: a Markdown table, printed a line at a time."""

MOST_MEBIBYTES = 1024


class Table:
    def __init__(self):
        self.rows = []
        self.name = ""  # Of the row that is being measured. It may add several lines.
        self.most_mebibytes = MOST_MEBIBYTES  # That row's target for peak memory.
        self.failed, self.missed, self.peaks = [], [], {}

    def add(self, ours, peer="", ratio="", target="", met=None, detail="", mebibytes=None):
        work = f"{self.name}, {detail}" if detail else self.name
        verdict = "" if met is None else "met" if met else "MISSED"
        if verdict == "MISSED":
            self.missed.append(work)
        if mebibytes:
            self.peaks.setdefault(self.most_mebibytes, {})[work] = mebibytes
        self._print(work, ours, peer, ratio, target, verdict, f"{mebibytes:.0f} MiB" if mebibytes else "")

    def faster(self, ours, peer_name, peer, least=None, detail=""):
        """Two timed processes, of which ours should be `least` times as fast. The peer is None if it did not run."""
        cells = {}
        if peer:
            ratio = peer.seconds / ours.seconds
            cells = {"peer": f"{peer_name} {peer.seconds:.3f} s", "ratio": f"{ratio:.2f}x as fast"}
            if least:
                cells |= {"target": f"{least}x", "met": ratio >= least}
        self.add(f"{ours.seconds:.3f} s", **cells, detail=detail, mebibytes=ours.mebibytes)

    def within(self, ours, peer_name, peer, most, detail=""):
        """Likewise, where ours may take `most` times as long."""
        cells = _times_as_long(ours.seconds, peer_name, peer.seconds, "s", most) if peer else {}
        self.add(f"{ours.seconds:.3f} s", **cells, detail=detail, mebibytes=ours.mebibytes)

    def kernel(self, ours_ms, peer_name, peer_ms, most):
        cells = _times_as_long(ours_ms, peer_name, peer_ms, "ms", most) if peer_ms else {}
        self.add(f"{ours_ms:.3f} ms", **cells)

    def fail(self, cause):
        self.failed.append(self.name)
        self._print(self.name, " ".join(cause.split()), "", "", "", "FAILED", "")

    def begin(self):
        print("| Work | gpucli | Peer | Ratio | Target | | Peak memory |\n|---|---|---|---|---|---|---|", flush=True)

    def end(self):
        for most, peaks in self.peaks.items():
            self.name, work = "peak host memory", max(peaks, key=peaks.get)
            self.add(f"{peaks[work]:.0f} MiB in {work}", target=f"{most // 1024} GiB", met=peaks[work] < most)
        print(f"\nMissed targets: {'; '.join(dict.fromkeys(self.missed)) or 'none'}")
        print(f"Failed rows: {'; '.join(dict.fromkeys(self.failed)) or 'none'}", flush=True)

    def _print(self, *cells):
        self.rows.append(cells)
        print("| " + " | ".join(cells) + " |", flush=True)


def _times_as_long(ours, peer_name, peer, unit, most):
    cells = {"peer": f"{peer_name} {peer:.3f} {unit}", "ratio": f"{ours / peer:.2f}x the time"}
    return cells | {"target": f"{most}x", "met": ours <= most * peer} if most else cells
