"""What each release stored and offered. Never change a release's directory: add one."""
