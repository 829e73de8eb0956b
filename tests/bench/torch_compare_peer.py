"""What `gpucli compare` replaces, as a PyTorch user would write it: python torch_compare_peer.py A B RTOL"""

import json
import sys

import torch
from safetensors import safe_open

device = "cuda" if torch.cuda.is_available() else "cpu"

with safe_open(sys.argv[1], "pt", device=device) as ours, safe_open(sys.argv[2], "pt", device=device) as theirs:
    for name in ours.keys():  # noqa: SIM118 (it is no dict)
        a, b = ours.get_tensor(name).float(), theirs.get_tensor(name).float()
        mismatched = (~torch.isclose(a, b, rtol=float(sys.argv[3]), atol=0, equal_nan=True)).sum()
        figures = torch.stack([mismatched, (a - b).abs().max()]).tolist()  # One wait for each tensor.
        print(json.dumps({"array": name, "device": device, "mismatched": int(figures[0]), "max_abs": figures[1]}))
