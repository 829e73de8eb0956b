"""What operations and the engine agree on: programs, sweeps, phases and chunks."""
