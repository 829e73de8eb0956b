"""The primitives: for each, its GPU passes, its merge and its NumPy twin."""
