"""Draws an array block by block on all cores, and writes it as any `-o` is written.

Each block of each field has a random stream of its own, so no value depends on the number of cores or the form.
"""

import math
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from gpucli.generate.distributions import Bounds, Draw, draw_for
from gpucli.ground.cores import usable_cores
from gpucli.inputs.opened import file_stem
from gpucli.io.write.forms import FORMS_WITH_NARROW_TYPES, OutputFile
from gpucli.io.write.output import Output
from gpucli.io.write.sinks import ArraySpec, Sink
from gpucli.io.write.writers import open_output
from gpucli.jobs.concluding import committed
from gpucli.runtime.progress import Progress
from gpucli.types.elements import Array
from gpucli.types.layout import Layout
from gpucli.types.results import Answer, ArrayFields, Event, Identity, Note, Result

_BLOCK_ITEMS = 1 << 21  # A seed's file depends on this, so it must never change.
_MOST_THREADS = 32  # Each holds up to 100 MB of temporary arrays.


class Request(NamedTuple):
    kind: str
    file: OutputFile
    layout: Layout
    shape: tuple[int, ...]
    bounds: Bounds | None
    seed: int

    @property
    def written(self) -> Layout:
        """bf16 and fp8 stay as they are where the form can hold them. Elsewhere they are f32, as in any output."""
        if self.file.form in FORMS_WITH_NARROW_TYPES:
            return self.layout
        return Layout.of(self.layout.dtype)


@dataclass(slots=True)
class GenerateAnswer(Answer):
    reports_nulls: ClassVar[bool] = False
    kind: str
    seed: int


def generate(request: Request, progress: Progress | None) -> Iterator[Event]:
    with np.errstate(all="ignore"):
        draws = [draw_for(request.kind, field.element, request.bounds) for field in request.layout.fields]
    with closing(open_output(request.file)) as output:
        yield from committed(_events(request, draws, output, progress), [request.file], [output])


def _events(request: Request, draws: list[Draw], output: Output, progress: Progress | None) -> Iterator[Event]:
    path, written, count = request.file.path, request.written, math.prod(request.shape)
    output.check_names([file_stem(path)])
    _fill(output.open(ArraySpec.of(written, request.shape)), request, draws, progress)
    array = output.finish(file_stem(path))
    assert array
    if written.name != request.layout.name:
        yield Note(f"this form cannot hold {request.layout.name}, so it got {written.name}; .safetensors can", path)
    yield Result(
        Identity("generate", path, None, written.name, count, "numpy"),
        GenerateAnswer(count, request.kind, request.seed),
        ArrayFields.of(array),
        (array,),
        nbytes=count * written.stride,
    )


def _fill(sink: Sink, request: Request, draws: list[Draw], progress: Progress | None) -> None:
    count, stride = math.prod(request.shape), request.written.stride

    def work_on(positions: range) -> Array | None:
        """Returns the items if they must wait their turn, as for a pipe."""
        items = _block(request, draws, positions)
        if sink.ordered:
            return items
        sink.copy(positions.start, items, request.written)
        return None

    def finish(positions: range, future: Future[Array | None]) -> None:
        if (items := future.result()) is not None:
            sink.copy(positions.start, items, request.written)
        if progress:
            progress(positions.stop * stride, count * stride)

    threads = min(usable_cores(), _MOST_THREADS)
    under_way: deque[tuple[range, Future[Array | None]]] = deque()
    with ThreadPoolExecutor(threads, "generate", initializer=np.seterr, initargs=("ignore",)) as pool:
        for start in range(0, count, _BLOCK_ITEMS):
            positions = range(start, min(start + _BLOCK_ITEMS, count))
            under_way.append((positions, pool.submit(work_on, positions)))
            if len(under_way) > 2 * threads:
                finish(*under_way.popleft())
        while under_way:
            finish(*under_way.popleft())


def _block(request: Request, draws: list[Draw], positions: range) -> Array:
    """As they are stored."""
    written = request.written
    columns = []
    for number, (field, draw) in enumerate(zip(written.fields, draws, strict=True)):
        seed = np.random.SeedSequence(request.seed, spawn_key=(number, positions.start // _BLOCK_ITEMS))
        values = draw(np.random.Generator(np.random.PCG64(seed)), positions)
        columns.append(field.element.to_stored(values) if field.is_widened else values)
    return np.rec.fromarrays(columns, written.stored) if written.is_record else columns[0]
