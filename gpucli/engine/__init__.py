"""Runs operations: chunking, transfers, residency, checking, timing and the cluster."""
