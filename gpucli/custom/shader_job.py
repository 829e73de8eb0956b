"""What `gpucli run` is asked to do, and what it answers."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, NamedTuple

from gpucli.io.contents import ReadOptions
from gpucli.io.write.forms import OutputFile
from gpucli.types.layout import Layout
from gpucli.types.results import Answer, Role, Timing

Grid = tuple[int, int, int]


class InPlace(NamedTuple):
    """An --inout."""

    input: str
    file: OutputFile


class OutputRequest(NamedTuple):
    """An -o. What it leaves open is as in the first input."""

    file: OutputFile
    layout: Layout | None
    shape: tuple[int, ...] | None


class Dispatching(NamedTuple):
    """With neither `threads` nor `workgroups`, there is a thread for each item of the first array."""

    entries: tuple[str, ...]
    threads: tuple[tuple[int, ...], ...]  # Up to three sizes, as typed: once for all passes, or once for each.
    workgroups: Grid | None
    max_workgroups: int | None

    def of_pass(self, number: int) -> "Dispatching":
        return self._replace(threads=self.threads[number : number + 1]) if len(self.threads) > 1 else self


class ShaderJob(NamedTuple):
    shader: str
    inputs: tuple[str, ...]
    in_place: tuple[InPlace, ...]
    outputs: tuple[OutputRequest, ...]
    uniforms: dict[str, str]  # As typed, since only the shader says what type each has.
    reading: ReadOptions
    dispatching: Dispatching
    # The override constants of each variant of a sweep, by its `params`. Without a sweep, the one key is None.
    variants: dict[str | None, dict[str, float]]
    device: str
    timing: Timing | None
    matrix: bool

    @property
    def read_paths(self) -> list[str]:
        """In the order of their bindings, as are the `written_files`."""
        return [*self.inputs, *(each.input for each in self.in_place)]

    @property
    def written_files(self) -> list[OutputFile]:
        return [*(each.file for each in self.in_place), *(each.file for each in self.outputs)]


@dataclass(slots=True)
class ShaderAnswer(Answer):
    reports_nulls: ClassVar[bool] = False
    shader: str
    entries: list[str]
    workgroups: list[list[int]]  # For each entry.
    outputs: Annotated[list[str], Role.HIDDEN]
