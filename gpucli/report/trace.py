"""Chrome trace JSON, which Perfetto opens: the host's lanes and the GPU's passes on one timeline."""

import json
from collections.abc import Sequence
from typing import Any

from gpucli.ground.errors import BadInput, from_os_error
from gpucli.ground.timeline import Timeline

_GPU = "GPU"
_OPENING = b'{"traceEvents"'


def check_may_replace(path: str) -> None:
    """A trace replaces only an empty file or a trace, because `--trace *.npy` would take the first input's name."""
    try:
        with open(path, "rb") as file:
            opening = file.read(len(_OPENING))
    except FileNotFoundError:
        return
    except OSError as error:
        raise from_os_error(f"cannot read {path}", error) from error
    if opening not in (b"", _OPENING):
        raise BadInput(f"--trace would replace {path}, which is not a trace; name a new file, as in --trace trace.json")


def trace_json(timelines: Sequence[Timeline]) -> bytes:
    spans: list[tuple[str, str, str, int, int, dict[str, int]]] = []
    for timeline in timelines:
        spans += [(s.thread, "host", s.activity, s.begin_ns, s.end_ns, {"bytes": s.nbytes}) for s in timeline.spans]
        timed = [(each, each.begin_ns, each.end_ns) for each in timeline.passes if each.begin_ns and each.end_ns]
        # The GPU has its own clock. No pass ended after the host saw it done, which bounds the offset.
        offset = min((each.seen_ns - end for each, _, end in timed), default=0)
        for each, begin, end in timed:
            details = {"bytes": each.nbytes, "workgroups": each.workgroups}
            spans.append((_GPU, "gpu", each.label, begin + offset, end + offset, details))
    origin = min((span[3] for span in spans), default=0)
    threads = {name: number for number, name in enumerate(sorted({span[0] for span in spans}), 1)}
    events: list[dict[str, Any]] = [
        {"ph": "M", "name": "thread_name", "pid": 1, "tid": number, "args": {"name": name}}
        for name, number in threads.items()
    ]
    for thread, category, name, begin, end, details in spans:
        times = {"ts": (begin - origin) / 1000, "dur": (end - begin) / 1000}
        events.append(
            {"ph": "X", "name": name, "cat": category, "pid": 1, "tid": threads[thread], **times, "args": details}
        )
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}).encode()
