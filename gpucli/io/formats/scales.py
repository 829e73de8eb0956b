"""`--dequantize`: joins a model's quantised weights with the members that hold their scales.

The names and shapes are those that transformers and compressed-tensors write. Whatever else looks quantised is an
error, since its bare codes would pass for weights.
"""

import functools
import json
import math
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from gpucli.ground.errors import BadInput, one_line
from gpucli.io.contents import Contents, Member, Members, Stored
from gpucli.io.opening import InputFile, may_block
from gpucli.io.source import Source
from gpucli.io.storage.scaled import Grid, with_exponents, with_scales
from gpucli.io.unread import Unread

_USUAL_BLOCK = (128, 128)
_SCALE_ENDINGS = ("_scale", "_scale_inv")  # Either one multiplies.
_KNOWN_METHODS = ("fp8", "fbgemm_fp8", "compressed-tensors", "modelopt", "mxfp4")
_CONFIG_KEYS = ("quantization_config", "compression_config")
_CODE_TYPES = ("i8", "f8_e4m3", "f8_e5m2", "f8_e4m3fnuz", "f8_e5m2fnuz")
# Beside a weight, these mean that its scale is not the whole story.
_ZERO_POINTS = ("_zero_point", "_offset")
_FURTHER_PARTS = ("_scale_2", "_global_scale", "_g_idx")
# The packed weights of GPTQ, AWQ, compressed-tensors, HQQ, ExLlama and quanto, and scales that have lost their weight.
_FOREIGN = re.compile(r"(?:.*\.)?(?:qweight|weight_packed|W_q|q_weight|weight\._data|weight_scale(?:_inv)?)", re.DOTALL)
_ADVICE = "--exclude it, or leave out --dequantize to read its codes"
_ADVICE_ON_PARTNERS = f"name the model's directory if it has more shards, {_ADVICE}"


class _Config(NamedTuple):
    method: str | None = None
    blocks: frozenset[tuple[int, int]] = frozenset({_USUAL_BLOCK})


def dequantized(contents: Contents, file: InputFile) -> Contents:
    """A member that cannot be joined fails by itself, when it is read."""
    if contents.format == "gguf":
        return contents
    given = {str(name): describe for name, describe in contents.members.items()}
    config = _config_in(file.path if file.is_folder else None if may_block(file.path) else os.path.dirname(file.path))
    members: Members = {}
    cut_off = set()
    for name, parts in _parts_by_member(given).items():
        if parts[0] != name:
            members[name] = functools.partial(_mxfp4, *(given[part] for part in parts))
        else:
            members[name] = functools.partial(_member, given, parts, config)
        if not contents.cut_off.isdisjoint(parts):
            cut_off.add(name)
    return contents._replace(members=members, cut_off=frozenset(cut_off))


def refusing_bare_codes(contents: Contents) -> Contents:
    """For a conversion without --dequantize, whose widened fp8 codes would load as if they were the weights."""

    def unless_fp8(describe: Member) -> Stored | Unread:
        stored = describe()
        if isinstance(stored, Stored) and stored.source.layout.name.startswith("f8_"):
            raise BadInput("this fp8 has scales beside it, which --dtype alone would not apply; add --dequantize")
        return stored

    members = contents.members
    scaled = [name for name in members if any(f"{name}{ending}" in members for ending in _SCALE_ENDINGS)]
    return contents._replace(members=members | {name: functools.partial(unless_fp8, members[name]) for name in scaled})


def _parts_by_member(names: dict[str, Member]) -> dict[str, list[str]]:
    """The stored members that make up each new one: its codes, and then any scales."""
    parts: dict[str, list[str]] = {}
    for name in names:
        stem, scales = name[: -len("_blocks")], name.removesuffix("blocks") + "scales"
        if name.endswith(("_blocks", ".blocks")) and scales in names:
            if stem in names:
                raise BadInput(f"--dequantize would make a second {stem!r:.200}, of {name!r:.200}")
            parts[stem] = [name, scales]
        else:
            parts[name] = [name, *(name + ending for ending in _SCALE_ENDINGS if name + ending in names)]
    scales_taken = {scale for _, *scales_of_one in parts.values() for scale in scales_of_one}
    return {name: own for name, own in parts.items() if name not in scales_taken}


def _member(given: dict[str, Member], parts: list[str], config: _Config) -> Stored | Unread:
    name, *scale_names = parts
    stored = given[name]()
    if isinstance(stored, Unread):
        return stored
    field, is_matrix = stored.source.layout.fields[0], len(stored.source.shape) > 1
    is_fp8 = field.type in _CODE_TYPES and field.is_float
    is_integer = field.is_numeric and field.element.kind in ("signed", "unsigned")
    if config.method not in (None, *_KNOWN_METHODS) and (scale_names or (is_matrix and (is_integer or is_fp8))):
        raise BadInput(f"--dequantize does not know the scheme {config.method!r:.80} of config.json; {_ADVICE}")
    if _FOREIGN.fullmatch(name) or (name.endswith(("_blocks", ".blocks")) and field.type == "u8"):
        raise BadInput(f"--dequantize does not know its scheme, or it lacks its partner; {_ADVICE_ON_PARTNERS}")
    if not scale_names:
        if is_matrix and (is_fp8 or (is_integer and re.search("weight|proj", name.rpartition(".")[2]))):
            what = f"--dequantize finds no weight_scale or weight_scale_inv for this {field.type}"
            raise BadInput(f"{what}; {_ADVICE_ON_PARTNERS}")
        return stored
    if zero_points := [name + ending for ending in _ZERO_POINTS if name + ending in given]:
        raise BadInput(f"--dequantize does not apply a zero point, such as {zero_points[0]!r:.200}; {_ADVICE}")
    if others := [*scale_names[1:], *(name + ending for ending in _FURTHER_PARTS if name + ending in given)]:
        raise BadInput(f"--dequantize does not know a scheme that also has {others[0]!r:.200}; {_ADVICE}")
    weights, scales = _source_of(stored), _source_of(given[scale_names[0]]())
    if field.type not in _CODE_TYPES or scales.layout.is_record or not scales.layout.fields[0].is_float:
        types = f"{weights.layout.name:.40} with scales of {scales.layout.name:.40}"
        raise BadInput(f"--dequantize takes fp8 or i8 with scales that are floats, not {types}; {_ADVICE}")
    return Stored(with_scales(weights, scales, _grid(weights.shape, scales.shape, config)))


def _mxfp4(describe_blocks: Member, describe_scales: Member) -> Stored:
    blocks, scales = _source_of(describe_blocks()), _source_of(describe_scales())
    are_bytes = blocks.layout.name == "u8" and scales.layout.name in ("u8", "f8_e8m0")
    if not are_bytes or not scales.shape or blocks.shape != (*scales.shape, 16):
        raise BadInput(
            f"MXFP4 has 16 u8 of blocks for each u8 of scales, but these are {blocks.layout.name:.40} {blocks.shape} "
            f"and {scales.layout.name:.40} {scales.shape}; {_ADVICE}"
        )
    return Stored(with_exponents(blocks, scales))


def _source_of(stored: Stored | Unread) -> Source:
    if isinstance(stored, Unread):
        raise BadInput(f"--dequantize cannot read a part of it: {stored.message}")
    return stored.in_c_order(as_stored=False).decoded().with_random_access()


def _grid(shape: tuple[int, ...], of_scales: tuple[int, ...], config: _Config) -> Grid:
    """How the scales lie over the weights. Their shape must allow just one answer."""
    length = math.prod(shape)
    if math.prod(of_scales) == 1 or not length:
        return Grid(1, length or 1, 1, length or 1)
    for axes in range(1, len(shape)):  # One for each row, each matrix of a stack, or each filter of a convolution.
        if of_scales in (shape[:axes], shape[:axes] + (1,) * (len(shape) - axes)):
            width = math.prod(shape[axes:])
            return Grid(1, width, 1, width)
    grids = [Grid(shape[-2], shape[-1], *block) for block in sorted(config.blocks)] if len(shape) > 1 else []
    fitting = [grid for grid in grids if of_scales == (*shape[:-2], *grid.shape_of_scales)]
    if len(fitting) != 1:
        blocks = " or ".join(f"{height} x {width}" for height, width in sorted(config.blocks))
        raise BadInput(
            f"its shape is {shape}, but that of its scales is {of_scales}: not one number, one a row, or "
            f"{'plainly ' if fitting else ''}one a block of {blocks}; config.json beside it gives the size of a block"
        )
    return fitting[0]


def _config_in(folder: str | None) -> _Config:
    path = os.path.join(folder or "", "config.json")
    if folder is None or not os.path.isfile(path):
        return _Config()
    try:
        with open(path, "rb") as file:
            model = json.load(file)
        places = (part.get(key) for part in (model, model.get("text_config") or {}) for key in _CONFIG_KEYS)
        settings: Any = next(filter(None, places), {})
        blocks = frozenset((height, width) for height, width in _blocks_in(settings))
        if not all(type(side) is int and side > 0 for block in blocks for side in block):
            raise ValueError("the size of a block is not two whole numbers")
        return _Config(settings.get("quant_method"), blocks or _Config().blocks)
    except (OSError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise BadInput(f"--dequantize cannot read the size of a block from {path} ({one_line(error)})") from None


def _blocks_in(settings: Any) -> Iterator[Any]:
    if size := settings.get("weight_block_size"):
        yield size
    for group in (settings.get("config_groups") or {}).values():  # As compressed-tensors has them.
        weights = (group.get("weights") if isinstance(group, dict) else None) or {}
        if size := weights.get("block_structure"):
            yield map(int, size.split("x")) if isinstance(size, str) else size
        elif (width := weights.get("group_size")) not in (None, -1):
            yield 1, width
