"""Phases that move or remap items, for the commands that do not aggregate."""
