"""The server process: holds one device, and runs its clients' jobs one at a time."""

import gc
import marshal
import os
import queue
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from typing import Any

from gpucli import __version__
from gpucli.gpu.startup import first_choice, open_device
from gpucli.gpu.tuning import GIB
from gpucli.ground import signals
from gpucli.ground.errors import Failure
from gpucli.runtime.profile import startup_began
from gpucli.runtime.residency import Residency
from gpucli.runtime.session import session_for
from gpucli.serve import as_client, protocol

assert sys.platform != "win32"  # As in protocol.py.

# Once a job has run this long, others are turned away at once, and a stop interrupts it.
_LONG_JOB_SECONDS = 5


class Server:
    """The main thread runs what is `waiting`. Another accepts clients, and answers what needs no turn."""

    def __init__(self, run_command: as_client.RunCommand, choice: str, gpu_memory: int | None, idle: float) -> None:
        self.run_command = run_command
        self.options, self.idle = (choice, gpu_memory, idle), idle
        device = open_device("wgpu" if choice == "auto" else choice)
        assert device
        self.session = session = session_for(device)
        adapter = device.adapter
        self.residency = session.residency = Residency(
            session.submitter, gpu_memory or (16 if adapter.type == "discrete" else 1) * GIB
        )
        self.build, self.path = protocol.build(), os.path.abspath(protocol.socket_path())
        self.driver = _driver_settings(dict(os.environ))
        self.waiting: queue.SimpleQueue[as_client.Request] = queue.SimpleQueue()
        self.running: as_client.RunningJob | None = None
        self.listener = socket.socket(socket.AF_UNIX)
        with suppress(FileNotFoundError):
            os.unlink(self.path)
        with protocol.ShortAddress(self.path) as address:
            self.listener.bind(address)
        self.listener.listen(256)
        self.inode = os.stat(self.path).st_ino
        self.last_status = self._status()  # The answer while a job runs.

    def serve(self) -> None:
        threading.Thread(target=self._accept, daemon=True).start()
        deadline = time.monotonic() + self.idle
        with suppress(queue.Empty, KeyboardInterrupt):
            while not signals.exit_code and not self.session.device.is_lost:
                request = self.waiting.get(timeout=max(0, deadline - time.monotonic()))
                if request.message["request"] == "stop":
                    self._unlink()
                    self._reply(request, {}, close=False)
                    return
                if request.message["request"] == "status":
                    self._reply(request, self._status())
                else:
                    self._run(request)
                    deadline = time.monotonic() + self.idle
        self._unlink()

    def _run(self, request: as_client.Request) -> None:
        if not self._is_for_this_device(request.message) or not request.take_streams():
            request.answer(protocol.DECLINED)
            return
        self.running = job = as_client.RunningJob(request)
        try:
            answer = protocol.DONE + bytes([job.run(self.run_command)])
        except OSError:  # The client's directory is gone, say. It can report that itself.
            answer = protocol.DECLINED
        self.running = None
        request.answer(answer)
        self.session.between_jobs()
        self.last_status = self._status()
        gc.collect()  # Closes what the job still holds through cycles, such as its end of a pipe.

    def _accept(self) -> None:
        self.listener.settimeout(0.05)
        while True:
            with suppress(OSError):
                self._admit(self.listener.accept()[0])
            job = self.running
            if job and (job.may_block or time.monotonic() - job.began > _LONG_JOB_SECONDS):
                self._decline_waiting_jobs()

    def _admit(self, connection: socket.socket) -> None:
        request = as_client.Request(connection, {}, [])
        try:
            connection.settimeout(2)
            if not protocol.is_same_user(connection):
                raise ConnectionError
            request.message.update(marshal.loads(protocol.receive(connection, request.descriptors)))
            connection.settimeout(None)
        except (OSError, ValueError, EOFError, TypeError):
            request.answer(b"")
            return
        kind = request.message.get("request")
        if kind == "build":
            self._reply(request, {"build": self.build, "options": self.options})
        elif kind == "status" and self.running:
            self._reply(request, self.last_status)
        elif kind in ("status", "stop") or request.message.get("build") == self.build:
            self.waiting.put(request)
        else:
            request.answer(protocol.DECLINED)

    def _decline_waiting_jobs(self) -> None:
        """The running job may be waiting for one of them, at the other end of a pipe. A stop ends it."""
        others = []
        with suppress(queue.Empty):
            while True:
                request = self.waiting.get_nowait()
                if request.message["request"] == "job":
                    request.answer(protocol.DECLINED)
                else:
                    others.append(request)
        if self.running and not signals.exit_code and any(each.message["request"] == "stop" for each in others):
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
        for request in others:
            self.waiting.put(request)

    def _is_for_this_device(self, message: dict[str, Any]) -> bool:
        choice = message["device"]
        if choice == "all" or _driver_settings(message["environment"]) != self.driver:
            return False
        try:
            return first_choice(choice) is self.session.device.adapter
        except Failure:
            return False

    def _status(self) -> dict[str, Any]:
        files: dict[tuple[str, ...], dict[str, Any]] = {}
        for held in self.residency.residents():
            paths = tuple(dict.fromkeys(file.path for file in held.files))  # Several after --concat.
            entry = files.setdefault(paths, {"file": paths[0], "files": len(paths), "bytes": 0, "arrays": 0})
            entry["bytes"] += held.length * held.stride
            entry["arrays"] += 1
        return {
            "running": True,
            "pid": os.getpid(),
            "version": __version__,
            "device": self.session.device.adapter.name,
            "socket": self.path,
            "idle_seconds": self.idle,
            "gpu_memory": self.residency.budget,
            "resident_bytes": self.residency.nbytes,
            "files": list(files.values()),
            "kernels": len(self.session.submitter.compiler),
        }

    def _reply(self, request: as_client.Request, message: dict[str, Any], close: bool = True) -> None:
        with suppress(OSError):
            protocol.send(request.connection, message)
        if close:
            request.answer(b"")
        else:
            request.connection.detach()  # It closes when the process has ended.

    def _unlink(self) -> None:
        """Unless the path is a later server's socket by now."""
        with suppress(OSError):
            if os.stat(self.path).st_ino == self.inode:
                os.unlink(self.path)


def _driver_settings(environment: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if name.startswith(protocol.DRIVER_VARIABLES)}


def main(run_command: as_client.RunCommand) -> None:
    """For the program that `control.start` starts. Prints one line for it: "ready", or what went wrong."""
    _process_name, device, gpu_memory, idle = sys.argv[1:]
    sys.setswitchinterval(0.0005)
    signals.catch()
    signals.unwind_from_now()
    try:
        server = Server(run_command, device, int(gpu_memory) or None, float(idle))
    except (Failure, OSError) as error:
        print(error, flush=True)
        return
    startup_began(0)  # No job waits for it.
    gc.freeze()  # Keeps the collection after each job short.
    gc.set_threshold(200_000)  # A job of many arrays makes many objects, and little garbage.
    os.chdir("/")
    print("ready", flush=True)
    os.dup2(2, 1)  # Nobody reads that pipe any more, so the rest goes to the log.
    server.serve()
