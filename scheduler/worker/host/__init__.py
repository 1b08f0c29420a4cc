"""What the worker's machine offers, and how a job is set up on it."""
