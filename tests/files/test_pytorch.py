"""PyTorch checkpoints."""

import pickle
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from checkpoint_files import Call, Name, Opcodes, Storage, ordered, parameter, pickled, save, tensor
from numpy.lib.stride_tricks import as_strided
from support import assert_fails, assert_same, f32, fault, random_array

from gpucli.io import transposing
from gpucli.io.formats import checkpoint_names, inert_pickle

WEIGHTS = f32(1, 2, 3, 4, 5, 6).reshape(2, 3)


def listed(gpucli, path="a.pt", *words):
    outcome = gpucli.run("cat", path, "--format", "json", *words)
    assert outcome.code == 0, outcome.err
    return {result["array"]: result["items"] for result in outcome.results}, outcome.err


def test_a_state_dict_of_every_type(gpucli):
    plain = {code: random_array(code, (3, 5), special=False) for code in ("f8", "f4", "f2", "i8", "i4", "u1", "b1")}
    brain, eight = WEIGHTS.astype(ml_dtypes.bfloat16), WEIGHTS.astype(ml_dtypes.float8_e4m3fn)
    tensors = {code: tensor(array) for code, array in plain.items()}
    tensors |= {"bf16": tensor(brain, kind="BFloat16"), "fp8": tensor(eight, dtype="float8_e4m3fn")}
    save("model.bin", ordered(tensors, {"_metadata": ordered({"": {"version": 1}})}))
    outcome = gpucli.run("argmax", "model.bin", "--format", "json")
    assert outcome.err == ""
    expected = {**plain, "bf16": WEIGHTS, "fp8": WEIGHTS}
    assert {each["array"]: each["index"] for each in outcome.results} == {
        name: array.argmax() for name, array in expected.items()
    }
    assert [each["dtype"] for each in outcome.results[-2:]] == ["bf16", "f8_e4m3"]
    assert gpucli.result("info", "model.bin[f4]")["format"] == "pytorch"


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("tile_bytes", [40_000, 16 << 20])
def test_views_of_one_storage(no_kernels, monkeypatch, compression, tile_bytes):
    monkeypatch.setattr(transposing, "_TILE_BYTES", tile_bytes)
    monkeypatch.setattr("gpucli.io.views._MOST_CROSSED", tile_bytes)
    flat = np.arange(400_000, dtype="i4")
    views = {
        "part": (7, (10, 3), (3, 1)),
        "transposed": (2, (300, 500), (1, 300)),
        "channels_last": (0, (20, 16, 25, 40), (16_000, 1, 640, 16)),
        "transposed_and_cut": (3, (150, 500), (1, 700)),
        "permuted_and_expanded": (4, (7, 2, 1, 300, 5), (1, 0, 9, 1000, 20)),
        "overlapping": (0, (30, 400), (7, 90)),
        "column": (5, (4,), (100_000,)),
        "stepped": (1, (100, 50), (4000, 3)),
        "expanded": (9, (4, 6), (0, 1)),
        "scalar": (399_999, (), ()),
        "empty": (400_000, (0, 3), (3, 1)),
    }
    save(
        "a.pt",
        {n: tensor(flat, offset=at, shape=shape, strides=by) for n, (at, shape, by) in views.items()},
        compression,
    )
    assert no_kernels.run("cat", "a.pt", "-o", "all.npz", "--chunk-size", "100000").code == 0
    with np.load("all.npz") as written:
        for name, (offset, shape, strides) in views.items():
            assert_same(written[name], as_strided(flat[offset:], shape, [4 * each for each in strides]))
        sums = no_kernels.run("reduce", "a.pt", "--format", "json").results
        assert {each["array"]: each["value"] for each in sums} == {name: written[name].sum() for name in views}
        cut = written["transposed_and_cut"]
    assert_same(no_kernels.array("cat", "a.pt[transposed_and_cut]", "--slice", "5:90:2,7:"), cut[5:90:2, 7:])
    assert_same(no_kernels.array("reduce", "a.pt[transposed_and_cut]", "--axis", 1), cut.sum(1))
    assert (
        no_kernels.result("argmin", "a.pt[transposed_and_cut]", "--map", "x % 9973")["index"] == (cut % 9973).argmin()
    )


def test_a_training_checkpoint_with_unknown_classes(no_kernels):
    layer = Call(
        "my.Linear", state={"training": True, "_parameters": ordered({"weight": parameter(WEIGHTS), "bias": None})}
    )
    checkpoint = {
        "epoch": 3,
        "model": Call("my.Net", state={"_modules": ordered({"fc": layer}), "_buffers": {"seen": tensor(f32(9))}}),
        "optimizer": {"state": {0: {"exp_avg": tensor(f32(0.5))}}, "param_groups": [{"lr": 0.1, "params": [0]}]},
        "args": Call("argparse.Namespace", state={"seed": 1}),
        "history": [tensor(f32(7)), (tensor(f32(8)),)],
        "by": {
            0.5: tensor(f32(1)),
            ("a", 2): Call(
                "torch._utils._rebuild_parameter_with_state", (tensor(f32(2)), True, None, {"scale": tensor(f32(3))})
            ),
        },
        "nothing": Opcodes(pickle.dumps(f32(), protocol=2)[2:-1]),
        "rng": Opcodes(pickle.dumps(np.array([[200, 1], [2, 3]], ">u2").T, protocol=2)[2:-1]),
    }
    save("a.pt", checkpoint)
    found, notes = listed(no_kernels)
    assert found == {
        "model.fc.weight": WEIGHTS.tolist(),
        "model.seen": [9],
        "optimizer.state.0.exp_avg": [0.5],
        "history.0": [7],
        "history.1.0": [8],
        "by.0.5": [1],
        "by.a,2": [2],
        "by.a,2.scale": [3],
        "nothing": [],
        "rng": [[200, 2], [1, 3]],
    }
    assert notes == "gpucli: a.pt: skipped epoch, optimizer.param_groups, args (not tensors)\n"
    assert no_kernels.run("stats", "a.pt", "--expect", "nan == 0").code == 0


def test_a_bare_tensor_is_one_array_and_may_be_big_endian(no_kernels):
    save("a.pt", tensor(WEIGHTS.astype(">f4")), byteorder="big")
    assert_same(no_kernels.array("cat", "a.pt"), WEIGHTS)
    assert no_kernels.last["array"] is None


@pytest.mark.parametrize("function", ["os.mkdir", "builtins.eval", "marker.made"])
def test_nothing_that_the_pickle_names_is_imported_or_called(no_kernels, function):
    Path("marker.py").write_text("open('imported', 'w')")
    argument = "made" if function == "os.mkdir" else "open('made', 'w')"
    save("a.pt", {"trap": Call(function, (argument,)), "w": tensor(WEIGHTS)})
    outcome = no_kernels.installed("stats", "a.pt", "--format", "json", env=fault("import sys; sys.path.append('.')"))
    assert (outcome.code, outcome.results[0]["max"]) == (0, 6)
    assert {path.name for path in Path().iterdir()} == {"a.pt", "marker.py"}


def doubled(times):
    """A tuple of two of a tuple of two of... It is small as a pickle, but vast as a tree."""
    return pickle.EMPTY_TUPLE + (pickle.DUP + pickle.TUPLE2) * times


STRANGE = {
    "refers to itself": (pickle.EMPTY_LIST + pickle.DUP + pickle.APPEND, None),
    "a deep key": (pickle.EMPTY_DICT + pickle.EMPTY_TUPLE + pickle.TUPLE1 * 200_000 + b"N" + pickle.SETITEM, None),
    "a vast key": (pickle.EMPTY_DICT + doubled(90) + b"N" + pickle.SETITEM, None),
    "a far memo slot": (b"N" + pickle.LONG_BINPUT + b"\xff\xff\xff\xff", None),
    "deep": (pickle.EMPTY_TUPLE + pickle.TUPLE1 * 200_000, "nested over 100 levels"),
    "vast": (doubled(90), "too many parts"),
    "endless": (b"N" + (pickle.DUP + pickle.POP) * 2_000_000, "too many objects"),
    "claims an exabyte": (pickle.BINBYTES8 + (2**60).to_bytes(8, "little"), "corrupt"),
    "claims a bytearray": (pickle.BYTEARRAY8 + (2**36).to_bytes(8, "little"), "corrupt"),
    "many arguments": (pickled(Call("torch._utils._rebuild_tensor_v2", (None,) * 99), {}), "too many arguments"),
    "an extension": (pickle.EXT1 + b"\x01", "corrupt"),
}


@pytest.mark.parametrize("case", STRANGE)
def test_a_strange_pickle_gets_an_answer_or_a_refusal(no_kernels, case):
    opcodes, refusal = STRANGE[case]
    save("a.pt", {"odd": Opcodes(opcodes), "w": tensor(WEIGHTS)})
    if refusal:
        assert_fails(no_kernels.run("stats", "a.pt"), 2, refusal)
    else:
        assert listed(no_kernels)[0] == {"w": WEIGHTS.tolist()}


@pytest.mark.parametrize(
    ("geometry", "phrase"),
    [
        ({"shape": (7,)}, "claims 28 bytes of its storage, which holds 24"),
        ({"offset": 1}, "claims 28 bytes"),
        ({"strides": (4, 1)}, "claims 28 bytes"),
        ({"strides": (3, -1)}, "corrupt"),
        ({"shape": (2**40, 2**40), "strides": (0, 0)}, "corrupt"),
        ({"shape": (2**50,), "strides": (0,)}, "repeats"),
    ],
)
def test_a_tensor_that_does_not_fit_its_storage(no_kernels, geometry, phrase):
    save("a.pt", {"w": tensor(WEIGHTS, **geometry)})
    assert_fails(no_kernels.run("stats", "a.pt"), 2, "a.pt[w]", phrase)


@pytest.mark.parametrize(
    ("odd", "phrase"),
    [
        (Call("torch._utils._rebuild_sparse_tensor", ("coo", (tensor(f32(np.nan)),))), "sparse"),
        (Call("torch._utils._rebuild_qtensor", (Storage(np.zeros(2, "u1"), "QInt8"),)), "quantized"),
        (tensor(np.zeros(2, "c8"), kind="ComplexFloat"), "complex64"),
        (tensor(np.zeros(2, "u1"), dtype="float4_e2m1fn_x2"), "float4"),
        (Opcodes(pickle.dumps(np.ma.array([np.nan]), protocol=2)[2:-1]), "another kind"),
        (Opcodes(pickle.dumps(f32(np.nan), protocol=5)[11:-1]), "another kind"),
        ({(1, 2): 3, Opcodes(b"N"): Storage(f32(1))}, "bare storage"),
    ],
)
def test_a_check_does_not_pass_over_other_tensors(no_kernels, odd, phrase):
    save("a.pt", {"odd": odd, "w": tensor(WEIGHTS)})
    assert phrase in listed(no_kernels)[1]
    assert no_kernels.run("stats", "a.pt", "--expect", "nan == 0").code == 2
    assert no_kernels.run("stats", "a.pt", "--expect", "nan == 0", "--array", "w").code == 0


def test_a_storage_that_no_tensor_claims_fails_a_check(no_kernels):
    save("a.pt", {"w": tensor(WEIGHTS)}, **{"constants/0": f32(np.nan).tobytes()})
    outcome = no_kernels.run("stats", "a.pt", "--expect", "nan == 0")
    assert outcome.code == 2 and "1 storage could not be traced" in outcome.err


def test_damaged_and_old_checkpoints(no_kernels):
    save("a.pt", {"w": tensor(WEIGHTS)})
    whole = Path("a.pt").read_bytes()
    old = pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2) + pickle.dumps(1001, protocol=2)
    for name, data, phrase in (
        ("cut.pt", whole[:-40], "truncated"),
        ("flipped.pt", whole.replace(WEIGHTS.tobytes(), (WEIGHTS + 1).tobytes()), "CRC"),
        ("old.pt", old, "PyTorch checkpoint in the non-zip form"),
        ("pytorch_model.bin", old, "PyTorch checkpoint in the non-zip form"),
    ):
        Path(name).write_bytes(data)
        assert_fails(no_kernels.run("stats", name), 2, phrase)


def test_a_tensor_that_holds_only_its_own_shard_fails_a_check(both):
    wrapper = Name("torch._utils._rebuild_wrapper_subclass"), Name("torch.distributed.tensor.DTensor"), ((4, 3),)
    shard = Call("torch._tensor._rebuild_from_type_v2", (*wrapper, {"_local_tensor": tensor(WEIGHTS)}))
    save("a.pt", {"w": shard, "b": tensor(f32(1))})
    outcome = both.run("stats", "a.pt", "--expect", "nan == 0")
    assert outcome.code == 2 and "w (one rank's shard" in outcome.err
    assert both.result("stats", "a.pt", "--expect", "nan == 0", "--exclude", "w")["array"] == "b"


def test_long_lists_beside_the_tensors(no_kernels, monkeypatch):
    def listing(items):
        return Opcodes(pickle.dumps(items, protocol=2)[2:-1])

    monkeypatch.setattr(inert_pickle, "_MOST_STEPS", 20_000)
    monkeypatch.setattr(checkpoint_names, "_MOST_REPEATS", 1000)
    losses = [0.5] * 1_000_001
    lists = {"losses": listing([losses, losses]), "log": listing([(step, 0.5) for step in range(2000)])}
    save("a.pt", {**lists, "w": tensor(WEIGHTS)})
    found, notes = listed(no_kernels)
    assert found == {"w": WEIGHTS.tolist()} and "skipped losses, log" in notes
