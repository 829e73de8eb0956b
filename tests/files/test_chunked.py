"""HDF5 files and Zarr stores."""

import ctypes
import json
import shutil
from pathlib import Path

import h5py
import ml_dtypes
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from support import Gpucli, assert_fails, assert_same, f32, random_array, records

from gpucli.io.formats import hdf5
from gpucli.io.formats import zarr as zarr_reader
from gpucli.io.storage import block_cache, chunk_grid, decoder_processes

CUBE = random_array("i4", (13, 21, 17))


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(chunk_grid, "_BLOCK_SIZE", 1024)
    monkeypatch.setattr(hdf5, "_SMALLEST_DIRECT_CHUNK", 256)


def write_hdf5(data, path="a", mode="w", name="g/x", **options):
    with h5py.File(path, mode) as file:
        file.create_dataset(name, data=data, **options)


def write_zarr(data, path="a", name="g/x", zarr_format=3, **options):
    zarr.open_group(path, mode="w", zarr_format=zarr_format).create_array(name, data=data, **options)


WRITERS = {
    "contiguous": write_hdf5,
    "chunks": lambda data: write_hdf5(data, chunks=(4, 8, 5)),
    "gzip": lambda data: write_hdf5(data, chunks=(5, 21, 17), compression="gzip"),
    "gzip and shuffle": lambda data: write_hdf5(data, chunks=(13, 4, 3), compression="gzip", shuffle=True),
    "tiny chunks": lambda data: write_hdf5(data, chunks=(1, 2, 3), compression="gzip"),
    "lzf and a checksum": lambda data: write_hdf5(data, chunks=(4, 8, 5), compression="lzf", fletcher32=True),
    "zarr 2": lambda data: write_zarr(data, zarr_format=2, chunks=(4, 8, 9), order="F"),
    "zarr 3": lambda data: write_zarr(data, chunks=(7, 8, 9)),
    "zarr shards": lambda data: write_zarr(data, chunks=(4, 8, 9), shards=(8, 16, 18)),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_in_order_and_in_any_order(gpucli, writer):
    WRITERS[writer](CUBE.astype(">i4") if "gzip" in writer else CUBE)
    gpucli = gpucli.with_options("--chunk-size", "3000")
    assert_same(gpucli.array("cat", "a"), CUBE)
    assert gpucli.last["array"] == "g/x"
    assert_same(gpucli.array("cat", "a[g/x]", "--rows", "3:11"), CUBE[3:11])
    assert gpucli.result("reduce", "a")["value"] == CUBE.sum()
    assert gpucli.result("argmin", "a")["index"] == CUBE.argmin()


@given(st.data())
def test_any_grid(no_kernels, monkeypatch, data):
    shape = data.draw(st.lists(st.integers(1, 12), min_size=1, max_size=4).filter(lambda each: np.prod(each) < 2000))
    chunks = tuple(data.draw(st.integers(1, extent)) for extent in shape)
    monkeypatch.setattr(chunk_grid, "_BLOCK_SIZE", data.draw(st.sampled_from([8, 200])))
    monkeypatch.setattr(chunk_grid, "_MOST_CHUNKS", data.draw(st.sampled_from([3, 1024])))
    monkeypatch.setattr(chunk_grid, "_WIDEST_BAND", data.draw(st.sampled_from([0, 1 << 20])))
    monkeypatch.setattr(block_cache, "MOST_CACHED", data.draw(st.sampled_from([300, 1 << 20])))
    items = np.arange(np.prod(shape)).reshape(shape)
    write_hdf5(items, chunks=chunks, compression="gzip")
    gpucli = no_kernels.with_options("--chunk-size", data.draw(st.sampled_from([320, 4000])))
    first = data.draw(st.integers(0, shape[0] - 1))
    assert_same(gpucli.array("cat", "a", "--rows", f"{first}:"), items[first:])
    assert gpucli.result("reduce", "a", "--map", "x * x")["value"] == (items**2).sum()
    assert gpucli.result("reduce", "a", "--map", "abs(x - index)")["value"] == 0
    assert gpucli.result("reduce", "a", "--with", "b=a", "--map", "abs(x - b)")["value"] == 0


def test_along_an_axis_and_across_formats(gpucli):
    write_hdf5(CUBE, "a.h5", chunks=(4, 8, 5), compression="gzip")
    write_zarr(CUBE, "a.zarr", chunks=(7, 8, 9))
    assert_same(gpucli.array("reduce", "a.zarr", "--axis", 0, "--chunk-size", "2KiB"), CUBE.sum(0))
    assert gpucli.result("compare", "a.h5", "a.zarr")["status"] == "equal"
    zipped = shutil.make_archive("b", "zip", "a.zarr")
    assert_same(gpucli.array("cat", zipped), CUBE)
    assert gpucli.result("compare", zipped, "a.zarr/g/x")["status"] == "equal"


def test_a_zipped_store_of_nested_groups(no_kernels):
    """zarr's own zips have no entries for folders."""
    arrays = {f"g{group}/inner/a{at}": CUBE[group, at] for group in range(3) for at in range(2)}
    with zarr.storage.ZipStore("a.zip", mode="w") as store:
        root = zarr.open_group(store, mode="w")
        for name, array in arrays.items():
            root.create_array(name, data=array, chunks=(5,))
    results = no_kernels.run("cat", "a.zip", "--format", "json").results
    assert [(each["array"], each["items"]) for each in results] == [(name, a.tolist()) for name, a in arrays.items()]


def test_hdf5_of_every_kind(no_kernels):
    pairs = records(id=np.array([1, 2], ">u2"), size=f32(0.5, 1.5))
    with h5py.File("a.mat", "w", userblock_size=512) as file:
        file.attrs["title"], file.attrs["version"] = "Trial", 2
        file["scalar"], file["pairs"], file["flags"], file["empty"] = 2.5, pairs, np.array([True, False]), f32()
        file["text"], file["alias"], file["nothing"] = ["a", "b"], h5py.SoftLink("/scalar"), h5py.Empty("f4")
        file.create_dataset("unwritten", (3,), "i2", fillvalue=7)
        file.create_dataset("no chunks", (100,), "f8", chunks=(100,), fillvalue=7)
        file[b"\xe9"] = h5py.SoftLink("alias")
        file.create_dataset("partly", (200,), "f8", chunks=(100,), fillvalue=-1, compression="gzip")[100:] = 2
        file.create_dataset("vectors", (2,), ("u1", (2,)))[...] = [[1, 2], [3, 4]]
        narrow = h5py.h5t.STD_I16LE.copy()
        narrow.set_precision(12)
        h5py.Dataset(h5py.h5d.create(file.id, b"narrow", narrow, h5py.h5s.create_simple((2,))))[...] = [-5, 9]
        as_netcdf_marks_it = np.bytes_("This is a netCDF dimension but not a netCDF variable.   4")
        file.create_dataset("dimension", (4,), "f4").attrs["NAME"] = as_netcdf_marks_it
    outcome = no_kernels.run("cat", "a.mat", "--format", "json", "--expect", "count >= 0")
    assert {result["array"]: result["items"] for result in outcome.results} == {
        "scalar": 2.5,
        "alias": 2.5,
        "flags": [True, False],
        "empty": [],
        "unwritten": [7] * 3,
        "narrow": [-5, 9],
        "pairs": [{"id": 1, "size": 0.5}, {"id": 2, "size": 1.5}],
        "no chunks": [7] * 100,
        "\\xe9": 2.5,
        "partly": [-1] * 100 + [2] * 100,
        "vectors": [[1, 2], [3, 4]],
    }
    assert outcome.code == 0 and "text (text)" in outcome.err
    described = Gpucli().result("info", "a.mat[partly]")
    assert [described[name] for name in ("format", "bytes", "metadata")] == ["hdf5", 1600, {"title": "Trial"}]


def test_links_to_other_files_are_not_followed(no_kernels):
    write_hdf5(f32(np.nan), "other")
    Path("raw").write_bytes(f32(np.nan).tobytes())
    layout = h5py.VirtualLayout((1,), "f4")
    layout[:] = h5py.VirtualSource("other", "g/x", (1,))
    with h5py.File("a", "w") as file:
        file["own"], file["link"], file["through"] = f32(1), h5py.ExternalLink("other", "g"), h5py.SoftLink("/link/x")
        file.create_virtual_dataset("virtual", layout)
        file.create_dataset("outside", (1,), "f4", external=[("raw", 0, 4)])
    outcome = no_kernels.run("stats", "a", "--format", "json")
    assert (outcome.code, [result["array"] for result in outcome.results]) == (0, ["own"])
    assert "link (a link to another file), outside, virtual (data in other files)" in outcome.err
    assert no_kernels.run("stats", "a", "--expect", "nan == 0").code == 2


def test_damaged_hdf5(no_kernels):
    write_hdf5(CUBE, chunks=CUBE.shape, compression="gzip")
    whole = Path("a").read_bytes()
    for data in (whole[:-10], whole[:100], whole[:-2000] + bytes(2000)):
        Path("a").write_bytes(data)
        assert_fails(no_kernels.run("stats", "a"), 2, "HDF5 file is corrupt or truncated")
    with h5py.File("a", "w") as file:
        dataset = file.create_dataset("x", (4,), "f4", chunks=(4,), compression=40_000, allow_unknown_filter=True)
        dataset.id.write_direct_chunk((0,), bytes(16))
    assert_fails(no_kernels.run("stats", "a"), 2, "filter 40000 is missing")


@pytest.fixture
def with_helpers(monkeypatch):
    for limit in ("_SMALLEST_HELPED_DATASET", "_SMALLEST_HELPED_BOX", "_FEWEST_CORES_FOR_HELPERS"):
        monkeypatch.setattr(hdf5, limit, 0)
    write_hdf5(CUBE, chunks=(4, 8, 5), compression="lzf", fletcher32=True)


def test_helpers_decode_other_filters(gpucli, with_helpers, monkeypatch):
    monkeypatch.delattr(hdf5._Dataset, "_read")  # Only another process can now read it.
    assert_same(gpucli.array("cat", "a", "--rows", "2:"), CUBE[2:])
    assert gpucli.result("reduce", "a", "--chunk-size", "3000")["value"] == CUBE.sum()


def test_what_fails_in_a_helper_is_done_without_it(no_kernels, with_helpers):
    assert no_kernels.result("reduce", "a")["value"] == CUBE.sum()
    decoder_processes._idle.queue[-1]._process.kill()
    assert no_kernels.result("reduce", "a")["value"] == CUBE.sum()
    with open("a", "rb") as file:  # This name means nothing to another process.
        assert no_kernels.result("reduce", f"/dev/fd/{file.fileno()}")["value"] == CUBE.sum()
    with h5py.File("a") as file:
        start = file["g/x"].id.get_chunk_info(3).byte_offset
    with open("a", "r+b") as file:
        file.seek(start)
        file.write(b"damage")
    assert_fails(no_kernels.run("stats", "a"), 2, "HDF5 file is corrupt or truncated")


def test_zarr_of_every_kind(no_kernels):
    root = zarr.open_group("a", mode="w", zarr_format=2, attributes={"title": "Trial"})
    root.create_array("scalar", data=np.array(2.5))
    root.create_array("partly", shape=(4,), chunks=(2,), dtype="i2", fill_value=7)[2:] = 1
    root.create_array("days", data=np.array(["2024-01-01"], "M8[D]"))
    root.create_array("text", shape=(2,), dtype=str)
    outcome = no_kernels.run("cat", "a", "--format", "json", "--expect", "count > 0")
    found = {result["array"]: result["items"] for result in outcome.results}
    assert (outcome.code, found) == (0, {"scalar": 2.5, "partly": [7, 7, 1, 1], "days": ["2024-01-01"]})
    assert Gpucli().result("info", "a[days]")["metadata"] == {"title": "Trial"}
    assert no_kernels.result("reduce", "a/partly")["array"] is None


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"compressor": {"id": "unheard-of"}}, "unheard-of"),
        ({"filters": [{"id": "pickle"}]}, "nothing is ever unpickled"),
        ({"shape": "wide"}, "cannot read this Zarr array"),
    ],
)
def test_a_zarr_header_that_cannot_be_followed(no_kernels, change, phrase):
    write_zarr(CUBE, zarr_format=2)
    header = Path("a/g/x/.zarray")
    header.write_text(json.dumps(json.loads(header.read_text()) | change))
    assert_fails(no_kernels.run("stats", "a/g/x"), 2, phrase)


@pytest.mark.parametrize("version", [2, 3])
def test_a_zarr_array_that_lost_its_header_fails_a_check(no_kernels, version):
    write_zarr(f32(np.nan), zarr_format=version, fill_value=0)
    zarr.open_group("a").create_array("kept", data=f32(1), attributes={"node_type": "group"})
    Path("a/g/x", ".zarray" if version == 2 else "zarr.json").unlink()
    outcome = no_kernels.run("stats", "a", "--expect", "nan == 0", "--format", "json")
    assert (outcome.code, outcome.results[0]["array"]) == (2, "kept") and "g/x (chunks without" in outcome.err


def test_a_zarr_chunk_that_is_cut_short_lost_or_rewritten(no_kernels, monkeypatch):
    write_zarr(CUBE, chunks=(7, 21, 17))
    chunk = Path("a/g/x/c/0/0/0")
    whole = chunk.read_bytes()
    chunk.write_bytes(whole[:-9])
    assert_fails(no_kernels.run("stats", "a"), 2, "cannot read this Zarr array")
    chunk.write_bytes(b"")
    assert_fails(no_kernels.run("stats", "a"), 2, "is empty")
    chunk.unlink()
    chunk.symlink_to("gone")
    assert_fails(no_kernels.run("stats", "a"), 2, "No such file")
    chunk.unlink()
    chunk.write_bytes(whole)
    decode = zarr_reader._ZarrArray.decode
    monkeypatch.setattr(zarr_reader._ZarrArray, "decode", lambda *given: (decode(*given), chunk.unlink(True))[0])
    assert_fails(no_kernels.run("stats", "a"), 2, "changed")


@pytest.mark.parametrize("filters", [["shuffle"], ["deflate"], ["shuffle", "deflate"], ["deflate", "shuffle"]])
@pytest.mark.parametrize("filters_edges", [False, True])
def test_chunks_at_the_edge_may_be_unfiltered(both, filters, filters_edges):
    items, properties = np.arange(250, dtype="f4"), h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_chunk((100,))
    for name in filters:
        getattr(properties, f"set_{name}")()
    if not filters_edges:  # h5py does not wrap this call, but its modules are linked to the library that has it.
        assert ctypes.CDLL(h5py.h5p.__file__).H5Pset_chunk_opts(ctypes.c_int64(properties.id), 2) == 0
    with h5py.File("a", "w", libver="latest") as file:
        space = h5py.h5s.create_simple(items.shape)
        h5py.Dataset(h5py.h5d.create(file.id, b"x", h5py.h5t.IEEE_F32LE, space, properties))[...] = items
    assert both.result("stats", "a")["max"] == 249
    assert_same(both.array("cat", "a"), items)


def narrow_float(exponent_bits, fraction_bits):
    kind, sign = h5py.h5t.IEEE_F32LE.copy(), exponent_bits + fraction_bits
    kind.set_fields(sign, fraction_bits, exponent_bits, 0, fraction_bits)
    kind.set_precision(sign + 1)
    kind.set_size(sign // 8 + 1)
    kind.set_ebias(2 ** (exponent_bits - 1) - 1)
    return kind


def compound(size, **members):
    kind = h5py.h5t.create(h5py.h5t.COMPOUND, size)
    for name, (offset, member) in members.items():
        kind.insert(name.encode(), offset, member)
    return kind


def write_as_type(kind, items, chunked=False):
    """The items' bytes, as that HDF5 type."""
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    if chunked:
        properties.set_chunk((2,))
    with h5py.File("a", "w") as file:
        dataset = h5py.h5d.create(file.id, b"x", kind, h5py.h5s.create_simple(items.shape), properties)
        dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, items.view(f"V{items.itemsize}"), kind)


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize(
    ("name", "bits", "dtype"),
    [("bf16", (8, 7), "bfloat16"), ("f8_e4m3", (4, 3), "float8_e4m3fn"), ("f8_e5m2", (5, 2), "float8_e5m2")],
)
def test_floats_that_numpy_lacks(both, name, bits, dtype, chunked):
    write_as_type(narrow_float(*bits), np.array([1, 448, 256], getattr(ml_dtypes, dtype)), chunked)
    assert both.array("cat", "a").tolist() == [1, 448, 256]
    assert [both.result("stats", "a")[field] for field in ("dtype", "max", "nan")] == [name, 448, 0]


@pytest.mark.parametrize("chunked", [False, True])
def test_a_compound_with_such_a_float(both, chunked):
    items = records(w=np.array([1.5, 1.5, np.nan], ml_dtypes.bfloat16).view("u2"), n=np.array([1, 2, 3], "u2"))
    kind = compound(4, w=(0, narrow_float(8, 7)), n=(2, h5py.h5t.STD_U16LE))
    write_as_type(kind, items, chunked)
    assert_same(both.array("cat", "a"), records(w=f32(1.5, 1.5, np.nan), n=items["n"]))
    assert both.run("stats", "a", "--expect", "nan == 0").code == 1
    write_as_type(compound(4, inner=(0, kind)), items, chunked)
    assert [both.array("cat", "a", "--field", f"inner.{name}")[0] for name in "wn"] == [1.5, 1]


def test_a_float_that_hdf5_would_convert_wrongly_is_not_read(no_kernels):
    nested = compound(1, inner=(0, compound(1, w=(0, narrow_float(4, 3)))))
    for kind in (narrow_float(2, 1), nested):
        write_as_type(kind, np.zeros(3, "u1"))
        assert_fails(no_kernels.run("stats", "a"), 2, "a type that NumPy lacks")


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("version", [2, 3])
def test_an_array_that_the_consolidated_metadata_lists_must_be_there(both, version):
    write_zarr(f32(np.nan), zarr_format=version)
    zarr.open_group("a").create_array("kept", data=f32(1))
    zarr.consolidate_metadata("a")
    assert both.run("stats", "a").code == 0
    shutil.rmtree("a/g")
    for path in ("a", shutil.make_archive("b", "zip", "a")):
        outcome = both.run("stats", path)
        assert outcome.code == 2 and "[g/x]: the consolidated metadata lists" in outcome.err
    assert both.result("stats", "a[kept]")["max"] == 1


def test_attributes_that_the_consolidated_metadata_lists_must_be_there(no_kernels):
    write_zarr(f32(1), zarr_format=2, attributes={"add_offset": 273.15})
    zarr.consolidate_metadata("a")
    Path("a/g/x/.zattrs").unlink()
    assert_fails(no_kernels.run("stats", "a"), 2, "attributes are absent")


def test_text_that_was_never_written_is_refused_too(no_kernels):
    with h5py.File("a", "w") as file:
        file.create_dataset("x", (2**42,), "S4", chunks=(1024,))
    assert_fails(no_kernels.run("compare", "a", "a"), 2, "over 1 TiB")


@pytest.mark.parametrize(
    ("version", "chunk", "renamed"),
    [(2, "1.0", "2.0"), (2, "1.0", "1/0"), (2, "1.0", "1"), (3, "c/1/0", "1.0"), (3, "c/1/0", "c/1/1")],
)
def test_a_chunk_that_the_metadata_cannot_account_for(both, version, chunk, renamed):
    write_zarr(np.ones((4, 2), "f4"), zarr_format=version, chunks=(2, 2))
    Path("a/g/x/.DS_Store").touch()
    assert both.result("reduce", "a")["value"] == 8
    Path("a/g/x", renamed).parent.mkdir(exist_ok=True)
    Path("a/g/x", chunk).rename(Path("a/g/x", renamed))
    for path in ("a", shutil.make_archive("b", "zip", "a")):
        assert_fails(both.run("reduce", path), 2, f"does not account for the chunk {renamed}")


def sparse_array(format, shape, chunks):
    if format == "hdf5":
        return h5py.File("a", "w").create_dataset("x", shape, "f4", chunks=chunks, fillvalue=7)
    return zarr.create_array("a", shape=shape, chunks=chunks, dtype="f4", fill_value=7, zarr_format=int(format[-1]))


@pytest.mark.parametrize("format", ["hdf5", "zarr 2", "zarr 3"])
def test_absent_chunks_hold_the_fill_value_and_are_counted(no_kernels, format):
    sparse_array(format, (5, 3), (2, 2))[4, :] = 1
    assert no_kernels.result("reduce", "a")["value"] == 12 * 7 + 3
    assert Gpucli().result("info", "a")["unwritten"] == 12


@pytest.mark.parametrize("format", ["hdf5", "zarr 2", "zarr 3"])
def test_a_terabyte_that_was_never_written_is_refused(both, format):
    sparse_array(format, (2**30, 512), (16, 512))[0, 0] = 1
    for words in (
        ["stats", "a"],
        ["compare", "a", "a"],
        ["reduce", "a", "--rows", "1:", "--concat"],
        ["take", "a", "--at", np.array([0]), "--axis", 1],
        ["compact", f32(1), "--mask", "a"],
    ):
        assert_fails(both.run(*words), 2, "over 1 TiB", "--rows")
    assert both.result("reduce", "a", "--rows", "0:2")["value"] == 1023 * 7 + 1
    assert both.result("reduce", "a", "--count", 2)["value"] == 8
    assert both.result("take", "a", "--at", np.array([0, -1]))["items"] == [1, 7]
    assert Gpucli().result("info", "a")["unwritten"] == (2**30 - 16) * 512
