"""Aggregates inside expressions: each tree is cut at them into passes, whose results are columns for the next."""
