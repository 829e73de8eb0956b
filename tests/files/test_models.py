"""A model's directory, and its index."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from checkpoint_files import save, tensor
from support import assert_fails, f32, limit_descriptors, safetensors_bytes

TENSORS = {"embed": f32(1, 2), "layers.0.w": f32(3, -4), "head": f32(5, 6)}
MINIMA = {"embed": 1, "layers.0.w": -4, "head": 5}
SHARDS = {"model-00001-of-00002.safetensors": ["embed", "layers.0.w"], "model-00002-of-00002.safetensors": ["head"]}
FIRST, SECOND = (Path("m", name) for name in SHARDS)
INDEX = Path("m/model.safetensors.index.json")


def write_index(path=INDEX, shards=SHARDS):
    places = {name: shard for shard, names in shards.items() for name in names}
    path.write_text(json.dumps({"metadata": {"total_size": 24}, "weight_map": places}))


@pytest.fixture(autouse=True)
def model(gpucli):
    Path("m").mkdir()
    Path("m/config.json").write_text("{}")
    for shard, names in SHARDS.items():
        Path("m", shard).write_bytes(safetensors_bytes(**{name: ("F32", TENSORS[name]) for name in names}))
    write_index()


def minima(gpucli, *words):
    return {result["array"]: result["min"] for result in gpucli.results("stats", *words, "--expect", "nan == 0")}


def test_a_directory_or_an_index_is_one_archive(gpucli):
    assert minima(gpucli, "m/") == minima(gpucli, INDEX) == MINIMA
    assert minima(gpucli, "m[head]") == minima(gpucli, "m", "--array", "h*") == {"head": 5}
    described = gpucli.result("info", "m[head]")
    assert [described[name] for name in ("file", "members", "bytes", "metadata")] == ["m", 3, 8, {"format": "pt"}]
    INDEX.unlink()
    assert minima(gpucli, "m") == MINIMA


def test_it_compares_equal_to_pytorch_shards(no_kernels):
    Path("pt").mkdir()
    shards = {"a.bin": ["head", "embed"], "b.bin": ["layers.0.w"]}
    for shard, names in shards.items():
        save(f"pt/{shard}", {name: tensor(TENSORS[name]) for name in names})
    write_index(Path("pt/pytorch_model.bin.index.json"), shards)
    outcome = no_kernels.run("compare", "m", "pt", "--format", "json")
    assert (outcome.code, [result["status"] for result in outcome.results]) == (0, ["equal"] * 3)
    assert no_kernels.result("reduce", "m[head]", "--with", "b=pt", "--map", "x * b")["value"] == 61


def test_links_are_followed_as_in_a_hubs_cache(no_kernels):
    Path("blobs").mkdir()
    for number, path in enumerate(list(Path("m").iterdir())):
        path.rename(f"blobs/{number}")
        path.symlink_to(f"../blobs/{number}")
    assert minima(no_kernels, "m") == minima(no_kernels, INDEX) == MINIMA


@pytest.mark.parametrize("name", ["../outside.safetensors", "/etc/hostname", "sub/a.safetensors", "..\\a", ".."])
def test_an_index_may_name_only_its_neighbours(no_kernels, name):
    Path("outside.safetensors").write_bytes(SECOND.read_bytes())
    write_index(shards={name: ["head"]})
    assert_fails(no_kernels.run("stats", "m"), 2, "only files in its own directory")


BROKEN = {
    "missing": (lambda: SECOND.unlink(), "missing: model-00002-of-00002"),
    "missing, with no index": (lambda: (SECOND.unlink(), INDEX.unlink()), "missing: model-00002-of-00002"),
    "a pipe": (lambda: (SECOND.unlink(), os.mkfifo(SECOND)), "missing"),
    "truncated": (lambda: SECOND.write_bytes(SECOND.read_bytes()[:-1]), "00002.safetensors: truncated"),
    "a pointer": (lambda: SECOND.write_text("version https://git-lfs.github.com/spec/v1\n"), "Git LFS"),
    "without its tensor": (lambda: SECOND.write_bytes(safetensors_bytes()), "places 'head'"),
    "the index": (lambda: INDEX.write_text('{"weight_map": [1]}'), "index is corrupt"),
    "the index as a shard": (lambda: write_index(shards={INDEX.name: ["head"]}), "not safetensors or pytorch"),
    "two models": (lambda: (INDEX.unlink(), Path("m/b.safetensors").write_bytes(FIRST.read_bytes())), "not one model"),
    "no model": (lambda: [path.unlink() for path in (INDEX, FIRST, SECOND)], "is a directory"),
}


@pytest.mark.parametrize("case", BROKEN)
def test_a_broken_model_is_refused_with_the_cause(no_kernels, case):
    damage, phrase = BROKEN[case]
    damage()
    assert_fails(no_kernels.run("stats", "m"), 2, phrase)


def gate(gpucli, folder="m"):
    return gpucli.run("stats", folder, "--expect", "nan == 0")


def put(path, **tensors):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if path.endswith(".safetensors"):
        Path(path).write_bytes(safetensors_bytes(**{name: ("F32", items) for name, items in tensors.items()}))
    else:
        save(path, {name: tensor(items) for name, items in tensors.items()})


@pytest.mark.parametrize(
    "name",
    [
        *("optimizer.pt", "optimizer.safetensors", "scheduler.bin", "rng_state_0.pth", "training_args.bin"),
        *("pytorch_model.bin", "tf_model.h5", "flax_model.msgpack", "rust_model.ot", "consolidated.safetensors"),
        *("q4.gguf", "model.onnx", "64.tflite", "original/consolidated.00.pth", "coreml/a/b/weight.bin"),
    ],
)
def test_a_trainers_state_and_known_copies_are_only_named(no_kernels, name):
    INDEX.unlink()
    put(f"m/{name}", embed=f32(np.nan))
    outcome = gate(no_kernels)
    assert outcome.code == 0 and f"{name} went unread" in outcome.err


@pytest.mark.parametrize(
    "name",
    [
        *("adapter.safetensors", "adapter_model.bin", "2_Dense/model.safetensors", "2_Dense/pytorch_model.bin"),
        *("last.ckpt", "ema.pt", "global_step9/mp_rank_00_model_states.pt", "a/b/__0_0.distcp"),
        *("pytorch_model/mp_rank_00_model_states.pt", "pytorch_model_fsdp_0/__0_0.distcp", "lora.PT"),
    ],
)
def test_any_other_weights_fail_a_check(no_kernels, name):
    put(f"m/{name}", other=f32(1))
    outcome = gate(no_kernels)
    assert outcome.code == 2 and f"{name} went unread" in outcome.err
    assert minima(no_kernels, INDEX) == MINIMA


def test_an_adapter_is_the_model_and_a_trainers_state_never_is(both):
    put("lora/optimizer.pt", step=f32(1))
    assert_fails(gate(both, "lora"), 2, "only a trainer's state")
    put("lora/adapter_model.bin", lora_A=f32(np.nan))
    assert gate(both, "lora").code == 1
    put("lora/adapter_model.bin", lora_A=f32(1))
    assert gate(both, "lora").code == 0
    put("lora/pytorch_model.bin", w=f32(1))
    assert gate(both, "lora").code == 2


def test_a_distributed_checkpoint_is_named(both):
    put("d/meta.pt", step=f32(1))
    Path("d/__0_0.distcp").touch()
    assert_fails(gate(both, "d"), 2, "torch.distributed.checkpoint")


@pytest.mark.parametrize(
    ("names", "missing"),
    [
        (["model-00001-of-000163"], "model-00002-of-000163"),
        (["model-00000-of-00002"], "model-00001-of-00002"),
        (["a-1-of-1", "b-2-of-2"], "b-1-of-2"),
        (["w_0_of_3", "w_1_of_3", "w_3_of_3"], "w_2_of_3"),
        (["w-1-of-" + "9" * 30], "w-2-of-9"),
        (["w-0-of-2", "w-1-of-2"], None),
        (["w-0-of-2", "w-1-of-2", "w-2-of-2"], None),
        ([f"w-{number}-of-10" for number in range(1, 11)], None),
    ],
)
def test_shards_are_counted_in_every_family(both, names, missing):
    for name in names:
        put(f"s/{name}.safetensors", **{name: f32(1)})
    if missing:
        assert_fails(both.run("stats", "s"), 2, f"missing: {missing}")
    else:
        assert len(both.results("stats", "s")) == len(names)


def test_tensors_that_overlap_are_refused(both):
    entry = {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}
    header = json.dumps({"a": entry, "b": entry | {"data_offsets": [4, 12]}}).encode()
    Path("a").write_bytes(len(header).to_bytes(8, "little") + header + bytes(12))
    assert_fails(both.run("stats", "a"), 2, "'a' and 'b' overlap")


def test_more_shards_than_descriptors(no_kernels):
    Path("many").mkdir()
    for number in range(100):
        Path(f"many/{number}.safetensors").write_bytes(safetensors_bytes(**{f"t{number}": ("F32", f32(number))}))
    outcome = no_kernels.installed("reduce", "many", "--concat", "--format", "json", preexec_fn=limit_descriptors(48))
    assert outcome.results[0]["value"] == 4950
