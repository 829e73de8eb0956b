"""Adapters, shader assembly and dispatch, on the wgpu library."""
