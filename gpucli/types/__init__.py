"""Element types, their order keys, and the types of results."""
