"""Each case in `cases` runs on a real Slurm and on fairq. What it prints, and the files that it
leaves, must be the same, but for ids, times, and which of two like nodes was taken."""

import os
import re
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from difflib import unified_diff
from pathlib import Path

import pytest

from ..support.lab import Lab
from ..support.processes import Deployment
from ..support.slurm import slurm_cluster

pytestmark = [pytest.mark.services, pytest.mark.timeout(600)]

HERE = Path(__file__).with_name("cases")
PRELUDE = (HERE / "prelude.sh").read_text()
CASES = {
    name: (file.stem, text)
    for file in sorted(HERE.glob("*.sh"))
    for name, text in re.findall(r"(?ms)^## (.*?)\n(.*?)(?=^## |\Z)", file.read_text())
}
FIRST_ID, AT_ONCE, SECONDS = 50_000, 7, 240
# Slurm keeps the name `default` for itself.
LAYOUT = f"""
FirstJobId={FIRST_ID}
GresTypes=gpu
Licenses=matlab:2
AuthInfo=cred_expire=5
NodeName=127.0.0.1 Port=17001 CPUs=8 RealMemory=8192 Gres=gpu:2 Features=fast
NodeName=127.0.0.2 Port=17002 CPUs=8 RealMemory=8192 Gres=gpu:2
NodeName=127.0.0.3 Port=17003 CPUs=4 RealMemory=4096
PartitionName=general Nodes=127.0.0.[1-2] Default=YES State=UP
PartitionName=small Nodes=127.0.0.3 State=UP
"""
GPUS = "".join(f"NodeName=127.0.0.[1-2] Name=gpu File=/dev/{name}\n" for name in ("zero", "full"))
ASIDE = {
    r"(?<!\d)5\d{4}(\d{8})?(?!\d)|0005\d{4}": "ID",
    r"20[2-3]\d-\d\d-\d\dT\d\d:\d\d:\d\d": "TIME",
    "general": "default",
    r"(slurmstepd(-[\d.]+)?|fairq): error:": "NODE: error:",
    r"srun: (Job ID step creation temporarily|Step created).*\n": "",  # Slurm ends steps slowly.
    r"AllocNode:Sid=\S+": "",
}
ANY_NODE = {r"127\.0\.0\.\[[12][-,][12]\]": "NODES", r"127\.0\.0\.[12]": "NODE"}


def outcome(name, root, env):
    """The directory's name is as long on both sides."""
    (kind, script), directory = CASES[name], root / f"{list(CASES).index(name):03}"
    directory.mkdir(parents=True)
    with (printed := root / f"{directory.name}.printed").open("wb") as file:
        command = ["timeout", str(SECONDS), "bash", "-c", PRELUDE + script]
        streams = {"stdin": subprocess.DEVNULL, "stdout": file}
        code = subprocess.run(command, cwd=directory, env=env, **streams).returncode
    files = (path for path in directory.rglob("*") if path.is_file())
    texts = [f"--- {path.relative_to(directory)}\n{path.read_text()}" for path in files]
    texts = [printed.read_text(), *texts]
    for pattern, mark in (ASIDE | ({} if kind == "alone" else ANY_NODE)).items():
        texts = [re.sub(pattern, mark, text.replace(str(root), "")) for text in texts]
    return code, "".join([texts[0], *sorted(texts[1:])])


def outcomes(names, root, env):
    """Those that wait for a time limit go first. The last need the whole cluster."""
    names = sorted(names, key=lambda name: not name.startswith(("a time limit", "a warning")))
    together = [name for name in names if CASES[name][0] != "alone"]
    with ThreadPoolExecutor(AT_ONCE) as threads:
        found = [*threads.map(lambda name: outcome(name, root, env), together)]
    found = dict(zip(together, found, strict=True))
    return found | {name: outcome(name, root, env) for name in names if name not in found}


def start_lab(deployment):
    """Its ids are as long as Slurm's."""
    deployment.start_server().server.terminate()
    deployment.server.wait()
    with closing(sqlite3.connect(deployment.db.removeprefix("sqlite://"))) as database, database:
        database.execute("UPDATE sequences SET last_batch = ?", [FIRST_ID])
    return Lab(deployment)


@pytest.fixture(scope="module")
def both(tmp_path_factory, request):
    names = [i.callspec.params["name"] for i in request.session.items if i.module is request.module]
    root, nodes = tmp_path_factory.mktemp("both"), [f"127.0.0.{n}" for n in (1, 2, 3)]
    (slurm := root / "slurm").mkdir()
    (slurm / "gres.conf").write_text(GPUS)
    with (
        slurm_cluster(slurm, LAYOUT, nodes, with_accounting=True),
        Deployment(root / "fairq", f"sqlite://{root}/fairq.db") as deployment,
        ThreadPoolExecutor() as threads,
    ):
        lab = start_lab(deployment)
        env = {"PATH": "/usr/bin:/bin", "HOME": str(root), "USER": "root"}
        theirs = threads.submit(
            outcomes, names, root / "real", env | {"SLURM_CONF": os.environ["SLURM_CONF"]}
        )
        yield outcomes(names, root / "ours", lab.env), theirs.result()
        deployment.assert_consistent()


@pytest.mark.parametrize("name", CASES)
def test_fairq_does_as_slurm_does(both, name):
    ours, theirs = (side[name] for side in both)
    assert theirs[0] != 124, f"the case did not end on Slurm:\n{theirs[1]}"
    lines = (side[1].splitlines(keepends=True) for side in (theirs, ours))
    assert not (difference := "".join(unified_diff(*lines, "Slurm", "fairq"))), difference
    assert (ours[0], bool(ours[1])) == (theirs[0], True)
