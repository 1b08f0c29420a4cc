"""fairq: a fair-share batch job scheduler. Only the names in `__all__` are public."""

from typing import TYPE_CHECKING

from .model.errors import FairqError, Problem

__all__ = ["AsyncClient", "Batch", "Client", "Executor", "FairqError", "Job", "Problem"]

if TYPE_CHECKING:
    from .client.executor.executor import Executor
    from .client.sdk import AsyncClient, Client
    from .model.views import BatchView as Batch
    from .model.views import JobView as Job
else:
    _PLACES = {
        "AsyncClient": (".client.sdk", "AsyncClient"),
        "Batch": (".model.views", "BatchView"),
        "Client": (".client.sdk", "Client"),
        "Executor": (".client.executor.executor", "Executor"),
        "Job": (".model.views", "JobView"),
    }

    def __getattr__(name: str) -> object:
        """Each is loaded only when it is asked for, which keeps commands quick."""
        if name not in _PLACES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        module, attribute = _PLACES[name]
        return getattr(import_module(module, __name__), attribute)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
