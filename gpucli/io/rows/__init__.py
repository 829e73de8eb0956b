"""Results that hold what a device cannot: whole rows, text and nulls. The host makes them as Arrow tables."""
