"""What becomes of jobs: their changes of state, dependencies and cancels."""
