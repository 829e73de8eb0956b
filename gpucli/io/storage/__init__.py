"""Places that bytes come from, and views of them."""
