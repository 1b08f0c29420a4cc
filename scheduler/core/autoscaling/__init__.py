"""Which instances to ask a provider for, and which to let go."""
