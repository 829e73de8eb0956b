"""The executor runs phases on a GPU. It overlaps uploading, compiling, running and writing, and knows no command."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from gpucli.gpu.kernels import KernelRefused
from gpucli.gpu.memory import Span
from gpucli.gpu.recording import Download, Recording
from gpucli.gpu.tuning import KIB, MIB, Tuning
from gpucli.ground.errors import Failure
from gpucli.io.source import Source
from gpucli.passes.items import Column, Items
from gpucli.plan.chunks import Chunk
from gpucli.plan.columns import Upload, as_sent
from gpucli.plan.phase import Delivery, Phase, Portion, State, Work
from gpucli.plan.sweep import Sweep
from gpucli.plan.uploads import Uploads
from gpucli.runtime.dry_run import DryRun, fitting_dry_run, keeps_uploads
from gpucli.runtime.lanes import Transfer
from gpucli.runtime.progress import Progress
from gpucli.runtime.residency import Resident
from gpucli.runtime.runners import Runner, RunningSweep
from gpucli.runtime.session import Session

_SMALL_DELIVERY = 256 * KIB  # Up to this, results come down with the round's other downloads.
_SMALL_AWAITED_DELIVERY = 4 * MIB  # The lanes may be busy with an earlier chunk's output.
_MOST_IDLE_SLOTS = 1024
_LEAST_GPU_MEMORY = 256 * KIB


class Assignment(NamedTuple):
    """A phase, and portions that are on the GPU for it."""

    phase: Phase[Any]
    items: Items
    portions: Sequence[Portion[Any]]


class Fallback(NamedTuple):
    """What to do when the driver refuses a tuned kernel."""

    tuning: Tuning
    announce: Callable[[], None]


class _Arriving(NamedTuple):
    """A chunk whose items are on the GPU once its transfers have finished."""

    chunk: Chunk
    items: Items
    transfers: list[Transfer]


class Executor(Runner):
    """It serves one input, or one job's batches. After any exception, its session must `recover` before more work."""

    def __init__(self, session: Session, tuning: Tuning, progress: Progress | None, fallback: Fallback) -> None:
        self.session, self.tuning = session, tuning
        self.gpu_memory, self.largest_buffer = tuning.gpu_memory, tuning.max_binding
        self.found_resident: bool | None = None  # Whether the first sweep needed no upload.
        self._footprint = 0  # The most memory that any sweep planned to use.
        self._progress, self._fallback = progress, fallback
        self._foreseen: set[Phase[Any]] = set()

    def chunk_limit(self, sweep: Sweep[Any]) -> int:
        return self._planned(sweep).limit

    def foresee(self, sweep: Sweep[Any]) -> None:
        if sweep.phase not in self._foreseen:
            self._foreseen.add(sweep.phase)
            self._planned(sweep)

    def fold(self, sweep: Sweep[State]) -> State:
        residents = self._residents(sweep)
        plan = self._planned(sweep, residents)
        self.make_room(plan.memory)
        running = RunningSweep(sweep, self._progress)
        stream = self._stream(sweep, plan.limit, residents, lambda: sweep.phase.has_given_up(running.state))
        for chunk, items in stream:
            ((state,),) = self.run([Assignment(sweep.phase, items, [running.portion(chunk)])])
            running.add(chunk, state)
            del items  # So that the chunk after next can have its buffers.
        self.session.lanes.finish_downloads()
        merged: State = running.state
        return merged

    def run(self, assignments: Sequence[Assignment]) -> list[list[Any]]:
        """The states of each assignment's portions. All take their rounds in step, and share each submission."""
        gpu = self.recording()
        deliveries: list[Delivery] = []
        pending = dict(
            enumerate(phase.on_gpu(Work(gpu, items, deliveries), portions) for phase, items, portions in assignments)
        )
        states: list[list[Any]] = [[] for _ in assignments]
        while pending:
            for number, rounds in list(pending.items()):
                try:
                    next(rounds)
                except StopIteration as stop:
                    states[number] = stop.value
                    del pending[number]
            self.submit(gpu, deliveries)
            deliveries.clear()
        return states

    def recording(self) -> Recording:
        return Recording(self.tuning, self.session.submitter.pool)

    def submit(self, gpu: Recording, deliveries: Sequence[Delivery] = ()) -> None:
        """Ends a round. Large deliveries may still be on their way to their sinks afterwards."""
        parts: list[tuple[Delivery, Download | None]] = []
        for rows, length, sink, position in deliveries:
            for wanted in sink.wanted(position, length):
                part = Delivery(rows.after(wanted.start - position), len(wanted), sink, wanted.start)
                size = part.length * rows.stride
                is_small = size <= (_SMALL_AWAITED_DELIVERY if sink.is_awaited else _SMALL_DELIVERY)
                parts.append((part, gpu.download(part.rows.span.part(0, size)) if is_small else None))
        self.session.submitter.run(gpu)
        for part, download in parts:
            if download:
                with self.session.timeline.span("write", part.length * part.sink.spec.stored.itemsize):
                    part.sink.store(part.position, part.rows.view(download.data, part.length))
            else:
                self.session.lanes.download(part, self.tuning)

    def upload(self, source: Source, placed: Sequence[tuple[Chunk, Span]]) -> None:
        """Returns once every chunk has been queued for its span."""
        lanes = self.session.lanes
        for transfer in [each for chunk, span in placed for each in lanes.upload(source, chunk, span, self.tuning)]:
            transfer.result()

    def make_room(self, needed: int) -> None:
        """Buffers left by other phases may stay only while there is room for both."""
        self._footprint = max(self._footprint, needed)
        submitter = self.session.submitter
        pool = submitter.pool
        if pool.size > max(self.gpu_memory - needed, needed + MIB) or len(pool.slots) > _MOST_IDLE_SLOTS:
            submitter.trim_pool()

    def use_less_memory(self) -> bool:
        """Gives up half of what is resident, or else plans for a quarter as much. False if it can do neither."""
        residency = self.session.residency
        if residency and residency.nbytes:
            residency.budget = residency.nbytes // 2
            residency.shrink_to(residency.budget)
            return True
        size = min(self.gpu_memory, self._footprint) // 4
        if size < _LEAST_GPU_MEMORY:
            return False
        transfer_size = min(self.tuning.transfer_size, size // self.tuning.transfer_lanes)
        self.tuning = self.tuning._replace(gpu_memory=size, transfer_size=transfer_size)
        self.gpu_memory = size
        return True

    def fall_back(self, refusal: KernelRefused, can_restart: bool) -> None:
        """Takes the portable path from now on. Where that cannot help, raises the refusal with what is left to try."""
        tuning, portable = self.tuning, self._fallback.tuning
        if not tuning.subgroups and not tuning.unpacks_f16 and tuning.has_f64 == portable.has_f64:
            raise Failure(f"{refusal}; try --device cpu or another --device") from refusal
        if not can_restart:
            raise Failure(f"{refusal}; try --portable or another --device") from refusal
        self.tuning = portable._replace(gpu_memory=tuning.gpu_memory, transfer_size=tuning.transfer_size)
        self._fallback.announce()

    def _residents(self, sweep: Sweep[Any]) -> dict[int, Resident]:
        """The columns that are on the GPU, or have now been brought there to stay. Each is kept on its own."""
        residency = self.session.residency
        if residency is None or not 0 < len(sweep.positions) == sweep.source.length:
            return {}
        sources = {number: as_sent(column) for number, column in sweep.full_columns.items()}
        residents = {number: found for number, source in sources.items() if (found := residency.find(source))}
        if self.found_resident is None:
            self.found_resident = bool(residents) and len(residents) == len(sources)
        for number, source in sources.items():
            # If not all fit, those that do must not push one another out.
            room = residency.budget - sum(each.slab.nbytes for each in residents.values())
            if number not in residents and source.nbytes <= room:
                self.foresee(sweep)
                if loaded := residency.load(source, self.tuning, functools.partial(self.upload, source)):
                    residents[number] = loaded
        return residents

    def _planned(self, sweep: Sweep[Any], residents: Mapping[int, Resident] = {}) -> DryRun:
        """Its kernels start to compile at once, so that they are ready by the time that the first chunk is."""
        are_all_resident = residents.keys() >= sweep.full_columns.keys()
        block = min((each.block_items for each in residents.values()), default=0) if are_all_resident else 0
        plan = fitting_dry_run(sweep, self.tuning, block)
        compiler = self.session.submitter.compiler
        compiler.start(plan.kernels)
        if sweep.source.is_read_once:  # Once a pipe has been read from, it would be too late to fall back.
            try:
                for kernel in plan.kernels:
                    compiler.finish(kernel)
            except KernelRefused as refusal:
                self.fall_back(refusal, can_restart=True)
                return self._planned(sweep, residents)
        return plan

    def _stream(
        self, sweep: Sweep[Any], limit: int, residents: dict[int, Resident], has_given_up: Callable[[], bool]
    ) -> Iterator[tuple[Chunk, Items]]:
        """Each chunk once it is on the GPU. The next is already on its way to other buffers."""
        following: _Arriving | None = None
        for chunk in itertools.chain(sweep.chunks(limit), [None]):
            current = following
            following = self._send(sweep, chunk, residents) if chunk and not has_given_up() else None
            if current:
                for transfer in current.transfers:
                    transfer.result()
                if has_given_up():
                    return
                yield current.chunk, current.items

    def _send(self, sweep: Sweep[Any], chunk: Chunk, residents: dict[int, Resident]) -> _Arriving:
        columns, transfers = {}, []
        kept = sweep.uploads if keeps_uploads(sweep, self.tuning) else None
        for number, upload in sweep.uploads_for(chunk).items():
            span = residents[number].span_of(upload.chunk) if number in residents else None
            if span is None and kept:
                span = kept.find(number, chunk) or self._pieced_together(kept, number, upload)
            if span is None:
                span = self.session.submitter.pool.take(upload.nbytes)
                transfers += self.session.lanes.upload(upload.source, upload.chunk, span, self.tuning)
                if kept and kept.nbytes < self.gpu_memory // 2:  # Other cuts may have left the same items there.
                    kept.keep(number, chunk, span, upload.stored_stride)
            columns[number] = Column(span, upload.addressing, upload.digits)
        return _Arriving(chunk, Items(columns, chunk.size, positions=sweep.positions_in_file(chunk)), transfers)

    def _pieced_together(self, kept: Uploads, column: int, upload: Upload) -> Span | None:
        pieces = kept.pieces_of(column, upload.chunk, upload.stored_stride) if upload.stored_stride else []
        if not pieces:
            return None
        gpu, used = self.recording(), 0
        span = gpu.buffer(upload.nbytes)
        for piece in pieces:
            gpu.copy(piece, span.part(used, piece.size))
            used += piece.size
        self.submit(gpu)
        return span
