"""Reading and writing every format."""

import io
import json
import os
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
from format_samples import WRITERS
from support import (
    EXECUTABLE,
    assert_fails,
    assert_same,
    fault,
    npy_bytes,
    npy_with_header,
    random_array,
    records,
    safetensors_bytes,
)

from gpucli.io import transposing

DATA = random_array("i4", 3001)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_header_versions(gpucli, version):
    with open("data.anything", "wb") as file:
        np.lib.format.write_array(file, DATA, version)
    assert gpucli.result("argmin", "data.anything")["index"] == DATA.argmin()


@pytest.mark.parametrize(
    "header",
    [
        "{'descr':'<u1','fortran_order':False,'shape':(3,)}",
        "{'shape': (3L, 1L), 'fortran_order': True, 'descr': u'|u1'}" + " " * 5001 + "\n",
        '{"descr": ">u1", "fortran_order": False, "shape": (1, 3), }\n',
    ],
)
def test_headers_of_other_writers(gpucli, header):
    Path("data.npy").write_bytes(npy_with_header(header, bytes([5, 2, 9])))
    assert gpucli.result("argmin", "data.npy")["index"] == 1


@pytest.mark.parametrize("shape", [(), (0,), (7,), (2, 0, 3), (3, 4)])
@pytest.mark.parametrize("dtype", ["?", "i1", ">u2", "f8"])
def test_the_usual_header(gpucli, dtype, shape):
    data = np.zeros(shape, dtype, order="F")
    result = gpucli.result("info", data)
    assert (result["shape"], result["order"]) == (list(shape), "F" if np.isfortran(data) else "C")
    assert result["dtype"] == {"?": "bool", "i1": "i8", ">u2": ">u16", "f8": "f64"}[dtype]


def test_an_empty_array_of_an_impossible_shape_is_refused(no_kernels):
    shape = (0, 2**40, 2**40)
    Path("a.npy").write_bytes(npy_with_header(repr({"descr": "<f4", "fortran_order": False, "shape": shape})))
    assert_fails(no_kernels.run("cat", "a.npy"), 2, "shape is too large")
    header = json.dumps({"w": {"dtype": "F32", "shape": shape, "data_offsets": [0, 0]}}).encode()
    Path("a.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
    assert_fails(no_kernels.run("cat", "a.safetensors"), 2, "lacks a valid dtype, shape or offsets")
    Path("a.raw").touch()
    assert_fails(no_kernels.run("cat", "a.raw", "--layout", "f32", "--shape", ",".join(map(str, shape))), 2, "--shape")


def test_members_that_cannot_be_opened_share_a_message(gpucli):
    np.savez("all.npz", first=DATA, second=DATA)
    sound = Path("all.npz").read_bytes()
    Path("all.npz").write_bytes(sound.replace(b"first", b"other", 1).replace(b"second", b"latter", 1))
    assert_fails(gpucli.run("stats", "all.npz"), 2, "header is damaged")
    encrypted = bytearray(sound)
    encrypted[sound.rfind(b"PK\x01\x02") + 8] |= 1
    Path("all.npz").write_bytes(encrypted)
    assert_fails(gpucli.run("stats", "all.npz", "--array", "second"), 2, "encrypted")


def test_zero_dimensions(gpucli):
    result = gpucli.result("argmin", np.array(7, "i2"))
    assert (result["value"], result["index"], result["coords"]) == (7, 0, [])
    assert_same(gpucli.array("mask", np.array(7, "i2"), "--where", "x > 0"), np.array(True))


@pytest.mark.parametrize("dtype", ["i4", [("é", "u1")], [("温度", "f4")], [(f"field{at}", "u1") for at in range(5000)]])
@pytest.mark.filterwarnings("ignore:Stored array in format")
def test_output_is_what_numpy_saves(gpucli, dtype):
    data = np.zeros(12, dtype)
    gpucli.result("compact", data, "--where", "1 < 2", "-o", "out.npy", "--device", "cpu")
    assert Path("out.npy").read_bytes() == npy_bytes(data)


@pytest.mark.parametrize("align", [False, True])
@pytest.mark.matrix
def test_records_of_any_fields(tiny_path, align):
    dtype = np.dtype(
        [
            ("flag", "?"),
            ("name", "U3"),
            ("at", [("x", ">f8"), ("y", "i2")]),
            ("z", "c8"),
            ("v", "u2", 3),
            ("t", "M8[s]"),
        ],
        align=align,
    )
    data = np.zeros(500, dtype)
    data["at"]["x"], data["flag"], data["name"] = random_array("f8", 500, special=False), np.arange(500) % 2, "né"
    result = tiny_path.result("argmax", data, "--field", "at.x", "--where", "flag and at.y == 0")
    assert result["index"] == 2 * data["at"]["x"][1::2].argmax() + 1
    assert (result["record"]["name"], result["record"]["v"]) == ("né", [0, 0, 0])
    assert_same(tiny_path.array("compact", data, "--where", "not flag"), data[::2])


@pytest.mark.parametrize("shape", [(700, 3), (3, 700), (50, 40, 30), (2, 300, 5, 2), (900, 1, 2)])
def test_fortran_order_is_read_in_c_order(gpucli, monkeypatch, shape):
    monkeypatch.setattr(transposing, "_TILE_BYTES", 500)
    data = np.asfortranarray(random_array(">i2", shape))
    assert_same(gpucli.array("scan", data, "--chunk-size", 3000), data.cumsum())
    assert gpucli.result("argmin", data, "--count", 1111)["index"] == data.ravel()[:1111].argmin()


def test_columns(gpucli):
    table = random_array("u4", (900, 2)) % 7
    for data in (table, np.asfortranarray(table)):
        result = gpucli.result("argmax", data, "--columns", "key,value")
        assert (result["index"], result["dtype"]) == (table.tolist().index([6, 6]), "key:u32,value:u32")
    assert_fails(gpucli.run("argmax", table, "--columns", "a,b,c"), 2, "(900, 2)")


def test_raw_files(gpucli):
    data = records(tag=random_array("u1", 99), level=random_array(">i2", 99))
    Path("data.npy").write_bytes(b"HEAD!" + data.tobytes())
    result = gpucli.result("argmin", "data.npy", "--layout", "tag:uint8,level:>i16", "--offset", 5, "--field", "level")
    assert (result["index"], result["dtype"]) == (data["level"].argmin(), "tag:u8,level:>i16")
    assert_fails(gpucli.run("argmin", "data.npy", "--layout", "f4"), 2, "f32")


def test_key_value_files(gpucli):
    np.array([5, 1, 2, 8, 2, 7], "<u4").tofile("pairs.bin")
    gpucli.result("sort", "pairs.bin", "--layout", "kv", "-o", "sorted.kv")
    assert np.fromfile("sorted.kv", "<u4").tolist() == [2, 8, 2, 7, 5, 1]
    assert gpucli.result("argmin", "sorted.kv")["record"] == {"key": 2, "value": 7}
    Path("array.bin").write_bytes(npy_bytes(DATA))
    assert gpucli.result("argmin", "array.bin")["dtype"] == "i32"


def test_a_large_output_of_unknown_length(gpucli):
    data = random_array("u8", 3_000_001)
    assert_same(gpucli.array("compact", data, "--where", "x > 1e18"), data[data > 10**18])


def test_other_outputs(gpucli):
    gpucli.result("scan", DATA, "-o", "out.raw")
    assert Path("out.raw").read_bytes() == DATA.cumsum().tobytes()
    assert_fails(gpucli.run("scan", DATA, "-o", "out.kv"), 2, "u32 pairs")
    assert_fails(gpucli.run("scan", DATA, "-o", "out.png"), 2, ".png")
    assert_fails(gpucli.run("scan", DATA, DATA, "-o", "two.npy"), 2, "--array", "--concat")
    assert {path.name for path in Path().iterdir() if not path.name.startswith("input")} == {"out.raw"}


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(gpucli, save):
    grid = np.asfortranarray(random_array("f4", (300, 400), special=False))
    save("all.npz", data=DATA, words=np.array(["a"]), grid=grid, objects=np.array([{}]))
    outcome = gpucli.run("argmax", "all.npz", "--format", "json", "--chunk-size", "5000")
    assert [(each["array"], each["index"]) for each in outcome.results] == [
        ("data", DATA.argmax()),
        ("grid", grid.argmax()),
    ]
    assert outcome.code == 0 and "words" in outcome.err and "objects" in outcome.err
    assert gpucli.result("histogram", "all.npz", "--array", "data")["counts"] == np.histogram(DATA)[0].tolist()
    assert_same(gpucli.array("argmin", "all.npz", "--array", "grid", "--axis", 0), grid.argmin(0))
    assert_fails(gpucli.run("argmax", "all.npz", "--array", "words"), 2, "text")
    assert_fails(gpucli.run("argmax", "all.npz", "--array", "other"), 2, "data, words")


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_flipped_bit_in_an_archive_is_noticed(gpucli, compression):
    data = random_array("u4", 3_000_000 if compression == zipfile.ZIP_STORED else 30_000)
    with zipfile.ZipFile("data.npz", "w", compression) as archive:
        archive.writestr("a.npy", npy_bytes(data))
    assert gpucli.result("reduce", "data.npz")["value"] == data.sum()
    damaged = bytearray(Path("data.npz").read_bytes())
    damaged[len(damaged) // 2] ^= 1
    Path("data.npz").write_bytes(damaged)
    assert_fails(gpucli.run("reduce", "data.npz"), 2, "corrupt")


def test_safetensors(tiny_path):
    floats = (random_array("f4", (40, 50), special=False).view("u4") & 0xFFFF0000).view("f4")
    floats[3, 3] = 0.10009765625  # 0.1 in bf16
    brain, half = (floats.view("u4") >> 16).astype("u2"), random_array("f2", 7, special=False)
    Path("model").write_bytes(safetensors_bytes(odd=("F8_E3M4", np.zeros(3, "u1")), w=("BF16", brain), h=("F16", half)))
    outcome = tiny_path.run("argmin", "model", "--format", "json")
    assert [(each["dtype"], each["index"]) for each in outcome.results] == [
        ("bf16", floats.argmin()),
        ("f16", half.argmin()),
    ]
    assert outcome.code == 0 and "odd" in outcome.err
    weights = tiny_path.with_options("--array", "w")
    assert_same(weights.array("sort", "model"), np.sort(floats, axis=None))
    assert weights.array("compact", "model", "--where", "x == 0.1", "--indices").tolist() == [153]
    assert weights.run("reduce", "model", "--op", "max", "--where", "x <= 0.1", "--expect", "value == 0.1").code == 0
    assert weights.result("histogram", "model", "--bins", 300)["counts"] == np.histogram(floats, 300)[0].tolist()
    assert weights.result("stats", "model")["std"] == pytest.approx(floats.std(dtype="f8"), rel=1e-5)


def test_concat(tiny_path):
    parts = [random_array("i2", (7, 9)), np.zeros(0, "i2"), np.asfortranarray(random_array(">i2", (80, 41), 1))]
    joined = np.concatenate([part.ravel() for part in parts])
    result = tiny_path.result("argmax", *parts, "--concat")
    assert [result[name] for name in ("index", "file", "coords", "count")] == [joined.argmax(), None, None, len(joined)]
    assert_same(tiny_path.array("scan", *parts, "--concat", "--count", 99), joined[:99].cumsum())
    assert_fails(tiny_path.run("argmax", parts[0], DATA, "--concat"), 2, "i16", "i32")


def test_concat_of_more_files_than_may_be_open(gpucli):
    import resource

    for number in range(300):
        np.save(f"{number:03}.npy", np.array([number]))
    outcome = gpucli.installed(
        "reduce",
        *sorted(os.listdir()),
        "--concat",
        "--format",
        "json",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200)),
    )
    assert outcome.results[0]["value"] == sum(range(300))


def test_standard_input(gpucli):
    archive = io.BytesIO()
    np.savez_compressed(archive, only=DATA)
    for data, options in [(npy_bytes(DATA), []), (archive.getvalue(), []), (DATA.tobytes(), ["--layout", "i32"])]:
        outcome = gpucli.installed("histogram", "-", *options, "--format", "json", input=data)
        assert (outcome.results[0]["file"], outcome.results[0]["counts"]) == ("-", np.histogram(DATA)[0].tolist())


def test_pipelines_and_process_substitution(gpucli):
    np.save("data.npy", DATA)
    script = """set -eo pipefail
        $0 compact <(cat data.npy) --mask <($0 mask data.npy --where 'x > 0' -o -) -o - |
        $0 scan - --chunk-size 1KiB -o - | $0 sort - --descending -o - > out.npy"""
    done = subprocess.run(["bash", "-c", script, EXECUTABLE], capture_output=True, text=True, check=True)
    assert_same(np.load("out.npy"), DATA[DATA > 0].cumsum()[::-1])
    assert "selected" in done.stderr and "total" in done.stderr


def test_scattered_output_through_a_pipe(gpucli):
    data = random_array("i2", (40, 900))
    outcome = gpucli.installed("scan", "-", "--axis", 0, "--chunk-size", "2KiB", "-o", "-", input=npy_bytes(data))
    assert outcome.out.encode(errors="surrogateescape") == npy_bytes(data.cumsum(0))


def test_info(gpucli):
    np.savez("all.npz", grid=np.zeros((2, 3), ">f4", order="F"), z=np.zeros(1, "c8"))
    first, second = gpucli.run("info", "all.npz", "--format", "json").results
    assert first == {
        "command": "info",
        "file": "all.npz",
        "array": "grid",
        "dtype": ">f32",
        "count": 6,
        "device": None,
        "format": "npz",
        "shape": [2, 3],
        "order": "F",
        "members": 2,
        "bytes": 24,
        "metadata": None,
        "unwritten": None,
        "dims": None,
        "units": None,
        "ok": None,
    }
    assert second["dtype"] == "complex64"


@pytest.mark.parametrize(
    ("format", "library", "extra"),
    [("parquet", "pyarrow", "tables"), ("hdf5", "h5py", "hdf5"), ("zarr", "zarr", "zarr")],
)
def test_a_missing_extra_is_named(no_kernels, format, library, extra):
    WRITERS[format]("data", np.zeros(9000, "i4"))
    outcome = no_kernels.installed("stats", "data", env=fault(f"import sys; sys.modules[{library!r}] = None"))
    assert_fails(outcome, 2, f"pip install 'gpucli[{extra}]'")
