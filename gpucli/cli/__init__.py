"""Typer commands: flags become one job, and its results become a report."""
