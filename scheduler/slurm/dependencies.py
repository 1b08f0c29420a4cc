"""`--dependency`, as a batch's fields."""

import re

from ..client.transport import Json, Transport
from ..model import Problem
from ..text.indices import Indices
from .jobs import DEPENDENCIES, JobId, indices_of
from .options import unsupported
from .talking import Rejection

PROBLEM = "Job dependency problem"


def fields_for(text: str, server: Transport, own: Indices | None = None) -> Json:
    """`own` are the indices of the array that is to wait."""
    if "?" in text and "," in text:
        raise Rejection(PROBLEM)
    depends_on, items = [], [item.strip() for item in re.split("[,?]", text) if item.strip() != "0"]
    for item in (item for item in items if item and item != "singleton"):
        kind, *others = (f"afterany:{item}" if item[0].isdigit() else item).split(":")
        if kind in ("afterburstbuffer", "expand") or "+" in item:
            raise unsupported(f"--dependency={item}")
        try:
            if kind.lower() not in (*DEPENDENCIES, "aftercorr") or not others:
                raise ValueError(item)
            ids = [JobId.parse(other) for other in others]
        except ValueError:
            raise Rejection(PROBLEM) from None
        depends_on += [each for other in ids for each in _on(kind.lower(), other, server, own)]
    if "?" in text and ("singleton" in items or "aftercorr" in text):
        raise unsupported("singleton or aftercorr in a dependency with ?")
    needs = "any" if "?" in text else "all"
    return {"depends_on": depends_on, "needs": needs, "singleton": "singleton" in items}


def _on(kind: str, other: JobId, server: Transport, own: Indices | None) -> list[Json]:
    dependency = {"batch": other.batch, "on": DEPENDENCIES.get(kind, "success")}
    if other.is_whole and not (kind == "aftercorr" and own):
        return [dependency]
    try:
        parent = server.get(f"/batches/{other.batch}")
    except Problem as problem:
        raise Rejection(PROBLEM, problem.detail) from None
    if not other.is_whole:
        if not (jobs := other.job_ids(parent)):
            raise Rejection(PROBLEM, f"job {other.batch} has no such task")
        return [dependency | {"job": job} for job in jobs]
    theirs = indices_of(parent)
    if not (own and theirs):
        return [dependency]
    offset = theirs.rank_of(own[0])
    if offset is None or any(theirs.rank_of(i) != rank for rank, i in enumerate(own, offset)):
        raise unsupported("aftercorr unless this array's indices are a stretch of the other's")
    return [dependency | {"each": True, "offset": offset}]
