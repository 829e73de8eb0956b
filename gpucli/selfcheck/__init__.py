"""`devices --check`: every kind of kernel against NumPy, on each adapter."""
