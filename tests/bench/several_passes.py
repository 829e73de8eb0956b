"""Questions that take several passes, as one command each: against one plain pass, NumPy and PyTorch."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from answers import expect, expect_items
from driver_cache import with_empty_cache
from files import BLOCK, in_parallel, load, write_at
from harness import HAS_CUDA
from scopes import GRID, saved, weather_file

LOGITS, EMBEDDINGS = (10684, 50257), (1 << 20, 768)
MOST_OVER_A_PLAIN_PASS = 1.25
MOST_FOR_COMPILING = 0.4  # Seconds.
KL = "kl = sum(exp(x - logsumexp(x)) * ((x - logsumexp(x)) - (b - logsumexp(b))))"

# A peer is given the paths of x, of b and of its output. It leaves its answer in `y`.
NUMPY = """
import sys, numpy as np
x, b = np.load(sys.argv[1], mmap_mode="r"), np.load(sys.argv[2], mmap_mode="r")
def log_softmax(a):
    a = a - a.max(1, keepdims=True)
    return a - np.log(np.exp(a).sum(1, keepdims=True))
{}
np.save(sys.argv[3], y)
"""
TORCH = """
import sys, numpy as np, torch, torch.nn.functional as F
x, b = (torch.from_numpy(np.load(path, mmap_mode="c")).to("{}") for path in sys.argv[1:3])
{}
np.save(sys.argv[3], y.cpu().numpy())
"""


class Question(NamedTuple):
    words: list  # After the path of x.
    plain: list  # A command of one pass over the same files.
    numpy: str
    torch: str


QUESTIONS = {
    "kl": Question(
        ["reduce", "--with", "b={b}", "--axis", 1, "--agg", KL, "-o", "{out}"],
        ["reduce", "--with", "b={b}", "--map", "x + b"],
        "p, q = log_softmax(x), log_softmax(b); y = (np.exp(p) * (p - q)).sum(1)",
        "y = F.kl_div(b.log_softmax(1), x.log_softmax(1), reduction='none', log_target=True).sum(1)",
    ),
    "unit-rows": Question(
        ["cat", "--axis", 1, "--map", "x / norm(x)", "-o", "{out}"],
        ["scan", "-o", "{out}"],
        "y = x / np.sqrt(np.einsum('ij,ij->i', x, x))[:, None]",
        "y = F.normalize(x)",
    ),
    "outliers": Question(
        ["mask", "--where", "abs(x - mean(x)) > 6 * std(x)"],
        ["reduce"],
        "y = np.count_nonzero(np.abs(x - x.mean()) > 6 * x.std())",
        "y = ((x - x.mean()).abs() > 6 * x.std()).count_nonzero()",
    ),
    "cosine": Question(
        ["reduce", "--with", "b={b}", "--axis", 1, "--agg", "cosine = sum(x * b) / (norm(x) * norm(b))", "-o", "{out}"],
        ["reduce"],
        "y = x @ b / (np.sqrt(np.einsum('ij,ij->i', x, x)) * np.linalg.norm(b))",
        "y = x @ b / (x.norm(dim=1) * b.norm())",
    ),
    "weighted-mean": Question(
        ["reduce", "--with", "b={b}", "--axis", "1,2", "--agg", "mean = average(x, b[:, None])", "-o", "{out}"],
        ["reduce"],
        "y = np.average(x, (1, 2), np.broadcast_to(b[:, None], x.shape[1:]))",
        "y = (x * b[:, None]).sum((1, 2)) / (b.sum() * x.shape[2])",
    ),
}


def normal_file(files, name, shape):
    """Of f32. One item in each block is 8, and none of the others is beyond 5.5."""
    shape = max(1, shape[0] // files.shrink), shape[1]

    def write(path):
        offset, count = np.lib.format.open_memmap(path, "w+", "f4", shape).offset, math.prod(shape)

        def write_block(start):
            block = np.random.default_rng([start, *name.encode()]).standard_normal(min(BLOCK, count - start), "f4")
            block.clip(-5.5, 5.5, out=block)[0] = 8
            write_at(path, offset + 4 * start, block)

        in_parallel(write_block, range(0, count, BLOCK))

    return files.made(f"{name}.npy", 4 * math.prod(shape), write)


def inputs(files, name):
    if name == "kl":
        return normal_file(files, "logits", LOGITS), normal_file(files, "other-logits", LOGITS)
    if name == "weighted-mean":
        return weather_file(files), saved(files, "weights", lambda: np.sin(np.linspace(0, np.pi, GRID[0])).astype("f4"))
    query = saved(files, "query", lambda: np.random.default_rng(0).standard_normal(EMBEDDINGS[1], "f4"))
    return normal_file(files, "embeddings", EMBEDDINGS), query


def check(name, x, b, run, out):
    """Rows from all through the result, against the NumPy peer's formula in f64."""
    if name == "outliers":
        return expect("the outliers", run.result["selected"], math.ceil(x.size / BLOCK))
    rows = slice(None, None, max(1, len(x) // 97))
    names = {"np": np, "x": x[rows].astype("f8"), "b": (b[rows] if name == "kl" else b).astype("f8")}
    names["log_softmax"] = lambda a: a - np.logaddexp.reduce(a, 1, keepdims=True)
    exec(QUESTIONS[name].numpy, names)
    return expect_items(name, load(out)[rows].ravel(), names["y"].ravel(), 1e-5)


def measure(name, bench):
    question, (x, b), out = QUESTIONS[name], inputs(bench.files, name), bench.files.out
    words, plain = ([each[0], x, *(str(word).format(b=b, out=out) for word in each[1:])] for each in question[:2])
    one_pass, ours = bench.gpucli(*plain, repeat=7), bench.gpucli(*words, repeat=7)
    check(name, load(x), load(b), ours, out)
    bench.table.within(ours, f"plain {plain[0]}", one_pass, MOST_OVER_A_PLAIN_PASS)
    extra = with_empty_cache(bench, *words).seconds - ours.seconds
    bench.table.add(
        f"{extra:.3f} s more", target=f"{MOST_FOR_COMPILING} s", met=extra <= MOST_FOR_COMPILING, detail="empty cache"
    )
    scripts = {"NumPy": NUMPY.format(question.numpy), "PyTorch on the CPU": TORCH.format("cpu", question.torch)}
    scripts |= {"PyTorch on CUDA": TORCH.format("cuda", question.torch)} if HAS_CUDA else {}
    for peer, script in scripts.items():
        if run := bench.python(script, x, b, out):
            bench.table.faster(ours, peer, run)


ROWS = {f"several-passes/{name}": partial(measure, name) for name in QUESTIONS}
