"""The commands that compute nothing: info and devices."""

from collections.abc import Iterator, Sequence

from gpucli.engine.accounting import Origin, remarks_on
from gpucli.engine.arrays import Input
from gpucli.files.contents import ReadOptions
from gpucli.files.inputs import open_input
from gpucli.files.unread import Unread
from gpucli.ground.errors import Failure
from gpucli.values.results import Event, Note, Problem, Result, subject


def info(paths: Sequence[str], options: ReadOptions) -> Iterator[Event]:
    for path in paths:
        try:
            yield from _describe_file(path, options)
        except Failure as failure:
            yield Problem(path, failure, path)


def _describe_file(path: str, options: ReadOptions) -> Iterator[Event]:
    contents = open_input(path, options)
    yield from remarks_on(path, contents, options)
    if not contents.members:
        yield Note("the archive is empty", path)
    for name, describe in contents.chosen(options).items():
        try:
            stored = describe()
            if isinstance(stored, Unread):
                yield Note(f"skipped ({stored.what})", subject(path, name))
                continue
            source = stored.source.with_columns(options.columns) if options.columns else stored.source
        except Failure as failure:
            yield Problem(subject(path, name), failure, path)
            continue
        own = {
            "format": contents.format,
            "shape": list(source.shape),
            "order": "F" if stored.fortran else "C",
            "members": None if name is None else len(contents.members),
        }
        yield Result(Input(path, name, source).fields("info", None) | own, nbytes=source.nbytes)
        if not source.layout.stored.hasobject:  # A pickle's length is not in the header.
            yield from Origin.of(path, name, stored).after_reading(is_check=False)


def devices() -> Iterator[Event]:
    from gpucli.gpu import adapters

    found = adapters.all_adapters()
    if not found:
        yield Note(f"no GPU adapter found, so commands run on NumPy; {adapters.NO_GPU_HINT}")
    for adapter in found:
        identity = {"index": adapter.number, "name": adapter.name, "backend": adapter.backend, "type": adapter.type}
        yield Result({"command": "devices", **identity, "features": sorted(adapter.features), "limits": adapter.limits})
