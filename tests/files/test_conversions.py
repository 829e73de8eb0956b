"""Checkpoints that differ in their names, layout or precision: --rename, --transpose, --dequantize and --dtype."""

import json
import os
import shlex
from pathlib import Path

import checkpoint_files as pt
import h5py
import ml_dtypes
import numpy as np
import pytest
import safetensors
from support import assert_fails, assert_same, f32, records, safetensors_bytes

W = np.arange(6, dtype="f4").reshape(2, 3)
CODES = np.arange(24, dtype="i1").reshape(4, 6)


def archive(path, *names):
    np.savez(path, **dict.fromkeys(names, W))
    return path


def statuses(gpucli, *words):
    outcome = gpucli.run("compare", *words, "--format", "json")
    return outcome.code, {each["array"]: each["status"] for each in outcome.results}


@pytest.mark.parametrize(
    ("renames", "names"),
    [
        (["module.*=*"], ["h.0.mlp.w", "h.11.w", "a[0]"]),
        (["module.*=*", "h.*.*=blk.*_*"], ["blk.0_mlp.w", "blk.11_w", "a[0]"]),
        (["h.*=x.*", "*.h.*.w=*", "a[0]=b=c"], None),
        (["a[0]=b=c", "*.w=*"], ["module.h.0.mlp", "module.h.11", "b=c"]),
        (["*=m/*"], ["m/module.h.0.mlp.w", "m/module.h.11.w", "m/a[0]"]),
    ],
)
def test_renames_apply_in_order(gpucli, renames, names):
    path = archive("a.npz", "module.h.0.mlp.w", "module.h.11.w", "a[0]")
    words = "cat", path, "-o", "b.npz", *(word for each in renames for word in ("--rename", each))
    if names is None:
        assert_fails(gpucli.run(*words), 2, "gives both", "the name 'module'")
    else:
        assert [each["array"] for each in gpucli.results(*words)] == names == list(np.load("b.npz"))


def test_renames_come_before_choosing_and_pairing(gpucli, no_kernels):
    a, b, rename = archive("a.npz", "module.w", "module.v"), archive("b.npz", "w", "v"), ("--rename", "module.*=*")
    assert (
        statuses(no_kernels, a, b, *rename) == statuses(no_kernels, b, a, *rename) == (0, {"w": "equal", "v": "equal"})
    )
    assert no_kernels.result("reduce", f"{b}[w]", "--with", f"y={a}", "--map", "x * y", *rename)["value"] == 55
    assert gpucli.result("info", a, "--exclude", "v", *rename)["array"] == "w"
    assert_fails(no_kernels.run("cat", f"{a}[w]", "-o", a, *rename), 2, "module.v would not be written back")
    no_kernels.results("cat", a, "-o", a, *rename)
    assert list(np.load(a)) == ["w", "v"]
    for rename, phrase in (("w", "OLD=NEW"), ("w=", "OLD=NEW"), ("w=*", "more *"), ("w*=*", "without a name")):
        assert_fails(gpucli.run("info", b, "--rename", rename), 2, phrase)


@pytest.mark.parametrize(
    ("ours", "theirs", "rename"),
    [
        ("module.", "", "module.*=*"),
        ("", "model._orig_mod.", "model._orig_mod.*=*"),
        ("module.", "net/", "module.*=net/*"),
        ("model.", "model.model.", "model.model.*=model.*"),
        ("model.language_model.", "model.", "model.language_model.*=model.*"),
        ("ema_", "", "ema_*=*"),
        ("module.model.", "model.", "module.*=*"),
    ],
)
def test_a_prefix_gets_one_line(no_kernels, ours, theirs, rename):
    names = [f"layers.{number}.{part}" for number in range(12) for part in ("weight", "bias")] + ["head"]
    a, b = (archive(path, *(prefix + name for name in names)) for path, prefix in (("a.npz", ours), ("b.npz", theirs)))
    outcome = no_kernels.run("compare", a, b)
    assert_fails(outcome, 1, f"add --rename '{rename}'\n")
    assert len(outcome.err.splitlines()) == 1
    assert no_kernels.run("compare", a, b, *shlex.split(outcome.err)[-2:]).code == 0


def test_prefixes_that_fit_equally_are_all_named(no_kernels):
    a, b = archive("a.npz", "model.w", "model.v", "ema.w", "ema.v"), archive("b.npz", "w", "v")
    assert_fails(no_kernels.run("compare", a, b), 1, "--rename 'ema.*=*' or 'model.*=*'")


def test_members_that_are_really_missing_keep_their_rows(no_kernels):
    a, b = archive("a.npz", "module.w", "module.v", "module.head"), archive("b.npz", "w", "v")
    assert statuses(no_kernels, a, b) == (1, {"module.head": "missing"})
    a, b = archive("a.npz", "w", "layers.7.w"), archive("b.npz", "w", "layers.8.w")
    assert statuses(no_kernels, a, b) == (1, {"w": "equal", "layers.7.w": "missing", "layers.8.w": "missing"})


def test_transposes_are_of_the_first_input(both):
    square = np.arange(9, dtype="f4").reshape(3, 3)
    np.savez("a.npz", **{"c.weight": W, "c.bias": W[0], "c.fortran": np.asfortranarray(W), "square": square})
    np.savez("b.npz", **{"c.weight": W.T, "c.bias": W[0], "c.fortran": W.T.copy(), "square": square})
    assert statuses(both, "a.npz", "b.npz", "--transpose", "c.*")[0] == 0
    assert statuses(both, "a.npz[square]", "a.npz[square]", "--transpose", "square") == (1, {"square": "differs"})


def test_transposes_of_any_format(no_kernels):
    with h5py.File("a.h5", "w") as file:
        for name, array in (("w", W), ("row", W[:1])):
            file.create_dataset(name, data=array, chunks=(1, 2), compression="gzip")
    assert_same(no_kernels.array("cat", "a.h5[w]", "--transpose", "w", "--rows", "1:"), W.T[1:])
    assert_same(no_kernels.array("cat", "a.h5[row]", "--transpose", "*", "--slice", "::2"), W[:1].T[::2])
    assert_same(no_kernels.array("cat", W, "--transpose", "*"), W.T)
    assert_fails(no_kernels.run("cat", "a.h5", "--transpose", "v*"), 2, "matches no 2-D member")
    outcome = no_kernels.run("cat", "a.h5[w]", "a.h5[w]", "--transpose", "w", "--format", "json")
    assert [each["shape"] for each in outcome.results] == [[3, 2], [2, 3]] and "only for the first" in outcome.err


def model(config=None, **tensors):
    """A directory, with each tensor in a shard of its own."""
    os.makedirs("m", exist_ok=True)
    for number, (name, array) in enumerate(tensors.items()):
        type_name = f"{array.dtype.kind.upper()}{8 * array.itemsize}" if array.dtype.kind != "V" else "BF16"
        Path(f"m/{number}.safetensors").write_bytes(safetensors_bytes(**{name: (type_name, array)}))
    if config:
        Path("m/config.json").write_text(json.dumps({"quantization_config": config}), "utf-8-sig")
    return "m"


@pytest.mark.parametrize(
    ("config", "of_scales", "tile"),
    [
        (None, (1,), (4, 6)),
        (None, (4,), (1, 6)),
        ({"quant_method": "fp8", "weight_block_size": [3, 4]}, (2, 2), (3, 4)),
        ({"config_groups": {"g": {"weights": {"block_structure": [2, 3]}}}}, (2, 2), (2, 3)),
        (
            {"quant_method": "compressed-tensors", "config_groups": {"g": {"weights": {"group_size": 2}}}},
            (4, 3),
            (1, 2),
        ),
    ],
)
def test_where_scales_apply(gpucli, no_kernels, config, of_scales, tile):
    scales = (np.arange(np.prod(of_scales)).reshape(of_scales) + 0.5).astype(ml_dtypes.bfloat16)
    path = model(config, weight=CODES, weight_scale=scales, input_scale=f32(3))
    assert [each["array"] for each in gpucli.results("info", path, "--dequantize")] == ["weight", "input_scale"]
    spread = np.kron(scales.astype("f4").reshape(len(scales), -1), np.ones(tile, "f4"))[:4, :6]
    assert_same(no_kernels.array("cat", f"{path}[weight]", "--dequantize"), CODES * spread)
    assert_same(no_kernels.array("cat", f"{path}[weight]"), CODES)


@pytest.mark.parametrize(
    ("tensors", "phrase"),
    [
        ({"weight": CODES, "weight_scale": np.ones((2, 2), "f4")}, "128 x 128"),
        ({"weight": CODES, "weight_scale": np.ones((1, 6), "f4")}, "its scales is (1, 6)"),
        ({"weight": CODES, "weight_scale": f32(1), "weight_zero_point": CODES[0, :1]}, "zero point"),
        ({"weight": CODES, "weight_scale": f32(1), "weight_scale_inv": f32(1)}, "weight_scale_inv"),
        ({"weight": CODES, "weight_scale": f32(1), "weight_scale_2": f32(1)}, "weight_scale_2"),
        ({"weight": CODES.view("u1"), "weight_scale": f32(1)}, "not u8"),
        ({"weight": W, "weight_scale": f32(1)}, "not f32"),
        ({"weight": CODES, "weight_scale": np.ones(1, "u1")}, "scales of u8"),
        ({"weight": CODES, "SCB": f32(1, 1, 1, 1)}, "finds no weight_scale"),
        ({"experts.up_proj": CODES}, "finds no weight_scale"),
        ({"weight_scale": f32(1)}, "lacks its partner"),
        ({"qweight": CODES.astype("i4"), "scales": W}, "does not know"),
        ({"weight": CODES, "weight_scale": f32(1), "config": {"quant_method": "bitnet"}}, "'bitnet'"),
        ({"weight": CODES, "weight_scale": f32(1), "config": {"weight_block_size": [0, 1]}}, "config.json"),
        ({"up_blocks": np.ones((2, 8), "u1"), "up_scales": np.ones(2, "u1")}, "MXFP4 has 16"),
    ],
)
def test_other_schemes_are_refused(no_kernels, tensors, phrase):
    outcome = no_kernels.run("stats", model(**tensors), "--dequantize")
    assert outcome.code == 2 and phrase in outcome.err and "internal error" not in outcome.err


def test_a_damaged_checkpoint_fails_although_it_is_dequantized(no_kernels):
    pt.save("m.pt", {"weight": pt.tensor(CODES, kind="Char"), "weight_scale": pt.tensor(f32(2))})
    assert no_kernels.result("stats", "m.pt", "--dequantize", "--expect", "max == 46")["ok"]
    Path("m.pt").write_bytes(Path("m.pt").read_bytes().replace(CODES.tobytes(), CODES[::-1].tobytes()))
    assert no_kernels.run("stats", "m.pt", "--dequantize", "--expect", "max == 46").code == 2


def test_dtype_converts_floats_and_keeps_the_rest(both):
    floats = np.append(np.random.default_rng(0).normal(0, 1, 5000), [np.inf, np.nan, 3.39e38]).astype("f4")
    ids = np.array([2**60 + 1, -1])
    Path("m").write_bytes(safetensors_bytes(w=("F32", floats), ids=("I64", ids), on=("BOOL", ids > 0)))
    both.results("cat", "m", "--dtype", "bfloat16", "-o", "out.safetensors")
    written = dict(safetensors.deserialize(Path("out.safetensors").read_bytes()))
    assert {name: (each["dtype"], bytes(each["data"])) for name, each in written.items()} == {
        "w": ("BF16", floats.astype(ml_dtypes.bfloat16).tobytes()),
        "ids": ("I64", ids.tobytes()),
        "on": ("BOOL", b"\1\0"),
    }
    assert safetensors.safe_open("out.safetensors", "np").metadata() == {"format": "pt"}
    floats[4000] = -3.4e38
    Path("m").write_bytes(safetensors_bytes(w=("F32", floats), small=("F32", W)))
    outcome = both.run("cat", "m", "--dtype", "bf16", "-o", "new.safetensors")
    assert outcome.code == 2 and "m[w]: 1 finite item would overflow bf16" in outcome.err
    assert not Path("new.safetensors").exists()


def test_scaled_weights_are_never_converted_bare(no_kernels):
    codes = W.astype(ml_dtypes.float8_e4m3fn)
    Path("m").write_bytes(safetensors_bytes(weight=("F8_E4M3", codes), weight_scale=("F32", f32(0.5))))
    assert_fails(no_kernels.run("cat", "m", "--dtype", "f16", "-o", "out.npz"), 2, "add --dequantize")
    no_kernels.results("cat", "m", "--dtype", "f16", "-o", "out.npz", "--dequantize")
    assert_same(np.load("out.npz")["weight"], (W / 2).astype("f2"))
    assert "--dequantize applies" in no_kernels.run("compare", "m", "out.npz").err


def test_what_dtype_takes(no_kernels):
    for name, fits, overflows in (("f16", 65519.9, 65520.0), ("f8_e4m3", 464.0, 464.1), ("f32", 3.4028235e38, 3.41e38)):
        assert np.isfinite(no_kernels.array("cat", np.array([fits]), "--dtype", name)).all()
        assert_fails(no_kernels.run("cat", np.array([-overflows]), "--dtype", name), 2, f"overflow {name}")
    assert_same(no_kernels.array("cat", f32(1e9, 3), "--dtype", "f16", "--where", "x < 9"), np.array([3], "f2"))
    assert_same(no_kernels.array("cat", np.array([3]), "--dtype", "f16", "--map", "x / 2"), np.array([1.5], "f2"))
    assert_fails(no_kernels.run("cat", W, "--dtype", "i8"), 2, "--map")
    assert_fails(no_kernels.run("cat", records(n=[1], v=[1.5]), "--dtype", "f16"), 2, "--field")


def test_a_view_that_is_negated_lazily(no_kernels):
    def flagged(tensor, flag):
        return tensor._replace(arguments=(*tensor.arguments, {flag: True}))

    imaginary, halves = pt.tensor(W, offset=1, shape=(3,), strides=(2,)), W.astype(ml_dtypes.bfloat16).view("u2")
    tensors = {"imag": imaginary, "half": pt.tensor(halves, kind="BFloat16", shape=(3, 2), strides=(1, 3))}
    pt.save(
        "m.pt", {"odd": flagged(imaginary, "conj"), **{name: flagged(each, "neg") for name, each in tensors.items()}}
    )
    assert_same(no_kernels.array("cat", "m.pt[imag]"), f32(-1, -3, -5))
    assert_same(no_kernels.array("cat", "m.pt[half]"), -W.T)
    assert_fails(no_kernels.run("cat", "m.pt[odd]"), 2, "resolve_conj")


@pytest.mark.parametrize("bounded", ["clip(x, -65504, 65504)", "clip(x, -65504.0, 65504.0)"])
def test_a_map_before_a_conversion_leaves_the_other_members_alone(both, bounded):
    members = {"w": f32(1, 7e4), "ids": np.array([0, 70000, 131071]), "codes": CODES, "mask": np.array([True, False])}
    np.savez("a.npz", **members)
    outcome = both.run("cat", "a.npz", "--dtype", "f16", "--map", bounded, "-o", "b.npz")
    assert outcome.code == 0 and "kept as it is" in outcome.err
    for name, expected in (members | {"w": np.array([1, 65504], "f2")}).items():
        assert_same(np.load("b.npz")[name], expected)


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        (["--array", "*"], [[1, 70000], [5, 3]]),
        (["--where", "x > 1"], [70000, 5, 3]),
        (["--where", "x == max(x)", "--axis", 1], [70000, 5]),
    ],
)
def test_no_other_option_lets_the_map_reach_the_integers(both, options, kept):
    ids = np.array([[1, 70000], [5, 3]])
    np.savez("a.npz", w=ids.astype("f4"), ids=ids)
    assert both.run("cat", "a.npz", "--dtype", "f16", "--map", "min(x, 9)", *options, "-o", "b.npz").code == 0
    assert_same(np.load("b.npz")["ids"], np.array(kept))
    assert_same(np.load("b.npz")["w"], np.minimum(kept, 9).astype("f2"))


def test_a_member_that_lacks_the_field_spoils_no_others_conversion(no_kernels):
    np.savez("a.npz", a=records(u=f32(1), v=f32(2)), b=records(z=f32(1)), c=records(u=f32(3), v=f32(2)))
    outcome = no_kernels.run("cat", "a.npz", "--field", "u", "--dtype", "f16", "--map", "x * 2", "--format", "json")
    assert (outcome.code, [each["items"] for each in outcome.results]) == (2, [[2], [6]])
    assert "a.npz[b]" in outcome.err


def test_integers_that_are_chosen_by_name_are_mapped_and_converted(both):
    np.savez("a.npz", codes=CODES)
    assert_same(both.array("cat", "a.npz[codes]", "--dtype", "f16", "--map", "x * 0.5"), (CODES / 2).astype("f2"))
