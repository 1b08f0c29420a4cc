"""Recounts what the database holds."""

from ..model import split_key
from .database import Reader

PROBLEMS_PER_CHECK = 20

_CHECKS = {
    "check_line_counts": "the counts of line {} of batch {} differ from its jobs",
    "check_batch_stages": "batch {1} is complete with work left, or live with none",
    "check_job_attempts": "the state of job {1}.{0} does not agree with its attempts",
    "check_attempt_instances": "job {1}.{0} runs on an instance that is gone",
    "check_members": "an attempt of job {1}.{0} does not agree with its nodes",
    "check_edges": "job {1}.{0} has an edge to another batch, but no longer waits",
    "check_backoffs": "job {1}.{0} waits for a retry that is not scheduled",
}


async def stored_problems(reader: Reader) -> list[str]:
    return [
        message.format(*reversed(split_key(int(key))))
        for query, message in _CHECKS.items()
        for (key,) in await reader.read(query, limit=PROBLEMS_PER_CHECK)
    ]
