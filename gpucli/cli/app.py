"""The command tree, `profile`, and the one place where failures become exit codes."""

import functools
import math
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Annotated, Any

import typer

from gpucli import __version__
from gpucli.cli import array_commands, generate, hints, shaders, tools
from gpucli.cli.options import ONCE, Format, option, spread_groups
from gpucli.ground.errors import INTERRUPTED, UNFINISHED, BadInput, Failure, as_failure
from gpucli.ground.names import ARRAY_COMMANDS
from gpucli.ground.text import print_traceback, say

_TIMED = (*ARRAY_COMMANDS, "run")
_HELP = {"help_option_names": ["--help", "-h"]}


def profile(
    context: typer.Context,
    words: Annotated[
        list[str], typer.Argument(metavar="COMMAND ARGS...", help="The command to time, as you would run it.")
    ],
    repeat: Annotated[int, option("--repeat", metavar="N", min=1, help="Timed runs.")] = 10,
    warmup: Annotated[
        float | None,
        option("--warmup", metavar="SECONDS", min=0, help="Untimed runs first: 1 s on a GPU, 0.1 s in software."),
    ] = None,
    raw: Annotated[bool, option("--raw", help="Add a row for every sample.")] = False,
    trace: Annotated[
        str | None, option("--trace", metavar="FILE", help="Write a Chrome trace of the first run.")
    ] = None,
    baseline: Annotated[
        str | None, option("--baseline", metavar="CSV", help="Exit 1 if a pass is slower than in this profile."), ONCE
    ] = None,
    tolerance: Annotated[
        float, option("--tolerance", metavar="PCT", min=0, help="How much slower a pass may be.")
    ] = 10,
    sweeps: Annotated[
        list[str] | None,
        option(
            "--sweep",
            metavar="NAME=A,B",
            help="Time each value of workgroup-size, chunk-size, or an override of run. Repeats combine.",
        ),
    ] = None,
    format: Format = "table",
) -> int:
    """Time a command pass by pass, with GPU timestamps.

    'dispatch' is the sum of the passes, and 'of copy' compares a rate with that of a plain copy on this device.

    Example: gpucli profile scan data.npy --repeat 30 --format csv > run.csv
    """
    at = next((at for at, word in enumerate(words) if word in _TIMED and not _is_value(words, at)), None)
    if at is None:
        _point_to_command(next((word for word in words if word in hints.COMMANDS), ""))
        raise BadInput(f"profile needs a command to time: {', '.join(_TIMED)}")
    if not math.isfinite((warmup or 0) + tolerance):
        raise BadInput("--warmup and --tolerance take finite numbers")
    from gpucli.cli.checked_report import Surroundings
    from gpucli.cli.variants import parse_sweeps
    from gpucli.types.results import Timing

    name = words.pop(at)
    surroundings = Surroundings(
        timing=Timing(repeat, warmup, raw),
        format=format,
        trace=trace,
        baseline=baseline,
        tolerance=tolerance,
        variants=parse_sweeps(sweeps or ()),
    )
    return _invoke([name, *words], surroundings)


def _is_value(words: list[str], at: int) -> bool:
    """Whether a word that could name a command is the value of the option before it."""
    if not at or not words[at - 1].startswith("-"):
        return False
    options = (each for command in _tree(None).commands.values() for each in command.params)
    return any(words[at - 1] in each.opts and not getattr(each, "is_flag", True) for each in options)


# In the order of `gpucli --help`, under its headings.
_BY_PURPOSE: dict[str, tuple[Callable[..., int], ...]] = {
    "Summarise and check": (
        array_commands.stats,
        array_commands.compare,
        array_commands.reduce,
        array_commands.argmin,
        array_commands.argmax,
        array_commands.histogram,
        array_commands.unique,
    ),
    "Select and rearrange": (
        array_commands.mask,
        array_commands.compact,
        array_commands.take,
        array_commands.sort,
        array_commands.scan,
        array_commands.rle,
    ),
    "Look into files": (tools.info, array_commands.cat, array_commands.render),
    "Test and time kernels": (shaders.run, profile, generate.generate),
    "Devices": (tools.devices, tools.serve),
}
COMMANDS = {command.__name__: (purpose, command) for purpose, commands in _BY_PURPOSE.items() for command in commands}

_PANELS = (None, "Buffers", "Dispatch", "Input", "Output", "Report", "Device", "Tuning")  # In a command's help.

# Options that a command accepts, so that scripts can give them to any, but that do nothing there. Its help omits them.
_WITHOUT_EFFECT = {
    "mask": ("--matrix",),
    "histogram": ("--matrix",),
    "stats": ("--matrix",),
    "info": ("--no-server",),
    "devices": ("--no-server",),
    "run": ("--no-server",),
}


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"gpucli {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """GPU reductions, masks, scans and sorts on array files.

    It reads NumPy, safetensors, PyTorch and GGUF files, model directories, Parquet, Arrow, HDF5, NetCDF, Zarr and raw
    binary.

    Example: gpucli argmin data.npy
    """


@functools.cache
def _tree(only: str | None) -> Any:
    """Building a command takes milliseconds, so a line that names one builds only that."""
    app = typer.Typer(add_completion=only is None, context_settings=_HELP)
    app.callback()(_root)
    for name in [only] if only else COMMANDS:
        settings = {"ignore_unknown_options": name == "profile"}
        purpose, command = COMMANDS[name]
        app.command(name, context_settings=settings, rich_help_panel=purpose)(spread_groups(command))
    tree: Any = typer.main.get_command(app)
    for name, built in tree.commands.items():
        built.params.sort(key=lambda each: _PANELS.index(each.rich_help_panel))
        for each in built.params:
            if each.opts[0] in _WITHOUT_EFFECT.get(name, ()):
                each.hidden = True
        if tuning := [each for each in built.params if each.rich_help_panel == "Tuning"]:
            built.epilog = f"Tuning, which few need: {', '.join(each.opts[0] for each in tuning)}. See docs/devices.md."
            for each in tuning:
                each.hidden = "_GPUCLI_COMPLETE" not in os.environ  # A shell still completes them.
    return tree


def _point_to_command(word: str) -> None:
    if word in hints.COMMANDS:
        raise BadInput(f"there is no command {word!r}; {hints.COMMANDS[word]}")


def _invoke(arguments: Sequence[str], surroundings: object) -> int:
    _point_to_command(arguments[0] if arguments else "")
    tree = _tree(arguments[0] if arguments and arguments[0] in COMMANDS else None)
    if "_GPUCLI_COMPLETE" in os.environ:
        tree.main([], "gpucli")
    # Not Typer's main loop, which would turn a closed pipe into exit 1.
    with tree.make_context("gpucli", list(arguments) or ["--help"], obj=surroundings) as context:
        return int(tree.invoke(context) or 0)


def main(arguments: Sequence[str], surroundings: object = None) -> int:
    code = 0
    try:
        code = _invoke(arguments, surroundings)
        sys.stdout.flush()
    except typer.Exit as leaving:
        return int(leaving.exit_code)
    except SystemExit as leaving:
        # Rich exits when the reader of the help goes away. Any other exit is not ours, and so is no success.
        return 0 if isinstance(leaving.__context__, BrokenPipeError) else UNFINISHED
    except BrokenPipeError:
        pass  # The verdict stands, whoever reads it.
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception as error:
        failure = _usage_failure(error) or as_failure(error)
        with suppress(OSError):
            print_traceback(error)
            if failure.exit_code > code:  # Or the last flush has only repeated a failure that the job reported.
                say(str(failure))
        return max(code, failure.exit_code)
    return code


def _usage_failure(error: Exception) -> Failure | None:
    if not hasattr(error, "format_message"):  # The class of usage errors moves between Typer's versions.
        return None
    if hint := hints.OPTIONS.get(name := getattr(error, "option_name", "")):
        return BadInput(f"there is no option {name}; {hint}")
    context = getattr(error, "ctx", None)
    text = " ".join(error.format_message().split()).rstrip(".")
    return BadInput(f"{text}; see '{context.command_path if context else 'gpucli'} --help'")
