"""Loads the wgpu-native library that the `wgpu` package ships, without importing that package.

Importing `wgpu` parses a C header and builds the whole graphics API, which takes longer than most
commands. The header is compiled once into a cached cffi module instead.
"""

import functools
import importlib.util
import io
import os
import sys
import zlib
from typing import Any, NamedTuple

from gpucli.ground.errors import Failure

# Of the library in the pinned `wgpu` package. Another major version lays out its structs differently.
_MAJOR_VERSION = 29


class Native(NamedTuple):
    """cffi's declarations, and the library that they describe."""

    ffi: Any
    lib: Any

    def text(self, view: Any) -> str:
        """Of a WGPUStringView."""
        return str(self.ffi.unpack(view.data, view.length).decode(errors="replace")) if view.data else ""

    @property
    def version(self) -> str:
        return ".".join(map(str, self.lib.wgpuGetVersion().to_bytes(4, "big")))

    def view(self, text: str, keep: list[Any]) -> tuple[Any, int]:
        """A WGPUStringView, valid while `keep` lives."""
        data = text.encode()
        keep.append(self.ffi.new("char[]", data))
        return keep[-1], len(data)


@functools.cache
def load() -> Native:
    spec = importlib.util.find_spec("wgpu")
    if spec is None or spec.origin is None:
        raise Failure("the wgpu package is not installed; reinstall gpucli")
    resources = os.path.join(os.path.dirname(spec.origin), "resources")
    with open(os.path.join(resources, "combined_header.h")) as file:
        header = file.read()
    ffi = _cached_ffi(header) or _parse(header)
    other = os.environ.get("WGPU_LIB_PATH")
    path, remedy = (other, "unset WGPU_LIB_PATH") if other else (_library_in(resources), "reinstall gpucli")
    try:
        native = Native(ffi, ffi.dlopen(path))
        version = native.version
    except (OSError, AttributeError, ffi.error) as error:  # The last two, if it is some other library.
        raise Failure(f"cannot load wgpu's library: {error}; {remedy}") from error
    if not version.startswith(f"{_MAJOR_VERSION}."):
        raise Failure(f"{path} is wgpu-native {version}, but gpucli needs version {_MAJOR_VERSION}; {remedy}")
    return native


def _library_in(resources: str) -> str:
    names = {"win32": "wgpu_native-release.dll", "darwin": "libwgpu_native-release.dylib"}
    return os.path.join(resources, names.get(sys.platform, "libwgpu_native-release.so"))


def _parse(header: str) -> Any:
    import re

    import cffi

    def evaluate(flags: re.Match[str]) -> str:
        return f"{flags[1]}{sum(1 << int(bit) for bit in re.findall(r'<< *([0-9]+)', flags[2]))};"

    ffi = cffi.FFI()
    # cffi takes only literals as the values of constants, and the flags are written as shifts.
    ffi.cdef(re.sub(r"(static const [^=;]+= )([^;]*<<[^;]*);", evaluate, header))
    return ffi


def _cached_ffi(header: str) -> Any:
    """The prebuilt declarations, or None when there is nowhere safe to keep them."""
    import _cffi_backend

    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = os.path.join(base, "gpucli")
    key = f"{zlib.crc32(header.encode()):08x}_{_cffi_backend.__version__.replace('.', '_')}"
    path = os.path.join(folder, f"wgpu_{key}.py")
    try:
        os.makedirs(folder, mode=0o700, exist_ok=True)
        if not _is_private(folder):
            return None
        try:
            return _import_ffi(path)
        except Exception:  # Missing or damaged, in whatever way.
            _write_module(header, path)
            return _import_ffi(path)
    except OSError:
        return None


def _is_private(folder: str) -> bool:
    """The cache holds code, so nobody else may be able to write to it."""
    status = os.stat(folder)
    return sys.platform == "win32" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


def _import_ffi(path: str) -> Any:
    spec = importlib.util.spec_from_file_location("gpucli_wgpu", path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.ffi


def _write_module(header: str, path: str) -> None:
    import tempfile

    from cffi.recompiler import make_py_source  # FFI.emit_python_code would print to stdout.

    code = io.StringIO()
    make_py_source(_parse(header), "gpucli_wgpu", code)
    descriptor, temporary = tempfile.mkstemp(dir=os.path.dirname(path))
    try:
        with open(descriptor, "w") as file:
            file.write(code.getvalue())
        os.replace(temporary, path)
    except OSError:
        os.unlink(temporary)
        raise
