"""What becomes of jobs: their changes of state, dependencies, holds, updates and cancels."""
