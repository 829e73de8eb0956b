"""The commands that compute nothing: info, devices and serve."""

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from gpucli.cli.options import (
    Expect,
    Files,
    Format,
    NoServer,
    Quiet,
    RankOptions,
    Reading,
    Reporting,
    option,
    parse_size,
)
from gpucli.ground.errors import BadInput

if TYPE_CHECKING:
    from gpucli.types.results import Event


def _show(label: str, format: str, events: Iterable["Event"], is_check: bool = False) -> int:
    from gpucli.report.reporter import Reporter, Style

    with Reporter(label, Style(format, outlasts_reader=is_check)) as reporter:
        for event in events:
            reporter.add(event)
    return reporter.exit_code


def info(
    files: Files,
    reading: Reading,
    ranking: RankOptions,
    format: Format = "table",
    expect: Expect = None,
    quiet: Quiet = False,
    no_server: NoServer = False,
) -> int:
    """Show each array's format, type, shape and order, and the file's metadata, without starting a device.

    \b
    Examples:
      gpucli info model.safetensors
      gpucli info trips.parquet
      gpucli info model.safetensors --expect "dtype == 'f16'"
    """
    from gpucli.cli.checked_report import CheckedReport
    from gpucli.inputs import describe

    report = CheckedReport("info", None, Reporting(format, expect, quiet), describe.InfoAnswer, ranking=ranking)
    return report.report([], lambda _: describe.info(files, report.read_options(reading)))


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
    from gpucli.gpu import adapters, startup
    from gpucli.inputs import describe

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
    from gpucli.types.results import Description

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
