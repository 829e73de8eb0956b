"""The entry point. It imports next to nothing until it knows that no server will take the job."""

import io
import os
import sys

from gpucli.ground import signals
from gpucli.ground.names import PRIMITIVES


def main() -> None:
    signals.catch()
    from gpucli.serve import client

    arguments = sys.argv[1:]
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # Closed, so the next file or socket would take its place.
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    try:
        code = client.run(arguments)
        if code is None:
            code = _run_here(arguments, client.option_value(arguments, "--device"))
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
    os._exit(code)  # The output is safe, and tearing down the driver and NumPy only takes time.


def _run_here(arguments: list[str], device: str | None) -> int:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Starting its threads slows NumPy's import.
    # Lanes and the start-up thread need the GIL only briefly, but often.
    sys.setswitchinterval(0.0005)
    device = device or os.environ.get("GPUCLI_DEVICE") or "auto"
    options = {word.partition("=")[0] for word in arguments}
    computes = arguments[1:] and arguments[0] in (*PRIMITIVES, "profile", "run")
    if computes and device not in ("cpu", "all") and not {"--help", "-h", "--cluster"} & options:
        from gpucli.gpu.startup import open_early

        open_early(device)

    import gc

    signals.watch()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name may not fit the locale's encoding.
    gc.set_threshold(200_000)  # Imports make many objects and no garbage.
    from gpucli.cli import app

    return app.main(arguments)


if __name__ == "__main__":
    main()
