"""`gpucli run`: a user's own compute shader over whole arrays."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Annotated, NamedTuple

from gpucli.custom import reflection
from gpucli.custom.shader_checks import check_bindings, check_lengths, choose_entries, grid_for, may_be_skipped
from gpucli.engine.accounting import after_reading_all, is_fatal
from gpucli.engine.arrays import open_one
from gpucli.engine.devices import Needs, Placement, attempt
from gpucli.engine.executor import Executor
from gpucli.engine.inputs import Input, file_stem
from gpucli.engine.job import committed
from gpucli.engine.local import timed
from gpucli.files.contents import ReadOptions
from gpucli.files.forms import OutputFile
from gpucli.files.output import Output
from gpucli.files.sinks import ArraySpec
from gpucli.files.source import Source
from gpucli.files.writers import open_output
from gpucli.gpu.device import Pipeline
from gpucli.gpu.memory import Span, padded
from gpucli.gpu.tuning import Overrides
from gpucli.ground.errors import BadInput
from gpucli.passes.items import Rows
from gpucli.plan.chunks import flat_chunk
from gpucli.plan.phase import Delivery
from gpucli.values.layout import Layout
from gpucli.values.results import Answer, ArrayFields, Event, Identity, Note, Result, Role, Timing


@dataclass(slots=True)
class ShaderAnswer(Answer):
    shader: str
    entries: list[str]
    workgroups: list[list[int]]  # For each entry.
    outputs: Annotated[list[str], Role.HIDDEN]


class OutputRequest(NamedTuple):
    file: OutputFile
    layout: Layout | None
    shape: tuple[int, ...] | None


class ShaderJob(NamedTuple):
    shader: str
    inputs: tuple[str, ...]
    outputs: tuple[OutputRequest, ...]
    reading: ReadOptions
    entries: tuple[str, ...]
    constants: dict[str, float]
    workgroups: tuple[int, int, int] | None
    device: str
    overrides: Overrides
    timing: Timing | None
    matrix: bool


def run_shader(job: ShaderJob) -> Iterator[Event]:
    text = reflection.read_wgsl(job.shader)
    files = [request.file for request in job.outputs]
    with ExitStack() as cleanup:
        outputs = [
            cleanup.enter_context(closing(open_output(file, job.matrix, job.reading.is_check))) for file in files
        ]
        yield from committed(_events(job, text, outputs), files, outputs)


def _events(job: ShaderJob, text: str, outputs: Sequence[Output]) -> Iterator[Event]:
    inputs: list[Input] = []
    for path in job.inputs:
        input, messages = open_one(path, job.reading, "input")
        inputs.append(input._replace(source=_little_endian(input.source)))
        yield from messages
    sources = [input.source for input in inputs]
    # In an archive, a result is named after the first input, or with none after its own file.
    names = [inputs[0].name if inputs else file_stem(request.file.path) for request in job.outputs]
    for output, name in zip(outputs, names, strict=True):
        output.check_names([name])
    specs = [_output_spec(request, sources) for request in job.outputs]
    placement = Placement(job.device, job.overrides)
    runner = placement.runner(Needs(adapter=True))
    assert isinstance(runner, Executor)
    shader = _CheckedShader(job, text, runner, sources, specs)
    yield from map(Note, [*placement.notes, *shader.notes])

    def compute(keep: bool) -> ShaderAnswer:
        targets = outputs if keep else [Output() for _ in outputs]
        return attempt(runner, lambda: shader.run(targets), lambda: False)

    computed = timed(runner, job.timing, sum(source.nbytes for source in sources), compute)
    origins = [origin for input in inputs for origin in input.origins]
    messages = [message for found in after_reading_all(origins, job.reading.is_check) for message in found]
    yield from messages
    if any(map(is_fatal, messages)):
        return
    arrays = tuple(array for output, name in zip(outputs, names, strict=True) if (array := output.finish(name)))
    file, dtype = (inputs[0].file, inputs[0].source.layout.name) if inputs else (None, None)
    yield Result(
        Identity("run", file, None, dtype, computed.answer.count, computed.device),
        computed.answer,
        ArrayFields.of(arrays[0] if len(arrays) == 1 else None),
        arrays,
        passes=computed.passes,
        timeline=computed.timeline,
    )


def _little_endian(source: Source) -> Source:
    if any(field.is_widened for field in source.layout.fields):
        return source  # No WGSL type matches, which the check of the bindings reports.
    return source.converted(Layout.of(source.layout.dtype))


def _output_spec(request: OutputRequest, sources: list[Source]) -> ArraySpec:
    if not sources and (request.layout is None or request.shape is None):
        raise BadInput("with no -i, each -o needs --out-dtype and --out-shape")
    return ArraySpec(
        (request.layout or sources[0].layout).dtype, sources[0].shape if request.shape is None else request.shape
    )


class _CheckedShader:
    """The checked passes of one shader, which go to the GPU in one submission."""

    def __init__(
        self, job: ShaderJob, text: str, runner: Executor, sources: list[Source], specs: list[ArraySpec]
    ) -> None:
        self.job, self.text, self.runner, self.sources, self.specs = job, text, runner, sources, specs
        device = runner.session.device
        arrays = [(path, source.layout, source.length) for path, source in zip(job.inputs, sources, strict=True)]
        for request, spec in zip(job.outputs, specs, strict=True):
            arrays.append((request.file.path, Layout.of(spec.dtype), math.prod(spec.shape or ())))
        self.count = arrays[0][2]
        self.sizes = [layout.stride * length for _, layout, length in arrays]
        with reflection.compile_errors(job.shader):
            self.compiled = device.module(text, trusted=False)
        try:
            module = reflection.Module(text, job.constants)
            self.keys = module.override_keys()
            if unknown := job.constants.keys() - self.keys.keys():
                raise BadInput(f"--set: there is no override {min(unknown)!r}; it has {', '.join(self.keys) or 'none'}")
            self.bindings = check_bindings(
                module, arrays, len(sources), device.adapter.limits, runner.tuning.max_binding
            )
            if job.workgroups is None:
                check_lengths(module, arrays[: len(sources)])
            self.passes = [
                (
                    entry,
                    grid_for(
                        module, entry, self.count, job.workgroups, job.overrides.max_workgroups, device.adapter.limits
                    ),
                )
                for entry in choose_entries(module, job.entries)
            ]
            self.notes = [note for entry, _ in self.passes if (note := may_be_skipped(module, entry, device.adapter))]
        except BadInput as error:
            raise BadInput(f"{job.shader}: {error}") from None
        self.pipelines = self._pipelines()

    def run(self, outputs: Sequence[Output]) -> ShaderAnswer:
        session = self.runner.session
        # All before the work, so that a form which cannot hold its array fails first.
        sinks = [output.open(spec) for output, spec in zip(outputs, self.specs, strict=True)]
        # Fresh buffers, exactly as long as the arrays: outputs start as zeros, and arrayLength is right.
        lengths = [*self.sizes, 4][: len(self.bindings)]
        spans = []
        for binding, length in zip(self.bindings, lengths, strict=True):
            size = max(padded(length, 16 if binding.access == "uniform" else 4), binding.least_size)
            spans.append(Span.fresh(size).part(0, size))
        for source, span in zip(self.sources, spans, strict=False):
            self.runner.upload(source, [(flat_chunk(0, source.length), span)])
        if len(spans) > len(self.sizes):
            session.device.write(spans[-1].place.on(session.device), self.count.to_bytes(4, "little"))
        bound = {binding.number: span for binding, span in zip(self.bindings, spans, strict=True)}
        gpu = self.runner.recording()
        for entry, grid in self.passes:
            gpu.dispatch_foreign(f"run.{entry}", self.pipelines[entry], bound, grid, sum(self.sizes))
        deliveries = [
            Delivery(Rows(span, spec.dtype.itemsize, spec.dtype), math.prod(spec.shape or ()), sink, 0)
            for sink, spec, span in zip(sinks, self.specs, spans[len(self.sources) :], strict=False)
        ]
        self.runner.submit(gpu, deliveries)
        session.lanes.finish_downloads()
        return ShaderAnswer(
            self.count,
            self.job.shader,
            entries=[entry for entry, _ in self.passes],
            workgroups=[list(grid) for _, grid in self.passes],
            outputs=[request.file.path for request in self.job.outputs],
        )

    def _pipelines(self) -> dict[str, Pipeline]:
        access = {binding.number: binding.access for binding in self.bindings}
        values = {self.keys[name]: value for name, value in self.job.constants.items()}
        with reflection.compile_errors(self.job.shader):
            return {
                entry: self.runner.session.device.pipeline(self.compiled, entry, access, values)
                for entry, _ in self.passes
            }
