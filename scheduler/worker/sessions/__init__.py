"""The worker's side of terminals, further commands and ports."""
