"""The power is cut under load, and what was not flushed to the disk is dropped."""

import http.client
import itertools
import os
import threading
from contextlib import suppress

import pytest

from ..support.waiting import until
from .guest import PATIENCE, Guest, run

pytestmark = [pytest.mark.machines, pytest.mark.timeout(4 * 3600)]

CUTS = 20
MISSES_BATCHES = "journalctl -u fairq-server | grep -q 'this database knows nothing of'"
NO_SYNC = "int fsync(int file) { return 0; } int fdatasync(int file) { return 0; }"


def load(api, promises):
    """Notes each thing that the server has told us of, as a path and what it must then give."""
    with suppress(OSError, http.client.HTTPException):
        for number in itertools.count():
            name, content = os.urandom(8).hex(), os.urandom(20_000)
            # The second log is too long to ride with its result.
            jobs = ({"command": f"echo {name}"}, {"command": f"seq 9000; echo {name}"})
            batch = api.submit(*jobs, name=name, held=(is_cancelled := number % 4 == 3))
            promises.append((path := f"/batches/{batch}", name.encode()))
            assert api.send("PUT", f"{path}/files/data", content).status < 300
            promises.append((f"{path}/files/data", content))
            if is_cancelled:
                api.call("POST", f"{path}/cancel")
                promises.append((path, b'"cancelled":true'))
            elif api.wait(batch, PATIENCE)["state"] == "Success":
                for job in (1, 2):
                    ended = api.job(batch, job)["attempts"][-1]["finished_at"]
                    promises.append((f"{path}/jobs/{job}", ended.encode()))
                    promises.append((f"{path}/jobs/{job}/log", api.log(batch, job)))


def broken_promises(guest, cuts):
    """It stops at the first cut that breaks one."""
    promises = []
    for cut in range(cuts):
        clients = [threading.Thread(target=load, args=(guest.admin, promises)) for _ in range(4)]
        for client in clients:
            client.start()
        enough = len(promises) + 60 + 7 * cut
        until(lambda: len(promises) > enough, PATIENCE)  # noqa: B023
        guest.cut_power()
        for client in clients:
            client.join()
        guest.boot()
        until(lambda: guest.serves() or guest.succeeds(MISSES_BATCHES), PATIENCE)
        if not guest.serves():
            return ["the database has lost batches whose files are there"]
        if broken := [p for p, part in promises if part not in guest.admin.send("GET", p).body]:
            return broken
        guest.assert_consistent()
    for path in {path for path, _ in promises if path.count("/") == 2}:
        if not (batch := guest.admin.get(path))["held"]:
            assert guest.admin.wait(batch["id"], PATIENCE)["state"] in ("Success", "Cancelled")
    print(f"{len(promises)} promises outlasted {cuts} cuts")
    return []


def test_nothing_that_was_acknowledged_is_missing(guest):
    assert broken_promises(guest.install_units(), CUTS) == []


def test_the_same_fails_without_syncing(disk, network, tmp_path):
    run("gcc", "-shared", "-xc", "-", "-o", library := tmp_path / "no-sync.so", input=NO_SYNC)
    with Guest(tmp_path / "guest", disk) as guest:
        guest.boot().install_units().sh("base64 -d > /no-sync.so", run("base64", library))
        guest.sh("""cd /etc/systemd/system/fairq-server.service.d
            printf '[Service]\\nEnvironment=LD_PRELOAD=/no-sync.so\\n' > no-sync.conf
            systemctl daemon-reload; systemctl restart fairq-server; sync""")
        until(guest.serves, PATIENCE)
        assert broken_promises(guest, CUTS)
