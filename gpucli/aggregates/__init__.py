"""What can be folded over a scope: see base.py, and the table in table.py."""
