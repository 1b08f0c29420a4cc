"""What the driver holds in memory: data and its indexes, but no policy."""

from .cluster import Changes, Cluster
from .entities import (
    LISTING_LAG_MS,
    Attempt,
    Batch,
    Booking,
    Gang,
    Instance,
    Lease,
    Line,
    Undeleted,
)
from .fleet import Earmark
from .pool import Pool
from .requirements import Requirements, pruned
from .reservations import Reservation
