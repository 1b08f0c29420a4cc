"""python -m tests.released.recording NAME: records this version's data and surface in NAME/."""

import inspect
import json
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from typer.main import get_command

import fairq
from fairq.api.http import openapi
from fairq.cli.main import build_app
from fairq.hail.routes import HAIL_ROUTES
from fairq.server.app import ROUTES

from ..support.processes import Api, Deployment

HERE = Path(__file__).parent


def fill(cluster):
    """Stores some of everything, and gives what the API then says of it."""
    admin, alice = cluster.admin, cluster.user("alice", weight=2)
    admin.call("PUT", "/projects/lab", {"members": ["alice"], "budget": 100})
    admin.call("PUT", "/pools/later", {"rates": {"core_hour": 1}, "users": ["alice"]})
    admin.call("PUT", "/volumes/data", {"path": "/srv/data", "projects": ["lab"]})
    alice.call("PUT", "/secrets/WORD", {"value": "s\u00e9same"})
    out = [{"from": "f", "to": "batch:d/f"}]
    ended = alice.submit(
        {
            "command": "seq 3000; echo kept > f",
            "outputs": out,
            "group": "a/b",
            "attributes": {"k": "\u00e9"},
        },
        {"command": "echo small; exit 3", "name": "fails", "count": 2},
        {"command": "true", "after": ["fails"]},
        name="ended",
        project="lab",
    )
    alice.wait(ended)
    later = {"command": "echo $WORD", "secrets": ["WORD"], "pool": "later"}
    waiting = alice.submit(later | {"count": 2, "name": "n"}, later | {"after": ["n"]})
    process = {"type": "docker", "image": "any", "command": ["true"]}
    hails = {"billing_project": "lab", "token": "t", "n_jobs": 1, "n_job_groups": 1}
    update = (
        f"//api/v1alpha/batches/{alice.call('POST', '//api/v1alpha/batches/create', hails)['id']}"
    )
    alice.send(
        "POST",
        f"{update}/updates/1/job-groups/create",
        [{"job_group_id": 1, "absolute_parent_id": 0}],
    )
    alice.send(
        "POST",
        f"{update}/jobs/create",
        [{"job_id": 1, "process": process, "in_update_job_group_id": 1}],
    )

    batch = f"/batches/{ended}"
    paths = [
        batch,
        f"{batch}/groups",
        *(f"{batch}/jobs/{n}" for n in (1, 2, 4)),
        f"/batches/{waiting}",
    ]
    paths += [
        "/projects",
        "/volumes",
        "/secrets",
        "/pools/later",
        "/usage",
        f"/requests?batch={ended}",
    ]
    raw = [f"{batch}/jobs/1/log?tail=2", f"{batch}/jobs/2/log", f"{batch}/files/d/f"]
    answers = {path: alice.get(path) for path in paths}
    answers |= {path: alice.send("GET", path).body.decode() for path in raw}
    return {"token": alice.token, "waiting": waiting, "open_update": update, "answers": answers}


def assert_whole(cluster, kept):
    alice = Api(cluster.port, kept["token"])
    for path, then in kept["answers"].items():
        now = alice.send("GET", path).body.decode() if isinstance(then, str) else alice.get(path)
        assert _as_far_as(then, now) == then, path
    cluster.start_worker(name="w")
    cluster.start_worker(pool="later")
    assert alice.wait(kept["waiting"])["state"] == "Success"
    assert alice.log(kept["waiting"], 3).decode() == "s\u00e9same\n"
    alice.call("PATCH", f"{kept['open_update']}/close")
    assert alice.get(f"{kept['open_update']}/job-groups/1")["n_jobs"] == 1
    cluster.assert_consistent()


def _as_far_as(then, now):
    """Without the fields that have been added since."""
    if isinstance(then, dict):
        return {name: _as_far_as(value, now[name]) for name, value in then.items()}
    if isinstance(then, list):
        return [_as_far_as(*pair) for pair in zip(then, now, strict=True)]
    return now


def surface():
    """A line for each thing that a program may rely on."""
    described = openapi.describe(ROUTES)
    for path, operations in described["paths"].items():
        for method, operation in operations.items():
            names = ["", *(parameter["name"] for parameter in operation["parameters"])]
            yield from (f"http {method} {path} {name}".strip() for name in names)
    for name, schema in described["components"]["schemas"].items():
        yield from (f"field {name}.{field}" for field in schema.get("properties", ()))
    yield from (f"hail {route.method} {route.path}" for route in HAIL_ROUTES)
    yield from _commands("fairq", get_command(build_app()))
    for name in fairq.__all__:
        yield f"sdk {name}"
        for method, function in inspect.getmembers(getattr(fairq, name), inspect.isfunction):
            if method == "__init__" or not method.startswith("_"):
                yield from (f"sdk {name}.{method} {p}" for p in _parameters(function))


def _commands(name, command):
    yield f"cli {name}"
    yield from (f"cli {name} {flag}" for param in command.params for flag in param.opts)
    for word, inner in getattr(command, "commands", {}).items():
        yield from _commands(f"{name} {word}", inner)


def _parameters(function):
    for place, p in enumerate(inspect.signature(function).parameters.values()):
        where = place if p.kind is p.POSITIONAL_OR_KEYWORD else "keyword"
        yield f"{where} {p.name}{'' if p.default is p.empty else f'={p.default!r}'}"


def record(name):
    (directory := HERE / name).mkdir()
    (directory / "surface.txt").write_text("".join(f"{line}\n" for line in sorted(set(surface()))))
    with tempfile.TemporaryDirectory() as scratch, Deployment(scratch) as cluster:
        cluster.start_server().start_worker(name="w")
        (directory / "answers.json").write_text(json.dumps(fill(cluster), indent=1) + "\n")
        cluster.cli("admin", "backup", backup := f"{scratch}/backup", check=True)
        shutil.copy(f"{scratch}/state/fairq/secret-key", backup)
        with tarfile.open(directory / "backup.tar.gz", "w:gz") as archive:
            archive.add(backup, ".")


if __name__ == "__main__":
    record(sys.argv[1])
