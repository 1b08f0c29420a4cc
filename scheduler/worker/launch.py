"""From a job's spec to the process that runs it."""

import os
import pwd
from functools import lru_cache
from typing import NamedTuple

import msgspec

from ..model.keys import split_key
from ..model.messages import Start
from ..model.quantities import cores, parse_cpu, parse_duration
from ..model.specs import JobSpec
from .runner import Identity, Order

_decode_spec = msgspec.json.Decoder(JobSpec).decode


class Refused(Exception):
    """This worker cannot run the job as asked."""


class _Template(NamedTuple):
    argv: list[str]
    env: dict[str, str]
    cwd: str | None
    timeout: float | None
    first_rank: int


class Launcher:
    def __init__(self, directory: str, trust_users: bool) -> None:
        self._directory = directory
        self._trust_users = trust_users
        self._is_root = os.geteuid() == 0
        # Jobs get these from the worker, and nothing else: its environment may hold a token.
        self._base_env = {"PATH": os.defpath, "LANG": "C.UTF-8"} | {
            name: os.environ[name]
            for name in ("PATH", "LANG", "HOME", "USER", "LOGNAME", "TZ")
            if name in os.environ
        }

    def log_path(self, job: int, attempt: int) -> str:
        return f"{self._directory}/{job}.{attempt}.log"

    def order(self, start: Start, spec: bytes) -> Order:
        template = _template(spec)
        identity, account_env = self._identity(start)
        scratch = f"{self._directory}/{start.job}.{start.attempt}"
        batch_id, job_id = split_key(start.job)
        env = {
            **self._base_env,
            **account_env,
            **template.env,
            "FAIRQ_BATCH_ID": str(batch_id),
            "FAIRQ_JOB_ID": str(job_id),
            "FAIRQ_ATTEMPT": str(start.attempt),
            "FAIRQ_RANK": str(template.first_rank + start.job - start.origin),
            "FAIRQ_IO": scratch,
        }
        cwd = template.cwd and os.path.join(scratch, template.cwd)
        log_path = self.log_path(start.job, start.attempt)
        return scratch, log_path, template.argv, env, cwd, template.timeout, identity

    def _identity(self, start: Start) -> tuple[Identity | None, dict[str, str]]:
        name = start.unix_user
        if not (name and self._is_root):
            if start.admin or self._trust_users:
                return None, {}
            raise Refused("this worker cannot keep the job apart, and has no --trust-users")
        try:
            account = pwd.getpwnam(name)
        except KeyError:
            raise Refused(f"the unix_user {name} does not exist on this worker") from None
        identity = (account.pw_uid, account.pw_gid, os.getgrouplist(name, account.pw_gid))
        return identity, {"HOME": account.pw_dir, "USER": name, "LOGNAME": name}


@lru_cache(maxsize=32)
def _template(encoded: bytes) -> _Template:
    spec = _decode_spec(encoded)
    argv = ["/bin/sh", "-c", spec.command] if isinstance(spec.command, str) else spec.command
    sizes = {
        "FAIRQ_COUNT": str(spec.array_size or spec.count),
        "FAIRQ_CPU": str(cores(parse_cpu(spec.cpu))),
    }
    timeout = None if spec.timeout is None else parse_duration(spec.timeout) / 1000
    return _Template(argv, (spec.env or {}) | sizes, spec.cwd, timeout, spec.first_rank)
