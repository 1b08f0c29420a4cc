"""From flags to a running server or worker."""
