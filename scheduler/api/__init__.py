"""fairq's own HTTP API."""
