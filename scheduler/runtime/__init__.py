"""What long-running processes are built from: loops, pools, wake-ups, logs and children."""
