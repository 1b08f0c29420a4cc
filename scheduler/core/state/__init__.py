"""What the driver holds in memory: data and its indexes, but no policy."""

from .changes import Changes
from .cluster import Cluster
from .entities import LISTING_LAG_MS, Attempt, Batch, Booking, Gang, Instance, Line, Undeleted
from .pool import Pool
from .requirements import Requirements, pruned
from .reservations import Reservation
