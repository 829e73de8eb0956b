"""The commands that compute nothing: info and devices."""

from collections.abc import Iterator, Sequence

from gpucli.engine.arrays import Input
from gpucli.errors import Failure, UnsupportedType
from gpucli.files.inputs import ReadOptions, open_input
from gpucli.results import Event, Note, Problem, Result, subject


def info(paths: Sequence[str], options: ReadOptions) -> Iterator[Event]:
    for path in paths:
        try:
            yield from _describe_file(path, options)
        except Failure as failure:
            yield Problem(path, failure)


def _describe_file(path: str, options: ReadOptions) -> Iterator[Event]:
    contents = open_input(path, options)
    if contents.note or not contents.arrays:
        yield Note(f"{path}: {contents.note or 'the archive is empty'}")
    for name, describe in contents.chosen(options.array).items():
        try:
            source, fortran = describe()
            source = source.with_columns(options.columns) if options.columns else source
        except UnsupportedType as failure:
            yield Note(f"{path}: skipped {name} ({failure})")
        except Failure as failure:
            yield Problem(subject(path, name), failure)
        else:
            own = {
                "format": contents.format,
                "shape": list(source.shape),
                "order": "F" if fortran else "C",
                "members": None if name is None else len(contents.arrays),
            }
            yield Result(Input(path, name, source).fields("info", None) | own)


def devices() -> Iterator[Event]:
    from gpucli.gpu import adapters

    found = adapters.all_adapters()
    if not found:
        yield Note(f"no GPU adapter found, so commands run on NumPy; {adapters.NO_GPU_HINT}")
    for adapter in found:
        identity = {"index": adapter.number, "name": adapter.name, "backend": adapter.backend, "type": adapter.type}
        yield Result({"command": "devices", **identity, "features": sorted(adapter.features), "limits": adapter.limits})
