"""Every scheduling decision: synchronous, without I/O, and told the time."""
