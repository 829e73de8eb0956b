"""Runs one client's command line inside the server, as if it were the client's process.

The job writes straight to the client's own streams, so a result costs no more here than it would there.
"""

import io
import math
import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from gpucli.ground import effects
from gpucli.ground.errors import INTERRUPTED
from gpucli.serve import interrupts, protocol

assert sys.platform != "win32"  # As in protocol.py.

_INTERRUPT_EVERY_SECONDS = 0.005
_UNWIND_SECONDS = 0.4  # An interrupted job that takes longer is inside a compile, which nothing can cut short.

# Runs a command line on this process's standard streams, and gives its exit code.
RunCommand = Callable[[Sequence[str]], int]


class Request(NamedTuple):
    connection: socket.socket
    message: dict[str, Any]
    descriptors: list[int]  # The client's standard streams and directory.

    def take_streams(self) -> bool:
        """False if the client has given up waiting."""
        try:
            self.connection.sendall(protocol.READY)
            self.connection.settimeout(1)
            protocol.receive(self.connection, self.descriptors)
            self.connection.settimeout(None)
        except OSError:
            return False
        return len(self.descriptors) == 4

    def answer(self, data: bytes) -> None:
        """Ends the conversation. The streams go first, or whoever reads them would wait on us."""
        while self.descriptors:
            os.close(self.descriptors.pop())
        with suppress(OSError):
            self.connection.sendall(data)
            self.connection.shutdown(socket.SHUT_RDWR)
        self.connection.close()


class RunningJob:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.began = time.monotonic()
        self.may_block = False  # Then other clients must not wait for it.
        self._announced = False  # The client has been sent STARTED.
        self._interrupter = interrupts.Interrupter()
        self._unwound = threading.Event()
        self._streams = threading.Lock()  # Held while letting go of the client's.

    def run(self, run_command: RunCommand) -> int:
        """Must be called on the main thread, which alone can be interrupted."""
        with _as_client(self.request):
            effects.listener = self._on_effect
            try:
                threading.Thread(target=self._watch_client, daemon=True).start()
                self._interrupter.arm()
                try:
                    return run_command(self.request.message["arguments"])
                finally:
                    self._interrupter.disarm()
            except KeyboardInterrupt:
                return INTERRUPTED
            finally:
                effects.listener = None
                with self._streams:
                    self._unwound.set()

    def _watch_client(self) -> None:
        with suppress(OSError):
            self.request.connection.recv(1)  # Ctrl-C, the client's death, or the end of the job.
        self._interrupt(for_seconds=_UNWIND_SECONDS)
        with self._streams:
            if not self._unwound.is_set():
                self._release_client()
        self._interrupt(for_seconds=math.inf)

    def _interrupt(self, for_seconds: float) -> None:
        """Returns sooner once the job has ended."""
        deadline = time.monotonic() + for_seconds
        while not self._unwound.is_set() and time.monotonic() < deadline:
            self._interrupter.try_now()
            self._unwound.wait(_INTERRUPT_EVERY_SECONDS)

    def _release_client(self) -> None:
        """Lets the client and the readers of its streams go, although the job has yet to notice the interrupt."""
        self.may_block = True
        _disconnect_streams()
        self.request.answer(protocol.DONE + bytes([INTERRUPTED]))

    def _on_effect(self, may_block: bool) -> None:
        self._interrupter.raise_if_wanted()
        self.may_block |= may_block
        if not self._announced:
            try:
                self.request.connection.sendall(protocol.STARTED)
            except OSError:  # The client has given up on us, and may be running the job itself.
                raise KeyboardInterrupt from None
            self._announced = True


@contextmanager
def _as_client(request: Request) -> Iterator[None]:
    own_streams, own_environment = [os.dup(number) for number in range(3)], dict(os.environ)
    own_umask, own_files = os.umask(request.message["umask"]), (sys.stdout, sys.stderr)
    try:
        os.fchdir(request.descriptors[3])
        _set_environment(request.message["environment"])
        for number in range(3):
            os.dup2(request.descriptors[number], number)
        sys.stdout, sys.stderr = (_text_stream(number, request.message["encoding"]) for number in (1, 2))
        yield
    finally:
        _disconnect_streams()
        sys.stdout.flush()  # What a closed pipe refused must not end up in our log.
        sys.stderr.flush()
        sys.stdout, sys.stderr = own_files
        for number, descriptor in enumerate(own_streams):
            os.dup2(descriptor, number)
            os.close(descriptor)
        _set_environment(own_environment)
        os.umask(own_umask)
        os.chdir("/")


def _disconnect_streams() -> None:
    nowhere = os.open(os.devnull, os.O_RDWR)
    for number in range(3):
        os.dup2(nowhere, number)
    os.close(nowhere)


def _text_stream(descriptor: int, encoding: str) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BufferedWriter(io.FileIO(descriptor, "w", closefd=False)), encoding, "backslashreplace")


def _set_environment(wanted: dict[str, str]) -> None:
    for name in os.environ.keys() - wanted.keys():
        del os.environ[name]
    os.environ.update({name: value for name, value in wanted.items() if os.environ.get(name) != value})
