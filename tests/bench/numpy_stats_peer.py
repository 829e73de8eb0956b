"""What `gpucli stats` replaces for f32 tensors, with NumPy alone: python numpy_stats_peer.py FILE.safetensors"""

import json
import sys

import numpy as np

with open(sys.argv[1], "rb") as file:
    header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    data = memoryview(file.read())

for name, entry in header.items():
    x = np.frombuffer(data[slice(*entry["data_offsets"])], "f4")
    finite, nan = x[np.isfinite(x)], int(np.count_nonzero(np.isnan(x)))
    row = {"array": name, "count": len(x), "nan": nan, "inf": len(x) - len(finite) - nan}
    figures = {"min": finite.min(), "max": finite.max(), "mean": finite.mean(), "std": finite.std()}
    print(json.dumps(row | {field: float(value) for field, value in figures.items()}))
