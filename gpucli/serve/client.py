"""The thin client: hands a command line to a running server. It imports only built-in modules."""

import _socket
import os
import sys

from gpucli.names import PRIMITIVES
from gpucli.serve import protocol

_LOCAL_OPTIONS = {"--no-server", "--op-file", "--cluster", "--help", "-h"}
_PRIVATE_PATHS = ("/dev/fd/", "/proc/self/", "/dev/tty")  # They would mean something else to the server.


def option_value(arguments: list[str], name: str) -> str | None:
    value = None
    for word, following in zip(arguments, [*arguments[1:], None], strict=False):
        value = following if word == name else word[len(name) + 1 :] if word.startswith(name + "=") else value
    return value


def run(arguments: list[str]) -> int | None:
    """The job's exit code, or None if it is still to be run."""
    if not arguments or arguments[0] not in PRIMITIVES:
        return None
    if any(
        word.partition("=")[0] in _LOCAL_OPTIONS or any(path in word for path in _PRIVATE_PATHS) for word in arguments
    ):
        return None
    connection = protocol.connect()
    if connection is None:
        return None
    try:
        return _converse(connection, arguments)
    finally:
        connection.close()


def _converse(connection: _socket.socket, arguments: list[str]) -> int | None:
    umask = os.umask(0)
    os.umask(umask)
    started = interrupted = False
    try:
        request = {
            "request": "job",
            "build": protocol.build(),
            "arguments": arguments,
            "environment": dict(os.environ),
            "umask": umask,
            "encoding": sys.stdout.encoding,
        }
        folder = os.open(".", getattr(os, "O_PATH", os.O_RDONLY))
        protocol.send(connection, request, (0, 1, 2, folder))
        os.close(folder)
        while True:
            try:
                reply = connection.recv(1)
            except KeyboardInterrupt:
                if interrupted:
                    raise
                interrupted = True  # Stay until the server has cleaned up.
                connection.sendall(protocol.INTERRUPT)
                continue
            if reply == protocol.DONE:
                return connection.recv(1)[0]
            if reply != protocol.STARTED:
                break
            started = True
    except (OSError, IndexError):
        pass
    if interrupted:
        return 130
    if started:
        print("gpucli: the server died in mid-job; run the command again", file=sys.stderr)
        return 3
    return None
