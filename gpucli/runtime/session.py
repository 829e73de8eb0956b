"""Everything that is kept for a device between chunks, inputs and jobs."""

import functools

from gpucli.gpu.device import Device
from gpucli.gpu.submitter import Submitter
from gpucli.gpu.tuning import Overrides, tune
from gpucli.ground.timeline import Timeline
from gpucli.runtime.lanes import Lanes
from gpucli.runtime.residency import Residency


class Session:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.default_tuning = tune(device.adapter, Overrides())
        self.timeline = Timeline()
        self.submitter = Submitter(device, self.timeline)
        self.lanes = Lanes(device, self.timeline, self.default_tuning.transfer_lanes)
        self.residency: Residency | None = None

    def between_jobs(self) -> None:
        """For a process that outlives its jobs: a server, or a cluster's worker."""
        self.submitter.trim_kernels(self.default_tuning.kept_kernels)

    def recover(self) -> None:
        """After a failure: stops the lanes, and drops whatever may be half done."""
        self.lanes.abandon()
        self.submitter.reset()


@functools.cache
def session_for(device: Device) -> Session:
    return Session(device)
