"""Joins the files in wgsl/ into one shader.

Beyond WGSL, a file may use:

    #include lib/items        each file once
    #if NAME, #if !NAME, #if NAME == a|b, #elif, #else, #endif     an unset name is false
    #arg rows: u32            a member of the uniform `args`, given with each dispatch
    #unroll                   before a counting `for`: writes it out, so that arrays stay in registers
                              (unless KEEP_LOOPS is set)
    @binding(auto)            numbered here, and bound by the variable's name
    $NAME                     the text of a string setting

Integer and boolean settings are also declared as WGSL constants.
"""

import functools
import os
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

Settings = Mapping[str, bool | int | str]

_BINDING = re.compile(r"@binding\(auto\) var<(uniform|storage, read|storage, read_write)> (\w+)")
_LOOP = re.compile(r"( *)for \(var (\w+) = (\d+)u; \2 < (\w+); \2\+\+\) \{")
_ARGUMENT_SIZES = {"u32": 4, "i32": 4, "f32": 4, "vec2<u32>": 8, "vec4<u32>": 16}


class Argument(NamedTuple):
    name: str
    type: str
    offset: int


class Shader(NamedTuple):
    source: str
    bindings: dict[str, str]  # Name to access, in binding order.
    arguments: list[Argument]
    arguments_size: int


def assemble(name: str, settings: Settings) -> Shader:
    lines = list(_unrolled(_expand(name, settings, set()), settings))
    declared = [line.split("//")[0][5:].strip().split(": ") for line in lines if line.startswith("#arg ")]
    arguments, size = [], 0
    for member, kind in sorted(declared, key=lambda pair: -_ARGUMENT_SIZES[pair[1]]):  # No padding so.
        arguments.append(Argument(member, kind, size))
        size += _ARGUMENT_SIZES[kind]
    head = [_constant(key, value) for key, value in settings.items() if not isinstance(value, str)]
    head.append("struct Args { " + ", ".join(f"{each.name}: {each.type}" for each in arguments) + " }")
    head.append("@group(0) @binding(auto) var<uniform> args: Args;")
    bindings: dict[str, str] = {}

    def number(match: re.Match[str]) -> str:
        bindings[match[2]] = match[1].removeprefix("storage, ")
        return match[0].replace("auto", str(len(bindings) - 1), 1)

    source = "\n".join(head + [line for line in lines if not line.startswith("#arg ")])
    return Shader(_BINDING.sub(number, source), bindings, arguments, size)


def link(source: str, user_code: str) -> str:
    """Joins a user's WGSL to a shader, in which USER_name means their `name`.

    Where declarations clash ours give way, and the user's lines keep their numbers.
    """
    if not user_code:
        return source
    from gpucli.custom.reflection import declared_names

    clashing = declared_names(user_code) & declared_names(source)
    source = re.sub(r"\w+", lambda word: f"gpucli_{word[0]}" if word[0] in clashing else word[0], source)
    return f"{user_code}\n{source.replace('USER_', '')}"


def _constant(name: str, value: int) -> str:
    return f"const {name} = {str(value).lower() if isinstance(value, bool) else f'{value}u'};"


def _expand(name: str, settings: Settings, included: set[str]) -> Iterator[str]:
    if name in included:
        return
    included.add(name)
    branches: list[tuple[bool, bool]] = []  # For each open #if: this arm is on; some arm was.
    for line in _read(name):
        word, _, rest = line.strip().partition(" ")
        if word == "#if":
            branches.append((holds := _holds(rest, settings), holds))
        elif word in ("#elif", "#else"):
            taken = branches.pop()[1]
            holds = not taken and (word == "#else" or _holds(rest, settings))
            branches.append((holds, taken or holds))
        elif word == "#endif":
            branches.pop()
        elif word != "//" and all(on for on, _ in branches):
            if word == "#include":
                yield from _expand(_substitute(rest, settings), settings, included)
            else:
                yield _substitute(line, settings)


def _unrolled(lines: Iterator[str], settings: Settings) -> Iterator[str]:
    for line in lines:
        if line.strip() != "#unroll":
            yield line
            continue
        if settings.get("KEEP_LOOPS"):
            continue
        loop = _LOOP.fullmatch(next(lines))
        assert loop, "#unroll must precede a counting loop"
        indent, counter, first, end = loop.groups()
        body = list(_unrolled(iter(lines.__next__, indent + "}"), settings))
        for value in range(int(first), int(settings.get(end, end.rstrip("u")))):
            yield from (f"{indent}{{ const {counter} = {value}u;", *body, indent + "}")


def _substitute(line: str, settings: Settings) -> str:
    return re.sub(r"\$(\w+)", lambda match: str(settings[match[1]]), line) if "$" in line else line


def _holds(condition: str, settings: Settings) -> bool:
    name, _, wanted = condition.partition(" == ")
    if wanted:
        return str(settings.get(name)) in wanted.split("|")
    return bool(settings.get(name.lstrip("!"))) != name.startswith("!")


@functools.cache
def _read(name: str) -> list[str]:
    # A wheel holds wgsl/ inside the package; a checkout has it beside the package.
    package = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    folder = os.path.join(package, "wgsl")
    if not os.path.isdir(folder):
        folder = os.path.join(os.path.dirname(package), "wgsl")
    with open(os.path.join(folder, f"{name}.wgsl"), encoding="utf-8") as file:
        return file.read().splitlines()
