"""The ids by which Slurm's commands name jobs, the tasks of arrays, and steps."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from ..client.transport import Json, Transport
from ..model import MAX_BATCH_ID
from ..text.indices import parse_runs
from .attributes import indices_of
from .talking import Refusal

IDS_PER_CALL = 1_000


class JobId(NamedTuple):
    """Names a whole batch, or its tasks with these `indices`, or the one `job`."""

    batch: int
    indices: list[range] | None = None
    job: int | None = None
    step: str | None = None

    @classmethod
    def parse(cls, text: str) -> "JobId":
        form = r"(\d{1,18})(?:_(?:\*|(\d+)|\[([^]%]*)(?:%\d+)?\]))?(?:\.(\w+))?"
        match = re.fullmatch(form, text.strip(), re.ASCII)
        if not match or not int(match[1]):
            raise ValueError(text)
        number, tasks = int(match[1]), match[2] or match[3]
        own_task = os.environ.get("SLURM_ARRAY_JOB_ID"), os.environ.get("SLURM_ARRAY_TASK_ID")
        own_id = os.environ.get("SLURM_JOB_ID", "")
        if own_task == (match[1], tasks) and own_id.isdigit():
            number, tasks = int(own_id), None  # In a retry, its index no longer leads to it.
        return cls(number, parse_runs(tasks) if tasks else None, None, match[4])

    @property
    def is_whole(self) -> bool:
        return self.indices is None and self.job is None

    def job_ids(self, batch: Json) -> list[int]:
        """fairq's ids of the jobs that this names. It is not for the id of a whole batch."""
        if self.job is not None:
            return [self.job] * (0 < self.job <= batch["n_jobs"])
        if (indices := indices_of(batch)) is None:
            return []
        last = indices.runs[-1][-1]
        runs = (range(run.start, min(run.stop, last + 1), run.step) for run in self.indices or ())
        ranks = (indices.rank_of(index) for run in runs for index in run)
        return [rank + 1 for rank in ranks if rank is not None]


def split_ids(text: str) -> list[str]:
    return re.findall(r"(?:[^\s,\[]|\[[^\]]*\]?)+", text)


def look_up(server: Transport, texts: Sequence[str]) -> list[JobId]:
    """Only the server knows whether a bare number is a job's id, or that of one task of an array.
    A text that is no id raises ValueError."""
    ids, tasks = [*map(JobId.parse, texts)], dict[int, Json]()
    numbers = sorted({each.batch for each in ids if each.is_whole})
    for start in range(0, len(numbers), IDS_PER_CALL):
        found = server.get("/queue/tasks", id=numbers[start : start + IDS_PER_CALL])["tasks"]
        tasks |= {task["number"]: task for task in found}
    for at, each in enumerate(ids):
        if each.is_whole and (task := tasks.get(each.batch)):
            ids[at] = JobId(task["batch_id"], None, task["job_id"], each.step)
        elif each.batch > MAX_BATCH_ID:
            raise ValueError(texts[at])
    return ids


def parse_ids(server: Transport, text: str, complaint: str) -> list[JobId]:
    """A wrong id is refused with `complaint` before it, since each command has its own words."""
    try:
        return look_up(server, split_ids(text))
    except ValueError as error:
        raise Refusal(f"{complaint} {error}") from None
