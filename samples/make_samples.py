"""Writes the sample arrays beside this script. They are synthetic, and the same on every run."""

import json
import sys
from decimal import Decimal
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xarray as xr

sys.path.append(str(Path(__file__).parents[1] / "tests"))  # For its writers of checkpoints.
import checkpoint_files
import gguf_files

folder = Path(__file__).parent
generator = np.random.default_rng(7)

# A training loss that falls, overfits, and has two steps that went NaN.
steps = np.arange(5000)
loss = 2.5 * np.exp(-steps / 700) + 0.3 + (steps / 9000) ** 3 + generator.normal(0, 0.01, len(steps))
np.save(folder / "loss.npy", loss.astype("f4"))
loss[[1200, 3100]] = np.nan
np.save(folder / "loss_with_nan.npy", loss.astype("f4"))

# Two aligned columns of a spike recording: when each spike came, and from which neuron.
np.save(folder / "times.npy", np.sort(generator.integers(0, 100_000, 4000)).astype("u4"))
np.save(folder / "clusters.npy", (22 * generator.integers(0, 12, 4000)).astype("i2"))

# The number of edges at each node of a graph.
np.save(folder / "degrees.npy", np.minimum(generator.zipf(2.0, 1000), 200).astype("i4"))

# Bids as (price, bidder) records.
np.stack([generator.integers(100, 999, 2000), generator.permutation(2000)], axis=1).astype("<u4").tofile(
    folder / "bids.kv"
)

# The distance from each of 200 points to each of 16 centres.
points, centres = generator.random((200, 1, 2)), generator.random((1, 16, 2))
np.save(folder / "distances.npy", np.linalg.norm(points - centres, axis=2).astype("f4"))

# Two interfering waves, with a disc of missing readings.
y, x = np.mgrid[-1:1:96j, -1.5:1.5:144j]
waves = np.cos(24 * np.hypot(x - 0.5, y)) + np.cos(24 * np.hypot(x + 0.5, y))
np.save(folder / "waves.npy", np.where(np.hypot(x - 1.1, y + 0.6) < 0.2, np.nan, waves).astype("f2"))

# The terms of y = a * y + b for an exponential moving average of the loss.
terms = np.zeros(len(steps), [("a", "f4"), ("b", "f4")])
terms["a"], terms["b"] = 0.99, 0.01 * np.load(folder / "loss.npy")
terms[0] = 0, loss[0]
np.save(folder / "smoothing.npy", terms[:1000])


def save_checkpoint(name: str, tensors: dict[str, np.ndarray]) -> None:
    header, data = {}, b""
    for key, tensor in tensors.items():
        offsets = [len(data), len(data) + tensor.nbytes]
        dtype = "F8_E4M3" if tensor.itemsize == 1 else f"F{8 * tensor.itemsize}"
        header[key] = {"dtype": dtype, "shape": tensor.shape, "data_offsets": offsets}
        data += tensor.tobytes()
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    (folder / name).write_bytes(len(text).to_bytes(8, "little") + text + data)


# A small checkpoint.
shapes = {"layer.weight": (32, 16), "layer.bias": (32,)}
shapes |= {f"layers.{number}.{part}.weight": (16, 16) for number in range(2) for part in ("q_proj", "k_proj")}
save_checkpoint(
    "model.safetensors", {name: generator.normal(0, 0.02, shape).astype("<f2") for name, shape in shapes.items()}
)

# Another, before and after it was converted to f16.
before = {name: generator.normal(0, 0.02, shape).astype("<f4") for name, shape in shapes.items()}
save_checkpoint("before.safetensors", before)
save_checkpoint("after.safetensors", {name: tensor.astype("<f2") for name, tensor in before.items()})

# A layer's weights, with the smallest pruned to zero.
weights = generator.normal(0, 0.02, (64, 48)).astype("f4")
np.save(folder / "weights.npy", np.where(np.abs(weights) < 0.01, 0, weights))

# A lidar scan: x, y, z and reflectance.
scan = np.column_stack([generator.normal(0, (25, 25, 1), (1000, 3)), generator.random(1000)])
np.save(folder / "points.npy", scan.astype("f4"))

# An input for k.wgsl, and what that kernel should make of it.
a = generator.normal(0, 2, 1000).astype("f4")
np.save(folder / "a.npy", a)
np.save(folder / "want.npy", 1 / (1 + np.exp(-a.astype("f8"))))

# A third column of the spike recording: each neuron's spikes have their own typical size.
clusters = np.load(folder / "clusters.npy")
np.save(folder / "amplitudes.npy", generator.gamma(9, 1 + clusters / 100).astype("f4"))

# A text as token numbers, of which a few are common and most are rare.
np.save(folder / "tokens.npy", (generator.zipf(1.3, 5000) % 50_257).astype("u2"))

# A table of taxi trips, in which some tips were not recorded.
starts = np.datetime64("2024-03-01", "ms") + np.sort(generator.integers(0, 7 * 86_400, 300)).astype("m8[s]")
fares = generator.gamma(3, 6, 300).round(2)
tips = pa.array((fares * generator.uniform(0, 0.25, 300)).round(2), mask=generator.random(300) < 0.1)
pq.write_table(pa.table({"start": starts, "fare": fares, "tip": tips}), folder / "trips.parquet")

# A language model's logits for 24 tokens, those of a rougher copy of it, and each token's true successor.
logits = generator.normal(-60, 3, (24, 100)).astype("f4")
np.save(folder / "logits.npy", logits)
np.save(folder / "other_logits.npy", logits + generator.normal(0, 0.3, logits.shape).astype("f4"))
np.save(folder / "labels.npy", generator.integers(0, 100, 24))

# Embeddings of 50 sentences, and that of a query which is close to one of them.
embeddings = generator.normal(0, 1, (50, 32)).astype("f4")
np.save(folder / "embeddings.npy", embeddings)
np.save(folder / "query.npy", embeddings[17] + generator.normal(0, 0.5, 32).astype("f4"))

# The f32 checkpoint: in two shards, with a wrapper's prefix, after some training, and with one weight transposed.
(folder / "sharded").mkdir(exist_ok=True)
for number, names in enumerate((list(before)[:3], list(before)[3:]), 1):
    save_checkpoint(f"sharded/model-0000{number}-of-00002.safetensors", {name: before[name] for name in names})
checkpoint_files.save(
    folder / "ddp.pt", {f"module.{name}": checkpoint_files.tensor(each) for name, each in before.items()}
)
moved = {name: each + generator.normal(0, 1e-3 * generator.random(), each.shape) for name, each in before.items()}
save_checkpoint("tuned.safetensors", {name: each.astype("<f4") for name, each in moved.items()})
save_checkpoint("conv1d.safetensors", before | {"layer.weight": before["layer.weight"].T})

# Its matrices as fp8, with a scale for each row.
fp8 = dict(before)
for name in (name for name in before if name.endswith("weight")):
    fp8[f"{name}_scale"] = np.abs(before[name]).max(1, keepdims=True) / 448
    fp8[name] = (before[name] / fp8[f"{name}_scale"]).astype(ml_dtypes.float8_e4m3fn)
save_checkpoint("fp8.safetensors", fp8)

# A model in GGUF, as f16 and quantised.
halves = {f"blk.0.ffn_{part}.weight": generator.normal(0, 0.02, (16, 64)).astype("<f2") for part in ("up", "down")}
gguf_files.save(folder / "f16.gguf", **halves)
q4_0 = gguf.GGMLQuantizationType.Q4_0
gguf_files.save(
    folder / "q4_0.gguf", **{name: ("q4_0", gguf.quants.quantize(each, q4_0)) for name, each in halves.items()}
)

# Sales as Spark or DuckDB partition them, with text, decimals and nulls.
for month in (1, 2):
    (part := folder / f"sales/month={month}").mkdir(parents=True, exist_ok=True)
    columns = {
        "shop": pa.array(generator.choice(["Bergen", "Oslo", "Tromsø"], 100), mask=generator.random(100) < 0.05),
        "price": [Decimal(int(cents)).scaleb(-2) for cents in generator.integers(100, 9000, 100)],
        "rating": pa.array(generator.integers(1, 6, 100), mask=generator.random(100) < 0.3),
    }
    pq.write_table(pa.table(columns), part / "part.parquet")

# A year of monthly temperatures on a coarse grid, and their mean.
latitudes, months = np.arange(75.0, -90, -30), np.arange("2024-01", "2025-01", dtype="M8[M]").astype("M8[ns]")
heat = 255 + 45 * np.cos(np.radians(latitudes))[:, None] + generator.normal(0, 3, (12, 6, 8))
coordinates = {"time": months, "lat": latitudes, "lon": np.arange(8) * 45.0}
t2m = xr.DataArray(heat.astype("f4"), coordinates, attrs={"units": "K"})
xr.Dataset({"t2m": t2m, "usual": t2m.mean("time")}).to_netcdf(folder / "climate.nc")

# For the guide: a layer's activations for 512 tokens. As in real models, one channel is far larger than the rest.
activations = generator.normal(0, 1, (512, 6)) * [1, 0.8, 1.2, 1, 60, 0.9]
np.save(folder / "activations.npy", activations.astype("f4"))

# A checkpoint from a run that diverged: one row of one matrix has gone NaN.
diverged = {f"h.{n}.{part}.weight": generator.normal(0, 0.02, (16, 16)) for n in range(2) for part in ("attn", "mlp")}
diverged["h.1.attn.weight"][5] = np.nan
save_checkpoint("diverged.safetensors", {name: each.astype("<f2") for name, each in diverged.items()})
