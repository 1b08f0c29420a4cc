import contextlib
import os
import shutil
import signal
import sqlite3

import pytest

from ..support.processes import Deployment
from ..support.providers import Engine, EveryProvider
from ..support.waiting import until

pytestmark = pytest.mark.services

# An engine whose machines are processes, each with a file that holds its id.
CREATE = """mkdir -p "$FAIRQ_CLUSTER"; cd "$FAIRQ_CLUSTER"; cat > ".$FAIRQ_INSTANCE"
echo "$FAIRQ_INSTANCE_CORES cores, $FAIRQ_INSTANCE_MIB MiB, token ${FAIRQ_ADMIN_TOKEN-none}"
TMPDIR=$PWD/.. sh ".$FAIRQ_INSTANCE" & echo $! > "$FAIRQ_INSTANCE\""""
LIST = """echo someone-elses-1718000000; cd "$FAIRQ_CLUSTER" 2> /dev/null || exit 0
for name in *; do grep -qs '^State:.[RSD]' "/proc/$(cat $name)/status" && echo $name; done; true"""
DELETE = """cd "$FAIRQ_CLUSTER" && kill -9 "$(cat "$FAIRQ_INSTANCE")" && rm "$FAIRQ_INSTANCE\""""


@pytest.fixture
def engine(tmp_path):
    (machines := tmp_path / "machines").mkdir()
    scripts = {
        "create": CREATE,
        "list": LIST,
        "delete": f"echo $FAIRQ_INSTANCE >> deleted; {DELETE}",
    }
    commands = {name: ["sh", "-c", f"cd {machines}; {text}"] for name, text in scripts.items()}

    def kill(_, name):
        for file in machines.glob(f"*/{name}"):
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(file.read_text()), signal.SIGKILL)

    yield Engine({"kind": "command"} | commands, kill)
    kill(None, "[a-z]*-" + "[0-9a-f]" * 10)
    assert "someone-elses" not in "".join(file.read_text() for file in machines.glob("deleted"))


class TestCommand(EveryProvider):
    def test_what_the_commands_are_told_and_what_they_say(self, engine, cluster):
        admin = cluster.admin
        admin.call(
            "PUT",
            "/pools/p",
            {"provider": engine.provider | {"create": ["sh", "-c", "echo over quota; exit 1"]}},
        )
        batch = admin.submit({"command": "true", "pool": "p"})
        until(lambda: "command could not create: over quota" in cluster.cli("why", batch).stdout)
        admin.call("PUT", "/pools/p", {"provider": engine.provider})
        admin.wait(batch)
        name = admin.job(batch)["attempts"][0]["instance"]
        assert "2 cores, 1024 MiB, token none" in cluster.cli("instance", "logs", name).stdout

    @pytest.mark.parametrize(
        ("change", "said"),
        [
            ({"list": []}, "provider.list: is needed"),
            ({"delete": ["rm", "$FAIRQ_INSTANCE"]}, "no shell"),
        ],
    )
    def test_refusals(self, engine, cluster, change, said):
        refused = cluster.admin.send("PUT", "/pools/p", {"provider": engine.provider | change})
        assert said in refused.json["detail"]

    def test_a_copy_of_the_database_deletes_none_of_the_originals(self, engine, cluster, tmp_path):
        admin, deleted = cluster.admin, tmp_path / "machines/deleted"
        batch = admin.submit({"command": "echo; exec sleep 600", "pool": "p"})
        until(lambda: admin.log(batch))
        [name] = admin.live("p")
        with Deployment(tmp_path / "copy") as copy:
            (there := copy.directory / "state/fairq").mkdir(parents=True)
            shutil.copy(cluster.directory / "state/fairq/secret-key", there)
            with sqlite3.connect(cluster.directory / "state/fairq/fairq.db") as original:
                original.execute("VACUUM INTO ?", [str(there / "fairq.db")])
            copy.start_server("--instance-timeout", "2s").admin.freeze()
            until(lambda: f"{name} may be another cluster's" in copy.server.output.read_text())
        assert (deleted.exists(), admin.states(batch)) == (False, ["Running"])

        # A database that has only moved takes its instances back as their workers dial it.
        cluster.server.kill()
        cluster.server.wait()
        (cluster.directory / "state/fairq").rename(tmp_path / "moved")
        cluster.start_server("--dir", tmp_path / "moved")
        until(lambda: admin.instance(name)["connected"])
        admin.call("DELETE", f"/instances/{name}")
        admin.call("POST", f"/batches/{batch}/cancel")
        until(lambda: deleted.exists() and name in deleted.read_text())

    def test_its_output_is_only_for_those_who_may_use_the_pool(self, engine, cluster):
        failing = engine.provider | {"create": ["sh", "-c", "echo account 4711; exit 1"]}
        ann, eve = cluster.user("ann"), cluster.user("eve")
        cluster.admin.call("PUT", "/pools/p", {"provider": failing, "users": ["ann"]})
        ann.submit({"command": "true", "pool": "p"})
        until(lambda: "4711" in ann.get("/instances")["troubles"].get("p", ""))
        for path in ("/instances", "/overview", "/pools/p", "/queue"):
            assert b"account 4711" not in eve.send("GET", path).body, path
