"""A file for each command. Its `main` takes the arguments, and gives the exit code."""
