"""Finds the keywords, jobs and nodes that scontrol's arguments name."""

import sys
from collections.abc import Callable, Iterable

from ....client.transport import Json
from ....model import Problem
from ....text.terminal import visible
from ... import nodes
from ...controller import Controller
from ...finding import find
from ...ids import JobId, look_up, split_ids
from ...jobs import SlurmJob, own_login
from ...talking import Refusal

NO_JOB = "Invalid job id specified"


def bare_refusal(*lines: str) -> Refusal:
    return Refusal(*lines, is_bare=True)


def unabbreviated(start: str, names: Iterable[str]) -> str | None:
    return next((name for name in names if start and name.startswith(start.lower())), None)


def ids_in(server: Controller, words: list[str]) -> dict[str, JobId]:
    texts = split_ids(" ".join(word.rpartition("=")[2] for word in words))
    try:
        return dict(zip(texts, look_up(server, texts), strict=True))
    except ValueError as error:
        raise bare_refusal(f"{NO_JOB} for job {error}") from None


def nodes_named(known: list[Json], names: list[str]) -> list[Json]:
    for name in (name for name in names if not any(name in nodes.names_of(n) for n in known)):
        raise bare_refusal(f"Node {name} not found")
    return [node for node in known if nodes.names_of(node).intersection(names)]


def for_each_job(words: list[str], act: Callable[[Controller, JobId, list[SlurmJob]], None]) -> int:
    """Act on each job that is named, and go on after one that is refused."""
    server, code = Controller(), 0
    if words and words[0].lower().startswith(("name=", "jobname=")):
        jobs = find(server, users=[own_login()], names=[words[0].partition("=")[2]])
        words = [*{str(job.batch["id"]): None for job in jobs}]
    elif not words:
        raise bare_refusal("too few arguments")
    for text, wanted in ids_in(server, words).items():
        try:
            if not (jobs := find(server, [wanted], ended_since=0)):
                raise Problem(404, "not_found", NO_JOB)
            act(server, wanted, jobs)
        except Problem as problem:
            cause = "Access/permission denied" if problem.status == 403 else problem.detail
            print(visible(f"{cause} for job {text}"), file=sys.stderr)
            code = 1
    return code
