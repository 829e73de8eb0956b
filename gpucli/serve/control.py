"""`gpucli serve start`, `status` and `stop`."""

import fcntl
import marshal
import os
import subprocess
import sys
from typing import Any

from gpucli.ground.errors import BadInput, Failure, from_os_error
from gpucli.ground.text import say
from gpucli.serve import protocol

assert sys.platform != "win32"  # As in protocol.py.

_PROCESS_NAME = "gpucli-server"  # Among its arguments, for pgrep to find.
_NOT_RUNNING: dict[str, Any] = {
    "running": False,
    **dict.fromkeys(("pid", "version", "device", "socket", "idle_seconds", "gpu_memory", "resident_bytes")),
    "files": [],
    "kernels": None,
}


def status() -> dict[str, Any]:
    if not _ask("build"):  # This has a time limit, so a stopped server is not waited for.
        return dict(_NOT_RUNNING)
    return _ask("status") or dict(_NOT_RUNNING)


def stop() -> dict[str, Any]:
    if _ask("build"):  # Or a stopped server would find the request when it wakes, long after.
        _ask("stop")
    return dict(_NOT_RUNNING)


def start(program: str, device: str, gpu_memory: int | None, idle: float) -> dict[str, Any]:
    """Returns once the server is ready. One that is already running is kept, unless it is another build.

    `program` is the name of a module that calls `server.main` when it is run.
    """
    if device in ("cpu", "all"):
        raise BadInput(f"the server holds one adapter, so --device {device} does not apply")
    folder = protocol.folder()
    try:
        os.makedirs(folder, mode=0o700, exist_ok=True)
        if not protocol.is_private(folder):
            raise Failure(f"{folder} must be a directory that only you can enter; fix or remove it")
        with open(os.path.join(folder, "lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if (running := _ask("build")) and running["build"] != protocol.build():
                stop()
                running = None
            if not running:
                _spawn(program, device, gpu_memory, idle, os.path.join(folder, "log"))
            elif (device, gpu_memory, idle) != running["options"]:
                say("a server is already running, with other options; 'gpucli serve stop' ends it")
    except OSError as error:
        raise from_os_error(f"cannot use {folder}", error) from error
    return status()


def _spawn(program: str, device: str, gpu_memory: int | None, idle: float, log_path: str) -> None:
    command = [sys.executable, "-P", "-m", program, _PROCESS_NAME, device, str(gpu_memory or 0), str(idle)]
    with open(log_path, "wb") as log:
        server = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log, start_new_session=True
        )
    assert server.stdout
    with server.stdout:
        answer = server.stdout.readline().decode().strip()
    if answer != "ready":
        server.wait()
        raise Failure(f"the server did not start: {answer or f'see {log_path}'}")


def _ask(request: str) -> dict[str, Any] | None:
    """None if no server runs. One that runs answers "build" at once, but may finish a job before the others."""
    try:
        connection = protocol.connect()
    except TimeoutError:
        raise _unresponsive(None) from None
    if connection is None:
        return None
    try:
        connection.settimeout(protocol.PATIENCE_SECONDS if request == "build" else None)
        protocol.send(connection, {"request": request})
        answer: dict[str, Any] = marshal.loads(protocol.receive(connection, []))
        connection.recv(1)  # A stopping server holds the line until it is gone.
        return answer
    except TimeoutError:
        raise _unresponsive(protocol.peer_pid(connection)) from None
    except OSError:
        return None
    finally:
        connection.close()


def _unresponsive(pid: int | None) -> Failure:
    process = pid or f"$(pgrep -f {_PROCESS_NAME})"
    state = "is stopped (SIGSTOP), so it is" if protocol.is_stopped(pid) else "may be stopped or stuck: it is"
    return Failure(
        f"the server {state} not responding, and commands run without it; "
        f"'kill -CONT {process}' resumes it, and 'kill -KILL {process}' ends it"
    )
