"""The gpucli command. These modules are internal: only the command line is a stable interface."""

__version__ = "0.1.0"
