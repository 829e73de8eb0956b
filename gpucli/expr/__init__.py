"""Expressions: from text to a typed tree, and from that to NumPy and to WGSL."""
