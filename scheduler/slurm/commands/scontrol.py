"""scontrol."""

import os
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from urllib.parse import quote, urlsplit

from ...client.transport import Json
from ...model import Problem
from ...text import hostlist
from ...text.reading import read_text
from ...text.terminal import visible
from .. import nodes, showing, updating
from ..finding import find, own_login
from ..jobs import MIN_JOB_AGE, UNFINISHED, Job, JobId, split_ids
from ..nodes import Cluster
from ..options import Options, Table
from ..talking import VERSION, Refusal, Server, check_clusters, outlast_own_job, say
from ..units import format_moment

OPTIONS = Table(
    "a:all M:clusters= d:details h:help hide local o:oneliner Q:quiet",
    ignored="federation sibling",
    refused="json u:uid= yaml",
)
NO_JOB, ENDED = "Invalid job id specified", "Job has already finished"


def _bare(*lines: str) -> Refusal:
    return Refusal(*lines, is_bare=True)


def _print_records(
    records: Iterable[list[str]], options: Options, last: tuple[str, ...] = ()
) -> None:
    for lines in records:
        if "oneliner" in options:
            print(*map(visible, lines), *last)
        else:
            print(*map(visible, lines), *last, sep="\n   ", end="\n\n")


def _recent(server: Server, ids: list[JobId]) -> list[Job]:
    return find(server, ids, time.time() - MIN_JOB_AGE)


def _ids(words: list[str]) -> dict[str, JobId]:
    texts = split_ids(" ".join(word.rpartition("=")[2] for word in words))
    try:
        return {text: JobId.parse(text) for text in texts}
    except ValueError as error:
        raise _bare(f"{NO_JOB} for job {error}") from None


def _show_jobs(words: list[str], options: Options) -> None:
    ids, server = _ids(words), Server()
    if not (jobs := _recent(server, [*ids.values()])):
        for text, wanted in ids.items():
            is_known = not wanted.is_whole and _recent(server, [JobId(wanted.batch)])
            raise _bare(f"Job {text} not found" if is_known else f"slurm_load_jobs error: {NO_JOB}")
        print("No jobs in the system")
    _print_records(map(showing.of_job, jobs), options, last=("",))


def _show_nodes(words: list[str], options: Options) -> None:
    known, names = Cluster(Server()).instances, hostlist.expand(" ".join(words))
    _print_records(map(showing.of_node, _nodes_named(known, names) if names else known), options)


def _nodes_named(known: list[Json], names: list[str]) -> list[Json]:
    for name in (name for name in names if not any(name in nodes.names_of(n) for n in known)):
        raise _bare(f"Node {name} not found")
    return [node for node in known if nodes.names_of(node).intersection(names)]


def _show_partitions(words: list[str], options: Options) -> None:
    cluster = Cluster(Server())
    for name in words or cluster.pools:
        if name not in cluster.pools:
            raise _bare(f"Partition {name} not found")
        members = [node for node in cluster.instances if node["pool"] == name]
        _print_records([showing.of_partition(cluster.pools[name], members)], options)


def _show_hostnames(words: list[str], options: Options) -> None:
    if not (text := " ".join(words) or os.environ.get("SLURM_JOB_NODELIST")):
        say("error: host list is empty")
    sys.stdout.writelines(f"{visible(name)}\n" for name in hostlist.expand(text or ""))


def _show_hostlist(words: list[str], order: Callable[[list[str]], list[str]]) -> None:
    if (text := " ".join(words)).startswith("/"):
        text = read_text(Path(text))
    print(visible(hostlist.compress(order(hostlist.expand(text)))))


def _show_configuration(words: list[str], options: Options) -> None:
    print(f"Configuration data as of {format_moment(time.time(), '')}")
    for name, value in showing.CONFIGURATION.items():
        print(f"{name:<23} = {value}")


def _show_licences(words: list[str], options: Options) -> None:
    licences = [
        pair for pool in Cluster(Server()).pools.values() for pair in pool["resources"].items()
    ]
    for name, total in licences:
        print(
            f"LicenseName={name}",
            f"Total={total} Remote=no",
            sep=" " if "oneliner" in options else "\n    ",
        )


_SHOWN: dict[str, Callable[[list[str], Options], None]] = {
    "jobs": _show_jobs,
    "jobid": _show_jobs,
    "nodes": _show_nodes,
    "nodename": _show_nodes,
    "partitions": _show_partitions,
    "partitionname": _show_partitions,
    "hostnames": _show_hostnames,
    "configuration": _show_configuration,
    "licenses": _show_licences,
    "hostlist": lambda words, _: _show_hostlist(words, list),
    "hostlistsorted": lambda words, _: _show_hostlist(words, hostlist.in_order),
    "reservations": lambda words, _: print("No reservations in the system"),
}


def _known(start: str, names: Iterable[str]) -> str | None:
    return next((name for name in names if start and name.startswith(start.lower())), None)


def _show(words: list[str], options: Options) -> int:
    entity, _, value = (words or [""])[0].partition("=")
    if not (name := _known(entity, _SHOWN)):
        raise _bare(f"invalid entity:{entity} for keyword:show ")
    try:
        _SHOWN[name]([value, *words[1:]] if value else words[1:], options)
    except ValueError as error:
        raise _bare(f"Invalid hostlist: {error}") from None
    return 0


def _for_each(words: list[str], act: Callable[[Server, JobId, list[Job]], None]) -> int:
    """It goes on after a job that is refused."""
    server, code = Server(), 0
    if words and words[0].lower().startswith(("name=", "jobname=")):
        jobs = find(server, users=[own_login()], names=[words[0].partition("=")[2]])
        words = [*{str(job.batch["id"]): None for job in jobs}]
    elif not words:
        raise _bare("too few arguments")
    for text, wanted in _ids(words).items():
        try:
            if not (jobs := find(server, [wanted], ended_since=0)):
                raise Problem(404, "not_found", NO_JOB)
            act(server, wanted, jobs)
        except Problem as problem:
            cause = "Access/permission denied" if problem.status == 403 else problem.detail
            print(visible(f"{cause} for job {text}"), file=sys.stderr)
            code = 1
    return code


def _unfinished(wanted: JobId, jobs: list[Job]) -> list[str]:
    """The paths of what waits of them."""
    if not any(job.state in UNFINISHED for job in jobs):
        raise Problem(409, "too_late", ENDED)
    if wanted.is_whole:
        return [f"/batches/{wanted.batch}"]
    return [task.path for job in jobs if job.state == "PENDING" for task in job.each()]


def _hold(words: list[str], action: str) -> int:
    def act(server: Server, wanted: JobId, jobs: list[Job]) -> None:
        for path in _unfinished(wanted, jobs):
            server.change("POST", f"{path}/{action}")

    return _for_each(words, act)


def _requeue(words: list[str], hold: bool) -> int:
    def act(server: Server, wanted: JobId, jobs: list[Job]) -> None:
        if not (started := [job for job in jobs if job.state != "PENDING"]):
            raise Problem(409, "refused", "Job is pending execution")
        if started[0].fact("once"):
            raise Problem(409, "refused", "Requested operation is presently disabled")
        outlast_own_job()
        refusal = None
        for job in sorted(
            (t for some in started for t in some.each()), key=lambda t: t.is_this_one
        ):
            try:
                server.change("POST", f"{job.path}/requeue", {"hold": hold})
            except Problem as problem:
                refusal = problem
        if refusal:
            raise refusal

    return _for_each(words, act)


def _update_jobs(target: str, settings: list[str]) -> int:
    def act(server: Server, wanted: JobId, jobs: list[Job]) -> None:
        paths, body = _unfinished(wanted, jobs), updating.changes_for(settings, jobs[-1], server)
        if updating.RESOURCES & body.keys() and all(job.state != "PENDING" for job in jobs):
            raise Problem(409, "too_late", "Job is no longer pending execution")
        if not wanted.is_whole and body.keys() - updating.RESOURCES and jobs[0].batch["n_jobs"] > 1:
            raise Refusal("fairq makes this change only to a whole array")
        for path in paths if body.keys() <= updating.RESOURCES else [f"/batches/{wanted.batch}"]:
            server.change("PATCH", path, body)

    return _for_each([target], act)


def _update_nodes(names: str, settings: list[str]) -> int:
    given = {name.lower(): value.lower() for name, _, value in (s.partition("=") for s in settings)}
    action = {"drain": "drain", "resume": "undrain", "undrain": "undrain", "idle": "undrain"}
    if given.keys() - {"state", "reason"} or given.get("state") not in action:
        raise Refusal("fairq changes a node only to State=DRAIN or State=RESUME")
    for node in _nodes_named(Cluster(server := Server()).instances, hostlist.expand(names)):
        server.change("POST", f"/instances/{quote(node['name'])}/{action[given['state']]}")
    return 0


def _update(words: list[str], options: Options) -> int:
    if words[1:] and "=" not in words[0]:  # As in `update job 12 Name=x`.
        words = [f"{words[0]}={words[1]}", *words[2:]]
    for word in words:
        name, _, value = word.partition("=")
        others = [other for other in words if other is not word]
        if name.lower() in ("job", "jobid"):
            return _update_jobs(value, others)
        if name.lower() in ("node", "nodename"):
            return _update_nodes(value, others)
    raise _bare(
        "No valid entity in update command", 'Input line must include "JobId" or "NodeName"'
    )


def _write(words: list[str], options: Options) -> int:
    if not (words[1:] and _known(words[0], ["batch_script"])):
        raise Refusal("fairq writes only `batch_script JOB`")

    def act(server: Server, wanted: JobId, jobs: list[Job]) -> None:
        script, name = (
            str(server.get(jobs[0].path)["spec"]["command"]),
            [*words, f"slurm-{words[1]}.sh"][2],
        )
        if name == "-":
            sys.stdout.write(script)
            return
        with open(name, "w", encoding="utf-8") as file:
            file.write(script)
        print(f"batch script for job {words[1]} written to {name}")

    return _for_each(words[1:2], act)


def _ping(words: list[str], options: Options) -> int:
    (server := Server()).get("/me")
    print(f"Slurmctld(primary) at {urlsplit(server.server).hostname} is UP")
    return 0


def _version(words: list[str], options: Options) -> int:
    print(f"slurm {VERSION}")
    return 0


_COMMANDS: dict[str, Callable[[list[str], Options], int]] = {
    "show": _show,
    "update": _update,
    "write": _write,
    "ping": _ping,
    "version": _version,
    "hold": lambda words, _: _hold(words, "hold"),
    "uhold": lambda words, _: _hold(words, "hold"),
    "release": lambda words, _: _hold(words, "release"),
    "requeue": lambda words, _: _requeue(words, hold=False),
    "requeuehold": lambda words, _: _requeue(words, hold=True),
}
_OTHERS = ("suspend", "resume", "top", "notify", "create", "delete", "reconfigure", "listpids")


def main(words: list[str]) -> int:
    options, words = OPTIONS.parse(words)
    check_clusters(options.get("clusters"))
    if not words or words[0] in _OTHERS:
        raise Refusal(f"fairq's scontrol has only {', '.join(_COMMANDS)}")
    if not (name := _known(words[0], _COMMANDS)):
        raise _bare(f"invalid keyword: {words[0]}")
    return _COMMANDS[name](words[1:], options)
