"""`gpucli run`: a user's own compute shader over whole arrays."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing

from gpucli.custom import reflection
from gpucli.custom.grids import grid_for, may_be_skipped
from gpucli.custom.shader_checks import BoundArray, check_interface
from gpucli.custom.shader_job import Grid, OutputRequest, ShaderAnswer, ShaderJob
from gpucli.gpu.device import Pipeline
from gpucli.gpu.memory import Span, padded
from gpucli.gpu.tuning import Overrides
from gpucli.ground.errors import BadInput
from gpucli.inputs.accounting import after_reading_all, is_fatal
from gpucli.inputs.arrays import open_one
from gpucli.inputs.opened import Input, file_stem
from gpucli.inputs.replacing import guard_inputs
from gpucli.io.source import Source
from gpucli.io.write.output import Output, ScratchOutput
from gpucli.io.write.sinks import ArraySpec
from gpucli.io.write.writers import open_output
from gpucli.jobs.concluding import MeetsExpectations, committed
from gpucli.jobs.local import timed
from gpucli.jobs.variants import VariantRun, joined_variants
from gpucli.passes.items import Rows
from gpucli.plan.chunks import flat_chunk
from gpucli.plan.phase import Delivery
from gpucli.runtime.devices import Needs, Placement, attempt
from gpucli.runtime.executor import Executor
from gpucli.types.layout import Layout
from gpucli.types.results import ArrayFields, Event, Identity, Note, Problem, Result


def run_shader(job: ShaderJob, meets_expectations: MeetsExpectations) -> Iterator[Event]:
    text, files = reflection.read_wgsl(job.shader), job.written_files
    with ExitStack() as cleanup:
        outputs = [
            cleanup.enter_context(closing(open_output(file, job.matrix, job.reading.is_check))) for file in files
        ]
        yield from committed(_events(job, text, outputs), files, outputs, meets_expectations)


def _events(job: ShaderJob, text: str, outputs: Sequence[Output]) -> Iterator[Event]:
    inputs: list[Input] = []
    for path in job.read_paths:
        input, messages = open_one(path, job.reading.after_the_first if inputs else job.reading, "input")
        inputs.append(input._replace(source=_little_endian(input.source)))
        yield from messages
    origins = [origin for input in inputs for origin in input.origins]
    for file, output, name in zip(job.written_files, outputs, _names_in_archives(job, inputs), strict=True):
        output.check_names([name])
        guard_inputs(file.path, output, origins, [name], job.reading.renames)
    placement = Placement(job.device, Overrides(max_workgroups=job.dispatching.max_workgroups))
    runner = placement.runner(Needs(adapter=True))
    assert isinstance(runner, Executor)
    shader = _Shader(job, text, runner, inputs)
    yield from [*placement.notes, *map(Note, shader.notes)]
    discarded = [Output() for _ in outputs]
    events = list(
        joined_variants(
            shader.variant(params, discarded if at else outputs)  # Files are written once.
            for at, params in enumerate(job.variants)
        )
    )
    messages = [message for found in after_reading_all(origins, job.reading) for message in found]
    yield from messages
    if not any(map(is_fatal, messages)):
        yield from events


def _names_in_archives(job: ShaderJob, inputs: Sequence[Input]) -> list[str]:
    """An --inout keeps its input's name. An -o takes the first input's, or with none its own file's."""
    in_place = [input.name for input in inputs[len(job.inputs) :]]
    return in_place + [inputs[0].name if inputs else file_stem(request.file.path) for request in job.outputs]


def _little_endian(source: Source) -> Source:
    if source.layout.is_widened:
        return source  # No WGSL type matches, which the check of the bindings reports.
    return source.converted(Layout.of(source.layout.dtype))


def _bound_arrays(job: ShaderJob, sources: Sequence[Source]) -> list[BoundArray]:
    options = ["-i"] * len(job.inputs) + ["--inout"] * len(job.in_place)
    read = [
        BoundArray(option, path, source.layout, source.shape)
        for option, path, source in zip(options, job.read_paths, sources, strict=True)
    ]
    return read + [_output_array(request, sources) for request in job.outputs]


def _output_array(request: OutputRequest, sources: Sequence[Source]) -> BoundArray:
    if not sources and (request.layout is None or request.shape is None):
        raise BadInput("with no -i, each -o needs --out-dtype and --out-shape")
    layout = Layout.of((request.layout or sources[0].layout).dtype)
    return BoundArray("-o", request.file.path, layout, sources[0].shape if request.shape is None else request.shape)


class _Shader:
    """A compiled shader that fits its arrays. Making one raises BadInput for all that no override could mend."""

    def __init__(self, job: ShaderJob, text: str, runner: Executor, inputs: list[Input]) -> None:
        self._job, self._text, self._runner, self._inputs = job, text, runner, inputs
        self._device = runner.session.device
        self._arrays = _bound_arrays(job, [input.source for input in inputs])
        with reflection.compile_errors(job.shader):
            self._compiled = self._device.module(text, trusted=False)
        with reflection.faults_in(job.shader):
            module = reflection.Module(text, next(iter(job.variants.values())))
            self._interface = check_interface(module, job, self._arrays, self._device.adapter, runner.tuning)
        self.notes = self._interface.notes

    def variant(self, params: str | None, outputs: Sequence[Output]) -> VariantRun:
        """The result with that variant's override constants, or the problem with them."""
        job, inputs, adapter = self._job, self._inputs, self._device.adapter
        constants = job.variants[params]
        module, count = reflection.Module(self._text, constants), self._arrays[0].length
        try:
            with reflection.faults_in(job.shader):
                passes = [
                    (entry, grid_for(module, entry, job.dispatching.of_pass(at), count, adapter.limits))
                    for at, entry in enumerate(self._interface.entries)
                ]
            pipelines = self._pipelines(constants)
        except BadInput as failure:
            return VariantRun(params, [Problem(None, failure)])

        def compute(keep: bool) -> ShaderAnswer:
            targets = outputs if keep else [Output() for _ in outputs]
            return attempt(self._runner, lambda: self._run(passes, pipelines, targets), lambda: False)

        computed = timed(self._runner, job.timing, sum(input.source.nbytes for input in inputs), compute)
        named = zip(outputs, _names_in_archives(job, inputs), strict=True)
        arrays = tuple(array for output, name in named if (array := output.finish(name)))
        file, dtype = (inputs[0].file, inputs[0].source.layout.name) if inputs else (None, None)
        result = Result(
            Identity("run", file, None, dtype, computed.answer.count, computed.device),
            computed.answer,
            ArrayFields.of(arrays[0] if len(arrays) == 1 else None),
            arrays,
            passes=computed.passes,
            timeline=computed.timeline,
        )
        notes = [Note(text) for entry in pipelines if (text := may_be_skipped(module, entry, adapter))]
        written: dict[str | None, Source] = {}
        if len(job.variants) > 1:  # Once more, for a copy to hold against the other variants'.
            scratch = {file.path: ScratchOutput() for file in job.written_files}
            attempt(self._runner, lambda: self._run(passes, pipelines, [*scratch.values()]), lambda: False)
            written = {path: copy for path, output in scratch.items() if (copy := output.array())}
        return VariantRun(params, [*notes, result], written)

    def _pipelines(self, constants: dict[str, float]) -> dict[str, Pipeline]:
        access = {binding.number: binding.access for binding in self._interface.bindings}
        values = {self._interface.override_keys[name]: value for name, value in constants.items()}
        with reflection.compile_errors(self._job.shader):
            return {
                entry: self._device.pipeline(self._compiled, entry, access, values) for entry in self._interface.entries
            }

    def _run(
        self, passes: list[tuple[str, Grid]], pipelines: dict[str, Pipeline], outputs: Sequence[Output]
    ) -> ShaderAnswer:
        """All passes go in one submission. Each run fills its buffers afresh, so that work in place can repeat."""
        job, runner = self._job, self._runner
        specs = [ArraySpec(array.layout.dtype, array.shape) for array in self._arrays[len(job.inputs) :]]
        # Before the work, so that a form which cannot hold its array fails first.
        sinks = [output.open(spec) for output, spec in zip(outputs, specs, strict=True)]
        spans = self._filled_buffers()
        bound = {binding.number: span for binding, span in zip(self._interface.bindings, spans, strict=True)}
        moved = sum(array.nbytes * (2 if array.option == "--inout" else 1) for array in self._arrays)
        gpu = runner.recording()
        for entry, grid in passes:
            gpu.dispatch_foreign(f"run.{entry}", pipelines[entry], bound, grid, moved)
        deliveries = [
            Delivery(Rows(span, spec.dtype.itemsize, spec.dtype), math.prod(spec.shape or ()), sink, 0)
            for sink, spec, span in zip(sinks, specs, spans[len(job.inputs) :], strict=False)
        ]
        runner.submit(gpu, deliveries)
        runner.session.lanes.finish_downloads()
        return ShaderAnswer(
            self._arrays[0].length,
            job.shader,
            entries=[entry for entry, _ in passes],
            workgroups=[list(grid) for _, grid in passes],
            outputs=[file.path for file in job.written_files],
        )

    def _filled_buffers(self) -> list[Span]:
        """A new one for each binding, as long as its array. So outputs start as zeros, and arrayLength is right."""
        spans = [Span.fresh(binding.size).part(0, binding.size) for binding in self._interface.bindings]
        for input, span in zip(self._inputs, spans, strict=False):
            self._runner.upload(input.source, [(flat_chunk(0, input.source.length), span)])
        if (uniform := self._interface.uniform) is not None:
            self._device.write(spans[-1].place.on(self._device), uniform.ljust(padded(len(uniform), 4), b"\0"))
        return spans
