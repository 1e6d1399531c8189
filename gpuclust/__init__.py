"""Fast clustering for large data."""
