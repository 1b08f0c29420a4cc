"""States and causes, as stored. They are plain integers because they fill every hot loop."""

from collections.abc import Iterable, Sequence
from typing import Final, Literal, NamedTuple

# Job states. BACKOFF is a Ready job that waits out the delay before a retry, and LEASED is one
# that a worker has been sent ahead, and may begin in the room of a job that ends. Only the driver's
# memory tells that from READY, which saves writing its row twice.
PENDING, READY, BACKOFF, CREATING, RUNNING, SUCCESS, FAILED, ERROR, CANCELLED, LEASED = range(10)


class State(NamedTuple):
    """`name` is what clients see, and `column` counts it in `job_lines`."""

    name: str
    column: str
    phase: Literal["waiting", "running", "ended", "failed"]
    may_become: tuple[int, ...] = ()


# By number. The numbers are stored, so a new state goes just before LEASED. They imply no order.
# A job that has ended becomes Ready only when its owner requeues it.
STATES: Final = (
    State("Pending", "n_pending", "waiting", (READY, CANCELLED)),
    State("Ready", "n_ready", "waiting", (RUNNING, CREATING, CANCELLED, LEASED)),
    State("Ready", "n_backoff", "waiting", (READY, CANCELLED)),
    State("Creating", "n_creating", "waiting", (RUNNING, READY, CANCELLED)),
    State("Running", "n_running", "running", (SUCCESS, FAILED, ERROR, CANCELLED, READY, BACKOFF)),
    State("Success", "n_success", "ended", (READY,)),
    State("Failed", "n_failed", "failed", (READY,)),
    State("Error", "n_error", "failed", (READY,)),
    State("Cancelled", "n_cancelled", "ended"),
    State("Ready", "n_leased", "waiting", (RUNNING, READY, CANCELLED)),
)


def stored_counts(counts: Sequence[int]) -> list[int]:
    stored = [*counts[:LEASED]]
    stored[READY] += counts[LEASED]
    return stored


def _in_phase(*phases: str) -> tuple[int, ...]:
    return tuple(number for number, state in enumerate(STATES) if state.phase in phases)


STATE_NAMES: Final = tuple(state.name for state in STATES)
WAITING: Final = _in_phase("waiting")
UNFINISHED: Final = _in_phase("waiting", "running")
FINISHED: Final = _in_phase("ended", "failed")
FAILURES: Final = _in_phase("failed")
# With an instance, or one that is being made; and waiting with neither.
PLACED: Final = (CREATING, RUNNING)
UNPLACED: Final = (PENDING, READY, BACKOFF)

# Why a job or a batch was ended from outside.
BY_REQUEST: Final = 1
PARENT_FAILED: Final = 2
TOO_MANY_FAILURES: Final = 3
OUT_OF_ATTEMPTS: Final = 4
BUDGET_SPENT: Final = 5
DEPENDENCY_UNMET: Final = 6
# Of a job that is stopped only to be queued again, and then perhaps held.
REQUEUED: Final = 7
REQUEUED_HELD: Final = 8
USER_DISABLED: Final = 9
# These end only what is queued. What already runs may finish.
LEFT_PROJECT, LOST_POOL, LOST_VOLUME, LOST_QOS, LOST_RESERVATION = LOST_RIGHTS = range(10, 15)
# Added to the cause of a job that was cancelled while Pending, until its barrier opens.
UNRELEASED: Final = 16

CAUSE_TEXTS: Final = (
    None,
    "cancelled on request",
    "a job that it depends on did not succeed",
    "its batch reached cancel_after_n_failures",
    "it was interrupted, and max_attempts allows no other try",
    "its project has spent its budget",
    "a batch that it depends on ended otherwise than it needed",
    None,
    None,
    "its owner was disabled",
    "its owner is no longer a member of its project",
    "its pool is no longer open to its owner or project",
    "one of its volumes is no longer granted to its owner or project",
    "its QOS is no longer open to its owner or project",
    "its reservation is over, or is no longer for its owner or project",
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
EndReason = Literal[
    "exited", "error", "timeout", "cancelled", "interrupted", "lost", "preempted", "requeued"
]


def count_in(states: Iterable[int], counts: Sequence[int]) -> int:
    return sum([counts[state] for state in states])


def name_counts(counts: Sequence[int]) -> dict[str, int]:
    """Counts by stored state, as clients see them."""
    named = dict.fromkeys(STATE_NAMES, 0)
    for name, count in zip(STATE_NAMES, counts, strict=True):
        named[name] += int(count)
    return named
