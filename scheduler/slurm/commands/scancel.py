"""scancel."""

import os
from collections import Counter
from signal import SIG_BLOCK, SIGTERM, Signals, pthread_sigmask, sigtimedwait

from ...client.transport import Json
from ...model import Problem
from .. import units
from ..allocation import signal_targets
from ..controller import Controller
from ..environment import of_step
from ..finding import find, narrowed
from ..ids import JobId, parse_ids
from ..jobs import SlurmJob, own_login, parse_states
from ..options import Options, Table, listed
from ..talking import Refusal, outlast_own_job, say

OPTIONS = Table(
    """A:account= b:batch M:clusters= cluster= ctld f:full H:hurry n:name= jobname= me w:nodelist=
    p:partition= q:qos= Q:quiet R:reservation= s:signal= t:state= u:user=""",
    refused="i:interactive sibling= wckey=",
)
STOP_SECONDS = 60
NO_JOB = "Invalid job id specified"
_FILTERS = {"account", "name", "jobname", "me", "nodelist", "partition", "qos", "state", "user"}
_FILTERS |= {"reservation"}
_VARIABLES = ("account", "batch", "full", "name", "partition", "qos", "state", "user")


def _signal(options: Options, step: str | None) -> Json | None:
    """The body of the request that signals the job, or None if the job is to be cancelled."""
    if "signal" not in options:
        return None
    try:
        name = units.parse_signal(options["signal"])
    except ValueError:
        raise Refusal(f"Unknown job signal: {options['signal']}", is_bare=True) from None
    if "full" in options:
        return {"name": name, "to": "all"}
    to_script = "batch" in options or step == "batch"
    return None if name == "KILL" and not to_script else {"name": name} | signal_targets(to_script)


def _sizes(jobs: list[SlurmJob]) -> Counter[int]:
    sizes = Counter[int]()
    for job in jobs:
        sizes[job.batch["id"]] += sum(map(len, job.ids))
    return sizes


def _paths(chosen: list[SlurmJob], named: list[SlurmJob], ids: list[JobId]) -> list[str]:
    """The routes of the chosen jobs. A batch that was named and chosen whole needs only one."""
    partial = {each.batch for each in ids} - {each.batch for each in ids if each.is_whole}
    sizes = _sizes(named)
    whole = {batch for batch, size in _sizes(chosen).items() if size == sizes[batch]} - partial
    tasks = (task for job in chosen if job.batch["id"] not in whole for task in job.each())
    return [f"/batches/{batch}" for batch in sorted(whole)] + [task.path for task in tasks]


def _send(server: Controller, paths: list[str], signal: Json | None) -> int:
    code, own = 0, os.environ.get("FAIRQ_BATCH_ID")
    outlast_own_job()
    own_paths = {f"/batches/{own}", f"/batches/{own}/jobs/{os.environ.get('FAIRQ_JOB_ID')}"}
    is_own_end = not signal and os.environ.get("FAIRQ_IO") and own_paths.intersection(paths)
    if is_own_end:
        pthread_sigmask(SIG_BLOCK, [SIGTERM])
    for path in sorted(paths, key=lambda path: path.split("/")[2] == own):
        try:
            server.change("POST", f"{path}/{'signal' if signal else 'cancel'}", signal)
        except Problem as problem:
            if problem.status != 404 and problem.code != "not_running":
                cause = "Access/permission denied" if problem.status == 403 else problem.detail
                say(f"error: Kill job error on job id {path.split('/')[2]}: {cause}")
                code = 1
    if is_own_end and not code:  # Wait to be stopped, or the script might end as COMPLETED.
        sigtimedwait([SIGTERM], STOP_SECONDS)
    return code


def _found(server: Controller, ids: list[JobId], options: Options) -> list[SlurmJob]:
    users = [own_login()] if "me" in options else listed(options, "user")
    return find(server, ids, None, users, listed(options, "name", "jobname"))


def _signal_step(server: Controller, step: JobId, options: Options) -> int:
    """With no --signal, its tasks are killed. Their srun then ends, and the script goes on."""
    name = (_signal(options, None) or {"name": "KILL"})["name"]
    running = [job for job in _found(server, [step], options) if job.started]
    running = narrowed(running, options, parse_states(listed(options, "state")))
    if not (running and (step.step or "").isdigit()):
        say(f"error: Kill job error on job step id {step.batch}.{step.step}: {NO_JOB}")
        return 1
    for job in running if "verbose" in options else ():
        say(f"Terminating step {job.id}.{step.step}")
    signal = {"name": name, "to": "all", "having": of_step(step.step)}
    return _send(server, [job.path for job in running], signal)


def main(words: list[str]) -> int:
    options, words = OPTIONS.parse(words, {name: f"SCANCEL_{name.upper()}" for name in _VARIABLES})
    ids = parse_ids(server := Controller(), " ".join(words), "Invalid job id")
    states = parse_states(listed(options, "state"))
    if not (ids or _FILTERS & options.keys()):
        raise Refusal("No job identification provided")
    steps = [each for each in ids if each.step not in (None, "batch")]
    code = max((_signal_step(server, step, options) for step in steps), default=0)
    if steps and not (ids := [each for each in ids if each not in steps]):
        return code
    signal = _signal(options, ids[0].step if ids else None)
    jobs = _found(server, ids, options)
    if not (ids or "me" in options or listed(options, "user")):
        me = server.get("/me")
        jobs = [job for job in jobs if me["admin"] or job.batch["user"] == me["name"]]
    live = {job.batch["id"] for job in jobs}
    for each in (each for each in ids if each.batch not in live and "quiet" not in options):
        if signal or "verbose" in options:
            cause = NO_JOB if signal else "Job/step already completing or completed"
            say(f"error: Kill job error on job id {each.batch}: {cause}")
            code |= bool(signal)
    chosen = [job for job in narrowed(jobs, options, states) if job.started or not signal]
    for job in chosen if "verbose" in options else ():
        say(
            f"Signal {Signals['SIG' + signal['name']]:d} to job {job.id}"
            if signal
            else f"Terminating job {job.id}"
        )
    return max(code, _send(server, _paths(chosen, jobs, ids), signal))
