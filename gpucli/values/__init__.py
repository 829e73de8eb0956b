"""Element types, the expressions over them, and the results that hold them."""
