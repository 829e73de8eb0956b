"""Everything that is kept for a device between chunks, inputs and jobs."""

import functools

from gpucli.engine.lanes import Lanes
from gpucli.engine.residency import Residency
from gpucli.gpu.device import Device
from gpucli.gpu.recorder import Recorder
from gpucli.gpu.tuning import Overrides, tune
from gpucli.ground.timeline import Timeline


class Session:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.timeline = Timeline()
        self.gpu = Recorder(device, tune(device.adapter, Overrides()), self.timeline)
        self.lanes = Lanes(device, self.timeline)
        self.residency: Residency | None = None

    def recover(self) -> None:
        """After a failure: stops the lanes, and drops whatever may be half done."""
        self.lanes.abandon()
        self.gpu.reset()


@functools.cache
def session_for(device: Device) -> Session:
    return Session(device)
