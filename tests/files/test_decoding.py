"""NetCDF, HDF5 and Zarr values are those that xarray gives."""

from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr
from support import SAMPLES, assert_fails, assert_same, f32

pytestmark = pytest.mark.filterwarnings("ignore")

FIELD = np.random.default_rng(0).normal(285, 9, (40, 70))
FIELD[::7, ::5] = np.nan
WHOLE = np.round(FIELD - 200)
HOURS = np.datetime64("2020-02-28T06", "ns") + np.arange(40) * np.timedelta64(450, "m")
GAPPY = np.where(np.arange(40) % 9 == 4, np.datetime64("NaT", "ns"), HOURS)
# Each variable's values, and how xarray is to store them.
VARIABLES = {
    "plain": (FIELD.astype("f4"), {}),
    "packed": (FIELD, {"dtype": "i2", "scale_factor": 0.0013, "add_offset": 285.1, "_FillValue": -32767}),
    "single": (FIELD, {"dtype": "i2", "scale_factor": f32(0.01)[0], "add_offset": f32(280)[0], "_FillValue": -1}),
    "wide": (FIELD, {"dtype": "i4", "scale_factor": f32(0.001)[0], "add_offset": f32(1)[0], "_FillValue": -1}),
    "scaled": (np.nan_to_num(FIELD), {"dtype": "u2", "scale_factor": 0.01}),
    "shifted": (FIELD.astype("f4"), {"add_offset": 273.15, "_FillValue": -9999.0}),
    "missing": (FIELD.astype("f4"), {"missing_value": f32(1e20)[0], "_FillValue": f32(1e20)[0]}),
    "masked": (WHOLE, {"dtype": "u1", "_FillValue": 255}),
    "long": (WHOLE, {"dtype": "i8", "_FillValue": -1}),
    "unsigned": (WHOLE + 100, {"dtype": "i1", "_Unsigned": "true", "_FillValue": -1}),
    "flags": (FIELD > 285, {}),
    "dates": (GAPPY, {}),
    "fractions": (GAPPY, {"units": "days since 1900-01-01 00:00:00", "dtype": "f8", "calendar": "gregorian"}),
    "minutes": (GAPPY, {"units": "minutes since 2020-01-01", "dtype": "i4", "_FillValue": -1}),
    "durations": (GAPPY - HOURS[3], {}),
}
FORMATS = {
    "netcdf": lambda dataset, path, encoding: dataset.to_netcdf(path, encoding=encoding),
    "zarr 2": lambda dataset, path, encoding: dataset.to_zarr(path, encoding=encoding, zarr_format=2),
    "zarr 3": lambda dataset, path, encoding: dataset.to_zarr(path, encoding=encoding, zarr_format=3),
}


def opened(path):
    return xr.load_dataset(path, engine="zarr" if path.is_dir() else "netcdf4")


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    dataset = xr.Dataset({name: (("t", "y")[: values.ndim], values) for name, (values, _) in VARIABLES.items()})
    paths = {format: tmp_path_factory.mktemp("stores") / "data" for format in FORMATS}
    for format, write in FORMATS.items():
        encoding = {name: dict(how) for name, (_, how) in VARIABLES.items()}
        if format != "netcdf":  # JSON has no f32, and xarray no _Unsigned for Zarr.
            encoding = {
                name: {key: np.asarray(each).item() for key, each in how.items()} for name, how in encoding.items()
            }
            del encoding["unsigned"]
        write(dataset, paths[format], encoding)
    return paths


def write_variable(path, stored, **attributes):
    """As they are, and as the variable v of a NetCDF file."""
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("n", len(stored))
        variable = file.createVariable("v", stored.dtype, "n", fill_value=attributes.pop("_FillValue", None))
        variable.set_auto_maskandscale(False)
        variable.setncatts(attributes)
        variable[:] = stored
    return path


def status(gpucli, *words):
    outcome = gpucli.run("compare", *words, "--format", "json")
    assert outcome.code == (outcome.results[0]["status"] == "differs")
    return outcome.results[0]["status"]


@pytest.mark.parametrize("format", FORMATS)
def test_what_xarray_writes_gives_xarrays_values(both, stores, format):
    both.results("cat", stores[format], "-o", "all.npz")
    expected = opened(stores[format])
    with np.load("all.npz") as found:
        for name in VARIABLES:
            np.testing.assert_array_equal(found[name], expected[name].values, name, strict=True)


@pytest.mark.portable
def test_decoding_needs_no_f64_arithmetic(gpucli, stores):
    for name in ("packed", "fractions"):
        found = gpucli.array("cat", f"{stores['netcdf']}[{name}]", "--portable")
        np.testing.assert_array_equal(found, opened(stores["netcdf"])[name].values, strict=True)


LINES = [
    "stats --percentiles 50",
    "argmin --skip-nan",
    "argmax --axis 0",
    "reduce --skip-nan --axis 1",
    "reduce --op max --by keys.npy",
    "scan --where x>280",
    "mask --where x>285",
    "compact --where x>285",
    "histogram",
    "sort --top 5",
    "sort --axis 0",
    "unique",
    "rle",
    "take --at keys.npy",
    "render",
    "cat --map x-273.15",
    "cat --rows 3:5 --columns " + ",".join(f"c{number}" for number in range(70)),
]


@pytest.mark.parametrize("line", LINES, ids=lambda line: line[:30])
def test_every_command_sees_the_values(both, stores, line):
    np.save("values.npy", opened(stores["netcdf"])["single"].values)
    np.save("keys.npy", np.arange(FIELD.size).reshape(FIELD.shape) % 3)
    command, *options = line.split()
    found, expected = (
        both.result(command, path, *options, "--show", "all") for path in (f"{stores['netcdf']}[single]", "values.npy")
    )
    for name in expected.keys() - {"file", "array", "dtype", "device"}:
        rounds = name in ("mean", "std", "total") or (
            name == "items" and command in ("reduce", "scan") and "--by" not in line
        )
        assert found[name] == (pytest.approx(expected[name], 1e-5) if rounds else expected[name])


@pytest.mark.parametrize("line", ["stats", "argmin", "compare {0} --rtol 1e-3"])
def test_decoding_adds_no_pass_and_the_stored_bytes_go_up(gpucli, stores, line):
    path = f"{stores['netcdf']}[packed]"
    command, *options = line.format(path).split()

    def passes(*more):
        rows = gpucli.result(command, path, *options, "--timings", *more)["passes"]
        return {
            row["pass"]: row["bytes"] if row["kind"] == "host" else None for row in rows if row["pass"] != "compile"
        }

    decoded = passes()
    assert decoded.keys() <= passes("--stored").keys() | {f"{command}.level.{n}" for n in range(3)}
    assert decoded["upload"] == 2 * FIELD.size * (2 if command == "compare" else 1)


def test_a_packed_variable(both):
    stored, packing = np.array([10, -9999, 30], "i2"), {"add_offset": 100.0, "_FillValue": -9999}
    half, quarter = (write_variable(f"{scale}.nc", stored, scale_factor=scale, **packing) for scale in (0.5, 0.25))
    found = both.result("cat", half)
    assert (found["items"], found["dtype"]) == ([105, "nan", 115], "i16")
    assert both.result("cat", half, "--stored")["items"] == stored.tolist()
    assert [status(both, half, half), status(both, half, quarter)] == ["equal", "differs"]
    assert status(both, half, quarter, "--stored") == status(both, half, np.array([105, np.nan, 115])) == "equal"
    assert both.run("stats", half, "--expect", "nan == 0").code == 1
    assert both.result("cat", np.ones(3), "--with", f"b={half}", "--map", "x + b")["items"] == [106, "nan", 116]
    assert both.result("reduce", np.ones(3), "--by", half)["items"][0]["key"] == 105
    joined = both.result("cat", half, quarter, "--concat")
    assert (joined["items"], joined["dtype"]) == ([105, "nan", 115, 102.5, "nan", 107.5], "i16")
    before = Path(half).read_bytes()
    assert_fails(both.run("cat", f"{half}[v]", "--map", "x - 273.15", "-o", half), 2, ".nc files")
    assert Path(half).read_bytes() == before


def test_your_own_wgsl_sees_the_values(gpucli):
    path = write_variable("a.nc", np.array([2, 4], "i2"), scale_factor=f32(0.5))
    Path("sum.wgsl").write_text(
        "alias Item = f32; fn identity() -> Item { return 0.0; } fn combine(a: Item, b: Item) -> Item { return a + b; }"
    )
    assert gpucli.result("scan", path, "--op-file", "sum.wgsl", "--where", "x > 0")["items"] == [1, 3]
    assert gpucli.array("run", SAMPLES / "saxpy.wgsl", "-i", path, "-i", path, "--set", "A=2").tolist() == [3, 6]


def test_compare_keeps_masked_integers_exact(both):
    a, b, c = (
        write_variable(f"to{last}.nc", np.array([-1, last], "i8"), _FillValue=-1) for last in (2**60 + 1, 2**60 + 2, -1)
    )
    assert [status(both, a, other) for other in (a, b, c)] == ["equal", "differs", "differs"]
    assert both.result("compare", a, b, "--atol", 1)["max_abs"] == 1


def test_what_netcdf_never_wrote_is_nan(both):
    with netCDF4.Dataset("a.nc", "w") as file:
        file.createDimension("t", None)
        file.createVariable("t", "i4", "t")[:] = [0, 1, 2]
        file.createVariable("gap", "f8", "t")[1:] = [5, 6]
        file.createVariable("short", "f4", "t")[:1] = [5]
        file.createVariable("counts", "i2", "t", fill_value=-1)[:2] = [7, 8]
    found = {result["array"]: result["items"] for result in both.results("cat", "a.nc")}
    assert found == {"t": [0, 1, 2], "gap": ["nan", 5, 6], "short": [5, "nan", "nan"], "counts": [7, 8, "nan"]}
    with h5py.File("plain.h5", "w") as file:
        file["x"] = f32(netCDF4.default_fillvals["f4"])
    assert both.result("stats", "plain.h5")["nan"] == 0


@pytest.mark.parametrize(("version", "dimensions", "masks"), [(2, True, True), (2, False, False), (3, True, False)])
def test_zarrs_own_fill_value_masks_only_as_xarray_writes_it(no_kernels, version, dimensions, masks):
    attributes = {"_ARRAY_DIMENSIONS": ["n"]} if dimensions else {}
    zarr.create_array("a", data=np.array([0, 1]), fill_value=0, zarr_format=version, attributes=attributes)
    assert no_kernels.result("stats", "a")["nan"] == masks


def test_attributes_that_make_no_sense(no_kernels):
    path = write_variable("a.nc", np.array([1], "i2"), scale_factor="half")
    assert_fails(no_kernels.run("cat", path), 2, "scale_factor is not one number", "--stored")
    assert no_kernels.result("cat", path, "--stored")["items"] == [1]


@pytest.mark.parametrize(
    ("units", "numbers"),
    [
        ("seconds since 1970-1-1 0:0:0", np.array([0, 2**31 + 5], "u4")),
        ("hours since 1992-10-8 15:15:42.5 -6:00", np.array([-3, 7], "i2")),
        ("Days since 2000-01-01T00:00:00Z", f32(0.25, 59)),
        ("days since 2020/01/02", np.array([0, 1], "u1")),
        ("days since 2020-01-02 06:00+05:30", np.array([0, 1], "u1")),
        ("hrs since 1800-01-01 00:00:0.0", np.array([1.9e6, 1.9e6 + 6])),
        ("hours since 1-1-1 00:00:0.0", np.array([17067072.0, 17067096.0])),
        ("days since 1500-03-01", np.array([182_000, 182_001], "i4")),
        ("milliseconds since 1980-01-06 00:00:00 UTC", np.array([1, 2**40], "i8")),
    ],
)
def test_units_as_people_spell_them(no_kernels, units, numbers):
    write_variable("a.nc", numbers, units=units)
    expected = xr.load_dataset("a.nc")["v"].values
    np.testing.assert_array_equal(no_kernels.array("cat", "a.nc"), expected)


def test_a_date_that_is_ambiguous_is_not_guessed(no_kernels):
    write_variable("a.nc", np.array([5]), units="days since 01-02-2020", calendar="proleptic_gregorian")
    assert no_kernels.result("cat", "a.nc")["items"] == [5]


def test_dates_beyond_the_range_of_nanoseconds(both):
    write_variable("a.nc", np.array([0, 365 * 500], "i4"), units="days since 2000-01-01")
    assert_same(both.array("cat", "a.nc"), np.array(["2000-01-01", "2499-09-01"], "M8[us]"))
    days = np.zeros(200_000)
    days[100_000] = 365 * 500
    assert both.result("argmax", write_variable("a.nc", days, units="days since 2000-01-01"))["value"][:4] == "2499"
    days[100_000] = np.inf
    assert both.result("stats", write_variable("a.nc", days, units="days since 2000-01-01"))["inf"] == 1


def test_compare_minds_what_times_count(both):
    def times(since, calendar, numbers=(0, 1)):
        path = f"{since} {calendar}.nc".replace(":", "")
        return write_variable(path, np.array(numbers), units=f"days since {since}", calendar=calendar)

    standard, noleap = times("2020-01-01", "standard"), times("2020-01-01", "noleap")
    assert status(both, standard, times("2030-01-01", "standard")) == "differs"
    assert status(both, standard, times("2019-12-31", "gregorian", (1, 2))) == "equal"
    assert both.result("cat", noleap)["items"] == [0, 1]
    assert status(both, noleap, times("2020-1-1 00:00", "365_day")) == "equal"
    for other in (standard, times("2030-01-01", "noleap"), times("2020-01-01", "360_day")):
        assert status(both, noleap, other, "--atol", 9) == "differs"
        assert_fails(both.run("cat", noleap, other, "--concat"), 2, "--concat")


@pytest.fixture(params=FORMATS)
def weather(request, gpucli):
    bounds = np.stack([HOURS[:2], HOURS[1:3]], 1)
    dataset = xr.Dataset(
        {"t2m": (("time", "site"), [[280.0], [290.0]]), "time_bounds": (("time", "ends"), bounds)},
        {"time": ("time", HOURS[:2], {"bounds": "time_bounds"}), "site": ["Oslo"]},
    )
    FORMATS[request.param](dataset, "w", {"time": {"units": "minutes since 2020-01-01"}})
    return bounds


def test_an_ordinary_dataset_passes_the_gate(both, weather):
    assert both.run("stats", "w", "--expect", "nan == 0 and inf == 0").code == 0
    assert_same(both.array("cat", "w[time_bounds]"), weather)
    assert {result["status"] for result in both.results("compare", "w", "w")} == {"equal"}


def test_dates_are_passed_over_unless_they_were_chosen(no_kernels, weather):
    outcome = no_kernels.run("reduce", "w", "--format", "json")
    assert (outcome.code, [result["value"] for result in outcome.results]) == (0, [570]) and "w[time]" in outcome.err
    for text in ("max < 1000", "mean > 0"):
        outcome = no_kernels.run("stats", "w", "--expect", text, "--format", "json")
        verdicts = {result["array"]: result["ok"] for result in outcome.results}
        assert (outcome.code, verdicts) == (0, {"t2m": True, "time": None, "time_bounds": None})
        assert "passed over" in outcome.err
        assert no_kernels.run("stats", "w", "--array", "time*", "--expect", text).code == 2
    assert no_kernels.run("stats", "w", "--expect", "max < 1000 and count < 3").code == 1
    assert no_kernels.run("reduce", "w", "--array", "time*", "--expect", "value > 0").code == 2
    assert no_kernels.run("reduce", "w", "--map", "x * 2", "--expect", "value == 1140").code == 0
    assert no_kernels.run("mask", "w", "--where", "x > 1000", "--expect", "selected == 0").code == 0
    assert no_kernels.run("cat", "w", "--map", "x * 2", "-o", "doubled.npz").code == 2
    assert_fails(no_kernels.run("reduce", "w[time]"), 2, "no sum")
    assert no_kernels.run("stats", "w", "--array", "time", "--expect", "max < 1000").code == 2
