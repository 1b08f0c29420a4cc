"""Slurm's commands, as clients of the API. They are run often, and so import little."""
