"""fairq: a fair-share batch job scheduler. Only the names in `__all__` are public."""

from .client.sdk import AsyncClient, Client
from .model.errors import FairqError, Problem
from .model.views import BatchView as Batch
from .model.views import JobView as Job

__all__ = ["AsyncClient", "Batch", "Client", "FairqError", "Job", "Problem"]
