"""The entry point. It imports next to nothing until it knows that no server will take the job."""

import io
import os
import sys

from gpucli.ground import signals
from gpucli.ground.names import ARRAY_COMMANDS

_HELP = {"--help", "-h"}
_PRIVATE_PATHS = ("/dev/fd/", "/proc/self/", "/dev/tty")  # They would mean something else to the server.


class Glance:
    """What must be known before Typer is imported: where a command line can run, and on which device.

    It only routes the work. Typer then parses and validates the line, here or in the server.
    """

    def __init__(self, arguments: list[str]) -> None:
        command = arguments[0] if arguments else None
        values: dict[str, str | None] = {}  # For each word, what its value would be if it is an option.
        for word, following in zip(arguments, [*arguments[1:], None], strict=False):
            name, equals, attached = word.partition("=")
            values[name] = attached if equals else following
        self.device = values.get("--device") or os.environ.get("GPUCLI_DEVICE") or "auto"
        computes_here = values.keys().isdisjoint({"--cluster", *_HELP})
        self.may_be_served = (
            command in ARRAY_COMMANDS
            and computes_here
            and values.keys().isdisjoint({"--no-server", "--op-file"})
            and not any(path in word for word in arguments for path in _PRIVATE_PATHS)
        )
        self.opens_device = (
            command in (*ARRAY_COMMANDS, "profile", "run")
            and computes_here
            and len(arguments) > 1
            and not ("cat" in arguments[:2] and values.keys().isdisjoint({"--where", "--map"}))  # It only copies.
            and self.device not in ("cpu", "all")
        )


def main() -> None:
    signals.catch()
    arguments = sys.argv[1:]
    glance = Glance(arguments)
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # Closed, so the next file or socket would take its place.
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    if sys.platform == "win32":
        from gpucli.ground.streams import adapt_standard_streams

        adapt_standard_streams()
    try:
        code = None
        if sys.platform != "win32" and glance.may_be_served:
            from gpucli.serve import client

            code = client.run(arguments, glance.device)
        if code is None:
            code = _run_here(arguments, glance)
    except KeyboardInterrupt:
        code = 130
    code = signals.exit_code or code
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:  # Python would try again as it exits, and then replace the exit code.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    if "distributed" in sys.modules:  # Dask has processes and files to clean up.
        sys.exit(code)
    if "gpucli.gpu.device" in sys.modules:
        from gpucli.gpu.teardown import leave_to_the_system

        leave_to_the_system()
    os._exit(code)  # The output is safe, and tearing down the driver and NumPy only takes time.


def _run_here(arguments: list[str], glance: Glance) -> int:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Starting its threads slows NumPy's import.
    # NumPy's import would set these, and changing the environment while a driver reads it on another thread can crash.
    os.environ.setdefault("OPENBLAS_MAIN_FREE", "1")
    os.environ.setdefault("GOTOBLAS_MAIN_FREE", "1")
    # Lanes and the start-up thread need the GIL only briefly, but often.
    sys.setswitchinterval(0.0005)
    if glance.opens_device:
        from gpucli.gpu.startup import open_early

        open_early(glance.device)

    import gc

    signals.watch()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name may not fit the locale's encoding.
    gc.set_threshold(200_000)  # Imports make many objects and no garbage.
    from gpucli.cli import app

    return app.main(arguments)


if __name__ == "__main__":
    main()
