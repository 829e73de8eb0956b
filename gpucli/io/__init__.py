"""Bytes in and out: sources to read, a reader for each format, and sinks to write."""
