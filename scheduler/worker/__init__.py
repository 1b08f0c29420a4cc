"""The agent that runs jobs on an instance."""
