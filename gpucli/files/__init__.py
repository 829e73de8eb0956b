"""Sources and sinks of array items."""
