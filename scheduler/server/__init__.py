"""One server: its start, leading or following, and backups."""
