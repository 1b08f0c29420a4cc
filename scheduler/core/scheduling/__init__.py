"""Which job starts where, and which is stopped for it. Begin with cycle.py."""
