"""The drivers, which fold or scan any aggregate over the whole array, lines, segments or keys."""
