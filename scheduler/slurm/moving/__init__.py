"""For an admin who leaves Slurm: its settings as fairq's, and its history for `fairq simulate`."""
