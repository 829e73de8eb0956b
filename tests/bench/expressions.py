"""--map on 1 GiB of f32: fused kernels against PyTorch's."""

from functools import partial

import numpy as np
from answers import expect
from comparing import largest_gap
from files import load
from harness import total_row
from torch_kernels import milliseconds, on_device

LEAST_SHARE_OF_COPY = 85

# Each is summed. PyTorch takes the same text.
MAPS = {
    "squares": "x*x + b*b",
    "quotient": "x / (b + 1)",
    "root": "sqrt(x)",
    "entropy": "x * log(x + 1)",
    "exp": "exp(-x)",
}


def inputs(bench):
    x, b = bench.files.uniform(1, "f4"), bench.files.disturbed(1)
    return x, b, [x, "--with", f"b={b}"]


def argmax_kernel(bench):
    x, b, words = inputs(bench)
    result, ours = bench.profile("argmax", *words, "--map", "abs(x - b)", warmup=0.5)
    gap, index = largest_gap(load(x), load(b))
    expect("the winner", (result["index"], np.float32(result["value"])), (index, gap))
    share = total_row(result, "dispatch")["pct_of_copy"]
    bench.table.add(
        f"{ours:.3f} ms", "", f"{share:.0f}% of a copy", f"{LEAST_SHARE_OF_COPY}%", share >= LEAST_SHARE_OF_COPY
    )
    if not bench.options.no_peers:
        x, b = (on_device(np.load(path)) for path in (x, b))
        bench.table.kernel(ours, "PyTorch", milliseconds(lambda: (x - b).abs().argmax(), x), 1 / 2.5)


def compare_kernel(bench):
    import torch

    x, b, _ = inputs(bench)
    result, ours = bench.profile("compare", x, b, "--rtol", 1e-5, "--atol", 1e-8, warmup=0.5)
    expect("status", result["status"], "close")
    x, b = (on_device(np.load(path)) for path in (x, b))
    bench.table.kernel(
        ours, "isclose", None if bench.options.no_peers else milliseconds(lambda: torch.isclose(x, b), x), None
    )


def sum_kernel(text, bench):
    import torch

    x, b, words = inputs(bench)
    result, ours = bench.profile("reduce", *words, "--map", text, warmup=0.3)
    names = {
        "x": on_device(np.load(x)),
        "b": on_device(np.load(b)),
        "sqrt": torch.sqrt,
        "log": torch.log,
        "exp": torch.exp,
    }
    code = compile(text, "map", "eval")
    wanted = eval(code, names).sum(dtype=torch.float64).item()
    expect("the sum", result["value"], wanted, 3e-6 * wanted)
    peer = None if bench.options.no_peers else milliseconds(lambda: eval(code, names).sum(), names["x"])
    bench.table.kernel(ours, f"PyTorch's {text}", peer, 1.3)


ROWS = {
    "fused/argmax": argmax_kernel,
    "fused/compare": compare_kernel,
    **{f"fused/{name}": partial(sum_kernel, text) for name, text in MAPS.items()},
}
