"""A job, line or barrier is known by one integer, which sorts by batch and then by number.

The stride is decimal so that a key can be read in the database: 1200000007 is job 12.7.
"""

from typing import Final

STRIDE: Final = 100_000_000
MAX_BATCH_ID: Final = 2**63 // STRIDE - 1

AttemptId = tuple[int, int]
"""A job's key, and the number of the attempt."""


def make_key(batch_id: int, number: int = 0) -> int:
    return batch_id * STRIDE + number


def split_key(key: int) -> tuple[int, int]:
    return divmod(key, STRIDE)


def slurm_id(key: int, is_array: bool, has_indices: bool) -> int:
    """A job's `SLURM_JOB_ID`. An array of sbatch takes the batch ids after its own for its tasks,
    and a task of any other array goes by its key."""
    batch, job = split_key(key)
    return batch + job if is_array else key if has_indices else batch


MOST_NODES = 1024
_LOGS_PER_NODE = 1_000_000


def log_number(attempt: int, node: int) -> int:
    """Each member of a gang has a log of its own. That of the first is the attempt's."""
    return attempt + node * _LOGS_PER_NODE


def attempt_of_log(number: int) -> int:
    return number % _LOGS_PER_NODE
