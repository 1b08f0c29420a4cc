"""What becomes of instances: they connect, report, are drained, and go."""
