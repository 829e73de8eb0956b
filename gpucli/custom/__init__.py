"""WGSL that users bring: whole shaders for `run`, and operators for `--op-file`."""
