"""The routes, by subject."""

from importlib import import_module

_SUBJECTS = """submitting amending batches jobs answers queue logs files
    requests sessions administration tokens instances status usage workers schedules
    pipelines reservations report"""
NATIVE_ROUTES = [
    r for name in _SUBJECTS.split() for r in import_module(f".{name}", __name__).routes
]
