"""fairq: a fair-share batch job scheduler. Only the names in `__all__` are public."""

from typing import TYPE_CHECKING

from .client.sdk import AsyncClient, Client
from .model.errors import FairqError, Problem
from .model.views import BatchView as Batch
from .model.views import JobView as Job

__all__ = ["AsyncClient", "Batch", "Client", "Executor", "FairqError", "Job", "Problem"]

if TYPE_CHECKING:
    from .client.executor.executor import Executor
else:

    def __getattr__(name: str) -> object:
        """The executor is loaded only when it is asked for, which keeps commands quick."""
        if name != "Executor":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from .client.executor.executor import Executor

        return Executor
