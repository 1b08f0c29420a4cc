"""The one writer: it feeds the core, commits what it decides, and then acts."""
