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
from fairq.server.app import HAIL_ROUTES, ROUTES

from ..support.processes import Deployment
from .contents import fill

HERE = Path(__file__).parent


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
        (directory / "answers.json").write_text(json.dumps(fill(cluster), indent=1) + "\n")
        cluster.cli("admin", "backup", backup := f"{scratch}/backup", check=True)
        shutil.copy(f"{scratch}/state/fairq/secret-key", backup)
        with tarfile.open(directory / "backup.tar.gz", "w:gz") as archive:
            archive.add(backup, ".")


if __name__ == "__main__":
    record(sys.argv[1])
