"""The dashboard: static files, and the sessions with which they call the same API as anyone."""
