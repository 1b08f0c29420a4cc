"""`scontrol update`, as the body of a PATCH."""

from ..client.transport import Json, Transport
from . import dependencies, units
from .jobs import Job, fact, split_fact
from .talking import Refusal

# The start of each will do, so the shortest that Slurm takes stands beside it.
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


def changes_for(settings: list[str], job: Job, server: Transport) -> Json:
    """`job` is one of those to change."""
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


def _change(name: str, value: str, job: Job, server: Transport) -> Json:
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
            return dependencies.fields_for(value, server)
        case "arraytaskthrottle":
            most = int(value)
            return {
                "max_running": most or NO_THROTTLE,
                "attributes": split_fact("throttle", str(most)),
            }
        case "comment":
            emptied = dict.fromkeys(split_fact("comment", fact(job.batch, "comment")), "")
            return {"attributes": emptied | split_fact("comment", value)}
    if job.n_tasks > 1:
        raise Refusal("fairq changes the CPUs only of a job that has one task")
    return {"cpu": int(value)}


def _limit(value: str, job: Job) -> float | str:
    """With a sign, it is a change to the present one."""
    if not value.startswith(("+", "-")) or value == "-1":
        return units.parse_limit(value) or "3650d"
    if not job.limit:
        raise ValueError(value)
    return job.limit + int(f"{value[0]}1") * (units.parse_limit(value[1:]) or 0)
