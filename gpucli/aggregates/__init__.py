"""What can be folded over a scope: base.py says what each is, and expr/aggregate_table.py lists them."""
