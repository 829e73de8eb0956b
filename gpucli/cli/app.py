"""The command tree, `profile`, and the one place where failures become exit codes."""

import functools
import math
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Annotated, Any

import typer

from gpucli import __version__, effects
from gpucli.cli import primitives, tools
from gpucli.cli.options import Format, option, spread_groups
from gpucli.errors import BAD_INPUT, INTERRUPTED, UNFINISHED, BadInput, Failure
from gpucli.names import PRIMITIVES
from gpucli.text import say

_TIMED = (*PRIMITIVES, "run")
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
        str | None, option("--baseline", metavar="CSV", help="Exit 1 if a pass is slower than in this profile.")
    ] = None,
    tolerance: Annotated[
        float, option("--tolerance", metavar="PCT", min=0, help="How much slower a pass may be.")
    ] = 10,
    format: Format = "table",
) -> int:
    """Time a command pass by pass, with GPU timestamps.

    Example: gpucli profile scan data.npy --repeat 30 --format csv > run.csv
    """
    at = next((at for at, word in enumerate(words) if word in _TIMED and not _is_value(words, at)), None)
    if at is None:
        raise BadInput(f"profile needs a command to time: {', '.join(_TIMED)}")
    if not math.isfinite((warmup or 0) + tolerance):
        raise BadInput("--warmup and --tolerance take finite numbers")
    from gpucli.cli.launch import Setting
    from gpucli.results import Timing

    name = words.pop(at)
    setting = Setting(False, Timing(repeat, warmup, raw), format, trace, baseline, tolerance)
    return _invoke([name, *words], setting)


def _is_value(words: list[str], at: int) -> bool:
    """Whether a word that could name a command is the value of the option before it."""
    if not at or not words[at - 1].startswith("-"):
        return False
    options = (each for command in _tree(None).commands.values() for each in command.params)
    return any(words[at - 1] in each.opts and not getattr(each, "is_flag", True) for each in options)


COMMANDS: dict[str, Callable[..., int]] = {
    **{name: getattr(primitives, name) for name in PRIMITIVES},
    "profile": profile,
    **{name: getattr(tools, name) for name in ("run", "info", "devices", "serve")},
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

    Example: gpucli argmin data.npy
    """


@functools.cache
def _tree(only: str | None) -> Any:
    """Building a command takes milliseconds, so a line that names one builds only that."""
    app = typer.Typer(add_completion=only is None, context_settings=_HELP)
    app.callback()(_root)
    for name in [only] if only else COMMANDS:
        settings = {"ignore_unknown_options": name == "profile"}
        app.command(name, context_settings=settings)(spread_groups(COMMANDS[name]))
    return typer.main.get_command(app)


def _invoke(arguments: Sequence[str], setting: object) -> int:
    tree = _tree(arguments[0] if arguments and arguments[0] in COMMANDS else None)
    if "_GPUCLI_COMPLETE" in os.environ:
        tree.main([], "gpucli")
    # Not Typer's main loop, which would turn a closed pipe into exit 1.
    with tree.make_context("gpucli", list(arguments) or ["--help"], obj=setting) as context:
        return int(tree.invoke(context) or 0)


def main(arguments: Sequence[str], setting: object = None) -> int:
    try:
        code = _invoke(arguments, setting)
        sys.stdout.flush()
    except typer.Exit as leaving:
        return int(leaving.exit_code)
    except SystemExit as leaving:
        return leaving.code if isinstance(leaving.code, int) else 0
    except BrokenPipeError:
        return 0
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception as error:
        return _report_failure(error)
    return code


def _report_failure(error: Exception) -> int:
    code, message = UNFINISHED, f"internal error: {error!r}; GPUCLI_DEBUG=1 shows where"
    if isinstance(error, Failure):
        code, message = error.exit_code, str(error)
    elif hasattr(error, "format_message"):  # A usage error. Its class moves between Typer's versions.
        context = getattr(error, "ctx", None)
        text = " ".join(error.format_message().split()).rstrip(".")
        code, message = BAD_INPUT, f"{text}; see '{context.command_path if context else 'gpucli'} --help'"
    elif isinstance(error, MemoryError):
        message = "out of host memory; try a smaller --chunk-size"
    elif isinstance(error, OSError):
        message = f"cannot finish: {error.strerror or error}"
    with suppress(OSError):
        if os.environ.get("GPUCLI_DEBUG") == "1":
            import traceback

            effects.announce()
            traceback.print_exception(error)
        say(message)
    return code
