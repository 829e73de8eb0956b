"""Reads the declarations of a user's WGSL. wgpu offers no reflection, and judges the syntax first."""

import ast
import json
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from gpucli.gpu.device import WgpuError
from gpucli.ground.arithmetic import round_up
from gpucli.ground.errors import BadInput, from_os_error

_MAX_SIZE = 1 << 20
_ATTRIBUTES = r"((?:@\w+\s*(?:\((?:[^()]|\([^()]*\))*\))?\s*)*)"
_SCALARS = {"f16": 2, "f32": 4, "i32": 4, "u32": 4, "bool": 4, "f64": 8, "i64": 8, "u64": 8}
_SUFFIXES = {"f": "f32", "h": "f16", "i": "i32", "u": "u32"}
_ARITHMETIC: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.Mod: operator.mod,
    ast.LShift: lambda value, bits: value << bits % 64,
    ast.RShift: operator.rshift,
}
# For common mistakes, of which wgpu's own words are obscure. Other words only lose the advice.
_ADVICE = {
    "for the array is invalid": "an override can size only an outermost array, so flatten it, as in array<f32, N * N>",
    "valid destination for a store": "only a buffer that is declared var<storage, read_write> can be written",
}


class Scalar(NamedTuple):
    name: str
    offset: int
    type: str


class Type(NamedTuple):
    size: int
    alignment: int
    scalars: tuple[Scalar, ...]  # For an array, those of one element.
    element_size: int = 0  # Set for arrays.
    is_open: bool = False  # An array as long as its buffer. `size` is then that of one element.
    is_struct: bool = False


class Binding(NamedTuple):
    group: int
    number: int
    name: str
    access: str  # "uniform", "read", "read_write", or "" for a texture or sampler.
    type: str


class Unreadable(BadInput):
    """A declaration that is beyond this reader."""


def read_wgsl(path: str) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(_MAX_SIZE + 1)
    except OSError as error:
        raise from_os_error(f"cannot read {path}", error) from error
    if len(data) > _MAX_SIZE:
        raise BadInput(f"{path} is over 1 MiB, which is too long for a shader")
    try:
        return data.decode(json.detect_encoding(data))  # Some editors save UTF-16, or a byte order mark.
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not WGSL text, which is UTF-8; if it is a shader, save it as that") from None


def compile_failure(path: str, error: WgpuError) -> BadInput:
    """wgpu's report on a user's shader, as FILE:LINE:COL: and one line of text."""
    advice = [advice for phrase, advice in _ADVICE.items() if phrase in error.causes]
    return BadInput("; ".join([f"{path}:{error.place} {error.causes}", *advice]))


@contextmanager
def compile_errors(path: str) -> Iterator[None]:
    try:
        yield
    except WgpuError as error:
        raise compile_failure(path, error) from None


@contextmanager
def faults_in(path: str) -> Iterator[None]:
    """Names the file in the message of any BadInput."""
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None


def without_comments(text: str) -> str:
    kept, depth, position = [], 0, 0
    for mark in re.finditer(r"/\*|\*/|//", text):
        if mark.start() < position:
            continue
        if not depth:
            kept.append(text[position : mark.start()] + " ")
        position = mark.end()
        if mark[0] != "//":
            depth = max(0, depth + (1 if mark[0] == "/*" else -1))
        elif not depth:
            position = (text + "\n").index("\n", position)
    return "".join(kept) + text[position:]


def _declarations(code: str) -> Iterator[tuple[str, str, str, str]]:
    """Each top-level declaration as (attributes, keyword, name, the rest)."""
    depth = start = 0
    for mark in re.finditer(r"[{};]", code):
        depth += {"{": 1, "}": -1, ";": 0}[mark[0]]
        if not depth:
            pattern = _ATTRIBUTES + r"(var\s*<[^>]*>|(?:var|fn|struct|alias|const|override)\b)\s*(\w+)(.*)."
            if match := re.fullmatch(pattern, code[start : mark.end()].strip(), re.DOTALL):
                yield match[1], re.sub(r"\s", "", match[2]), match[3], match[4].strip()
            start = mark.end()


def declared_names(text: str) -> set[str]:
    return {name for _, _, name, _ in _declarations(without_comments(text))}


def _split(text: str) -> list[str]:
    """Splits at the commas outside brackets."""
    parts, depth = [""], 0
    for token in re.split(r"(<<|[(),<>])", text):
        depth += (token in ("(", "<")) - (token in (")", ">"))
        if token == "," and depth <= 0:
            parts.append("")
        else:
            parts[-1] += token
    return [part.strip() for part in parts if part.strip()]


def _attribute(attributes: str, name: str) -> str | None:
    match = re.search(rf"@{name}\s*\(((?:[^()]|\([^()]*\))*)\)", attributes)
    return match[1] if match else None


class Module:
    """The declarations of a shader that wgpu has accepted. Sizes that name an override use its value in `overrides`."""

    def __init__(self, text: str, overrides: Mapping[str, float] = {}) -> None:
        self._declared = {
            name: (keyword, marks, rest) for marks, keyword, name, rest in _declarations(without_comments(text))
        }
        self.text, self._overrides = text, overrides

    def has(self, name: str, *keywords: str) -> bool:
        return name in self._declared and self._declared[name][0] in keywords

    def signature(self, function: str) -> list[Type]:
        """The types of the parameters, then of the result."""
        head = re.match(r"\((.*?)\)\s*(?:->([^{]*))?\{", self._declared[function][2], re.DOTALL)
        texts = [*(part.partition(":")[2] for part in _split(head[1])), *filter(None, [head[2]])] if head else []
        return [self.type_of(text) for text in texts]

    def indices(self, buffer: str) -> set[str]:
        """The expressions that index a buffer. Empty if the shader minds that buffer's length itself."""
        code = re.sub(r"\s", "", ";".join(rest for keyword, _, rest in self._declared.values() if keyword == "fn"))
        if f"arrayLength(&{buffer})" in code:
            return set()
        return set(re.findall(rf"\b{re.escape(buffer)}\[([A-Za-z_][^][]*)\]", code))

    def may_write(self, buffer: str) -> bool:
        """False only if no function assigns to it or takes its address."""
        code = ";".join(rest for keyword, _, rest in self._declared.values() if keyword == "fn")
        name = re.escape(buffer)
        code = re.sub(rf"arrayLength\s*\(\s*&\s*{name}\s*\)", "", code)
        # A statement that starts with a buffer can only be a write.
        return bool(re.search(rf"(?:&|[;{{}}]|\bfor\s*\()[\s(]*{name}\b", code))

    def entry_points(self) -> list[str]:
        return [name for name, (_, marks, _) in self._declared.items() if re.search(r"@compute\b", marks)]

    def override_keys(self) -> dict[str, str]:
        """WebGPU knows an override by its @id when it has one."""
        ids = {name: _attribute(marks, "id") for name, (word, marks, _) in self._declared.items() if word == "override"}
        return {name: name if number is None else str(self._integer(number)) for name, number in ids.items()}

    def is_integer(self, override: str) -> bool:
        """Whether its type or its literal default says so. wgpu would drop the fraction of a value for it."""
        return bool(re.fullmatch(r":\s*[iu]32\b.*|=\s*-?\d+[iu]?", self._declared[override][2], re.DOTALL))

    def bindings(self) -> list[Binding]:
        found = []
        for name, (keyword, marks, rest) in self._declared.items():
            if (number := _attribute(marks, "binding")) is not None:
                modes = [mode for mode in ("uniform", "read_write", "storage") if mode in keyword]
                access = modes[0].replace("storage", "read") if modes else ""
                group = self._integer(_attribute(marks, "group") or "0")
                found.append(Binding(group, self._integer(number), name, access, rest.lstrip(": \n\t")))
        return sorted(found)

    def workgroup_size(self, entry: str) -> tuple[int, int, int]:
        sizes = [self._integer(part) for part in _split(_attribute(self._declared[entry][1], "workgroup_size") or "1")]
        x, y, z = [*sizes, 1, 1][:3]
        return x, y, z

    def workgroup_memory(self, entry: str) -> int:
        reached = [entry]
        for name in reached:
            reached += (set(re.findall(r"\w+", self._declared[name][2])) & self._declared.keys()) - set(reached)
        shared = [self._declared[name][2].lstrip(": ") for name in reached if self.has(name, "var<workgroup>")]
        return sum(round_up(self.type_of(text).size, 16) for text in shared)

    def type_of(self, text: str) -> Type:
        match = re.fullmatch(r"(\w+)\s*(?:<(.*)>)?", text.strip(), re.DOTALL)
        if not match:
            raise Unreadable(f"cannot read the type {text.strip()!r}")
        name, parameters = match[1], _split(match[2] or "")
        if self.has(name, "alias"):
            return self.type_of(self._declared[name][2].lstrip("= "))
        if self.has(name, "struct"):
            return self._struct(self._declared[name][2].lstrip("{ "))
        if name in _SCALARS:
            return Type(_SCALARS[name], _SCALARS[name], (Scalar("", 0, name),))
        if name == "atomic":
            return self.type_of(parameters[0])
        if name == "array":
            element = self.type_of(parameters[0])
            stride = round_up(element.size, element.alignment)
            length = self._integer(parameters[1]) if parameters[1:] else 1
            return Type(stride * length, element.alignment, _spread(element), stride, not parameters[1:])
        if shape := re.fullmatch(r"(?:vec|mat(\d)x)(\d)([fhiu]?)", name):
            part, rows = self.type_of(_SUFFIXES.get(shape[3]) or parameters[0]), int(shape[2])
            pitch = part.size * (rows + rows % 2)
            offsets = [column * pitch + row * part.size for column in range(int(shape[1] or 1)) for row in range(rows)]
            scalars = tuple(
                Scalar("xyzw"[at % rows], offset, part.scalars[0].type) for at, offset in enumerate(offsets)
            )
            return Type(int(shape[1]) * pitch if shape[1] else rows * part.size, pitch, scalars)
        raise Unreadable(f"cannot read the type {text.strip()!r}")

    def _struct(self, body: str) -> Type:
        end, alignment = 0, 1
        scalars: list[Scalar] = []
        members = [re.fullmatch(_ATTRIBUTES + r"(\w+)\s*:(.*)", part, re.DOTALL) for part in _split(body)]
        for member in filter(None, members):
            type = self.type_of(member[3])
            if type.element_size and len(members) == 1:
                return type  # Only a wrapper around an array.
            if type.is_open:
                raise Unreadable("a struct with both a header and an open array cannot hold an array file")
            aligned = self._integer(_attribute(member[1], "align") or str(type.alignment))
            start = round_up(end, aligned)
            for name, offset, scalar in _spread(type):
                scalars.append(Scalar(f"{member[2]}.{name}" if name else member[2], start + offset, scalar))
            end = start + self._integer(_attribute(member[1], "size") or str(type.size))
            alignment = max(alignment, aligned)
        return Type(round_up(end, alignment), alignment, tuple(scalars), is_struct=True)

    def _integer(self, text: str) -> int:
        def value(node: Any) -> int:
            match node:
                case ast.Constant(int(number) | float(number)):
                    return int(number)
                case ast.Name(name) if name in self._overrides:
                    return int(self._overrides[name])
                case ast.Name(name) if self.has(name, "const", "override") and "=" in self._declared[name][2]:
                    return self._integer(self._declared[name][2].split("=", 1)[1])
                case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                    return _ARITHMETIC[type(op)](value(left), value(right))
                case ast.Call(ast.Name("u32" | "i32" | "min" | "max" as function), [_, *_] as arguments):
                    return (max if function == "max" else min)(map(value, arguments))
            raise ValueError

        try:
            return value(ast.parse(re.sub(r"\b(\d\w*?)[ui]\b", r"\1", " ".join(text.split())), mode="eval").body)
        except (SyntaxError, ValueError, ArithmeticError):
            raise Unreadable(f"cannot work out the value of {text.strip()!r}") from None


def _spread(type: Type) -> tuple[Scalar, ...]:
    """Every scalar of a type that is nested in another."""
    if not type.element_size:
        return type.scalars
    starts = range(0, min(type.size, _MAX_SIZE), type.element_size)
    return tuple(Scalar(f"[{at}]", start + s.offset, s.type) for at, start in enumerate(starts) for s in type.scalars)
