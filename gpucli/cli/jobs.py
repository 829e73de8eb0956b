"""Turns an operation and the shared options into one validated job, and starts it."""

from collections.abc import Generator

from gpucli import expression
from gpucli.cli.launch import Setting, device_choice, read_options, report, timing_for
from gpucli.cli.options import Choosing, Shared, parse_size
from gpucli.engine.job import Job, run_locally
from gpucli.engine.runners import Progress
from gpucli.errors import BadInput
from gpucli.gpu.tuning import MIB, Overrides
from gpucli.ops.base import Operation
from gpucli.ops.selection import Selection
from gpucli.results import Event


def selection(choosing: Choosing, skip_nan: bool = False) -> Selection:
    return Selection(
        choosing.field, None if choosing.where is None else expression.parse(choosing.where, "--where"), skip_nan
    )


def start(operation: Operation, shared: Shared, choosing: Choosing, output: str | None = None) -> int:
    setting, command = shared.context.obj or Setting(), shared.context.command.name or ""
    streaming, device, cluster = shared.streaming, device_choice(shared.hardware), shared.streaming.cluster
    _check_combination(command, operation, shared, choosing, output)
    if device == "all":
        device, cluster = "auto", "all" if cluster in (None, "local") else cluster
    overrides = Overrides(
        streaming.workgroup_size,
        shared.hardware.max_workgroups,
        parse_size(streaming.chunk_size, "--chunk-size"),
        parse_size(streaming.gpu_memory, "--gpu-memory", least=MIB),
        streaming.portable,
    )
    job = Job(
        command,
        operation,
        tuple(shared.files),
        read_options(shared.reading),
        limit=choosing.limit,
        concat=choosing.concat,
        output=None if output is None else (output, _output_format(output, command)),
        preview=shared.reporting.format == "table" and not setting.timing,
        device=device,
        overrides=overrides,
        verify=streaming.verify,
        timing=timing_for(setting, shared.reporting),
    )

    def events(progress: Progress | None) -> Generator[Event, None, None]:
        if cluster is None:
            yield from run_locally(job, progress)
        else:
            from gpucli.engine.cluster import run_on_cluster

            yield from run_on_cluster(job, cluster, progress)

    return report(command, setting, shared.reporting, [output], events)


def _output_format(path: str, command: str) -> str:
    from gpucli.files.outputs import output_format

    return output_format(path, pictures=command == "render")


def _check_combination(
    command: str, operation: Operation, shared: Shared, choosing: Choosing, output: str | None
) -> None:
    if operation.axis is not None:
        flattening = {
            "--where": choosing.where is not None,
            "--count": choosing.limit is not None,
            "--concat": choosing.concat,
        }
        for name in (name for name, given in flattening.items() if given):
            raise BadInput(f"--axis cannot be combined with {name}, which flattens the array")
    elif output is not None and not operation.writes_array:
        raise BadInput(f"{command} gives an array for -o only with --axis; redirect --format json to keep the result")
    if shared.streaming.verify and not operation.has_twin:
        raise BadInput("--verify cannot check --op-file, because NumPy cannot run WGSL")
    if shared.files.count("-") > 1:
        raise BadInput("standard input (-) can be read only once")
