"""`fairq show` and `fairq why`."""

import shlex
import sys
from collections.abc import Sequence
from datetime import UTC, datetime

from ...client.connection import Json
from ...model.quantities import format_size
from ...model.states import STATE_NAMES, WAITING
from .. import descriptions
from ..arguments import BatchOrJob, Commands, Target
from ..descriptions import counts_text, id_of, note_on, progress_of, waiting_text
from ..failures import say_failures
from ..output import local_time, plain, print_json, print_table, wants_json
from ..patience import connect

commands = Commands()

_UNITS = (("days", 86_400), ("h", 3600), ("min", 60), ("s", 1))


@commands.add()
def show(target: BatchOrJob) -> None:
    """Show a batch, or a job with its attempts.

    For example: fairq show 12, or fairq show 12.7
    """
    parsed = Target.parse(target)
    found = connect().get(parsed.path)
    if wants_json():
        print_json(found)
        return
    fields = _batch_fields(found) if parsed.job is None else _job_fields(found)
    print_table((), [(name, value) for name, value in fields.items() if value is not None])
    if parsed.job is None:
        _print_batch_sections(parsed.path, found["n_jobs"])
        sys.stdout.flush()
        say_failures(connect(), found)
    elif found["attempts"]:
        _print_attempts(found["attempts"])


def _print_section(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    if rows:
        print()
        print_table(headings, rows)


def _print_batch_sections(path: str, n_jobs: int) -> None:
    groups = connect().get(f"{path}/groups")["groups"]
    _print_section(("GROUP", "JOBS"), [(g["group"], counts_text(g["counts"])) for g in groups])
    if n_jobs <= descriptions.JOBS_SUMMED:
        steps = connect().get(f"{path}/usage")["steps"]
        if any(step["n_started"] for step in steps):
            print()
            descriptions.print_step_usage(steps)
    _print_notifications(connect().get(f"{path}/notifications")["notify"])


def _print_notifications(notices: list[Json]) -> None:
    rows = [
        (notice["to"], notice["on"], *map(message.get, ("event", "state", "error")))
        for notice in notices
        for message in notice["messages"] or [{}]
    ]
    _print_section(("NOTIFY", "ON", "MESSAGE", "STATE", "ERROR"), rows)


def _print_attempts(attempts: list[Json]) -> None:
    rows = [
        (
            *(a["attempt"], a["instance"]),
            *(local_time(a["started_at"]), local_time(a["finished_at"])),
            *(a["reason"], a["exit_code"], a["error"]),
        )
        for a in attempts
    ]
    _print_section(("ATTEMPT", "INSTANCE", "STARTED", "ENDED", "REASON", "EXIT", "ERROR"), rows)
    nodes = [
        (n["node"], n["instance"], n["address"], n["reason"], n["exit_code"], n["error"])
        for n in attempts[-1]["nodes"]
    ]
    _print_section(("NODE", "INSTANCE", "ADDRESS", "REASON", "EXIT", "ERROR"), nodes)
    copies = [
        (step["name"], s["source"], s["files"], format_size(s["bytes"]), s["n_errors"])
        for step in attempts[-1]["steps"]
        for s in step["sources"]
    ]
    _print_section(("STEP", "SOURCE", "FILES", "SIZE", "ERRORS"), copies)


def _asked_and_used(spec: Json, attempts: list[Json], usage: Json) -> Json:
    cores = f"{spec['cpu']} asked"
    memory = spec["memory"] and f"{format_size(spec['memory'])} asked"
    last = attempts[-1] if attempts else None
    if last and last["cpu_seconds"] is not None:
        began, ended = (datetime.fromisoformat(last[f"{at}_at"]) for at in ("started", "finished"))
        spans = [s["ended_s"] - s["began_s"] for s in last["steps"] if s["name"] == "main"]
        seconds = max(0.001, sum(spans) or (ended - began).total_seconds())
        seconds *= spec.get("nodes", 1)
        cores += f", {last['cpu_seconds'] / seconds:.2f} used ({last['cpu_seconds']:g} s of CPU)"
    elif usage.get("cores_used") is not None:
        cores += f", {usage['cores_used']:.2f} used so far"
    if usage.get("cpu_seconds") is not None:
        memory = f"{memory or 'none asked'}, {format_size(usage['peak_memory'] or 0)} at the peak"
    return {"cores": cores, "memory": memory}


def _gpus(asked: float, usage: Json) -> str:
    text = f"{asked:.3g}"
    if asked < 1:
        text += " (booked, and not enforced)"
    if (busy := usage.get("gpu_utilization")) is not None:
        text += f", {busy:.0f}% busy"
    if (memory := usage.get("gpu_memory")) is not None:
        text += f", {format_size(memory)} at the peak"
    return text


def _time_and_delay(moment: str | None) -> str | None:
    if moment is None:
        return None
    left = max(0, (datetime.fromisoformat(moment) - datetime.now(UTC)).total_seconds())
    unit, seconds = next((unit for unit in _UNITS if left >= 2 * unit[1]), _UNITS[-1])
    return f"{local_time(moment)} (in about {left / seconds:.0f} {unit})"


def _estimates(job: Json) -> Json:
    return {
        f"estimated {what}": _time_and_delay(job.get(f"estimated_{what}"))
        for what in ("start", "end")
    }


def _expected(of: Json) -> Json:
    fields = {}
    if (seconds := of.get("seconds")) is not None:
        fields["expected time"] = f"{descriptions.duration(seconds)}, from {of['seconds_from']}"
    if (memory := of.get("memory")) is not None:
        size = format_size(memory) if memory else "too little to book"
        fields["expected memory"] = f"{size}, from {of['memory_from']}"
    return fields


def _dependency(of: Json) -> str:
    job = f".{of['job']}" if of.get("job") else ""
    each = ", job by job" if of.get("each") else ""
    return f"{of['batch']}{job} ({of['on']}{each})"


def _batch_fields(batch: Json) -> Json:
    left = batch["left_out"]
    return {
        "batch": batch["id"],
        **{
            name: batch[name] for name in ("name", "user", "project", "qos", "reservation", "state")
        },
        "jobs": progress_of(batch),
        "waiting": batch["waiting"] and waiting_text(batch["waiting"]),
        "cancelled": batch["cancel_reason"],
        "retry of" if batch["left_out"] is None else "resumes": batch["retry_of"],
        "left out": f"{sum(left.values()):,}{descriptions.left_out_text(left)}" if left else None,
        "retried as": batch["retried_as"],
        "held": "yes" if batch["held"] else None,
        "not before": local_time(batch["not_before"]),
        "depends on": [*map(_dependency, batch["depends_on"])] or None,
        "max running": batch["max_running"],
        "submitted": local_time(batch["created_at"]),
        "finished": local_time(batch["finished_at"]),
        "estimated finish": _time_and_delay(batch["estimated_finish"]),
        **{f"attribute {name}": value for name, value in batch["attributes"].items()},
    }


def _job_fields(job: Json) -> Json:
    spec = job["spec"]
    command = spec["command"]
    return {
        "job": id_of(job),
        **{name: job[name] for name in ("name", "group", "user", "pool", "state")},
        "exit code": job["exit_code"],
        "waiting" if job["waiting"] else "error": note_on(job),
        **_estimates(job),
        **_expected(job.get("expected") or {}),
        "command": command if isinstance(command, str) else shlex.join(command),
        "arguments": shlex.join(spec.get("arguments", ())) or None,
        "line": (spec.get("exported") or {}).get("FAIRQ_LINE"),
        **{
            name: spec.get(name)
            for name in ("shell", "umask", "disk", "network", "workdir", "max_running")
        },
        **{name: spec.get(name) for name in ("indices", "stdin_file", "stdout", "stderr")},
        "requirements": spec.get("requirements") or None,
        "directory": spec["cwd"],
        "image": spec["image"],
        **{name: spec[name] or None for name in ("volumes", "secrets")},
        **_asked_and_used(spec, job["attempts"], job.get("usage", {})),
        "gpus": _gpus(spec["gpus"], job.get("usage", {})) if spec["gpus"] else None,
        "nodes": spec["nodes"] if spec.get("nodes", 1) > 1 else None,
        "resources": [f"{name}={n}" for name, n in (spec.get("resources") or {}).items()] or None,
        "signal": spec.get("signal") and "{name}, {before} before".format(**spec["signal"]),
        "timeout": spec["timeout"] and f"{spec['timeout']:g} s",
        "after": ", ".join(map(str, spec["after"])) or None,
        "after each": spec.get("after_each") or None,
        **{f"attribute {name}": value for name, value in job["attributes"].items()},
    }


@commands.add()
def why(target: BatchOrJob) -> None:
    """Say why a job waits, or the first waiting job of a batch, and when it may start.

    For example: fairq why 12.7
    """
    server, parsed = connect(), Target.parse(target)
    if parsed.job is not None:
        job = server.get(parsed.path)
    else:
        # Pending jobs come last, since they only wait for the others.
        waiting = sorted({STATE_NAMES[n] for n in WAITING}, key=lambda s: (s == "Pending", s))
        pages = (server.pages("/jobs", 1, batch=parsed.batch, state=s) for s in waiting)
        job = next((job for page in pages for job in page), {})
        job = job and server.get(Target(parsed.batch, job["job_id"]).path)
    times = _estimates(job)
    if wants_json():
        names = ("batch_id", "job_id", "state", "waiting", "estimated_start", "estimated_end")
        print_json({name: job.get(name) for name in names})
        return
    if not job:
        print(f"no job of batch {parsed.batch} waits")
    elif job["waiting"]:
        print(plain("job {} waits ({reason}): {detail}".format(id_of(job), **job["waiting"])))
        if job["state"] == "Pending":
            path = Target(parsed.batch, job["job_id"]).path
            for parent in server.get(f"{path}/parents")["jobs"]:
                name = f" ({parent['name']})" if parent["name"] else ""
                is_held = parent["waiting"] and parent["waiting"]["reason"] == "held"
                state = "held" if is_held else parent["state"]
                print(plain(f"it waits for {id_of(parent)}{name}, which is {state}"))
    else:
        print(f"job {id_of(job)} does not wait: it is {job['state']}")
    if not (job and job["waiting"]):
        for instance in server.get("/instances")["instances"]:
            if f"batch {parsed.batch} avoid" in (instance["reason"] or ""):
                print(plain("{name} may be at fault, since {reason}".format(**instance)))
                print(f"`fairq retry {parsed.batch}` runs what failed again, and keeps off it")
    if parsed.job is None:
        finish = server.get(parsed.path)["estimated_finish"]
        times["estimated finish of the batch"] = _time_and_delay(finish)
    for what, when in times.items():
        if when:
            print(f"{what}: {when}")
