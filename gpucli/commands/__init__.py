"""A file for each command that streams arrays."""
