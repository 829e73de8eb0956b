"""The aggregates of each group. To hand them back, each chunk is sorted by key, and its keys are looked up."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpucli.aggregates.base import Count
from gpucli.expr.evaluation import Columns
from gpucli.expr.keys import as_meant
from gpucli.expr.query import Query
from gpucli.expr.selection import Rewrite
from gpucli.expr.tree import FIRST_HANDED_BACK, Aggregated, Value
from gpucli.gpu.recording import Rounds
from gpucli.io.source import Source
from gpucli.io.write.output import Output
from gpucli.io.write.sinks import MOST_HELD, ArraySpec, RoundSink, ScratchSink
from gpucli.nesting.columns import Handed, WithColumns
from gpucli.nesting.folds import Fold
from gpucli.nesting.scope import Block, Scope
from gpucli.passes.groups import total_groups
from gpucli.passes.items import Items, Rows, in_blocks
from gpucli.passes.spreading import over_groups
from gpucli.plan.chunks import Chunk
from gpucli.plan.operation import Operation, Planner, Program
from gpucli.plan.phase import Phase, State, Work
from gpucli.plan.sweep import Sweep
from gpucli.scopes.folding import write_by_keys
from gpucli.scopes.keys.grouping import Grouping, windows
from gpucli.types.elements import Array

_MOST_SLOTS = 1 << 24  # Keys within a range this short are found without a search.
LookUp = Callable[[Aggregated, Array], Array]  # Gives its value at each of some order keys.


class KeysScope(Scope):
    """A fold has a result for each group in which it has some item, so two may have different groups."""

    def __init__(self, operation: Operation, planner: Planner, source: Source) -> None:
        super().__init__(operation, planner, source)
        keys = operation.selection.keys(source.schema)
        self._keys = {f"key {name}": key for name, key in keys.items()}  # No field of a fold has such a name.
        self._grouping = Grouping(self._keys, Count("by", Query()))
        self._tables: dict[Fold, _Table] = {}
        self._handed: list[Handed] = []

    def write(self, fold: Fold, output: Output, rewrite: Rewrite | None = None) -> Program[Any]:
        return write_by_keys(self, self.source, self._keys, fold.aggregate(self.known, rewrite), output)

    def run_in_step(self, programs: Sequence[Program[Any]]) -> Program[Any]:
        """A cluster's workers can send back the groups of only one at a time."""
        if self.is_local:
            yield from super().run_in_step(programs)
        else:
            for program in programs:
                yield from program

    def hand_back(self, node: Aggregated) -> Value:
        self._table(self.plan.fold_of[node])  # Now, because threads will share it.
        self._handed.append(Handed(node, FIRST_HANDED_BACK + len(self._handed)))
        return self._handed[-1].value

    def changed(self, sweep: Sweep[Any]) -> Sweep[Any]:
        if wanted := [each for each in self._handed if each.column in sweep.phase.columns]:
            sweep = sweep._replace(phase=_WithGroupValues(sweep.phase, self._grouping, wanted, self._for_items))
        return super().changed(sweep)

    def block(self, nodes: Sequence[Aggregated], lead: Aggregated, start: int, length: int) -> Block:
        """A fold's groups are always among the lead's, or the reverse."""
        results = self.results[self.plan.fold_of[lead]]
        records, values = results.items(start, length), {}
        keys = [records[name] for name in self._keys]
        for node in nodes:
            fold = self.plan.fold_of[node]
            if self.results[fold].length == results.length:
                values[node] = self.values(node, start, length)
            else:
                values[node] = self._table(fold).values(node, self._grouping.order_keys(keys), is_strict=False)
        return Block(start, length, values, [*keys, records["count"]])

    def place_of(self, block: Block, at: int) -> str:
        meant = as_meant({name: keys[at] for name, keys in zip(self._keys, block.leading, strict=False)}, self._keys)
        return f" for the key {', '.join('null' if key is None else str(key) for key in meant.values())}"

    def _for_items(self, node: Aggregated, keys: Array) -> Array:
        return self._tables[self.plan.fold_of[node]].values(node, keys, node in self.plan.vital)

    def _table(self, fold: Fold) -> "_Table":
        if fold not in self._tables:
            self._tables[fold] = _Table(fold, self.results[fold], self._grouping)
        return self._tables[fold]


class _Table:
    """A fold's results, to be found by key. Large ones stay in their temporary files."""

    def __init__(self, fold: Fold, results: Source, grouping: Grouping) -> None:
        self._fold, self._key_type = fold, grouping.entry["key"]
        keys = ScratchSink(ArraySpec(self._searchable(np.zeros(0, self._key_type)).dtype, results.shape))
        for start, records in results.blocks():
            keys.write(start, self._searchable(grouping.order_keys([records[name] for name in grouping.names])))
        self._keys, self._results, self._places = _as_array(keys.source()), _as_array(results), None
        if (
            len(self._keys)
            and not self._key_type.names
            and self._keys[-1] - self._keys[0] < min(_MOST_SLOTS, 4096 * len(self._keys))
        ):
            self._places = np.zeros(int(self._keys[-1] - self._keys[0]) + 1, np.int32)
            self._places[self._keys - self._keys[0]] = np.arange(len(self._keys))

    def values(self, node: Aggregated, keys: Array, is_strict: bool) -> Array:
        if not len(self._keys):
            return np.repeat(self._fold.of_no_items(node, is_strict), len(keys))
        keys = self._searchable(keys)
        if self._places is None:
            places = np.minimum(self._keys.searchsorted(keys), len(self._keys) - 1)
        else:
            places = self._places.take((keys - self._keys[0]).astype(np.intp), mode="clip")
        values = self._results[self._fold.field_name(node)][places]
        if (is_absent := self._keys.take(places) != keys).any():
            return np.where(is_absent, self._fold.of_no_items(node, is_strict), values)
        return values

    def _searchable(self, keys: Array) -> Array:
        """Several keys become one string of bytes, which NumPy compares far faster than a record."""
        if not self._key_type.names:
            return keys.astype(self._key_type, copy=False)
        joined = keys.astype([(name, self._key_type[name].newbyteorder(">")) for name in self._key_type.names])
        return joined.view(f"S{joined.itemsize}")


def _as_array(source: Source) -> Array:
    if source.nbytes <= MOST_HELD:
        return source.items(0, source.length)
    return np.frombuffer(source.storage.mapped(), source.layout.stored, source.length)


class _WithGroupValues(WithColumns[State]):
    def __init__(self, inner: Phase[State], grouping: Grouping, handed: Sequence[Handed], look_up: LookUp) -> None:
        super().__init__(inner, grouping.query.columns)
        self._grouping, self._handed, self._look_up = grouping, handed, look_up
        self._spec = ArraySpec(np.dtype([(str(each.column), each.element.dtype) for each in handed]), None)

    def added_on_gpu(self, work: Work, chunk: Chunk) -> Rounds[Items]:
        gpu, grouping, decode = work.gpu, self._grouping, in_blocks(self._values_of, self._spec.dtype)
        groups = yield from grouping.groups_in(gpu, work.items, is_tracked=True)
        assert groups
        buffers = [handed.buffer(gpu, groups.group_count) for handed in self._handed]
        for window in windows(gpu, groups.group_count, groups.entry_size):
            entries, sink = total_groups(gpu, grouping.label, groups, window), RoundSink(self._spec.dtype)
            if gpu.is_dry_run:
                continue
            work.deliver(Rows(entries.span, entries.stride, grouping.entry, decode), len(window), sink, 0)
            yield
            values = sink.items(range(len(window)))
            for handed, buffer in zip(self._handed, buffers, strict=True):
                handed.fill(gpu, buffer, window.start, values[str(handed.column)])
        columns = {
            handed.column: over_groups(gpu, grouping.label, buffer, groups.lasts, chunk.size, groups.rows.origins)
            for handed, buffer in zip(self._handed, buffers, strict=True)
        }
        return work.items._replace(columns={**work.items.columns, **columns})

    def _values_of(self, entries: Array) -> Array:
        return self._spec.records([self._look_up(handed.node, entries["key"]) for handed in self._handed])

    def added_on_numpy(self, columns: Columns, chunk: Chunk) -> Columns:
        keys = self._grouping.order_keys(self._grouping.kept_in_numpy(columns)[0])
        added = {handed.column: handed.on_host(self._look_up(handed.node, keys)) for handed in self._handed}
        return columns._replace(arrays={**columns.arrays, **added})
