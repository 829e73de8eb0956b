"""The commands around the primitives: info, devices, run and serve."""

import math
import os
import sys
from collections.abc import Generator, Iterable
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from gpucli.cli.options import (
    Files,
    Format,
    Hardware,
    Matrix,
    NoServer,
    Reading,
    Reporting,
    To,
    file_argument,
    option,
    parse_size,
    split_sizes,
)
from gpucli.ground.errors import BadInput

if TYPE_CHECKING:
    from gpucli.values.results import Event


def _show(label: str, format: str, events: Iterable["Event"], is_check: bool = False) -> int:
    from gpucli.report.reporter import Reporter, Style

    with Reporter(label, Style(format, outlasts_reader=is_check)) as reporter:
        for event in events:
            reporter.add(event)
    return reporter.exit_code


def info(files: Files, reading: Reading, format: Format = "table", no_server: NoServer = False) -> int:
    """Show each array's format, type, shape and order, and the file's metadata, without starting a device.

    Example: gpucli info model.safetensors
    """
    from gpucli.cli.launch import read_options
    from gpucli.engine import describe

    return _show("info", format, describe.info(files, read_options(reading)))


def devices(
    check: Annotated[
        bool, option("--check", help="Run every kind of kernel against NumPy, and exit 1 if any is wrong.")
    ] = False,
    device: Annotated[
        str | None, option("--device", metavar="D", help="Only the adapter that this would choose. By default, all.")
    ] = None,
    format: Format = "table",
    no_server: NoServer = False,
) -> int:
    """List the adapters that --device can choose, or check that they give right answers.

    Example: gpucli devices --check
    """
    from gpucli.engine import describe
    from gpucli.gpu import adapters, startup

    if device is None or device.lower() == "all":
        found = adapters.all_adapters()
    elif device.lower() == "cpu":
        raise BadInput("--device cpu is NumPy, not an adapter; leave it out to list them all")
    else:
        opened = startup.open_device(device.lower())
        found = [opened.adapter] if opened else []
    if not check:
        return _show("devices", format, describe.devices(found))
    from gpucli.selfcheck import report

    return _show("devices", format, report.check("gpucli.cli.checker", found), is_check=True)


def run(
    context: typer.Context,
    shader: Annotated[str, file_argument("SHADER.wgsl", "Binds the inputs, the outputs, then a u32 count.")],
    reading: Reading,
    reporting: Reporting,
    hardware: Hardware,
    inputs: Annotated[list[str] | None, option("--input", "-i", metavar="FILE", help="An input; may repeat.")] = None,
    outputs: Annotated[
        list[str] | None, option("--output", "-o", metavar="FILE", help="An output; may repeat.")
    ] = None,
    out_dtype: Annotated[
        list[str] | None, option("--out-dtype", metavar="TYPE", help="One for each -o. By default, the first input's.")
    ] = None,
    out_shape: Annotated[
        list[str] | None, option("--out-shape", metavar="N,M", help="One for each -o. By default, the first input's.")
    ] = None,
    entry: Annotated[
        list[str] | None, option("--entry", metavar="NAME", help="An entry point; repeat for a batch of passes.")
    ] = None,
    assignments: Annotated[
        list[str] | None, option("--set", metavar="NAME=V", help="Set an override constant.")
    ] = None,
    workgroups: Annotated[
        str | None, option("--workgroups", metavar="X,Y,Z", help="The dispatch. By default it covers the first input.")
    ] = None,
    to: To = None,
    matrix: Matrix = False,
) -> int:
    """Run your own WGSL compute shader on whole arrays. At least one -i or -o is required.

    Example: gpucli run saxpy.wgsl -i x.npy -i y.npy -o out.npy --set A=2
    """
    from gpucli.cli.launch import Launch, device_choice, read_options
    from gpucli.custom.shader import OutputRequest, ShaderAnswer, ShaderJob, run_shader
    from gpucli.files.forms import output_file
    from gpucli.gpu.tuning import Overrides
    from gpucli.values.layout import parse_layout

    launch, paths = Launch("run", context.obj, reporting, ShaderAnswer), outputs or []
    if launch.expected_names:
        raise BadInput(f"--expect: unknown name {launch.expected_names[0]!r}; run has no nested fields")
    if to is not None and not paths:
        raise BadInput("--to names the form of -o, so it needs one")
    if not inputs and not paths:
        raise BadInput("run needs at least one -i or -o")
    if len(set(map(os.path.realpath, paths))) < len(paths):
        raise BadInput("each -o must name a different file")
    if device_choice(hardware) == "all":
        raise BadInput("run is not covered on a cluster, so --device all does not apply; choose one adapter")
    for name, given in (("--out-dtype", out_dtype), ("--out-shape", out_shape)):
        if given and len(given) != len(paths):
            raise BadInput(f"give one {name} for each -o: there are {len(given)} for {len(paths)}")
    requests = [
        OutputRequest(
            output_file(path, to),
            parse_layout(out_dtype[at]) if out_dtype else None,
            _sizes(out_shape[at], "--out-shape", 0, 64) if out_shape else None,
        )
        for at, path in enumerate(paths)
    ]
    x, y, z = (*_sizes(workgroups, "--workgroups", 1, 3), 1, 1)[:3] if workgroups is not None else (0, 0, 0)
    job = ShaderJob(
        shader,
        tuple(inputs or ()),
        tuple(requests),
        read_options(reading, launch.is_check),
        tuple(entry or ()),
        _constants(assignments or []),
        (x, y, z) if x else None,
        device_choice(hardware),
        Overrides(max_workgroups=hardware.max_workgroups),
        launch.timing,
        matrix,
    )

    def events(_progress: object) -> Generator["Event", None, None]:
        yield from run_shader(job)

    return launch.report(paths, events)


def _sizes(text: str, name: str, least: int, most: int) -> tuple[int, ...]:
    parts = split_sizes(text)
    if len(parts) > most or not all(part.isdecimal() and len(part) < 19 and int(part) >= least for part in parts):
        raise BadInput(f"{name} takes up to {most} whole numbers from {least}, as in 64,32; not {text[:40]!r}")
    return tuple(map(int, parts))


def _constants(assignments: list[str]) -> dict[str, float]:
    constants: dict[str, float] = {}
    for name, number in map(_assignment, assignments):
        if name in constants:
            raise BadInput(f"--set gives {name[:40]!r} twice")
        constants[name] = number
    return constants


def _assignment(text: str) -> tuple[str, float]:
    name, _, value = (part.strip() for part in text.partition("="))
    value = {"true": "1", "false": "0"}.get(value, value)
    try:
        number = float(int(value, 16)) if "0x" in value.lower() else float(value)
    except (ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise BadInput(f"--set takes NAME=V with a finite number, true or false; not {text[:40]!r}")
    return name, number


def serve(
    action: Annotated[Literal["start", "status", "stop"], typer.Argument(metavar="start|status|stop")],
    device: Annotated[
        str, option("--device", metavar="D", envvar="GPUCLI_DEVICE", help="The adapter to hold.")
    ] = "auto",
    gpu_memory: Annotated[
        str | None,
        option("--gpu-memory", metavar="SIZE", help="How much data to keep. 16GiB on a discrete GPU, else 1GiB."),
    ] = None,
    idle: Annotated[
        float,
        option("--idle", "--idle-timeout", metavar="SECONDS", min=0.1, max=1e7, help="Leave after this long unused."),
    ] = 900,
    format: Format = "table",
) -> int:
    """Keep the device and recently used files on the GPU between commands.

    Example: gpucli serve start --gpu-memory 40GiB
    """
    from gpucli.cli.status import ServerFacts
    from gpucli.values.results import Description

    if sys.platform == "win32":
        if action == "start":
            raise BadInput("the server needs Unix sockets, so it does not run on Windows; commands work without it")
        status = {"running": False, "files": []}
    else:
        from gpucli.serve import control

        if action == "start":
            budget = parse_size(gpu_memory, "--gpu-memory", least=1 << 20)
            status = control.start("gpucli.cli.server", device, budget, idle if idle > 0 else 900)
        else:
            status = control.status() if action == "status" else control.stop()
    return _show("serve", format, [Description("serve", ServerFacts.of(status))])
