"""`--json`, in the shape that Slurm 22.05 gives it, with the fields that fairq has."""

import json
from collections.abc import Iterable

from ..model import Json
from . import nodes
from .job_steps import Step, steps_of
from .jobs import TRES, SlurmJob
from .talking import CLUSTER, VERSION


def print_list(name: str, items: Iterable[Json]) -> None:
    numbers = dict(zip(("major", "minor", "micro"), map(int, VERSION.split(".")), strict=True))
    plugin = {"type": "openapi/v0.0.38", "name": "Slurm OpenAPI v0.0.38"}
    meta = {"plugin": plugin, "Slurm": {"version": numbers, "release": VERSION}}
    print(json.dumps({"meta": meta, "errors": [], name: list(items)}, indent=2))


def _minutes(job: SlurmJob) -> int | None:
    return int(job.limit // 60) if job.limit else None


def _task_of(job: SlurmJob) -> tuple[int, int | None, str]:
    """The array's id; and the task's index, or the indices of those that wait as one."""
    if (text := job.task_text) is None:
        return 0, None, ""
    return (job.batch["id"], None, text) if job.is_several else (job.batch["id"], int(text), "")


def of_queued(job: SlurmJob) -> Json:
    (user, uid, group, gid), (array, task, tasks) = job.owner, _task_of(job)
    return {
        "account": job.batch["project"],
        "array_job_id": array,
        "array_max_tasks": job.throttle,
        "array_task_id": task,
        "array_task_string": tasks,
        "batch_flag": job.is_script,
        "batch_host": "".join(job.hosts[:1]),
        "cluster": CLUSTER,
        "command": job.attribute("command"),
        "comment": job.attribute("comment"),
        "cpus": sum(job.cpus),
        "current_working_directory": job.attribute("directory"),
        "dependency": job.dependency,
        "eligible_time": int(job.not_before or job.submitted),
        "end_time": int(job.expected_end or 0),
        "excluded_nodes": job.attribute("exclude"),
        "exit_code": job.status[0] << 8 | job.status[1],
        "features": job.attribute("constraint"),
        "group_id": int(gid) if gid.isdecimal() else None,
        "group_name": group,
        "job_id": job.raw_id,
        "job_state": job.state,
        "licenses": job.attribute("licenses"),
        "memory_per_node": job.memory >> 20 or None,
        "name": job.name,
        "node_count": job.n_nodes,
        "nodes": job.node_list,
        "partition": job.partition,
        "priority": job.priority,
        "qos": job.qos,
        "requeue": not job.attribute("once"),
        "required_nodes": job.attribute("nodelist"),
        "restart_cnt": job.restarts,
        "resv_name": job.batch["reservation"] or "",
        "standard_error": job.file("stderr") if job.attribute("stderr") else "",
        "standard_input": job.file("stdin_file"),
        "standard_output": job.file("stdout"),
        "start_time": int(job.expected_start or 0),
        "state_reason": job.reason,
        "submit_time": int(job.submitted),
        "tasks": job.n_tasks,
        "time_limit": _minutes(job),
        "tres_alloc_str": job.tres(TRES) * bool(job.started),
        "tres_per_node": job.gres,
        "tres_req_str": job.tres(TRES),
        "user_id": int(uid) if uid.isdecimal() else None,
        "user_name": user,
    }


def _ending(part: SlurmJob | Step, cpu_seconds: float) -> Json:
    (code, signal), (seconds, rest) = part.status, divmod(round(cpu_seconds * 10**6), 10**6)
    status = {"status": "ERROR" if code else "SUCCESS", "return_code": code}
    killed = {"status": "SIGNALED", "return_code": None, "signal": {"signal_id": signal}}
    times = {"start": int(part.started or 0), "end": int(part.ended or 0), "elapsed": part.elapsed}
    total = {"seconds": seconds, "microseconds": rest}
    return {"exit_code": killed if signal else status, "time": times | {"total": total}}


def _tres(**counts: float) -> list[Json]:
    return [
        {"type": "gres" if kind == "gpu" else kind, "name": kind if kind == "gpu" else None}
        | {"count": count}
        for kind, count in counts.items()
        if count
    ]


def _of_step(step: Step) -> Json:
    number = int(step.number) if step.number.isdigit() else step.number
    return _ending(step, step.cpu_seconds) | {
        "step": {"job_id": step.job.raw_id, "id": number, "name": step.name},
        "state": step.state,
        "nodes": {"count": step.n_nodes, "range": step.node_list},
        "tasks": {"count": step.n_tasks},
        "tres": {
            "allocated": _tres(cpu=step.cpus, node=step.n_nodes),
            "requested": {"max": _tres(mem=step.peak_memory)},  # So Slurm names what was used.
        },
    }


def of_accounting(job: SlurmJob) -> Json:
    (array, task, tasks), memory = _task_of(job), job.memory * job.n_nodes >> 20
    gpus = job.record["gpus"] * job.n_nodes
    tres = _tres(cpu=sum(job.cpus), mem=memory, node=job.n_nodes, gpu=gpus)
    ending = _ending(job, job.attempt.get("cpu_seconds") or 0)
    ending["time"] |= {"submission": int(job.submitted), "limit": _minutes(job)}
    return ending | {
        "account": job.batch["project"],
        "allocation_nodes": job.n_nodes,
        "array": {"job_id": array, "task": tasks or None, "task_id": task},
        "cluster": CLUSTER,
        "comment": {"job": job.attribute("comment") or None},
        "group": job.owner[2],
        "job_id": job.raw_id,
        "name": job.name,
        "nodes": job.node_list or "None assigned",
        "partition": job.partition,
        "priority": job.priority,
        "qos": job.qos,
        "required": {"CPUs": sum(job.cpus), "memory": memory},
        "state": {"current": job.state, "reason": job.reason},
        "steps": [*map(_of_step, steps_of(job))],
        "tres": {"allocated": tres if job.started else [], "requested": tres},
        "user": job.owner[0],
        "working_directory": job.attribute("directory"),
    }


def of_node(node: Json) -> Json:
    state, used = nodes.state_of(node), nodes.used_cores(node)
    flags = {"drain": "DRAIN", "down*": "NOT_RESPONDING", "idle#": "POWERING_UP"}
    return {
        "name": nodes.name_of(node),
        "address": node["address"] or "",
        **dict.fromkeys(("features", "active_features"), ",".join(nodes.features_of(node))),
        "alloc_cpus": used,
        "alloc_memory": node["memory"] - node["free_memory"] >> 20,
        "cpus": int(node["cores"]),
        "gres": nodes.gres_of(node).removeprefix("(null)"),
        "gres_used": nodes.gres_of(node, is_in_use=True).removeprefix("(null)"),
        "hostname": nodes.machine_of(node),
        "idle_cpus": int(node["cores"]) - used,
        "partitions": [node["pool"]],
        "real_memory": node["memory"] >> 20,
        "reason": node["reason"] or "",
        "state": {"draining": "mixed", "drained": "idle"}.get(state, state.rstrip("*#")),
        "state_flags": [flag for start, flag in flags.items() if state.startswith(start)],
    }
