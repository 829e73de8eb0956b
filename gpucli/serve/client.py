"""The thin client: hands a command line to a running server. It imports only built-in modules."""

import _socket
import os
import sys
import time

from gpucli.ground import signals
from gpucli.serve import protocol

assert sys.platform != "win32"  # As in protocol.py.

_UNFINISHED, _INTERRUPTED = 3, 130  # As in ground/errors.py, which would be one more import.
_POLL_SECONDS = 0.2
_INTERRUPT_SECONDS = 0.7  # For the server to clean up after Ctrl-C.


def run(arguments: list[str], device: str) -> int | None:
    """The job's exit code, or None if it is still to be run. A server takes it only if it holds that `device`."""
    try:
        connection = protocol.connect()
    except TimeoutError:
        return None
    if connection is None:
        return None
    try:
        if not _is_accepted(connection, arguments, device):
            return None
        signals.unwind_from_now()
        return _follow(connection)
    except KeyboardInterrupt:
        _interrupt(connection)
        return _INTERRUPTED
    finally:
        signals.stop_unwinding()
        connection.close()


def _is_accepted(connection: _socket.socket, arguments: list[str], device: str) -> bool:
    """Offers the job, and hands over our streams if the server turns to it soon enough."""
    umask = os.umask(0)
    os.umask(umask)
    request = {
        "request": "job",
        "build": protocol.build(),
        "arguments": arguments,
        "device": device,
        "environment": dict(os.environ),
        "umask": umask,
        "encoding": sys.stdout.encoding,
    }
    deadline = time.monotonic() + protocol.PATIENCE_SECONDS
    try:
        protocol.send(connection, request)
        while (reply := _poll(connection)) is None:
            if time.monotonic() > deadline or protocol.is_stopped(protocol.peer_pid(connection)):
                return False
        if reply != protocol.READY:
            return False
        folder = os.open(".", getattr(os, "O_PATH", os.O_RDONLY))
        protocol.send(connection, {}, (0, 1, 2, folder))
        os.close(folder)
    except OSError:
        return False
    return True


def _follow(connection: _socket.socket) -> int | None:
    """Waits for the exit code. If the server dies or stops before the job has had any effect, gives None."""
    started, fate, last_running = False, "died", time.monotonic()
    try:
        while (reply := _poll(connection)) in (None, protocol.STARTED):
            started |= reply is not None
            if not protocol.is_stopped(protocol.peer_pid(connection)):
                last_running = time.monotonic()
            elif time.monotonic() - last_running > protocol.PATIENCE_SECONDS:
                # From now on the server cannot send STARTED, so it drops the job if it wakes. What it has
                # sent already can still be read.
                connection.shutdown(_socket.SHUT_RD)
                fate = "was stopped"
        if reply == protocol.DONE:
            return connection.recv(1)[0]
    except (OSError, IndexError):
        pass
    if not started:
        return None
    try:  # noqa: SIM105 (contextlib is too slow an import for the client)
        print(f"gpucli: the server {fate} in mid-job; run the command again", file=sys.stderr, flush=True)
    except OSError:
        pass
    return _UNFINISHED


def _interrupt(connection: _socket.socket) -> None:
    try:
        connection.settimeout(_INTERRUPT_SECONDS)
        connection.sendall(protocol.INTERRUPT)
        while connection.recv(1) == protocol.STARTED:
            pass
    except OSError:
        pass


def _poll(connection: _socket.socket) -> bytes | None:
    """The next byte, b"" if the line has closed, or None if nothing came for a moment."""
    connection.settimeout(_POLL_SECONDS)
    try:
        return connection.recv(1)
    except TimeoutError:
        return None
