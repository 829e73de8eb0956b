"""Finds what a sweep needs of a GPU by recording a chunk that is never run, and so how large its chunks can be."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from gpucli.gpu.kernels import Kernel
from gpucli.gpu.memory import Pool
from gpucli.gpu.recording import Recording
from gpucli.gpu.tuning import MIB, Tuning
from gpucli.ground.arithmetic import floor_power_of_two
from gpucli.ground.errors import OutOfGpuMemory
from gpucli.passes.items import Column, Items
from gpucli.plan.chunks import GRAIN, whole_grains
from gpucli.plan.phase import Portion, Work
from gpucli.plan.sweep import Sweep, discarding_sink

_MAX_CHUNK_ITEMS = 1 << 29  # Look-back words hold 30-bit counts.
_PIPE_CHUNK = 16 * MIB  # What has been read from a pipe cannot be retried in smaller chunks.


class DryRun(NamedTuple):
    limit: int  # Of items in a chunk.
    chunk_items: int = 0  # In the chunk that stands for them all.
    memory: int = 0
    largest_buffer: int = 0
    kernels: Iterable[Kernel] = ()

    def excess(self, tuning: Tuning) -> float:
        """How many times too large it is. It fits if that is at most 1."""
        return max(self.memory / tuning.gpu_memory, self.largest_buffer / tuning.max_binding)


def fitting_dry_run(sweep: Sweep[Any], tuning: Tuning, resident_block: int = 0) -> DryRun:
    """With the largest chunks that are wanted and fit. `resident_block` is the items in a resident block.

    Resident data may get larger chunks, but never smaller ones than its program was told to plan for. Fixed chunks,
    and those of one grain, cannot be made smaller, and so may not fit.
    """
    limit = _wanted_limit(sweep, tuning)
    if resident_block > limit and sweep.phase.ignores_chunk_ends and not tuning.chunk_size_is_explicit:
        plan = _dry_run(sweep, tuning, whole_grains(min(resident_block, _MAX_CHUNK_ITEMS)))
        if plan.excess(tuning) <= 1:
            return plan
    while True:
        plan = _dry_run(sweep, tuning, limit)
        excess = plan.excess(tuning)
        if excess <= 1 or limit == GRAIN or sweep.fixed_chunks is not None:
            return plan
        limit = whole_grains(floor_power_of_two(min(limit - 1, int(plan.chunk_items / excess))))


def keeps_uploads(sweep: Sweep[Any], tuning: Tuning) -> bool:
    return sweep.uploads is not None and sweep.fits_in(tuning.gpu_memory // 2)


def _wanted_limit(sweep: Sweep[Any], tuning: Tuning) -> int:
    source, item_size = sweep.source, sweep.sent_size
    stride = max([source.layout.stride, *(column.layout.stride for column in sweep.columns.values())])
    bindable = min(tuning.max_binding // stride, _MAX_CHUNK_ITEMS)
    if not bindable:
        raise OutOfGpuMemory(f"one item of {stride} bytes is more than this adapter can bind")
    if tuning.chunk_size_is_explicit:
        return whole_grains(min(bindable, tuning.chunk_size // item_size))
    if sweep.phase.wants_large_chunks:
        if source.length <= bindable:
            return whole_grains(source.length + GRAIN - 1)
        wanted = bindable
    else:
        wanted = (min(tuning.chunk_size, _PIPE_CHUNK) if source.is_read_once else tuning.chunk_size) // item_size
    return whole_grains(floor_power_of_two(min(bindable, wanted)))


def _dry_run(sweep: Sweep[Any], tuning: Tuning, limit: int) -> DryRun:
    chunk = sweep.typical_chunk(limit)
    if chunk is None:
        return DryRun(limit)
    pool = Pool()
    gpu = Recording(tuning, pool, is_dry_run=True)
    uploads = sweep.uploads_for(chunk).items()
    columns = {number: Column(gpu.buffer(each.nbytes), each.addressing, each.digits) for number, each in uploads}
    is_only_chunk = chunk.size == len(sweep.positions)
    for_other_chunks = 0 if is_only_chunk else pool.size  # The next one's upload.
    if not is_only_chunk and (sweep.phase.holds_results or keeps_uploads(sweep, tuning)):
        for_other_chunks += tuning.gpu_memory // 2
    if sweep.uploads and (is_only_chunk or sweep.phase.holds_results):
        for_other_chunks += sweep.uploads.bytes_besides(chunk)
    portion = Portion(chunk, discarding_sink(), sweep.first_state, sweep.given, is_last=is_only_chunk)
    sweep.phase.dry_run(Work(gpu, Items(columns, chunk.size, positions=sweep.positions_in_file(chunk)), []), portion)
    largest_buffer = max((slot.size for slot in pool.slots), default=0)
    return DryRun(limit, chunk.size, pool.size + for_other_chunks, largest_buffer, gpu.kernels)
