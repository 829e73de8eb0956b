"""A reader for each input format. `registry.py` lists them, and says what a reader must offer."""
