"""Writes the sample arrays beside this script. They are synthetic, and the same on every run."""

import json
from pathlib import Path

import numpy as np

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
np.save(folder / "clusters.npy", generator.integers(0, 12, 4000).astype("i2"))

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

# A small checkpoint.
header, data = {}, b""
for name, shape in {"layer.weight": (32, 16), "layer.bias": (32,)}.items():
    tensor = generator.normal(0, 0.02, shape).astype("<f2").tobytes()
    header[name] = {"dtype": "F16", "shape": shape, "data_offsets": [len(data), len(data) + len(tensor)]}
    data += tensor
text = json.dumps(header).encode()
text += b" " * (-len(text) % 8)
(folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)
