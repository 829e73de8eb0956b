"""Runs a job: finds its arrays, picks a device, and does the batching, transfers, checking and timing."""
