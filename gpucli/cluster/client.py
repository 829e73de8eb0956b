"""Connects to a Dask scheduler, or starts a local one with a worker for each adapter."""

import contextlib
import logging
import pickle
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from gpucli import __version__
from gpucli.ground.errors import BadInput, Failure, as_failure, one_line

T = TypeVar("T")

_CONNECT_SECONDS = 5
_NO_WORKER_SECONDS = 30


class Cluster:
    def __init__(self, client: Any, workers: int) -> None:
        self._client = client
        self._backlog = 4 * workers + 8

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
        """Starts a task, and returns a function that waits for its result."""
        # Pickled here, or Dask would take our tuples for task graphs and search them.
        future = self._client.submit(_call, __version__, pickle.dumps((function, arguments)), pure=False)
        return lambda: self._wait(future)

    def in_order(self, submitted: Iterable[Callable[[], T]]) -> Iterator[T]:
        """Waits for each in turn. If they are submitted lazily, few are outstanding, which bounds our memory."""
        waiting: deque[Callable[[], T]] = deque()
        for wait in submitted:
            waiting.append(wait)
            if len(waiting) > self._backlog:
                yield waiting.popleft()()
        while waiting:
            yield waiting.popleft()()

    def _wait(self, future: Any) -> Any:
        import distributed

        idle_since = time.monotonic()
        while True:
            try:
                return pickle.loads(future.result(timeout=1))
            except Failure as failure:
                raise failure.prefixed("on a worker") from None
            except TimeoutError:
                if self._client.status != "running":
                    raise Failure("lost the connection to the scheduler") from None
                if self._client.nthreads():
                    idle_since = time.monotonic()
                elif time.monotonic() - idle_since > _NO_WORKER_SECONDS:
                    raise Failure("every worker has left the cluster") from None
            except distributed.KilledWorker:
                raise Failure("a task killed every worker that tried it; see the workers' logs") from None
            except (distributed.CancelledError, OSError) as error:
                raise Failure(f"lost the connection to the scheduler ({one_line(error)})") from None


def _call(version: str, payload: bytes) -> bytes:
    if version != __version__:  # A worker that joined after the first check.
        raise Failure(f"version mismatch: gpucli is {__version__} here and {version} on the client")
    try:
        function, arguments = pickle.loads(payload)
        return pickle.dumps(function(*arguments))
    except Exception as error:  # The client would take a task's own OSError or TimeoutError for the connection's.
        raise as_failure(error) from None


@contextlib.contextmanager
def connect(address: str, device: str) -> Iterator[Cluster]:
    try:
        import dask
        import distributed
    except ImportError:
        raise BadInput("--cluster needs Dask: run 'pip install distributed', or install the 'cluster' extra") from None

    class Client(distributed.Client):
        def __del__(self) -> None:
            """Dask's own waits ten seconds and prints a traceback when the client failed to start."""

    connect_to: Callable[..., Any] = Client
    # Dask's logs and warnings would break the promise of a quiet stderr.
    logging.disable(logging.CRITICAL)
    warnings.simplefilter("ignore")
    with contextlib.ExitStack() as cleanup:
        cleanup.enter_context(dask.config.set({"distributed.worker.profile.enabled": False}))
        scheduler: Any = address
        if address in ("local", "all"):
            scheduler = cleanup.enter_context(_local_cluster("gpu" if address == "all" else device))
        try:
            client = cleanup.enter_context(connect_to(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False))
        except (ValueError, TypeError) as error:
            raise BadInput(
                f"--cluster {address} is not usable ({one_line(error)}); try tcp://HOST:PORT or local"
            ) from None
        except (OSError, RuntimeError) as error:
            raise Failure(f"cannot reach the scheduler at {address}; is it running? ({one_line(error):.120})") from None
        yield Cluster(client, _check_workers(client, address))


def _local_cluster(device: str) -> Any:
    import distributed

    quiet = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": None}
    workers = {
        choice: {
            "cls": distributed.Nanny,
            "options": {
                **quiet,
                "nthreads": 1,
                "memory_limit": 0,
                "silence_logs": logging.CRITICAL,
                "env": {"GPUCLI_DEVICE": choice},
            },
        }
        for choice in _choices_of_workers(device)
    }
    scheduler = {"cls": distributed.Scheduler, "options": {**quiet, "port": 0, "dashboard_address": "127.0.0.1:0"}}
    return distributed.SpecCluster(workers, scheduler, silence_logs=logging.CRITICAL)


def _choices_of_workers(device: str) -> list[str]:
    """A `--device` for each: every GPU once, although several backends may offer it. Without one, it is as asked."""
    from gpucli.gpu import adapters, startup

    # Opening a device is slow, so only the doubtful ones are tried here.
    found = [each for each in adapters.candidates(device) if each.backend != "OpenGL" or not startup.why_unusable(each)]
    if device == "cpu" or (device == "auto" and not any(each.is_hardware for each in found)):
        return [device]
    if not found:
        raise startup.no_device(device)
    best = found[0]
    return [str(each.number) for each in found if (each.backend, each.is_hardware) == (best.backend, best.is_hardware)]


def _check_workers(client: Any, address: str) -> int:
    """How many there are. There must be some, all with this version of gpucli."""

    def installed() -> str:  # Nested, so that it travels by value and runs where gpucli is missing.
        try:
            return str(__import__("gpucli").__version__)
        except ImportError:
            return "not installed"

    try:
        client.wait_for_workers(1, timeout=_CONNECT_SECONDS)
    except TimeoutError:
        raise Failure(f"the scheduler at {address} has no workers; start some with 'dask worker {address}'") from None
    versions = client.run(installed, on_error="ignore")
    for worker, version in versions.items():
        if version != __version__:
            raise Failure(f"version mismatch: gpucli is {__version__} here and {version} on worker {worker}")
    return len(versions)
