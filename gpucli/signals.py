"""Lets SIGTERM and SIGHUP unwind a job as Ctrl-C does, so that temporary files are removed."""

import signal


class Terminated(KeyboardInterrupt):
    exit_code = 0  # 128 plus the signal's number, once one has arrived.


def treat_termination_as_interrupt() -> None:
    def terminate(number: int, _frame: object) -> None:
        Terminated.exit_code = 128 + number
        raise Terminated

    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
            signal.signal(getattr(signal, name), terminate)
