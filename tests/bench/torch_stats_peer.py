"""What `gpucli stats` replaces, as a PyTorch user would write it: python torch_stats_peer.py FILE.safetensors..."""

import json
import sys

import torch
from safetensors import safe_open

device = "cuda" if torch.cuda.is_available() else "cpu"


def figures(x):
    return torch.stack([*x.aminmax(), *torch.std_mean(x, correction=0)]).tolist()


for path in sys.argv[1:]:
    with safe_open(path, "pt", device=device) as file:
        for name in file.keys():  # noqa: SIM118 (it is no dict)
            x, nan, inf = file.get_tensor(name).float(), 0, 0
            low, high, std, mean = figures(x)
            if not -torch.inf < low <= high < torch.inf:  # Sound tensors need no counting, and only one wait.
                nan, inf = x.isnan().sum().item(), x.isinf().sum().item()
                low, high, std, mean = figures(x[x.isfinite()])
            row = {"count": x.numel(), "nan": nan, "inf": inf, "min": low, "max": high, "mean": mean, "std": std}
            print(json.dumps({"array": name, "device": device, **row}))
