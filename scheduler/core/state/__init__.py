"""What the driver holds in memory: data and its indexes, but no policy."""
