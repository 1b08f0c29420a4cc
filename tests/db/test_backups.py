"""Backups, moving to MySQL, and what earlier releases stored and offered."""

import json
import shutil
import tarfile

import pytest

from ..released import contents, recording
from ..support.processes import Deployment
from ..support.waiting import until

pytestmark = pytest.mark.services

RELEASED = sorted(path.parent for path in recording.HERE.glob("*/backup.tar.gz"))


def test_a_backup_under_load_restores_into_the_other_database(
    deployment, db_kind, new_database, tmp_path
):
    kept = contents.fill(deployment)
    busy = deployment.admin.submit({"command": "true", "count": 1000})
    deployment.cli("admin", "backup", tmp_path / "backup", check=True)
    assert "not empty" in deployment.cli("admin", "backup", tmp_path / "backup").stderr

    with Deployment(
        tmp_path / "new", new_database("mysql" if db_kind == "sqlite" else "sqlite")
    ) as new:
        new.cli("admin", "restore", tmp_path / "backup", check=True)
        assert "has been used" in new.cli("admin", "restore", tmp_path / "backup").stderr
        shutil.copy(tmp_path / "state/fairq/secret-key", tmp_path / "new/state/fairq")
        # The jobs that ran at the backup must be given up before a new worker can have that name.
        contents.assert_whole(new.start_server("--lease", 2, "--instance-timeout", 8), kept)
        assert new.admin.wait(busy)["counts"]["Success"] == 1000


def test_a_restore_into_a_newer_storage_inherits_nothing_from_it(tmp_path):
    storage, word = ("--storage", tmp_path / "storage"), tmp_path / "word"
    word.write_text("long " * 9999)
    with Deployment(tmp_path / "old") as old:
        admin = old.start_server(*storage).admin
        waiting = admin.submit({"command": f"cat {word}"})
        admin.call("PUT", f"/batches/{waiting}/files/early", b"kept")
        lost = old.cli("admin", "backup", tmp_path / "none", "--storage", tmp_path / "typo")
        assert "there is no storage" in lost.stderr
        made = old.cli("admin", "backup", tmp_path / "backup", "--json", check=True)
        assert json.loads(made.stdout)["files"] == 1
        old.start_worker()
        admin.wait(waiting)
        admin.call("PUT", f"/batches/{(later := admin.submit())}/files/private", b"theirs")
    word.write_text("short" * 2000)
    with Deployment(tmp_path / "new") as new:
        (config := tmp_path / "server.toml").write_text(f'storage = "{storage[1]}"\nport = 0')
        new.cli("admin", "restore", tmp_path / "backup", "--config", config, check=True)
        new.start_server(*storage).start_worker()
        assert new.admin.submit() > later
        new.admin.wait(waiting)
        assert new.admin.log(waiting) == word.read_bytes()


def test_copy_db_moves_a_cluster_to_mysql_and_its_workers_go_on(tmp_path, mariadb_server):
    with Deployment(tmp_path) as cluster:
        admin, target = cluster.start_server().admin, mariadb_server.new_database()
        cluster.start_worker(name="w")
        batch = admin.submit({"command": f"echo; until [ -e {tmp_path}/go ]; do sleep 0.1; done"})
        until(lambda: admin.log(batch))
        assert "another fairq server" in cluster.cli("admin", "copy-db", target).stderr
        cluster.server.terminate()
        cluster.server.wait()
        cluster.cli("admin", "copy-db", target, check=True)
        cluster.db = target
        cluster.start_server()
        (tmp_path / "go").touch()
        assert (admin.wait(batch)["state"], admin.job(batch)["n_attempts"]) == ("Success", 1)
        cluster.assert_consistent()


@pytest.mark.parametrize("release", RELEASED, ids=lambda path: path.name)
@pytest.mark.both_databases
def test_what_a_release_stored_opens_whole(release, deployment, tmp_path):
    with tarfile.open(release / "backup.tar.gz") as archive:
        archive.extractall(tmp_path / "backup", filter="data")
    deployment.cli("admin", "restore", tmp_path / "backup", check=True)
    for_ever = ("--keep-requests=-1", "--keep-uploads=-1")  # The recording only grows older.
    deployment.start_server("--secret-key-file", tmp_path / "backup/secret-key", *for_ever)
    contents.assert_whole(deployment, json.loads((release / "answers.json").read_text()))


def test_what_each_release_offered_is_still_there():
    assert RELEASED
    offered = {line for r in RELEASED for line in (r / "surface.txt").read_text().splitlines()}
    assert sorted(offered.difference(recording.surface())) == []
