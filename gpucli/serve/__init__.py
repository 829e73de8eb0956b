"""The resident server and its thin client."""
