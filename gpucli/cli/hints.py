"""What people type from habit, and what does that job here."""

COMMANDS = {
    "sum": "'gpucli reduce FILE' gives the sum",
    "prod": "'gpucli reduce FILE --op prod' gives the product",
    "mean": "'gpucli stats FILE' gives the mean",
    "std": "'gpucli stats FILE' gives the standard deviation",
    "min": "'gpucli reduce FILE --op min' gives the smallest item, and 'gpucli argmin FILE' its position too",
    "max": "'gpucli reduce FILE --op max' gives the largest item, and 'gpucli argmax FILE' its position too",
    "median": "'gpucli stats FILE --percentiles 50' gives the median",
    "percentile": "'gpucli stats FILE --percentiles 1,50,99' gives percentiles",
    "quantile": "'gpucli stats FILE --percentiles 1,50,99' gives percentiles",
    "groupby": "'gpucli reduce FILE --by KEY' gives totals by key, and 'gpucli stats FILE --by KEY' more",
    "bincount": "'gpucli unique FILE' counts each value",
    "gather": "'gpucli take FILE --at INDICES' gives the items at some indices",
    "cumsum": "'gpucli scan FILE' gives running sums",
    "cumprod": "'gpucli scan FILE --op prod' gives running products",
    "argsort": "'gpucli sort FILE --indices' gives the order",
    "topk": "'gpucli sort FILE --top 10 --descending' gives the ten largest",
    "filter": "'gpucli compact FILE --where EXPR' keeps the items that match",
    "head": "'gpucli cat FILE --rows 0:10' shows the first rows",
    "tail": "'gpucli cat FILE --rows -10:' shows the last rows",
    "diff": "'gpucli compare A B' finds where two files differ",
    "allclose": "'gpucli compare A B --rtol 1e-5 --atol 1e-8' does that",
    "map": "'gpucli cat FILE --map EXPR' gives a value for each item",
    "help": "'gpucli --help' lists the commands, and 'gpucli COMMAND --help' explains one",
    "version": "'gpucli --version' shows it",
}

OPTIONS = {
    "--json": "write --format json after the command",
    "--csv": "write --format csv for the report, or -o FILE.csv for an array",
    "--by": "reduce, stats, argmin, argmax and scan take it, and 'gpucli cat --by KEY --where EXPR' filters by group",
}
