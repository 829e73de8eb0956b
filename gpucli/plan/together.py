"""Runs several programs over one source in step, so that each of its chunks is read once for them all."""

import functools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, TypeVar

from gpucli.expr.evaluation import Columns
from gpucli.gpu.recording import Rounds
from gpucli.io.write.sinks import Sink
from gpucli.plan.chunks import Chunk
from gpucli.plan.operation import Program
from gpucli.plan.phase import ChunkPhase, Pending, Portion, Work
from gpucli.plan.sweep import Sweep, Uploads, discarding_sink

T = TypeVar("T")
States = tuple[Any, ...]


def in_step(programs: Sequence[Program[T]]) -> Program[list[T]]:
    """Their results. Sweeps of the same items by the same kind of phase become one."""
    results: dict[int, T] = {}
    states, uploads = dict.fromkeys(range(len(programs))), Uploads()
    while states:
        alike: dict[Hashable, dict[int, Sweep[Any]]] = {}
        for number, state in states.items():
            try:
                sweep = programs[number].send(state)
            except StopIteration as stop:
                results[number] = stop.value
            else:
                alike.setdefault(_kind_of(sweep) or number, {})[number] = sweep
        states = {}
        for sweeps in alike.values():
            first, *others = sweeps.values()
            if not others:
                states[next(iter(sweeps))] = yield first
                continue
            joint = Sweep(_Together([first, *others]), first.source, part=first.part, fixed_chunks=first.fixed_chunks)
            found = yield joint._replace(uploads=None if first.uploads is None else uploads)
            states.update(zip(sweeps, found, strict=True))
    return [results[number] for number in range(len(programs))]


def _kind_of(sweep: Sweep[Any]) -> Hashable:
    source, chunks = sweep.source, None if sweep.fixed_chunks is None else tuple(sweep.fixed_chunks)
    kind = type(sweep.phase), source.storage, source.offset, source.shape, sweep.part, chunks
    return kind if sweep.phase.shared else None


class _Together(ChunkPhase[States]):
    """Each of its members has a sink of its own, and takes a chunk in turn."""

    splittable = ignores_chunk_ends = False

    def __init__(self, sweeps: Sequence[Sweep[Any]]) -> None:
        self._sweeps, self._sinks = sweeps, [sweep.sink or discarding_sink() for sweep in sweeps]
        self._phases = [sweep.phase.shared or sweep.phase for sweep in sweeps]
        self.wants_large_chunks = self._phases[0].wants_large_chunks
        self.appended_size = sum(each.appended_size for each in self._phases)

    @functools.cached_property
    def columns(self) -> frozenset[int]:
        return frozenset[int]().union(*(phase.columns for phase in self._phases))

    def chunks(self, start: int, stop: int, limit: int) -> Iterator[Chunk]:
        return self._phases[0].chunks(start, stop, limit)

    def largest_chunk(self, limit: int) -> Chunk | None:
        return self._phases[0].largest_chunk(limit)

    def start(self) -> States:
        return tuple(sweep.first_state for sweep in self._sweeps)

    def on_chunk(self, work: Work, portion: Portion[States]) -> Rounds[States]:
        states = []
        for phase, own in zip(self._phases, self._portions(portion, portion.before), strict=True):
            states += yield from phase.on_gpu(work, [own])
            if work.deliveries:  # So that the next can have their memory.
                yield
        return tuple(states)

    def dry_run(self, work: Work, portion: Portion[States]) -> None:
        """Members whose values have the same types need the same."""
        members = zip(self._phases, self._portions(portion, portion.before), strict=True)
        by_types = {tuple(each.type for each in phase.query.values): (phase, own) for phase, own in members}
        for phase, own in by_types.values():
            phase.dry_run(work._replace(deliveries=[]), own)

    def on_numpy(self, columns: Columns, portion: Portion[States]) -> Pending[States]:
        portions = self._portions(portion, [portion.before] * len(self._phases))
        outcomes = [phase.on_numpy(columns, own) for phase, own in zip(self._phases, portions, strict=True)]

        def write(before: States) -> None:
            for outcome, state in zip(outcomes, before, strict=True):
                if isinstance(outcome, Pending):
                    outcome.write(state)

        return Pending(tuple(each.state if isinstance(each, Pending) else each for each in outcomes), write)

    def merge(self, earlier: States, later: States) -> States:
        return tuple(phase.merge(*states) for phase, *states in zip(self._phases, earlier, later, strict=True))

    def settle(self, state: States, chunk: Chunk, sink: Sink) -> States:
        members = zip(self._phases, state, self._sinks, strict=True)
        return tuple(phase.settle(own, chunk, own_sink) for phase, own, own_sink in members)

    def _portions(self, portion: Portion[States], states: Sequence[Any]) -> Iterator[Portion[Any]]:
        for sweep, sink, before in zip(self._sweeps, self._sinks, states, strict=True):
            yield Portion(portion.chunk, sink, before, sweep.given, is_last=portion.is_last)
