"""From a job's spec to the orders that run it."""

import os
import pwd
import re
import sys
from dataclasses import dataclass
from functools import lru_cache
from pathlib import PurePath
from typing import NamedTuple

import msgspec

from ...model import split_key
from ...model.messages import Grants, Start
from ...model.quantities import cores, parse_cpu, parse_duration
from ...model.specs import HOST, HailJob, JobSpec, Transfer
from ..config import WorkerConfig
from ..runner.protocol import Identity, Order
from ..stager import Task
from .images import Image, resolve_alias
from .sandbox import IO, NOBODY, Sandbox, View

_decode_spec = msgspec.json.Decoder(JobSpec).decode
_NO_GRANTS = Grants()
_OWN_VARIABLE = re.compile(r"\$(?:\{(FAIRQ_\w+)\}|(FAIRQ_(?:RANK|COUNT|JOB_ID|BATCH_ID|ATTEMPT)))")
# Python started for staging needs these, if it does at all.
_STAGER_ENV = ("SSL_CERT_FILE", "SSL_CERT_DIR", "LD_LIBRARY_PATH")


class Refused(Exception):
    """This worker cannot run the job as asked."""


class _Template(NamedTuple):
    spec: JobSpec
    argv: list[str]
    sizes: dict[str, str]
    cpu: int
    timeout: float | None


@dataclass(slots=True)
class Launch:
    """One attempt. `image` is one to pull, and `view` is None for a plain process."""

    spec: JobSpec
    order: Order
    job_env: dict[str, str]
    scratch: str
    image: str | None
    view: View | None
    files_token: str

    @property
    def has_steps(self) -> bool:
        return bool(self.image or self.spec.stages_files)


class Launcher:
    def __init__(self, directory: str, config: WorkerConfig, sandbox: Sandbox) -> None:
        # That of the server which this worker has joined, and its own address on the way there.
        self.url = self.address = ""
        self._directory, self._config, self._sandbox = directory, config, sandbox
        self._is_root = os.geteuid() == 0
        # Jobs get these from the worker, and nothing else: its environment may hold a token.
        self._base_env = {"PATH": os.defpath, "LANG": "C.UTF-8"} | {
            name: os.environ[name]
            for name in ("PATH", "LANG", "HOME", "USER", "LOGNAME", "TZ")
            if name in os.environ
        }

    def log_path(self, job: int, attempt: int) -> str:
        return f"{self._directory}/{job}.{attempt}.log"

    def prepare(self, start: Start, encoded: bytes, devices: list[str]) -> Launch:
        spec, argv, sizes, cpu, timeout = _template(encoded)
        grants, config = start.grants or _NO_GRANTS, self._config
        if grants.refusal:
            raise Refused(grants.refusal)
        scratch = f"{self._directory}/{start.job}.{start.attempt}"
        identity, account_env = self._identity(start)
        trusted = config.runtime == "process" and (identity or start.admin or config.trust_users)
        image = spec.image and resolve_alias(config.image_aliases, spec.image)
        view = None
        if image or grants.mounts or config.runtime == "sandbox":
            is_open = bool(trusted) and image == HOST and not grants.mounts
            view = View(scratch, grants.mounts, gpus=bool(devices), open=is_open)
            if not is_open:
                _check_outputs_last(spec, grants)
                identity = identity or (NOBODY if self._is_root else None)
                account_env = account_env | {"HOME": "/tmp"}
        elif not trusted:
            raise Refused("this worker cannot keep the job apart, and has no --trust-users")
        io = IO if view else scratch
        batch_id, job_id = split_key(start.job)
        job_env = {
            **(spec.env or {}),
            **grants.secrets,
            **sizes,
            "FAIRQ_BATCH_ID": str(batch_id),
            "FAIRQ_JOB_ID": str(job_id),
            "FAIRQ_ATTEMPT": str(start.attempt),
            "FAIRQ_RANK": str(spec.first_rank + start.job - start.spec_key),
            "FAIRQ_IO": io,
            "CUDA_VISIBLE_DEVICES": ",".join(devices),
        }
        if spec.hail:
            job_env |= self._hail_variables(spec.hail, batch_id, start.attempt)
        if devices:  # The order in which nvidia-smi numbers them.
            job_env["CUDA_DEVICE_ORDER"] = os.environ.get("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
        env = self._base_env | account_env | job_env
        cwd = os.path.join(io, spec.cwd) if spec.cwd else io
        log_path = f"{scratch}.log"
        order = Order(argv, env, cwd, log_path, scratch, identity, cpu, start.memory, timeout)
        pulled = None if image == HOST else image
        return Launch(spec, order, job_env, scratch, pulled, view, grants.files_token)

    def main(self, launch: Launch, image: Image | None = None) -> Order:
        order, view = launch.order, launch.view
        if launch.has_steps:
            order = order._replace(scratch=None)
        if image and view:
            cwd = os.path.normpath(os.path.join(image.cwd, launch.spec.cwd or "."))
            order = order._replace(env=image.env | launch.job_env, cwd=cwd)
            view = view._replace(root=image.root)
        return self._sandbox.wrap(order, view) if view else order

    def staging(
        self, launch: Launch, transfers: tuple[Transfer, ...], remove: tuple[str, ...], report: str
    ) -> Order:
        main, view = launch.order, launch.view
        task = Task([_expand(t, launch.job_env) for t in transfers], main.env, self.url, "")
        task.token, task.remove = launch.files_token, remove
        if view is None:
            task.identity = main.identity
        order = Order(
            argv=[sys.executable, "-IX", "utf8", "-m", "fairq.worker.stager"],
            env={name: os.environ[name] for name in _STAGER_ENV if name in os.environ},
            cwd=launch.job_env["FAIRQ_IO"],
            log_path=report,
            scratch=None,
            identity=view and main.identity,
            cpu=max(main.cpu, 1000),
            stdin=msgspec.json.encode(task),
        )
        return self._sandbox.wrap(order, view._replace(gpus=False)) if view else order

    def _hail_variables(self, hail: HailJob, batch_id: int, attempt: int) -> dict[str, str]:
        ids = {
            "BATCH": batch_id,
            "JOB": hail.job_id,
            "JOB_GROUP": hail.group_id,
            "ATTEMPT": attempt,
        }
        variables = {f"HAIL_{name}_ID": str(number) for name, number in ids.items()}
        variables["HAIL_REGION"] = self._config.labels.get("region", hail.default_region)
        if hail.port is not None:
            variables |= {
                "HAIL_BATCH_WORKER_IP": self.address,
                "HAIL_BATCH_WORKER_PORT": str(hail.port),
            }
        return variables

    def _identity(self, start: Start) -> tuple[Identity | None, dict[str, str]]:
        name = start.unix_user
        if not (name and self._is_root):
            return None, {}
        try:
            account = pwd.getpwnam(name)
        except KeyError:
            raise Refused(f"the unix_user {name} does not exist on this worker") from None
        identity = (account.pw_uid, account.pw_gid, os.getgrouplist(name, account.pw_gid))
        return identity, {"HOME": account.pw_dir, "USER": name, "LOGNAME": name}


def _check_outputs_last(spec: JobSpec, grants: Grants) -> None:
    """What is written anywhere else in a sandbox goes with it."""
    lasting = [mount.mount for mount in grants.mounts if not mount.read_only]
    removed = spec.hail.remove if spec.hail else ()
    for place in (*(transfer.to for transfer in spec.outputs), *removed):
        path = PurePath(os.path.normpath(place.removeprefix("file://")))
        if path.is_absolute() and not any(map(path.is_relative_to, lasting)):
            raise Refused(f"{place} is in no writable volume of this sandbox")


def _expand(transfer: Transfer, env: dict[str, str]) -> Transfer:
    """So that each job of an array can have files of its own."""

    def expand(place: str) -> str:
        return _OWN_VARIABLE.sub(lambda name: env.get(name[1] or name[2], name[0]), place)

    source = transfer.source
    expanded = expand(source) if isinstance(source, str) else list(map(expand, source))
    return Transfer(expanded, expand(transfer.to), transfer.to_is)


def gpus_asked(encoded: bytes) -> int:
    return _template(encoded).spec.gpus


@lru_cache(maxsize=32)
def _template(encoded: bytes) -> _Template:
    spec = _decode_spec(encoded)
    argv = ["/bin/sh", "-c", spec.command] if isinstance(spec.command, str) else spec.command
    cpu = parse_cpu(spec.cpu)
    sizes = {"FAIRQ_COUNT": str(spec.array_size or spec.count), "FAIRQ_CPU": str(cores(cpu))}
    timeout = None if spec.timeout is None else parse_duration(spec.timeout) / 1000
    return _Template(spec, argv, sizes, cpu, timeout)
