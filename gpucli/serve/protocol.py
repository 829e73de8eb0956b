"""Where the server listens, and what is said there. The thin client imports this, so it stays lean.

A message is a length and marshalled data. A client sends its job, and waits for one byte: DECLINED or
READY. Only then does it send its standard streams, which a server that never answers would otherwise
hold open. The server sends STARTED before the job's first effect, and ends with DONE and the exit code.
Until then, the client may send INTERRUPT.

`gpucli serve` has three other requests, each answered by one message: "build", "status" and "stop".
"""

import _socket  # `socket` would pull in enum and selectors, and double the client's start-up.
import marshal
import os
import stat
import sys

from gpucli import __version__

assert sys.platform != "win32"  # Streams are passed over a Unix socket. This tells mypy to skip the rest there.

DECLINED, READY, STARTED, DONE = b"n", b"r", b"s", b"d"
INTERRUPT = b"i"
PATIENCE_SECONDS = 3  # How long a client waits for the server to attend to it.
# These choose the driver, so a client with other values means another device.
DRIVER_VARIABLES = ("VK_", "LP_", "MESA_", "WGPU_", "__EGL_", "CUDA_VISIBLE_", "DRI_PRIME")


def folder() -> str:
    if runtime := os.environ.get("XDG_RUNTIME_DIR"):
        return os.path.join(runtime, "gpucli")
    return os.path.join("/tmp", f"gpucli-{os.getuid()}")


def socket_path() -> str:
    return os.path.join(folder(), "socket")


def is_private(path: str) -> bool:
    status = os.lstat(path)
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o077


def build() -> str:
    """Tells this installation from another version, and from a reinstall of the same one."""
    return f"{__version__} {__file__} {os.stat(__file__).st_mtime_ns}"


def _peer_credentials(connection: _socket.socket) -> bytes:
    """A C struct whose second word is the user's id. On Linux the first is the process's."""
    if sys.platform == "linux":
        return connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
    return connection.getsockopt(0, 1, 76)  # SOL_LOCAL and LOCAL_PEERCRED, of macOS and the BSDs.


def is_same_user(connection: _socket.socket) -> bool:
    return int.from_bytes(_peer_credentials(connection)[4:8], sys.byteorder) == os.getuid()


def peer_pid(connection: _socket.socket) -> int | None:
    if sys.platform != "linux":
        return None
    return int.from_bytes(_peer_credentials(connection)[:4], sys.byteorder) or None


def is_stopped(pid: int | None) -> bool:
    """Whether a signal such as SIGSTOP, or a debugger, holds the process. Only Linux tells."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return file.read().rpartition(b") ")[2][:1] in (b"T", b"t")
    except OSError:
        return False


def connect() -> _socket.socket | None:
    """A connection to this user's server, or None. Raises TimeoutError if it has long accepted nobody."""
    connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    connection.settimeout(PATIENCE_SECONDS)
    try:
        if is_private(folder()):
            with ShortAddress(socket_path()) as address:
                connection.connect(address)
            if is_same_user(connection):
                return connection
    except BlockingIOError:  # Its queue of connections is full.
        connection.close()
        raise TimeoutError from None
    except OSError:
        pass
    connection.close()
    return None


class ShortAddress:
    """Gives a path to the socket that fits in the 100 or so bytes of a socket address."""

    def __init__(self, path: str) -> None:
        folder, self._name = os.path.split(path)
        self._path = path
        self._folder = os.open(folder, os.O_RDONLY) if len(os.fsencode(path)) > 100 else None

    def __enter__(self) -> str:
        return self._path if self._folder is None else f"/proc/self/fd/{self._folder}/{self._name}"

    def __exit__(self, *_: object) -> None:
        if self._folder is not None:
            os.close(self._folder)


def send(connection: _socket.socket, message: dict[str, object], descriptors: tuple[int, ...] = ()) -> None:
    data = marshal.dumps(message)
    rights = b"".join(descriptor.to_bytes(4, sys.byteorder) for descriptor in descriptors)
    connection.sendmsg(
        [len(data).to_bytes(4, "little")], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)] if rights else []
    )
    connection.sendall(data)


def receive(connection: _socket.socket, descriptors: list[int]) -> bytes:
    """The next message, still marshalled. Any descriptors that came with it are added to the list."""
    header, extras, _, _ = connection.recvmsg(4, _socket.CMSG_SPACE(16))
    for _, _, rights in extras:
        descriptors += memoryview(rights).cast("i")
    if len(header) < 4:
        raise ConnectionError
    size, data = int.from_bytes(header, "little"), b""
    while len(data) < size:
        more = connection.recv(size - len(data))
        if not more:
            raise ConnectionError
        data += more
    return data
