"""A batch's entries, gathered by name into the steps of a pipeline."""

import re
from bisect import bisect_right

from msgspec import Struct

from ..model.states import STATE_NAMES

MOST_STEPS, MOST_ENTRIES = 40, 200_000


class PipelineStep(Struct):
    """Jobs of no name are in the step whose name is empty."""

    name: str
    counts: dict[str, int]
    after: list[str]


class Steps:
    """Entries are added in the order of their ids."""

    def __init__(self) -> None:
        self._steps: dict[str, PipelineStep] = {}
        self._firsts: list[int] = []
        self._of_entry: list[PipelineStep] = []
        self._of_name: dict[str, PipelineStep] = {}
        self._parents: dict[str, set[str | int]] = {}

    @property
    def are_too_many(self) -> bool:
        links = sum(map(len, self._parents.values()))
        return len(self._steps) > MOST_STEPS or max(links, len(self._firsts)) > MOST_ENTRIES

    def add(self, first: int, name: str | None, row: str | None, parents: list[str | int]) -> None:
        own = _without(row, name) if name and row and row in name else name or ""
        if own not in self._steps:
            self._steps[own] = PipelineStep(own, dict.fromkeys(STATE_NAMES, 0), [])
            self._parents[own] = set()
        self._firsts.append(first)
        self._of_entry.append(self._steps[own])
        self._of_name[name or ""] = self._steps[own]
        self._parents[own].update(parents)

    def _of_job(self, job_id: int) -> PipelineStep:
        return self._of_entry[bisect_right(self._firsts, job_id) - 1]

    def count(self, job_id: int, state: int, count: int) -> None:
        self._of_job(job_id).counts[STATE_NAMES[state]] += count

    def linked(self) -> list[PipelineStep]:
        for name, step in self._steps.items():
            parents = self._parents[name]
            found = (
                self._of_job(p) if isinstance(p, int) else self._of_name.get(p) for p in parents
            )
            step.after = sorted({parent.name for parent in found if parent} - {name})
        return [*self._steps.values()] if any(step.after for step in self._steps.values()) else []


def _without(row: str, name: str) -> str:
    """`align-S1` is of the step `align`, but `step1` is not of `step`."""
    before, _, after = name.rpartition(row)
    if before[-1:].isalnum() or after[:1].isalnum():
        return name
    return re.sub(r"^[\W_]+|[\W_]+$", "", before + after)
