"""Turns an abort inside wgpu into exit 3 with a message.

wgpu aborts the process when it finds the device lost during a submission or a wait, and a driver's compiler may abort
too. Python's own signal handlers never get to run after `abort`, so this one is installed through the C library.
On Windows, Rust ends the process in a way that nothing can catch.
"""

import ctypes
import functools
import os
import sys
import threading

from gpucli.ground import signals
from gpucli.ground.errors import UNFINISHED

_SIGABRT, _SIG_DFL = 6, None
_MESSAGE = b"gpucli: the GPU was lost, or its driver failed; run the command again, or use --device cpu\n"

threads_in_wgpu: set[int] = set()  # An abort on any other thread is left alone.
_reporting = threading.Lock()  # Never released: several lanes may find the device lost, and only the first says so.


@functools.cache
def catch() -> None:
    if sys.platform != "win32":
        ctypes.CDLL(None).signal(_SIGABRT, _on_abort)


@ctypes.CFUNCTYPE(None, ctypes.c_int)  # type: ignore[untyped-decorator]
def _on_abort(_number: int) -> None:
    if threading.get_ident() not in threads_in_wgpu:
        ctypes.CDLL(None).signal(_SIGABRT, _SIG_DFL)
        os.kill(os.getpid(), _SIGABRT)  # Only returning would ignore one that another process sent.
        return
    _reporting.acquire()
    try:
        os.write(2, _MESSAGE)
    finally:
        signals.clean_up_and_exit(UNFINISHED)
