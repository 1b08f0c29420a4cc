"""Running attempts, measuring them, and sending their logs."""
