"""The drivers, which fold or scan any aggregate over the whole array, lines, portions or keys."""
