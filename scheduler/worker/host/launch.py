"""From a job's spec to the orders that run it."""

import math
import os
import pwd
import shlex
import sys
from collections.abc import Hashable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import PurePath
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from ...model import split_key
from ...model.commands import DEFAULT_SHELL, Invocation, invocation_of
from ...model.indices import Indices
from ...model.messages import Grants, Mount, Peers, Start
from ...model.places import has_node_rank, is_for_each_node
from ...model.quantities import parse_cpu, parse_size
from ...model.specs import HOST, JobSpec, Transfer, is_sif
from ...model.variables import expand_path
from ..config import WorkerConfig
from ..runner.protocol import Identity, Order, Streams
from ..stager import Task
from . import fronts, network
from . import python_environments as python
from .apptainer import temporary_of
from .bubblewrap import MOST_WORDS
from .environment import Environment, Variables, of_python, of_the_worker
from .gpus import Device
from .images import Image, resolve_alias
from .sandbox import Sandbox
from .views import IO, NOBODY, SCRIPT, View

_decode_spec = msgspec.json.Decoder(JobSpec).decode
_parse_indices = lru_cache(maxsize=32)(Indices.parse)
_NO_GRANTS = Grants()
# Not a variable, since scripts print those into files that others can read.
_TOKEN_FILE = ".fairq-token"
# Opened by a runner, these would be its own.
_OWN_STREAMS = ("/dev/stdin", "/dev/stdout", "/dev/stderr")
# For a node that is only held. It outlasts the first node's timeout, so that this is heard first.
_STAND_BY, _STAND_BY_SECONDS = "while :; do sleep 3600; done 2> /dev/null", 60


class Refused(Exception):
    """This worker cannot run the job as asked."""


class _Template(NamedTuple):
    spec: JobSpec
    invocation: Invocation
    environment: Environment
    cpu: int
    timeout: float | None
    umask: int | None
    disk: int


@dataclass(slots=True)
class Launch:
    """One attempt. `image` is one to pull, and `view` is None for a plain process. `fixed` are
    the variables that nothing overrides."""

    spec: JobSpec
    order: Order
    environment: Environment
    fixed: Variables
    scratch: str
    image: str | None
    view: View | None
    grants: Grants
    may_use_apptainer: bool
    # Its owner might as well have run a plain process as this worker.
    has_our_rights: bool

    @property
    def has_steps(self) -> bool:
        spec, is_prepared = self.spec, self.image or self.may_use_apptainer
        return bool(
            is_prepared or spec.stages_files or spec.requirements or spec.signal or spec.stdin
        )

    @property
    def directories(self) -> list[str]:
        """Those to make for its steps."""
        if self.view and self.may_use_apptainer:
            return [self.scratch, temporary_of(self.view)]
        return [self.scratch]

    @property
    def in_memory(self) -> tuple[str, ...]:
        """Its directories whose files take memory."""
        if not self.view or self.view.open or self.may_use_apptainer:
            return ()
        return "/" if self.image else "/tmp", "/dev/shm"

    @property
    def outputs(self) -> tuple[Transfer, ...]:
        """Those that all the members of a gang would write to one place are the first's to copy."""
        if not (self.grants.peers and self.grants.peers.node):
            return self.spec.outputs
        return tuple(each for each in self.spec.outputs if is_for_each_node(each))


class Launcher:
    def __init__(self, directory: str, config: WorkerConfig, sandbox: Sandbox) -> None:
        # That of the server which this worker has joined; its own address on the way there; and
        # the one that it offers.
        self.url = self.address = self.host = ""
        self._directory, self._config, self._sandbox = directory, config, sandbox
        self._is_root = os.geteuid() == 0
        self._base_env = of_the_worker()

    def log_path(self, job: int, attempt: int) -> str:
        return f"{self._directory}/{job}.{attempt}.log"

    def prepare(self, start: Start, encoded: bytes, devices: list[Device]) -> Launch:
        spec, invocation, environment, cpu, timeout, umask, disk = _template(encoded)
        grants, config = start.grants or _NO_GRANTS, self._config
        node = grants.peers.node if grants.peers else 0
        if stands_by := bool(node and spec.run_on == "first"):
            spec, invocation = replace(spec, stdin=None), invocation_of(_STAND_BY, None, ())
            timeout = timeout and timeout + _STAND_BY_SECONDS
        if grants.refusal:
            raise Refused(grants.refusal)
        scratch = f"{self._directory}/{start.job}.{start.attempt}"
        identity, account_env = self._identity(start)
        trusted = config.runtime == "process" and (identity or start.admin or config.trust_users)
        has_our_rights = bool(trusted and not identity)
        image = spec.image and resolve_alias(config.image_aliases, spec.image)
        if image and is_sif(image) and not has_our_rights and self._sandbox.host.is_hidden(image):
            raise Refused(f"the image {image} is in a place that this worker hides")
        view = None
        is_apart = bool(grants.mounts) or spec.network in ("private", "none")
        if image or is_apart or config.runtime == "sandbox":
            is_open = (
                bool(trusted) and image == HOST and not (is_apart or self._sandbox.bubblewrap_gap)
            )
            reach = "host" if is_open else self._network(spec, start, image)
            view = View(scratch, grants.mounts, devices=devices, open=is_open, network=reach)
            if not is_open:
                identity = identity or (NOBODY if self._is_root else None)
                account_env = account_env | {"HOME": "/tmp"}
        elif not trusted:
            raise Refused("this worker cannot keep the job apart, and has no --trust-users")
        io, is_closed = IO if view else scratch, bool(view and not view.open)
        # Where the other devices are hidden, CUDA counts from 0 again.
        names = [(is_closed and device.uuid) or device.name for device in devices]
        fixed = self._fixed_variables(start, spec, io, names)
        env = environment.of_attempt(self._base_env | account_env, fixed, is_closed)
        if is_closed:
            _check_outputs_last(spec, grants, env)
        cwd = os.path.join(io, expand_path(spec.cwd, env.get)) if spec.cwd else io
        disk = disk or start.disk * is_closed
        argv, script = _with_script(invocation, f"{scratch}.script", view, len(env))
        order = Order(
            *(argv, env, cwd, f"{scratch}.log", scratch, identity, cpu, start.memory, timeout),
            umask=umask,
            disk=(scratch, disk) if disk else None,
            script=script,
            temporary=not (view or environment.sets("TMPDIR")),
            starts_empty=cwd == io and not spec.workdir,
            streams=None if stands_by else _streams(spec, env, node),
            stands_by=stands_by,
            token=(f"{scratch}/{_TOKEN_FILE}", grants.api_token.encode())
            if grants.api_token
            else None,
        )
        pulled = None if image == HOST else image
        by_apptainer = bool(view) and self._sandbox.needs_apptainer(self._is_sif(image))
        return Launch(
            spec,
            order,
            environment,
            fixed,
            scratch,
            pulled,
            view,
            grants,
            by_apptainer,
            has_our_rights,
        )

    def _is_sif(self, image: str | None) -> bool:
        """Or will be, once it is pulled."""
        return is_sif(image) or bool(image and image != HOST and self._sandbox.tree_gap)

    def _network(self, spec: JobSpec, start: Start, image: str | None) -> str:
        """A gang's members must reach each other, whatever their pool's default is."""
        wanted = spec.network or (spec.nodes == 1 and start.network) or "host"
        if wanted == "private" and self._is_sif(image):
            raise Refused("this worker runs that image by Apptainer, which has no private network")
        if wanted == "private" and (gap := self._sandbox.private_network_gap):
            raise Refused(f"this worker can make no private network: {gap}")
        return wanted

    def main(
        self, launch: Launch, image: Image | None = None, venv: str | None = None, term: str = ""
    ) -> Order:
        """`venv` is the place of the environment for its `requirements`, and `term` the kind of
        the terminal that it runs on."""
        order, view = self._unwrapped(launch, image)
        if term:
            order = order._replace(env=order.env | {"TERM": term}, on_terminal=True)
        if venv:
            view = view and view._replace(mounts=[*view.mounts, Mount(venv, python.MOUNT, True)])
            place = python.MOUNT if view else venv
            path = f"{place}/bin:{order.env.get('PATH', os.defpath)}"
            order = order._replace(env=order.env | {"VIRTUAL_ENV": place, "PATH": path})
        if view and order.streams:
            order = order._replace(argv=_redirected(order.argv, order.streams), streams=None)
        return self._sandbox.wrap(order, view) if view else order

    def _unwrapped(self, launch: Launch, image: Image | None) -> tuple[Order, View | None]:
        order, view = launch.order, launch.view
        if launch.has_steps:
            order = order._replace(scratch=None)
        if image and view:
            env = launch.environment.of_attempt(image.env, launch.fixed, is_closed=True)
            start = IO if launch.spec.workdir else image.cwd
            cwd = os.path.join(start, expand_path(launch.spec.cwd or ".", env.get))
            order = order._replace(env=env, cwd=os.path.normpath(cwd), starts_empty=False)
            is_there = os.path.lexists(image.root + image.cwd)
            view = view._replace(root=image.root, made=None if is_there else image.cwd)
        return order, view

    def environment_key(self, launch: Launch, image: Image | None) -> Hashable:
        """All that its environment is built from."""
        (order, view), spec = self._unwrapped(launch, image), launch.spec
        settings = sorted((n, v) for n, v in order.env.items() if n == "PATH" or n[:3] == "UV_")
        files = python.names_own_files("\n".join(spec.requirements)) and (spec.workdir, spec.cwd)
        where = (view and (view.root, view.open), order.identity and order.identity[0])
        return spec.requirements, *settings, files, where

    def building(
        self, launch: Launch, image: Image | None, uv: str, venv: str, report: str
    ) -> Order:
        """It runs where the job will, with its rights: a package may run code as it is built."""
        order, view = self._unwrapped(launch, image)
        if view:
            mounts = [Mount(uv, python.UV_MOUNT, True), Mount(venv, python.MOUNT, False)]
            reach = "host" if view.network == "none" else view.network  # For the packages' index.
            view = view._replace(mounts=[*view.mounts, *mounts], network=reach)
            uv, venv = python.UV_MOUNT, python.MOUNT
        order = order._replace(
            argv=[DEFAULT_SHELL, "-c", python.BUILD, "sh", uv, venv],
            env=python.site_settings() | order.env,
            log_path=report,
            cpu=max(order.cpu, 1000),
            memory=0,
            timeout=python.BUILD_SECONDS,
            script=None,
            streams=None,
            token=None,
            stdin="\n".join(launch.spec.requirements).encode(),
        )
        return self._sandbox.wrap(order, view) if view else order

    def staging(
        self,
        launch: Launch,
        transfers: tuple[Transfer, ...],
        remove: tuple[str, ...],
        workdir: str | None,
        report: str,
    ) -> Order:
        main, view = launch.order, launch.view
        task = Task([_expand(t, main.env) for t in transfers], main.env, self.url, "")
        task.token, task.remove = launch.grants.files_token, remove
        if workdir:
            task.workdir = expand_path(workdir, main.env.get)
        if view is None:
            task.identity = main.identity
        order = Order(
            argv=[sys.executable, "-IX", "utf8", "-m", "fairq.worker.stager"],
            env=of_python(),
            cwd=launch.fixed["FAIRQ_IO"],
            log_path=report,
            scratch=None,
            identity=view and main.identity,
            cpu=max(main.cpu, 1000),
            umask=main.umask,
            disk=main.disk,
            stdin=msgspec.json.encode(task),
        )
        return (
            self._sandbox.wrap(order, view._replace(devices=(), network="host")) if view else order
        )

    def _fixed_variables(self, start: Start, spec: JobSpec, io: str, gpus: list[str]) -> Variables:
        (batch_id, job_id), grants = split_key(start.job), start.grants or _NO_GRANTS
        rank = spec.first_rank + start.job - start.spec_key
        fixed = {
            **grants.secrets,
            "FAIRQ_BATCH_ID": str(batch_id),
            "FAIRQ_JOB_ID": str(job_id),
            "FAIRQ_ATTEMPT": str(start.attempt),
            "FAIRQ_RANK": str(rank),
            "FAIRQ_IO": io,
            "FAIRQ_NODE": self.host,
            "CUDA_VISIBLE_DEVICES": ",".join(gpus),
        }
        if start.memory:
            fixed["FAIRQ_MEMORY"] = str(start.memory)
        if gpus:  # The order in which nvidia-smi numbers them.
            fixed["CUDA_DEVICE_ORDER"] = os.environ.get("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
        if spec.indices:
            fixed["FAIRQ_INDEX"] = str(_parse_indices(spec.indices)[rank])
        if grants.peers:
            fixed |= _gang_variables(grants.peers, spec)
        if grants.api_token:
            fixed |= {"FAIRQ_URL": self.url, "FAIRQ_TOKEN_FILE": f"{io}/{_TOKEN_FILE}"}
        if hail := spec.hail:
            region = self._config.labels.get("region", hail.default_region)
            fixed |= fronts.hail_variables(hail, fixed, region, self.address)
        if spec.slurm:
            fixed |= fronts.slurm_variables(spec, start.job, fixed)
        return fixed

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


def _gang_variables(peers: Peers, spec: JobSpec) -> Variables:
    hosts = peers.hosts.split(",")
    usual = {"MASTER_ADDR": hosts[0], "MASTER_PORT": str(peers.port)}
    # Gloo would go by the host's name, which Debian and Ubuntu resolve to loopback.
    if interface := network.interface_of(hosts[peers.node]):
        usual["GLOO_SOCKET_IFNAME"] = interface
    own = {"FAIRQ_NODES": str(len(hosts)), "FAIRQ_NODE_RANK": str(peers.node)}
    # A script for Slurm chooses these itself, or leaves them to a library that does.
    unset = {n: v for n, v in usual.items() if n not in (spec.env or ()) and not spec.slurm}
    return own | {"FAIRQ_HOSTS": peers.hosts} | unset


def _streams(spec: JobSpec, env: Variables, node: int) -> Streams | None:
    """Of a gang, only the first node writes a file that they would all share."""
    if not (spec.stdin_file or spec.stdout or spec.stderr):
        return None
    written = (spec.stdout, spec.stderr or spec.stdout)
    own = (None if path and node and not has_node_rank(path) else path for path in written)
    stdin, stdout, stderr = (
        path and expand_path(path, env.get) for path in (spec.stdin_file, *own)
    )
    stdout = stderr if stdout == "/dev/stderr" else stdout
    stderr = stdout if stderr == "/dev/stdout" else stderr
    stdin, stdout, stderr = (None if p in _OWN_STREAMS else p for p in (stdin, stdout, stderr))
    job = env["SLURM_JOB_ID"] if spec.slurm else f"{env['FAIRQ_BATCH_ID']}.{env['FAIRQ_JOB_ID']}"
    return stdin, stdout, stderr, spec.open_mode == "append", f"JOB {job} ON {env['FAIRQ_NODE']}"


def _redirected(argv: list[str], streams: Streams) -> list[str]:
    """A sandbox's files must be opened from inside, where no link leads out of it."""
    stdin, stdout, stderr, appends, _ = streams
    # Others may write the same file, so even one that is emptied first is only added to.
    emptied = "".join(f": > {shlex.quote(p)}; " for p in (stdout, stderr) if p and not appends)
    steps = [f"{n}{shlex.quote(p)}" for n, p in (("<", stdin), (">>", stdout)) if p]
    if stderr:
        steps.append("2>&1" if stderr == stdout else f"2>>{shlex.quote(stderr)}")
    return [DEFAULT_SHELL, "-c", f'{emptied}exec "$@" {" ".join(steps)}', "sh", *argv]


def _with_script(
    invocation: Invocation, path: str, view: View | None, n_variables: int
) -> tuple[list[str], tuple[str, bytes] | None]:
    """The words to execute, and the file that they need."""
    program, script, arguments = invocation
    if script is None and view and len(program) + 3 * n_variables > MOST_WORDS:
        program, script = [DEFAULT_SHELL], f"exec {shlex.join(program)}"
    if script is None:
        return program, None
    return [*program, SCRIPT if view else path, *arguments], (path, script.encode())


def _check_outputs_last(spec: JobSpec, grants: Grants, env: Variables) -> None:
    """What is written anywhere else in a sandbox goes with it."""
    lasting = [mount.mount for mount in grants.mounts if not mount.read_only]
    removed = spec.hail.remove if spec.hail else ()
    for place in (*(transfer.to for transfer in spec.outputs), *removed):
        path = PurePath(os.path.normpath(expand_path(place, env.get).removeprefix("file://")))
        if path.is_absolute() and not any(map(path.is_relative_to, lasting)):
            raise Refused(f"{place} is in no writable volume of this sandbox")


def _expand(transfer: Transfer, env: Variables) -> Transfer:
    """So that each job of an array can have files of its own."""
    sources = [expand_path(source, env.get) for source in transfer.sources]
    expanded = sources[0] if isinstance(transfer.source, str) else sources
    return Transfer(expanded, expand_path(transfer.to, env.get), transfer.to_is)


def gpus_asked(encoded: bytes) -> int:
    return math.ceil(_template(encoded).spec.gpus)


@lru_cache(maxsize=32)
def _template(encoded: bytes) -> _Template:
    spec = _decode_spec(encoded)
    invocation, cpu = invocation_of(spec.command, spec.shell, spec.arguments), parse_cpu(spec.cpu)
    umask = None if spec.umask is None else int(spec.umask, 8)
    disk = 0 if spec.disk is None else parse_size(spec.disk)
    return _Template(
        spec, invocation, Environment(spec, cpu), cpu, spec.timeout_seconds, umask, disk
    )
