"""Reads `profile --sweep` into the variants of a job."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from gpucli.cli.options import parse_assignments
from gpucli.ground.errors import BadInput

WORKGROUP_SIZE, CHUNK_SIZE = "workgroup-size", "chunk-size"


class Variant(NamedTuple):
    values: dict[str, str]  # One of each swept name's, as typed.

    @property
    def params(self) -> str | None:
        """The label of its rows, as in `WG=64 ROWS=4`. None where nothing is swept."""
        return " ".join(f"{name}={value}" for name, value in self.values.items()) or None


NO_SWEEP = (Variant({}),)


def parse_sweeps(texts: Sequence[str]) -> tuple[Variant, ...]:
    """Every combination, with the last name changing fastest."""
    sweeps = {}
    for name, text in parse_assignments(texts, "--sweep", "NAME=A,B,..., as in WG=64,128").items():
        values = ["".join(value.split()) for value in text.split(",")]
        if not all(values) or len(set(values)) < len(values):
            raise BadInput(f"--sweep {name[:40]} takes different values with commas between, not {text[:40]!r}")
        sweeps[name] = values
    return tuple(Variant(dict(zip(sweeps, values, strict=True))) for values in itertools.product(*sweeps.values()))
