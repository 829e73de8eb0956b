"""Results as tables, JSON, CSV and traces."""
