"""Joins the files in wgsl/ into one shader.

Beyond WGSL, a file may use:

    #switch NAME              a setting that the host must give. `#switch NAME: a|b` lists its values.
    #if NAME, #if !NAME, #if NAME == a|b, #if NAME != a, #elif, #else, #endif
    $NAME                     the text of a switch. Integer and boolean ones are also WGSL constants.
    #include load/items        each file once
    #include types/word T=u8  a template, once for each set of switches that its includers give it
    #insert NAME              the text of a switch, as lines of this same language
    #needs name ...           what some other part of the shader must declare
    #arg rows: u32            a member of the uniform `args`, given with each dispatch
    #unroll                   before a counting `for`: writes it out, so that arrays stay in registers
    @binding(auto)            numbered here, and bound by the variable's name

A switch that was not declared, was not given, or has an unlisted value is an error.

Each file begins with a comment that states its contract. Comments at the start of a line never reach the compiler.
"""

import functools
import os
import re
import struct
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

Setting = bool | int | str
Settings = Mapping[str, Setting]

_BINDING = re.compile(r"@binding\(auto\) var<(uniform|storage, read|storage, read_write)> (\w+)")
_LOOP = re.compile(r"( *)for \(var (\w+) = (\d+)u; \2 < (\w+); \2\+\+\) \{")
_SWITCH_TEXT = re.compile(r"\$([A-Z]+(?:_[A-Z]+)*)")
_DECLARATION = re.compile(r"\b(?:fn|alias|struct|const) (\w+)")
_ARGUMENT_FORMATS = {"u32": "I", "i32": "i", "f32": "f", "vec2<u32>": "Q"}


class AssemblyError(Exception):
    """A shader and the code that uses it disagree. That is a bug in gpucli."""


class Shader(NamedTuple):
    source: str
    bindings: dict[str, str]  # Name to access, in binding order.
    arguments: dict[str, str]  # The members of `args` in order, and their types.

    def packed_arguments(self, values: Mapping[str, object]) -> bytes:
        """The bytes of `args`. Values that it has no member for are ignored."""
        formats = "".join(_ARGUMENT_FORMATS[kind] for kind in self.arguments.values())
        return struct.pack(f"<{formats}", *(values[name] for name in self.arguments))


def assemble(name: str, settings: Settings) -> Shader:
    """The file of wgsl/ with this name, and all that it includes. Settings that no #switch declares are ignored."""
    expansion = _Expansion(settings)
    body = "\n".join(_unrolled(expansion.of_file(name, {}), settings))
    if missing := expansion.needed - set(_DECLARATION.findall(body)):
        raise AssemblyError(f"{name}.wgsl lacks {', '.join(sorted(missing))}")
    # Largest first, so that there is no padding.
    arguments = dict(sorted(expansion.arguments.items(), key=lambda pair: -struct.calcsize(_ARGUMENT_FORMATS[pair[1]])))
    head = [_constant(key, each.value) for key, each in expansion.switches.items() if not isinstance(each.value, str)]
    head.append("struct Args { " + ", ".join(f"{member}: {kind}" for member, kind in arguments.items()) + " }")
    head.append("@group(0) @binding(auto) var<uniform> args: Args;")
    bindings: dict[str, str] = {}

    def number(match: re.Match[str]) -> str:
        bindings[match[2]] = match[1].removeprefix("storage, ")
        return match[0].replace("auto", str(len(bindings) - 1), 1)

    return Shader(_BINDING.sub(number, "\n".join([*head, body])), bindings, arguments)


class _Switch(NamedTuple):
    value: Setting
    allowed: list[str]  # Anything, if this is empty.


class _Expansion:
    """Follows the directives of one shader, and gathers what they declare."""

    def __init__(self, settings: Settings) -> None:
        self.switches: dict[str, _Switch] = {}  # Those of the whole shader. A template's own are its file's alone.
        self.arguments: dict[str, str] = {}
        self.needed: set[str] = set()
        self._settings = settings
        self._included: set[tuple[str, ...]] = set()

    def of_file(self, name: str, given: dict[str, str]) -> Iterator[str]:
        if (name, *given.values()) not in self._included:
            self._included.add((name, *given.values()))
            yield from self._of_lines(name, _read(name), given)

    def _of_lines(self, file: str, lines: Iterable[str], given: dict[str, str]) -> Iterator[str]:
        own: dict[str, _Switch] = {}

        def switch(name: str) -> _Switch:
            if found := own.get(name) or self.switches.get(name):
                return found
            raise AssemblyError(f"{file}.wgsl uses {name}, which no #switch declares")

        def filled(text: str) -> str:
            return _SWITCH_TEXT.sub(lambda match: str(switch(match[1]).value), text) if "$" in text else text

        def holds(condition: str) -> bool:
            name, *comparison = condition.split()
            value, allowed = switch(name.removeprefix("!"))
            if not comparison:
                return bool(value) != name.startswith("!")
            symbol, wanted = comparison[0], comparison[1].split("|")
            if allowed and not set(wanted) <= set(allowed):
                raise AssemblyError(f"{file}.wgsl compares {name} with a value that it cannot have")
            return (str(value) in wanted) == (symbol == "==")

        branches: list[_Branch] = []
        for line in lines:
            is_on = not branches or branches[-1].is_on
            if "#" not in line:
                if is_on and line and not line.startswith("//"):
                    yield filled(line)
                continue
            directive, _, rest = line.partition("//")[0].strip().partition(" ")
            if directive == "#if":
                is_taken = is_on and holds(rest)
                branches.append(_Branch(is_taken, is_settled=is_taken or not is_on))
            elif directive in ("#elif", "#else"):
                is_settled = branches.pop().is_settled
                is_taken = not is_settled and (directive == "#else" or holds(rest))
                branches.append(_Branch(is_taken, is_settled or is_taken))
            elif directive == "#endif":
                branches.pop()
            elif not is_on or not directive:
                continue
            elif directive == "#switch":
                name, _, listed = rest.partition(": ")
                (own if name in given else self.switches)[name] = self._declared(file, name, listed, given)
            elif directive == "#include":
                path, *pairs = filled(rest).split()
                yield from self.of_file(path, dict(pair.split("=") for pair in pairs))
            elif directive == "#insert":
                yield from self._of_lines(file, str(switch(rest).value).splitlines(), {})
            elif directive == "#needs":
                self.needed.update(filled(rest).split())
            elif directive == "#arg":
                name, _, self.arguments[name] = rest.partition(": ")
            else:
                yield filled(line)
        if branches:
            raise AssemblyError(f"{file}.wgsl has an #if without an #endif")

    def _declared(self, file: str, name: str, listed: str, given: dict[str, str]) -> _Switch:
        value, allowed = given.get(name, self._settings.get(name)), listed.split("|") if listed else []
        if value is None:
            raise AssemblyError(f"{file}.wgsl needs the switch {name}")
        if allowed and str(value) not in allowed:
            raise AssemblyError(f"{file}.wgsl cannot have {name} = {value}")
        return _Switch(value, allowed)


class _Branch(NamedTuple):
    """An open #if."""

    is_on: bool
    is_settled: bool  # No later arm can be taken.


def _constant(name: str, value: int) -> str:
    return f"const {name} = {str(value).lower() if isinstance(value, bool) else f'{value}u'};"


def _unrolled(lines: Iterator[str], settings: Settings) -> Iterator[str]:
    for line in lines:
        if line.strip() != "#unroll":
            yield line
            continue
        loop = _LOOP.fullmatch(next(lines))
        if not loop:
            raise AssemblyError("#unroll must precede a counting loop")
        indent, counter, first, end = loop.groups()
        body = list(_unrolled(iter(lines.__next__, indent + "}"), settings))
        for value in range(int(first), int(settings.get(end, end.rstrip("u")))):
            yield from (f"{indent}{{ const {counter} = {value}u;", *body, indent + "}")


@functools.cache
def _read(name: str) -> list[str]:
    # A wheel holds wgsl/ inside the package; a checkout has it beside the package.
    package = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    folder = os.path.join(package, "wgsl")
    if not os.path.isdir(folder):
        folder = os.path.join(os.path.dirname(package), "wgsl")
    with open(os.path.join(folder, f"{name}.wgsl"), encoding="utf-8") as file:
        return file.read().splitlines()
