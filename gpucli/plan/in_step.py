"""Runs several programs over one source in step, so that each of its chunks is read once for them all."""

import functools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from gpucli.expr.evaluation import Columns
from gpucli.gpu.recording import Rounds
from gpucli.io.write.sinks import Sink
from gpucli.plan.chunks import Chunk
from gpucli.plan.operation import Program
from gpucli.plan.phase import Pending, Phase, Portion, Work
from gpucli.plan.sweep import Sweep, discarding_sink
from gpucli.plan.uploads import Uploads

T = TypeVar("T")
States = tuple[Any, ...]
# In a dry run. More members than a command may have aggregates are fields, and those of one type need the same.
_MOST_TRIED = 256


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
            found = yield _joint([first, *others], uploads)
            states.update(zip(sweeps, found, strict=True))
    return [results[number] for number in range(len(programs))]


def _kind_of(sweep: Sweep[Any]) -> Hashable:
    source, chunks = sweep.source, None if sweep.fixed_chunks is None else tuple(sweep.fixed_chunks)
    kind = type(sweep.phase), source.storage, source.offset, source.shape, sweep.part, chunks
    return kind if sweep.phase.shared else None


def _joint(sweeps: Sequence[Sweep[Any]], uploads: Uploads) -> Sweep[States]:
    first = sweeps[0]
    return first._replace(
        phase=_JointPhase(tuple(sweep.phase.shared or sweep.phase for sweep in sweeps)),
        sink=_Sinks([sweep.sink or discarding_sink() for sweep in sweeps])
        if any(each.sink for each in sweeps)
        else None,
        given=[sweep.given for sweep in sweeps],
        before=tuple(sweep.first_state for sweep in sweeps),
        uploads=first.uploads and uploads,
    )


class _Sinks(Sink):
    """One for each member."""

    def __init__(self, members: Sequence[Sink]) -> None:
        super().__init__(members[0].spec)
        self.members = members


class _JointPhase(Phase[States]):
    """Its members take each chunk in turn. Those with the same members are equal, so a batch's arrays can share one."""

    ignores_chunk_ends = False

    def __init__(self, phases: tuple[Phase[Any], ...]) -> None:
        self._phases = phases
        self.wants_large_chunks = phases[0].wants_large_chunks
        self.appended_size = sum(each.appended_size for each in phases)
        self.splittable = not self.appended_size and all(each.splittable for each in phases)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _JointPhase) and self._phases == other._phases

    def __hash__(self) -> int:
        return hash(self._phases)

    @functools.cached_property
    def columns(self) -> frozenset[int]:
        return frozenset[int]().union(*(phase.columns for phase in self._phases))

    @property
    def takes_many(self) -> bool:
        return all(phase.takes_many for phase in self._phases)

    def chunks(self, start: int, stop: int, limit: int) -> Iterator[Chunk]:
        return self._phases[0].chunks(start, stop, limit)

    def largest_chunk(self, limit: int) -> Chunk | None:
        return self._phases[0].largest_chunk(limit)

    def start(self) -> States:
        return tuple(phase.start() for phase in self._phases)

    def on_gpu(self, work: Work, portions: Sequence[Portion[States]]) -> Rounds[list[States]]:
        by_member, work = [], work._replace(shared={})
        for phase, *own in zip(self._phases, *(self._portions(each, each.before) for each in portions), strict=True):
            by_member.append((yield from phase.on_gpu(work, own)))
            if work.deliveries:  # So that the next can have their memory.
                yield
        return list(zip(*by_member, strict=True))

    def dry_run(self, work: Work, portion: Portion[States]) -> None:
        members: Iterable[tuple[Phase[Any], Portion[Any]]]
        members = zip(self._phases, self._portions(portion, portion.before), strict=True)
        if len(self._phases) > _MOST_TRIED:
            members = {tuple(each.type for each in phase.query.values): (phase, own) for phase, own in members}.values()
        work = work._replace(shared={})
        for phase, own in members:
            phase.dry_run(work._replace(deliveries=[]), own)

    def on_numpy(self, columns: Columns, portion: Portion[States]) -> Pending[States]:
        portions = self._portions(portion, [portion.before] * len(self._phases))
        columns = columns._replace(shared={})
        outcomes = [phase.on_numpy(columns, own) for phase, own in zip(self._phases, portions, strict=True)]

        def write(before: States) -> None:
            for outcome, state in zip(outcomes, before, strict=True):
                if isinstance(outcome, Pending):
                    outcome.write(state)

        return Pending(tuple(each.state if isinstance(each, Pending) else each for each in outcomes), write)

    def merge(self, earlier: States, later: States) -> States:
        return tuple(phase.merge(*states) for phase, *states in zip(self._phases, earlier, later, strict=True))

    def settle(self, state: States, chunk: Chunk, sink: Sink) -> States:
        members = zip(self._phases, state, self._sinks(sink), strict=True)
        return tuple(phase.settle(own, chunk, own_sink) for phase, own, own_sink in members)

    def _sinks(self, sink: Sink) -> Sequence[Sink]:
        return sink.members if isinstance(sink, _Sinks) else [sink] * len(self._phases)

    def _portions(self, portion: Portion[States], states: Sequence[Any]) -> Iterator[Portion[Any]]:
        for sink, before, given in zip(self._sinks(portion.sink), states, portion.given, strict=True):
            yield portion._replace(sink=sink, before=before, given=given)
