"""States and causes, as stored. They are plain integers because they fill every hot loop."""

from collections.abc import Sequence
from typing import Final, Literal

# Job states. BACKOFF is a Ready job that waits out the delay before a retry.
PENDING: Final = 0
READY: Final = 1
BACKOFF: Final = 2
CREATING: Final = 3
RUNNING: Final = 4
SUCCESS: Final = 5
FAILED: Final = 6
ERROR: Final = 7
CANCELLED: Final = 8

STATE_NAMES: Final = (
    "Pending",
    "Ready",
    "Ready",
    "Creating",
    "Running",
    "Success",
    "Failed",
    "Error",
    "Cancelled",
)
UNFINISHED: Final = range(PENDING, SUCCESS)
FINISHED: Final = range(SUCCESS, len(STATE_NAMES))

# Why a job or a batch was ended from outside.
NO_CAUSE: Final = 0
BY_REQUEST: Final = 1
PARENT_FAILED: Final = 2
TOO_MANY_FAILURES: Final = 3
OUT_OF_ATTEMPTS: Final = 4
BUDGET_SPENT: Final = 5
# Added to the cause of a job that was cancelled while Pending, until its barrier opens.
UNRELEASED: Final = 16

CAUSE_TEXTS: Final = (
    None,
    "cancelled on request",
    "a job that it depends on did not succeed",
    "its batch reached cancel_after_n_failures",
    "it was interrupted, and max_attempts allows no other try",
    "its project has spent its budget",
)

# How far a batch has come. Clients see only LIVE and COMPLETE ones.
STAGED: Final = 0
LIVE: Final = 1
COMPLETE: Final = 2
DISCARDED: Final = 3
DELETED: Final = 4

# Whose jobs an instance takes. A user's jobs need at least the level of that user.
ADMINS: Final = 0
UNIX_USERS: Final = 1
EVERYONE: Final = 2

# What an instance can run, and what a job needs. Each level includes those below it.
PROCESSES: Final = 0
SANDBOXES: Final = 1
IMAGES: Final = 2

InstanceState = Literal["Pending", "Active", "Draining", "Gone"]
EndReason = Literal["exited", "error", "timeout", "cancelled", "interrupted", "lost", "preempted"]


def name_counts(counts: Sequence[int]) -> dict[str, int]:
    """Counts by stored state, as clients see them."""
    named = dict.fromkeys(STATE_NAMES, 0)
    for name, count in zip(STATE_NAMES, counts, strict=True):
        named[name] += int(count)
    return named
