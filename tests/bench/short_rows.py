"""`argmax` and `reduce` along the rows of (2^26, 4) f32, to a file: much output for little arithmetic."""

from functools import cache

from answers import SUM_ERROR, blocks, expect_items
from commands import MAPPED
from files import in_parallel, load


def check_argmax(written, rows):
    expect_items("the indices", written, rows.argmax(1))


def check_sums(written, rows):
    sums = rows.sum(1, dtype="f8")
    expect_items("the sums", written, sums, SUM_ERROR * sums)


def input_file(bench):
    return bench.files.uniform(1, "f4", columns=4)


def check_output(bench, check):
    pairs = zip(blocks(load(bench.files.out)), blocks(load(input_file(bench))), strict=True)
    in_parallel(lambda pair: check(*pair), pairs)


def gpucli_along_rows(bench, command, check):
    ours = bench.gpucli(command, input_file(bench), "--axis", 1, "-o", bench.files.out)
    check_output(bench, check)
    return ours


@cache
def numpy_along_rows(bench, method, check):
    if peer := bench.python(MAPPED + f"np.save(sys.argv[2], a.{method}(1))", input_file(bench), bench.files.out):
        check_output(bench, check)
    return peer


def argmax(bench):
    ours = gpucli_along_rows(bench, "argmax", check_argmax)
    bench.table.faster(ours, "NumPy's argmax", numpy_along_rows(bench, "argmax", check_argmax), 2.5)


def reduce(bench):
    """The target is set against NumPy's argmax for both commands, so NumPy's sum gets a line of its own."""
    ours = gpucli_along_rows(bench, "reduce", check_sums)
    bench.table.faster(ours, "NumPy's argmax", numpy_along_rows(bench, "argmax", check_argmax), 2.5)
    if peer := numpy_along_rows(bench, "sum", check_sums):
        bench.table.faster(ours, "NumPy's sum", peer)


ROWS = {"short-rows/argmax": argmax, "short-rows/reduce": reduce}
