"""What operations and the runtime agree on: programs, sweeps, phases and chunks."""
