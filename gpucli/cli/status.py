"""What `gpucli serve` reports."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from gpucli.ground.text import counted, shown_size
from gpucli.types.results import Facts, Role


@dataclass(slots=True)
class ResidentFile(Facts):
    file: str
    files: int  # More than one after --concat.
    bytes: int
    arrays: int | None  # A server that was started before an upgrade may not count them.

    def __str__(self) -> str:
        """Its line in a table."""
        others = f" and {counted(self.files - 1, 'other')}" if self.files > 1 else ""
        arrays = f" in {self.arrays:,} arrays" if self.arrays and self.arrays > 1 else ""
        return f"{self.file}{others}: {shown_size(self.bytes)}{arrays}"


@dataclass(slots=True)
class ServerFacts(Facts):
    running: bool
    pid: int | None
    version: str | None
    device: Annotated[str | None, Role.DEVICE]
    socket: str | None
    idle_seconds: float | None
    gpu_memory: int | None
    resident_bytes: int | None
    files: Annotated[list[ResidentFile], Role.LINES]
    kernels: int | None

    @staticmethod
    def of(reply: Mapping[str, Any]) -> "ServerFacts":
        """The server may be another build, so whatever its reply lacks is null."""
        values: dict[str, Any] = {name: reply.get(name) for name in ServerFacts.field_names()}
        values["files"] = [
            ResidentFile(file["file"], file["files"], file["bytes"], file.get("arrays")) for file in reply["files"]
        ]
        return ServerFacts(**values)
