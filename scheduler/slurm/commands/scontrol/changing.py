"""scontrol's commands that change jobs and nodes: update, hold, release and requeue."""

from collections.abc import Callable
from functools import partial
from urllib.parse import quote

from ....client.transport import Json, Transport
from ....model import Problem
from ... import allocation, nodes, units
from ...attributes import as_attributes
from ...controller import Controller
from ...ids import JobId
from ...jobs import UNFINISHED, SlurmJob
from ...nodes import Inventory
from ...talking import Refusal, outlast_own_job
from .arguments import bare_refusal, for_each_job, nodes_named

# What `update` can set, each with the length of the shortest abbreviation that Slurm takes.
_NAMES = {
    "jobname": 4,
    "name": 2,
    "timelimit": 5,
    "partition": 2,
    "minmemorynode": 10,
    "nice": 2,
    "starttime": 8,
    "eligibletime": 8,
    "dependency": 2,
    "arraytaskthrottle": 10,
    "comment": 3,
    "numcpus": 4,
    "cpuspertask": 6,
    "mincpusnode": 5,
}
RESOURCES = {"cpu", "memory", "timeout", "pool"}
NO_THROTTLE = 99_999_999


def _changes_for(settings: list[str], job: SlurmJob, server: Transport) -> Json:
    """The body of the PATCH for `scontrol update`. `job` is one of the jobs to change."""
    body: Json = {}
    for setting in settings:
        given, has_value, value = setting.partition("=")
        start = given.lower().rstrip("+-")
        name = next(
            (n for n, least in _NAMES.items() if n.startswith(start) and start[least - 1 :]), None
        )
        if name is None or not has_value:
            cause = f"Update of this parameter is not supported: {setting}"
            raise Refusal(cause, "Request aborted", is_bare=True)
        try:
            change = _change(name, given[len(start) :] + value, job, server)
        except ValueError:
            raise Refusal(f"Invalid {given} value") from None
        attributes = body.get("attributes", {}) | change.get("attributes", {})
        body |= change | ({"attributes": attributes} if attributes else {})
    return body


def _change(name: str, value: str, job: SlurmJob, server: Transport) -> Json:
    match name:
        case "jobname" | "name":
            return {"name": value}
        case "timelimit":
            return {"timeout": _limit(value, job)}
        case "partition":
            return {"pool": value}
        case "minmemorynode":
            return {"memory": f"{units.parse_size(value)}B"}
        case "nice":
            return {"priority": -int(value or 100)}
        case "starttime" | "eligibletime":
            return {"not_before": units.for_the_api(units.parse_moment(value))}
        case "dependency":
            return allocation.dependency_fields(value, server)
        case "arraytaskthrottle":
            most = int(value)
            return {
                "max_running": most or NO_THROTTLE,
                "attributes": as_attributes("throttle", str(most)),
            }
        case "comment":
            emptied = dict.fromkeys(as_attributes("comment", job.attribute("comment")), "")
            return {"attributes": emptied | as_attributes("comment", value)}
    if job.n_tasks > 1:
        raise Refusal("fairq changes the CPUs only of a job that has one task")
    return {"cpu": int(value)}


def _limit(value: str, job: SlurmJob) -> float | str:
    """The new time limit. A value with a sign is relative to the present limit."""
    if not value.startswith(("+", "-")) or value == "-1":
        return units.parse_limit(value) or "3650d"
    if not job.limit:
        raise ValueError(value)
    return job.limit + int(f"{value[0]}1") * (units.parse_limit(value[1:]) or 0)


def _unfinished(wanted: JobId, jobs: list[SlurmJob]) -> list[str]:
    """The route of the whole batch, or those of the named tasks that still wait."""
    if not any(job.state in UNFINISHED for job in jobs):
        raise Problem(409, "too_late", "Job has already finished")
    if wanted.is_whole:
        return [f"/batches/{wanted.batch}"]
    return [task.path for job in jobs if job.state == "PENDING" for task in job.each()]


def _hold(server: Controller, wanted: JobId, jobs: list[SlurmJob], action: str = "hold") -> None:
    for path in _unfinished(wanted, jobs):
        server.change("POST", f"{path}/{action}")


def _requeue(server: Controller, wanted: JobId, jobs: list[SlurmJob], hold: bool = False) -> None:
    if not (started := [job for job in jobs if job.state != "PENDING"]):
        raise Problem(409, "refused", "Job is pending execution")
    if started[0].attribute("once"):
        raise Problem(409, "refused", "Requested operation is presently disabled")
    outlast_own_job()
    refusal = None
    tasks = (task for some in started for task in some.each())
    for job in sorted(tasks, key=lambda task: task.is_this_one):
        try:
            server.change("POST", f"{job.path}/requeue", {"hold": hold})
        except Problem as problem:
            refusal = problem
    if refusal:
        raise refusal


def _update_job(
    server: Controller, wanted: JobId, jobs: list[SlurmJob], settings: list[str]
) -> None:
    paths, body = _unfinished(wanted, jobs), _changes_for(settings, jobs[-1], server)
    if [*body] == ["timeout"] and (running := [job for job in jobs if job.state == "RUNNING"]):
        waits = any(job.state == "PENDING" for job in jobs)
        paths = [job.path for job in running] + paths * waits
    elif RESOURCES & body.keys() and all(job.state != "PENDING" for job in jobs):
        raise Problem(409, "too_late", "Job is no longer pending execution")
    if not wanted.is_whole and body.keys() - RESOURCES and jobs[0].batch["n_jobs"] > 1:
        raise Refusal("fairq makes this change only to a whole array")
    for path in paths if body.keys() <= RESOURCES else [f"/batches/{wanted.batch}"]:
        server.change("PATCH", path, body)


def _update_nodes(names: str, settings: list[str]) -> int:
    given = {name.lower(): value for name, _, value in (s.partition("=") for s in settings)}
    state = given.get("state", "").lower()
    action = {"drain": "drain", "resume": "undrain", "undrain": "undrain", "idle": "undrain"}
    if given.keys() - {"state", "reason"} or state not in action:
        raise Refusal("fairq changes a node only to State=DRAIN or State=RESUME")
    for node in nodes_named(Inventory(server := Controller()).instances, nodes.nodes_in(names)):
        body = {"reason": given.get("reason", "").strip('"') or None} if state == "drain" else None
        server.change("POST", f"/instances/{quote(node['name'])}/{action[state]}", body)
    return 0


def _update(words: list[str]) -> int:
    if words[1:] and "=" not in words[0]:  # As in `update job 12 Name=x`.
        words = [f"{words[0]}={words[1]}", *words[2:]]
    for word in words:
        name, _, value = word.partition("=")
        others = [other for other in words if other is not word]
        if name.lower() in ("job", "jobid"):
            return for_each_job([value], partial(_update_job, settings=others))
        if name.lower() in ("node", "nodename"):
            return _update_nodes(value, others)
    raise bare_refusal(
        "No valid entity in update command", 'Input line must include "JobId" or "NodeName"'
    )


COMMANDS: dict[str, Callable[[list[str]], int]] = {
    "update": _update,
    "hold": partial(for_each_job, act=_hold),
    "uhold": partial(for_each_job, act=_hold),
    "release": partial(for_each_job, act=partial(_hold, action="release")),
    "requeue": partial(for_each_job, act=_requeue),
    "requeuehold": partial(for_each_job, act=partial(_requeue, hold=True)),
}
