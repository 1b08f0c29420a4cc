"""The fairq command."""
