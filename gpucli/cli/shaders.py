"""`gpucli run`: from its options to a validated job."""

import math
import os
from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from gpucli.cli.options import (
    Matrix,
    NoServer,
    Reading,
    Reporting,
    To,
    file_argument,
    option,
    parse_assignments,
    split_sizes,
)
from gpucli.ground.errors import BadInput

if TYPE_CHECKING:
    from gpucli.cli.variants import Variant
    from gpucli.custom.shader_job import Dispatching, OutputRequest
    from gpucli.types.results import Event


class Buffers(NamedTuple):
    inputs: Annotated[
        list[str] | None, option("--input", "-i", metavar="FILE", panel="Buffers", help="An input. May repeat.")
    ] = None
    in_place: Annotated[
        list[str] | None,
        option("--inout", metavar="IN:OUT", panel="Buffers", help="Filled from IN, and saved to OUT. May repeat."),
    ] = None
    outputs: Annotated[
        list[str] | None,
        option("--output", "-o", metavar="FILE", panel="Buffers", help="An output, which starts as zeros. May repeat."),
    ] = None
    out_dtypes: Annotated[
        list[str] | None,
        option("--out-dtype", metavar="TYPE", panel="Buffers", help="One for each -o. By default, the first input's."),
    ] = None
    out_shapes: Annotated[
        list[str] | None,
        option("--out-shape", metavar="N,M", panel="Buffers", help="One for each -o. By default, the first input's."),
    ] = None
    uniforms: Annotated[
        list[str] | None,
        option("--uniform", metavar="NAME=V", panel="Buffers", help="A member of the uniform. May repeat."),
    ] = None


class Dispatch(NamedTuple):
    entries: Annotated[
        list[str] | None,
        option("--entry", metavar="NAME", panel="Dispatch", help="An entry point. Repeat it for passes in order."),
    ] = None
    constants: Annotated[
        list[str] | None, option("--set", metavar="NAME=V", panel="Dispatch", help="An override constant. May repeat.")
    ] = None
    threads: Annotated[
        list[str] | None,
        option(
            "--threads",
            metavar="X,Y,Z",
            panel="Dispatch",
            help="For all passes, or for each --entry. By default, a thread for each item of the first input.",
        ),
    ] = None
    workgroups: Annotated[
        str | None, option("--workgroups", metavar="X,Y,Z", panel="Dispatch", help="Exactly this many workgroups.")
    ] = None
    max_workgroups: Annotated[
        int | None,
        option("--max-workgroups", metavar="N", min=1, panel="Dispatch", help="A cap, for a shader that strides."),
    ] = None


class Form(NamedTuple):
    to: To = None
    matrix: Matrix = False


class AdapterChoice(NamedTuple):
    device: Annotated[
        str,
        option(
            "--device",
            metavar="D",
            envvar="GPUCLI_DEVICE",
            panel="Device",
            help="auto, gpu, wgpu, an index, or part of a name.",
        ),
    ] = "auto"
    no_server: NoServer = False


def run(
    context: typer.Context,
    shader: Annotated[str, file_argument("SHADER.wgsl", "A compute shader, with its buffers in @group(0).")],
    buffers: Buffers,
    dispatch: Dispatch,
    reading: Reading,
    form: Form,
    reporting: Reporting,
    choice: AdapterChoice,
) -> int:
    """Run your own WGSL compute shader on whole arrays.

    Bindings are filled in order: each -i, each --inout, each -o. One uniform may be left over.

    --uniform fills that if it is a struct. A member named 'count', or a lone u32, gets the first input's item count.

    Workgroup memory is not zeroed on any adapter, whatever the WGSL specification says. Write it before you read it.

    Example: gpucli run saxpy.wgsl -i x.npy -i y.npy -o out.npy --set A=2
    """
    from gpucli.cli.checked_report import CheckedReport, device_choice
    from gpucli.custom.shader import run_shader
    from gpucli.custom.shader_job import InPlace, ShaderAnswer, ShaderJob
    from gpucli.io.opening import STANDARD_INPUT, split_member
    from gpucli.io.write.forms import output_file

    report, device = CheckedReport("run", context.obj, reporting, ShaderAnswer), device_choice(choice.device)
    if report.expected_names:
        raise BadInput(f"--expect: unknown name {report.expected_names[0]!r}; run has no nested fields")
    if device == "all":
        raise BadInput("run is not covered on a cluster, so --device all does not apply; choose one adapter")
    pairs = map(_split_in_place, buffers.in_place or ())
    job = ShaderJob(
        shader,
        tuple(buffers.inputs or ()),
        tuple(InPlace(source, output_file(target, form.to)) for source, target in pairs),
        _output_requests(buffers, form.to),
        parse_assignments(buffers.uniforms or (), "--uniform", "NAME=V, as in rows=64"),
        report.read_options(reading),
        _dispatching(dispatch),
        _constants_by_params(dispatch.constants or (), report.variants),
        device,
        report.timing,
        form.matrix,
    )
    paths = [file.path for file in job.written_files]
    if form.to is not None and not paths:
        raise BadInput("--to names the form of -o, so it needs one")
    if not job.inputs and not paths:
        raise BadInput("run needs at least one -i, --inout or -o")
    if len(set(map(os.path.realpath, paths))) < len(paths):
        raise BadInput("each -o and --inout must write a different file")
    if [split_member(path)[0] for path in job.read_paths].count(STANDARD_INPUT) > 1:
        raise BadInput("standard input (-) can be read only once")

    def events(_progress: object) -> Generator["Event", None, None]:
        yield from run_shader(job, report.meets_expectations)

    return report.report(paths, events)


def _split_in_place(text: str) -> tuple[str, str]:
    """Paths may have colons of their own, as on Windows. The first colon that follows an existing input divides."""
    from gpucli.io.opening import STANDARD_INPUT, split_member

    splits = [(text[:at], text[at + 1 :]) for at in range(1, len(text) - 1) if text[at] == ":"]
    if not splits:
        raise BadInput(f"--inout takes IN:OUT, as in data.npy:result.npy; not {text[:60]!r}")
    for source, target in splits:
        path, _ = split_member(source)
        if path == STANDARD_INPUT or os.path.exists(path):
            return source, target
    return splits[len(splits) // 2]  # Opening it will say what is missing.


def _output_requests(buffers: Buffers, to: str | None) -> tuple["OutputRequest", ...]:
    from gpucli.custom.shader_job import OutputRequest
    from gpucli.io.write.forms import output_file
    from gpucli.types.layout import parse_layout

    paths, dtypes, shapes = buffers.outputs or [], buffers.out_dtypes, buffers.out_shapes
    for name, given in (("--out-dtype", dtypes), ("--out-shape", shapes)):
        if given and len(given) != len(paths):
            raise BadInput(f"give one {name} for each -o, not {len(given)} for {len(paths)}")
    return tuple(
        OutputRequest(
            output_file(path, to),
            parse_layout(dtypes[at]) if dtypes else None,
            _sizes(shapes[at], "--out-shape", least=0, most_sizes=64) if shapes else None,
        )
        for at, path in enumerate(paths)
    )


def _dispatching(dispatch: Dispatch) -> "Dispatching":
    from gpucli.custom.shader_job import Dispatching

    entries = tuple(dispatch.entries or ())
    threads = tuple(_sizes(text, "--threads", least=1, most_sizes=3) for text in dispatch.threads or ())
    if threads and dispatch.workgroups is not None:
        raise BadInput("give --threads or --workgroups, not both")
    if len(threads) not in (0, 1, len(entries)):
        raise BadInput(f"give --threads once, or once for each --entry, not {len(threads)} for {len(entries)}")
    return Dispatching(entries, threads, _workgroups(dispatch.workgroups), dispatch.max_workgroups)


def _workgroups(text: str | None) -> tuple[int, int, int] | None:
    if text is None:
        return None
    x, y, z = (*_sizes(text, "--workgroups", least=1, most_sizes=3), 1, 1)[:3]
    return x, y, z


def _sizes(text: str, name: str, least: int, most_sizes: int) -> tuple[int, ...]:
    parts = split_sizes(text)
    if len(parts) > most_sizes or not all(part.isdecimal() and len(part) < 19 and int(part) >= least for part in parts):
        raise BadInput(f"{name} takes up to {most_sizes} whole numbers from {least}, as in 64,32; not {text[:40]!r}")
    return tuple(map(int, parts))


def _constants_by_params(
    assignments: Sequence[str], variants: Sequence["Variant"]
) -> dict[str | None, dict[str, float]]:
    from gpucli.cli.variants import CHUNK_SIZE, WORKGROUP_SIZE

    texts = parse_assignments(assignments, "--set", "NAME=V, as in WG=64")
    fixed = {name: _constant(text, f"--set {name[:40]}") for name, text in texts.items()}
    for name in variants[0].values:
        if name in (WORKGROUP_SIZE, CHUNK_SIZE):
            raise BadInput(f"--sweep {name} is for gpucli's own kernels; declare an override in yours, and sweep that")
        if name in fixed:
            raise BadInput(f"--set and --sweep both give {name[:40]!r}")
    return {
        variant.params: fixed | {name: _constant(text, f"--sweep {name[:40]}") for name, text in variant.values.items()}
        for variant in variants
    }


def _constant(text: str, name: str) -> float:
    """WebGPU takes every override as an f64, whatever its type."""
    digits = {"true": "1", "false": "0"}.get(text, text)
    try:
        number = float(int(digits, 16)) if "0x" in digits.lower() else float(digits)
    except (ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise BadInput(f"{name} takes a finite number, true or false; not {text[:40]!r}")
    return number
