"""Runs tests/hail, which use Hail's own client, in a network that has only loopback."""

import json
import os
import subprocess

import pytest

from ..support.mariadb import MariaDB, MySQL
from ..support.networks import private_network
from ..support.processes import ADMIN_TOKEN, FAIRQ, Deployment
from ..support.programs import ROOT, require
from ..support.registry import Registry

pytestmark = [pytest.mark.services, pytest.mark.every_database, pytest.mark.timeout(600)]

PYTHON = ROOT / ".venv-hail/bin/python"


def test_hails_client(tmp_path, db_kind):
    require(str(PYTHON), "bwrap")
    with (
        private_network(),
        (MySQL if db_kind == "oracle" else MariaDB)() as database,
        Registry(tmp_path / "registry") as registry,
        Deployment(tmp_path, None if db_kind == "sqlite" else database.new_database()) as cluster,
    ):
        flags = ("--callback-host", "127.0.0.1", "--hail-pool", "highmem=large")
        admin = cluster.start_server(*flags).admin
        image = registry.push("tools:1", "from-the-registry")
        no_registry = f"127.0.0.1:{database.port}/any"  # One that is down would be waited for.
        aliases = ("--image-alias", f"127.*={no_registry}", "--image-alias", "*=host")
        for name in (image, f"{registry.address}/ghost"):
            aliases += ("--image-alias", f"{name}={name}")
        cluster.start_worker("--memory", "64Gi", *aliases, cores=16, name="near")
        admin.call("PUT", "/pools/large", {})
        far = ("--label", "region=far", "--image-alias", "*=host")
        cluster.start_worker("--memory", "64Gi", *far, pool="large", name="far", trust=False)
        admin.call("PUT", "/pools/default", {"rates": {"core_hour": 3600}})
        tokens = {name: cluster.user(name).token for name in ("alice", "bob", "eve")}
        admin.call("PUT", "/projects/lab", {"members": ["alice", "bob"]})

        cluster.cli("login", cluster.url, "--token", tokens["alice"], check=True)
        env = cluster.env | {
            "PATH": f"{PYTHON.parent}:{os.path.dirname(FAIRQ)}:{os.environ['PATH']}",
            "HOME": str(tmp_path),
            "TEST_TOKENS": json.dumps(tokens | {"admin": ADMIN_TOKEN}),
            "TEST_REGISTRY": registry.address,
        }
        script = 'eval "$(fairq hail-env --project lab)" && exec python -m pytest "$@"'
        options = ["-q", "--tb=short", "-p", "no:cacheprovider", "-c", "pytest.ini"]
        done = subprocess.run(
            ["sh", "-c", script, "-", *options],
            cwd=ROOT / "tests/hail",
            env=env,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr + cluster.server.output.read_text()
        assert "Traceback" not in cluster.server.output.read_text()
        cluster.assert_consistent()
