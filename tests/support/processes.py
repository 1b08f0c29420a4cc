"""A server and its workers as real processes, and a plain HTTP client for them."""

import http.client
import itertools
import json
import os
import re
import shutil
import signal
import socket
import sqlite3
import ssl
import subprocess
import sys
import tempfile
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from fairq.runtime.tools import holder
from fairq.worker.runner.protocol import QUIT, SOCKET_PREFIX, frame

from .waiting import free_port, until

FAIRQ = str(Path(sys.executable).with_name("fairq"))
ADMIN_TOKEN = "admin-token-for-tests"


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Api:
    def __init__(self, port, token, tls=None):
        self.port, self.token, self.tls = port, token, tls

    def open(self, method, path, body=None, headers=None):
        kind = http.client.HTTPConnection
        if self.tls:
            kind = partial(http.client.HTTPSConnection, context=self.tls)
        connection = kind("127.0.0.1", self.port, timeout=600)
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
        auth = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        path = path[1:] if path.startswith("//") else f"/api/v1{path}"
        connection.request(method, path, body, auth | {"Connection": "close"} | (headers or {}))
        return connection.getresponse()

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=60)

    def begin(self, method, path, length):
        """A socket on which all but the body has been sent."""
        head = f"Host: x\r\nAuthorization: Bearer {self.token}\r\nContent-Length: {length}"
        (connection := self.connect()).sendall(
            f"{method} /api/v1{path} HTTP/1.1\r\n{head}\r\n\r\n".encode()
        )
        return connection

    def send(self, method, path, body=None, headers=None):
        """A path that starts with // lies outside /api/v1."""
        with self.open(method, path, body, headers) as response:
            return Reply(response.status, response.headers, response.read())

    def call(self, method, path, body=None):
        reply = self.send(method, path, body)
        assert reply.status < 300, reply.body
        return reply.json

    def get(self, path):
        return self.call("GET", path)

    def submit(self, *jobs, **batch):
        return self.call("POST", "/batches", {"jobs": jobs, **batch})["id"]

    def wait(self, batch, seconds=120):
        found = self.get(f"/batches/{batch}?wait={seconds}")
        assert found["complete"], found
        return found

    def run(self, **job):
        """One job, once it has ended, with its log."""
        self.wait(batch := self.submit(job))
        return self.job(batch) | {"log": self.log(batch)}

    def states(self, batch):
        return [job["state"] for job in self.get(f"/jobs?batch={batch}&limit=1000")["jobs"]]

    def add(self, batch, *jobs):
        return self.call("POST", f"/batches/{batch}/jobs", {"jobs": jobs})

    def counts(self, batch):
        return {state: n for state, n in self.get(f"/batches/{batch}")["counts"].items() if n}

    def job(self, batch, job=1):
        return self.get(f"/batches/{batch}/jobs/{job}")

    def log(self, batch, job=1, query=""):
        reply = self.send("GET", f"/batches/{batch}/jobs/{job}/log?{query}")
        assert reply.status == 200, reply.body
        return reply.body

    def freeze(self, frozen=True, reason=None):
        self.call("PUT", "/freeze", {"frozen": frozen, "reason": reason})

    def live(self, pool):
        """Its instances that are not Gone, by name."""
        found = self.get(f"/instances?pool={pool}")["instances"]
        return {i["name"]: i for i in found if i["state"] != "Gone"}

    def instance(self, name):
        return next((i for i in self.get("/instances")["instances"] if i["name"] == name), {})


def end_runners(directory):
    """Those of killed workers would keep their jobs for the next one."""
    for depth in ("", "*/"):
        for path in Path(directory).glob(f"{depth}fairq-worker-*/{SOCKET_PREFIX}*"):
            with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
                folder = os.open(path.parent, os.O_PATH)
                try:
                    connection.connect(f"/proc/self/fd/{folder}/{path.name}")
                    connection.sendall(frame(QUIT))
                finally:
                    os.close(folder)


class Deployment:
    """Everything that it starts is stopped when it is left."""

    def __init__(self, directory, db=None):
        self.directory, self.db, self.port = Path(directory), db, 0
        self.directory.mkdir(exist_ok=True)
        self.env = {name: value for name, value in os.environ.items() if "FAIRQ" not in name} | {
            "FAIRQ_ADMIN_TOKEN": ADMIN_TOKEN,
            "FAIRQ_LINGER": "0.3",
            "XDG_CONFIG_HOME": str(self.directory / "config"),
            "XDG_CACHE_HOME": str(self.directory / "cache"),
            "XDG_STATE_HOME": str(self.directory / "state"),
        }
        # Most shells lack it, and with it a missing flush would go unnoticed.
        self.env.pop("PYTHONUNBUFFERED", None)
        if "PYTEST_VERSION" in os.environ:  # Reading the world's authorities slows every start.
            self.env["SSL_CERT_FILE"] = os.devnull
        self.server_env, self._processes = {}, []
        self._numbers = itertools.count(1)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in reversed(self._processes):
            process.kill()
            process.wait()
        end_runners(self.directory)
        for file in (
            self.directory / "state/fairq/fairq.db",
            (self.db or "").removeprefix("sqlite://"),
        ):
            Path(f"{file}.reserve").unlink(missing_ok=True)
        of_local_pools = list(self.directory.glob("state/fairq/instances/*/*.lock"))
        for lock in (*of_local_pools, *self.directory.glob("state/fairq/worker.lock")):
            if living := holder(lock):
                os.kill(living[0], signal.SIGKILL)
        for lock in of_local_pools:
            scratch = Path(tempfile.gettempdir(), f"fairq-{lock.parent.name}-{lock.stem}")
            end_runners(scratch)
            shutil.rmtree(scratch, ignore_errors=True)

    def spawn(self, *command, **options):
        """The process's `output` is the file that it writes to."""
        output = self.directory / f"process-{next(self._numbers)}.log"
        with output.open("wb") as file:
            options = {"env": self.env, "stdout": file, "stderr": file} | options
            process = subprocess.Popen([str(part) for part in command], **options)
        process.output = output
        self._processes.append(process)
        return process

    def start_server(self, *flags, command="server", program=(FAIRQ,)):
        """Started again, it takes the same port."""
        db = ["--db", self.db] if self.db else []
        words = (*program, command, "--port", self.port or free_port(), *db, *flags)
        self.server = self.spawn(*words, env=self.env | self.server_env)

        def announced():
            text = self.server.output.read_text()
            assert self.server.poll() is None, text
            return re.search(r"serves (https?://127.0.0.1:(\d+))", text)

        self.url, port = until(announced).groups()
        self.port, self.admin = int(port), Api(int(port), ADMIN_TOKEN)
        if self.url.startswith("https"):
            self.certificate = self.directory / "state/fairq/certificate.pem"
            self.admin.tls = ssl.create_default_context(cafile=self.certificate)
            self.admin.token += (
                f".cert-{self.certificate.with_name('fingerprint').read_text().strip()}"
            )
        return self

    def worker_token(self, pool="default"):
        return self.admin.call("POST", f"/pools/{pool}/tokens")["token"]

    def start_worker(
        self, *flags, cores=8, name=None, pool="default", trust=True, urls=None, program=FAIRQ
    ):
        name = name or f"w{next(self._numbers)}"
        joining = ["--url", urls or self.url, "--token", self.worker_token(pool), "--name", name]
        flags = ["--cores", cores, "--kill-grace", "0.3", *flags, *["--trust-users"] * trust]
        worker = self.spawn(program, "worker", "--dir", self.directory / name, *joining, *flags)
        until(lambda: " joined " in worker.output.read_text())
        worker.name = name
        return worker

    def user(self, name, **settings):
        self.admin.call("PUT", f"/users/{name}", settings)
        return self.api(self.admin.call("POST", f"/users/{name}/tokens")["token"])

    def api(self, token):
        return Api(self.port, token, self.admin.tls)

    def client_env(self, token=None):
        token = token or (self.admin.token if hasattr(self, "admin") else ADMIN_TOKEN)
        return self.env | {"FAIRQ_URL": self.url, "FAIRQ_TOKEN": token}

    def cli(self, *arguments, program=FAIRQ, **options):
        options.setdefault("env", self.client_env() if self.port else self.env)
        if arguments[:1] == ("admin",) and self.db:
            options["env"] = options["env"] | {"FAIRQ_DB": self.db}
        command = [program, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)

    def make_schedules_due(self, days):
        """Kills the server, and changes its SQLite file as if it had been away that long."""
        self.server.kill()
        self.server.wait()
        with closing(sqlite3.connect(self.db.removeprefix("sqlite://"))) as db, db:
            db.execute("UPDATE schedules SET due = due - ?", [days * 86_400_000])

    def assert_consistent(self):
        assert self.admin.get("/admin/check") == {"ok": True, "problems": []}
