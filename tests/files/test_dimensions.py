"""The names and coordinates of NetCDF and Zarr, against xarray."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from support import Gpucli, assert_fails, assert_same

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

COORDINATES = {
    "time": pd.date_range("2020-01-01", periods=24, freq="MS"),
    "lat": np.linspace(81, -81, 7),
    "x": np.arange(7) * 50.1,
}
HEAT = xr.DataArray(np.random.default_rng(0).normal(280, 9, (24, 7, 7)), COORDINATES, name="t2m", attrs={"units": "K"})
SAVERS = {
    "netcdf": lambda array, path: array.to_netcdf(path, unlimited_dims=set(array.dims) & {"time"}),
    "zarr 2": lambda array, path: array.to_zarr(path, zarr_format=2),
    "zarr 3": lambda array, path: array.to_zarr(path, zarr_format=3),
}


@pytest.mark.parametrize(("saver", "device"), [("netcdf", "wgpu"), *((saver, "cpu") for saver in SAVERS)])
def test_a_scientists_questions(gpucli, saver, device):
    SAVERS[saver](HEAT, "heat")
    SAVERS[saver](HEAT.mean("time").T, "usual")
    on_device = gpucli.with_options("--device", device)
    found = on_device.array("reduce", "heat[t2m]", "--axis", "x,lat", "--agg", "mean = average(x, cos(radians(lat)))")
    np.testing.assert_allclose(found, HEAT.weighted(np.cos(np.radians(HEAT.lat))).mean(["lat", "x"]), 1e-13)
    found = on_device.array("cat", "heat[t2m]", "--with", "usual=usual[t2m]", "--map", "x - usual")
    assert_same(found, (HEAT - HEAT.mean("time")).values)
    part = HEAT[5:, :, ::2].where((HEAT.x > 99) & (HEAT.time < np.datetime64("2021-06-01")))
    words = "--slice", "5:,:,::2", "--where", "coord['x'] > 99 and time < '2021-06-01'"
    peak, found = part[part.argmax(...)], on_device.result("argmax", "heat[t2m]", *words)
    assert found["labels"] == {"time": found["labels"]["time"], "lat": peak.lat, "x": peak.x}
    assert np.datetime64(found["labels"]["time"]) == peak.time
    described = gpucli.result("info", "heat[t2m]", "--slice", ":,0")
    assert (described["dims"], described["units"]) == (["time", "x"], "K")


def test_each_variable_has_its_own_axes(no_kernels):
    xr.Dataset({"t2m": HEAT, "turned": HEAT.T, "height": HEAT[0].drop_vars("time")}).to_netcdf("heat")
    outcome = no_kernels.run("reduce", "heat", "--axis", "time", "--op", "max", "--format", "json")
    found = {each["array"]: each["items"] for each in outcome.results}
    assert outcome.code == 0 and "height" in outcome.err
    assert (found["t2m"], found["turned"]) == (HEAT.max("time").values.tolist(), HEAT.T.max("time").values.tolist())
    gate = "stats", "heat", "--axis", "time", "--expect", "nan == 0"
    assert [no_kernels.run(*gate, *more).code for more in ([], ["--exclude", "height"])] == [2, 0]
    assert_same(no_kernels.array("sort", "heat[turned]", "--slice", "3", "--axis", "time"), np.sort(HEAT.T.values[3]))
    assert no_kernels.run("reduce", "heat", "--axis", "tiem").code == 2
    assert_fails(no_kernels.run("reduce", "heat[t2m]", "--axis", "lon"), 2, "time, lat, x")
    assert_fails(no_kernels.run("reduce", "heat[t2m]", "--axis", "lat,1"), 2, "twice")
    assert_fails(no_kernels.run("reduce", np.eye(2), "--axis", "lat"), 2, "only numbers")


def test_coordinates_must_agree(no_kernels):
    others = {
        "same": HEAT.transpose("x", "time", "lat").assign_coords(x=HEAT.x.astype("f4")),
        "flipped": HEAT.assign_coords(lat=-HEAT.lat),
        "renamed": HEAT.rename(x="lon"),
        "first": HEAT[:1].assign_coords(time=HEAT.time.values[5:6]),
        "heat": HEAT,
    }
    for name, array in others.items():
        array.to_netcdf(name)

    def largest_gap(name, *words, other="b"):
        return no_kernels.run(
            "reduce", "heat[t2m]", "--with", f"b={name}[t2m]", "--agg", f"gap = max(x - {other})", *words
        )

    assert (
        largest_gap("same", "--expect", "gap == 0").code
        == no_kernels.run("compare", "heat[t2m]", "same[t2m]").code
        == 0
    )
    assert largest_gap("first", "--expect", f"gap == {(HEAT - HEAT.values[0]).max().item()}").code == 0
    assert_fails(largest_gap("flipped"), 2, "lat at 0 is 81.0 in the first, and -81.0 in the second")
    assert_fails(largest_gap("renamed"), 2, "dimension lon")
    assert largest_gap("flipped", "--exclude", "lat").code == largest_gap("renamed", other="b[...]").code == 0
    assert_fails(no_kernels.run("compare", "heat[t2m]", "flipped[t2m]"), 2, "coordinates differ")
    assert_fails(no_kernels.run("compare", "heat", "flipped", "--array", "t2m"), 2, "coordinates differ")
    assert no_kernels.run("compare", "heat", "flipped").code == 1
    assert_fails(no_kernels.run("reduce", "heat[t2m]", "flipped[t2m]", "--concat", "--axis", "time"), 2, "lat at 0")


def test_what_goes_by_position_is_held_to_the_names(no_kernels):
    HEAT.to_netcdf("heat")
    HEAT.transpose("time", "x", "lat").to_netcdf("turned")
    north = (HEAT.lat > 0).rename("m")
    xr.Dataset({"m": north, "all": HEAT > 280, "turned": (HEAT > 280).transpose("time", "x", "lat")}).to_netcdf("marks")
    north[::-1].to_netcdf("flipped")
    north[1:5].to_netcdf("part")
    along = "compact", "heat[t2m]", "--axis", "lat", "--mask"
    assert no_kernels.result(*along, "marks[m]")["selected"] == 3
    assert no_kernels.result(*along, "part[m]", "--slice", ":,1:5")["selected"] == 2
    assert no_kernels.result("compact", "heat[t2m]", "--mask", "marks[all]")["selected"] == (HEAT > 280).sum()
    assert_fails(no_kernels.run(*along, "flipped[m]"), 2, "coordinates differ")
    assert_fails(no_kernels.run(*along, "part[m]", "--slice", ":,2:6"), 2, "coordinates differ")
    assert_fails(no_kernels.run("compact", "heat[t2m]", "--mask", "marks[turned]"), 2, "time, x, lat")
    assert_fails(no_kernels.run("reduce", "heat[t2m]", "turned[t2m]", "--concat", "--axis", 0), 2, "another order")


def test_times_of_another_calendar_are_no_dates(no_kernels):
    time = xr.Variable("time", [0, 400], {"units": "days since 2020-01-01", "calendar": "noleap"})
    xr.DataArray([1, 2], {"time": time}, name="v").to_netcdf("model")
    for test in ("time >= '2021-01-01'", "datetime64[D](time) >= '2021-01-01'"):
        assert_fails(no_kernels.run("reduce", "model[v]", "--where", test), 2, "2020-01-01", "is no date")
    assert no_kernels.result("reduce", "model[v]", "--where", "time >= 365")["value"] == 2


def test_joined_files_keep_their_coordinates(no_kernels):
    HEAT[:10].to_netcdf("a")
    HEAT[10:].to_netcdf("b")
    words = "reduce", "a[t2m]", "b[t2m]", "--concat", "--op", "max"
    found = no_kernels.array(*words, "--axis", "time", "--where", "time >= '2020-07-01'")
    assert_same(found, HEAT[6:].max("time").values)
    assert_same(no_kernels.array(*words, "--by", "lat")["value"], HEAT.max(["time", "x"]).values[::-1])


def test_dimensions_with_text_or_no_coordinate(no_kernels):
    xr.DataArray([[1, 9], [3, 4]], {"site": ["Oslo", "Ås"]}, ["level", "site"], "v").to_netcdf("sites")
    assert no_kernels.result("argmax", "sites[v]", "--expect", "labels.site == labels.site")["labels"] == {"site": "Ås"}
    assert Gpucli().result("info", "sites[v]")["dims"] == ["level", "site"]
    assert_fails(no_kernels.run("reduce", "sites[v]", "--map", "x * level"), 2, "no coordinate", "index[0]")
    assert_fails(no_kernels.run("argmax", "sites[v]", "--expect", "labels.level != 0"), 2, "labels.site")
