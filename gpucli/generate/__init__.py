"""Test data for `gpucli generate`."""
