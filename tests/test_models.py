"""A model's directory, and its index."""

import json
import os
from pathlib import Path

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


def test_other_weights_in_the_directory_are_named(no_kernels):
    save("m/optimizer.pt", {"step": tensor(f32(1))})
    outcome = no_kernels.run("stats", "m", "--expect", "nan == 0")
    assert outcome.code == 0 and "optimizer.pt went unread" in outcome.err


@pytest.mark.parametrize("name", ["adapter.safetensors", "2_Dense/model.safetensors"])
def test_more_of_the_model_fails_a_check(no_kernels, name):
    Path("m", name).parent.mkdir(exist_ok=True)
    Path("m", name).write_bytes(SECOND.read_bytes())
    outcome = no_kernels.run("stats", "m", "--expect", "nan == 0")
    assert outcome.code == 2 and f"{name} went unread" in outcome.err
    assert minima(no_kernels, INDEX) == MINIMA


def test_more_shards_than_descriptors(no_kernels):
    Path("many").mkdir()
    for number in range(100):
        Path(f"many/{number}.safetensors").write_bytes(safetensors_bytes(**{f"t{number}": ("F32", f32(number))}))
    outcome = no_kernels.installed("reduce", "many", "--concat", "--format", "json", preexec_fn=limit_descriptors(48))
    assert outcome.results[0]["value"] == 4950
