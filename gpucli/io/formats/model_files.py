"""Which files of a directory are its model, and what its other files are. All is told from their names."""

import fnmatch
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from gpucli.ground.errors import BadInput, from_os_error
from gpucli.ground.text import listing
from gpucli.io.formats.folders import files_under
from gpucli.io.unread import Unread
from gpucli.io.versioned_tables import check_none_is_versioned

# The first of these that some file matches says where the model is. Hubs often hold it twice, in two formats.
_MODEL_PATTERNS = (
    "model.safetensors.index.json",
    "*.safetensors.index.json",
    "*.safetensors",
    "pytorch_model.bin.index.json",
    "*.index.json",
    "*pytorch_model*.bin",
    "adapter_model.bin",
    "*.pt",
    "*.ckpt",
    "*.gguf",
)
_TRAINERS_STATE = ("optimizer.*", "scheduler.*", "scaler.*", "rng_state*", "random_states*", "training_args.*")
_COPIES_AT_THE_TOP = ("pytorch_model*", "tf_model*", "flax_model*", "rust_model.ot", "consolidated*")
_EXPORTS = ("*.gguf", "*.onnx", "*.tflite", "original/*", "onnx/*", "openvino/*", "coreml/*")  # A * matches / too.
_WEIGHT_SUFFIXES = (
    *(".safetensors", ".bin", ".pt", ".pth", ".pth.tar", ".torch", ".ckpt", ".ckpt.index", ".distcp", ".npy", ".npz"),
    *(".h5", ".keras", ".msgpack", ".ot", ".pdparams", ".nemo", ".gguf", ".onnx", ".tflite"),
)
_NUMBERED = re.compile(r"(.*?)(\d+)([-_]of[-_])(\d+)(\D.*)")
_DISTRIBUTED = (
    "a torch.distributed.checkpoint (.distcp), which gpucli cannot read; "
    "convert it with 'python -m torch.distributed.checkpoint.format_utils dcp_to_torch'"
)


def model_files(folder: str) -> list[str]:
    """The model's indexes, or else its shards. Raises BadInput if there is none, or if their names tell of more."""
    try:
        names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    except OSError as error:
        raise from_os_error("cannot open", error) from error
    candidates = [name for name in names if not _matches(name, _TRAINERS_STATE)]
    is_distributed = any(name.endswith(".distcp") for name in names)
    for pattern in _MODEL_PATTERNS:
        found = [name for name in candidates if fnmatch.fnmatchcase(re.sub(r"\.pth\Z", ".pt", name), pattern)]
        if found and not (is_distributed and pattern == "*.pt"):  # Such a .pt holds only a trainer's settings.
            if pattern != "*.pt":  # Mistral ships its own safetensors beside the usual ones.
                found = [name for name in found if not name.startswith("consolidated")] or found
            _check_numbers(found)
            return found
    if is_distributed:
        raise BadInput(f"this is {_DISTRIBUTED}")
    check_none_is_versioned([folder])
    if state := [name for name in names if name not in candidates]:
        raise BadInput(f"it has no model, only a trainer's state: {listing(state)}; name those files to read them")
    raise BadInput("is a directory, with no Parquet files, model's shards or Zarr store; name the files in it")


def has_model(folder: str) -> bool:
    """Whether any file at its top is named like a part of one."""
    with suppress(OSError):
        return any(_matches(name, (*_MODEL_PATTERNS, "*.pth", "*.distcp")) for name in os.listdir(folder))
    return False


def left_out(folder: str, shards: Collection[str]) -> Iterator[Unread]:
    """A trainer's state and a known copy of the model are only noted. A check must not pass over any other weights."""
    others = sorted(
        name for name in files_under(folder) if name.lower().endswith(_WEIGHT_SUFFIXES) and name not in shards
    )
    # What is named like the shards themselves is more of them. A folder of such a name is DeepSpeed's, or FSDP's.
    at_the_top = [pattern for pattern in _COPIES_AT_THE_TOP if not any(_matches(name, [pattern]) for name in shards)]
    is_adapter = all(name.startswith("adapter_") for name in shards)  # Then a model beside it is no copy of it.

    def is_copy(name: str) -> bool:
        return not is_adapter and (_matches(name, _EXPORTS) or ("/" not in name and _matches(name, at_the_top)))

    noted = [name for name in others if _matches(name.rpartition("/")[2], _TRAINERS_STATE) or is_copy(name)]
    if unknown := sorted(set(others).difference(noted)):
        advice = (
            f"they include {_DISTRIBUTED}" if any(name.endswith(".distcp") for name in unknown) else "name each file"
        )
        yield Unread(f"{listing(unknown)} went unread, not being among the model's shards", True, advice)
    if noted:
        yield Unread(f"{listing(noted)} went unread, being a trainer's state or a copy of the model", False)


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def _check_numbers(shards: Sequence[str]) -> None:
    """A name such as model-00001-of-00003.safetensors tells which others there must be.

    Of N, they count from 1 to N, from 0 to N - 1, or as gpt-oss has it from 0 to N.
    """
    families: dict[tuple[str, ...], dict[int, str]] = defaultdict(dict)  # The numbers of each, as they are spelt.
    for match in filter(None, map(_NUMBERED.fullmatch, shards)):
        families[match.group(1, 3, 4, 5)][int(match[2])] = match[2]
    for (stem, of, total, suffix), numbers in families.items():
        wanted = range(int(total)) if 0 in numbers else range(1, int(total) + 1)
        if absent := wanted.stop - wanted.start - sum(number in wanted for number in numbers):
            first, digits = next(number for number in wanted if number not in numbers), min(map(len, numbers.values()))
            name = f"{stem}{first:0{digits}}{of}{total}{suffix}"
            more = f" and {absent - 1:,} more" if absent > 1 else ""
            raise BadInput(f"{absent:,} of its {int(total):,} shards are missing: {name}{more}; fetch the rest")
