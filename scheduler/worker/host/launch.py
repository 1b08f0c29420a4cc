"""From a job's spec to its `Launch`: the account, sandbox and variables that it runs with.
orders.py turns that into an order for each step."""

import os
import pwd
import re
import shlex
from collections.abc import Hashable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import PurePath
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from ...model import STRIDE, split_key
from ...model.messages import Grants, Start
from ...model.quantities import parse_size
from ...model.specs import HOST, JobSpec, Transfer, is_sif
from ...model.tokens import without_fingerprint
from ...model.variables import OTHER_KEY, SEALED, expand_path
from ...text.commands import DEFAULT_SHELL, Invocation, invocation_of
from ...text.indices import Indices
from ...text.named_files import Names, is_watched, named_by, names_nothing
from ...text.places import has_node_rank, is_for_each_node
from ..config import WorkerConfig
from ..runner.protocol import Identity, Order, Streams
from . import network
from .apptainer import temporary_of
from .bubblewrap import MOST_WORDS
from .environment import (
    Environment,
    Variables,
    hail_variables,
    masks_for,
    of_the_worker,
    proxy_settings,
    ranks_of,
    slurm_variables,
)
from .gpus import Device
from .images import resolve_alias
from .nodes import Node, gang_variables, local_addresses_of
from .python_environments import site_settings
from .sandbox import Sandbox
from .views import IO, NOBODY, SCRIPT, View
from .workspaces import Workspace, Workspaces

_decode_spec = msgspec.json.Decoder(JobSpec).decode
_parse_indices = lru_cache(maxsize=32)(Indices.parse)
_NO_GRANTS, _NO_NAMES = Grants(), Names({}, [])
# Where a site keeps its own scripts, among the folders that a sandbox without an image shows.
_SOFTWARE = ["/opt", "/usr/local"]
# A longer spec is parsed and searched in a thread, so that the worker goes on answering.
LONG_SPEC_BYTES = 16 * 2**10
# A job's token is in a file, since scripts print their variables where others can read them.
_TOKEN_FILE = ".fairq-token"
# A runner must not open these for a job, since it would get its own streams.
_OWN_STREAMS = ("/dev/stdin", "/dev/stdout", "/dev/stderr")
# Slurm's own commands take a few megabytes, and ours must fit where those do.
SLURM_COMMANDS_BYTES = 64 * 2**20
# What the other nodes of a job with `run_on: first` run.
_STAND_BY = "while :; do sleep 3600; done 2> /dev/null"


_NamesByPlace = dict[tuple[str, str | None], Names]


class Refused(Exception):
    """This worker cannot run the job as asked."""


class _Template(NamedTuple):
    """What is parsed once for all the jobs of a spec."""

    spec: JobSpec
    invocation: Invocation
    environment: Environment
    umask: int | None
    disk: int
    leaves_work: bool
    may_name_files: bool
    # The files that its jobs name, by directory and home. None if they may differ between jobs.
    names: _NamesByPlace | None


@dataclass(slots=True)
class Launch:
    """How one attempt will run. `order` is its command's, before any sandbox is put around it.
    `image` is one to pull, and `view` is None for a plain process. `fixed` are the variables that
    nothing overrides. The resources in `spec` are as submitted, and may since have changed."""

    spec: JobSpec
    order: Order
    environment: Environment
    fixed: Variables
    workspace: Workspace
    image: str | None
    view: View | None
    grants: Grants
    may_use_apptainer: bool
    # Its owner is trusted to run plain processes under the worker's own account.
    has_our_rights: bool
    # The files that its command names. None until a step finds them, if that takes long or needs
    # its image.
    names: Names | None = _NO_NAMES
    # Whether anything must be done before, beside or after its command.
    has_steps: bool = False
    has_index_login: bool = False

    @property
    def scratch(self) -> str:
        return self.workspace.path

    def own_file(self, suffix: str) -> str:
        """A path beside its log."""
        return f"{self.order.log_path.removesuffix('.log')}.{suffix}"

    @property
    def is_closed(self) -> bool:
        """Whether it sees other files than the worker does."""
        return bool(self.view and not self.view.open)

    def find_names(self, env: Variables, cwd: str) -> Names:
        if secrets := self.grants.secrets:  # A word that is made of one must never be stored.
            env = {n: v for n, v in env.items() if not any(s and s in v for s in secrets.values())}
            env["FAIRQ_IO"] = self.fixed["FAIRQ_IO"]
        names = named_by(self.spec, env, cwd)
        if not self.is_closed:
            return names
        lasting = [mount.mount for mount in self.grants.mounts] + ([] if self.image else _SOFTWARE)
        folders = tuple(f"{folder.rstrip('/')}/" for folder in lasting)
        found = names.places.items()
        return Names({p: role for p, role in found if f"{p.lstrip('*=')}/".startswith(folders)}, [])

    @property
    def directories(self) -> list[str]:
        """The directories to make for its steps."""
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
        """Of a gang, only the first node copies an output that is not named for each node."""
        if not (self.grants.peers and self.grants.peers.node):
            return self.spec.outputs
        return tuple(each for each in self.spec.outputs if is_for_each_node(each))


class Launcher:
    def __init__(self, directory: str, config: WorkerConfig, sandbox: Sandbox) -> None:
        # Each time that the agent connects, it puts that server's URL first.
        self.url = ",".join(config.urls)
        self.node = Node()
        self._directory, self._config, self._sandbox = directory, config, sandbox
        self.workspaces = Workspaces(directory)
        self._is_root = os.geteuid() == 0
        self._base_env = of_the_worker()
        # The operator has named these for jobs to use, so they may be on loopback.
        proxies = [
            value for name, value in proxy_settings(False).items() if name[:2].lower() != "no"
        ]
        indexes = re.findall(r"https?://\S+", " ".join(site_settings(False).values()))
        self._allowed = (
            *config.allowed,
            *set(network.addresses_of(config.urls + proxies + indexes)),
        )

    def log_path(self, job: int, attempt: int) -> str:
        return f"{self._directory}/{job}.{attempt}.log"

    def parse(self, start: Start, encoded: bytes) -> None:
        """Call it in a thread for a long spec or a gang, and `prepare` then finds it done."""
        shares_login = "proxy-login" in self._config.shares
        spec = _template(encoded, start.ask.cpu, start.ask.gpus, shares_login).spec
        if spec.slurm and (peers := start.grants and start.grants.peers):
            peers.are_known_by_name = network.are_known_by_name(peers)

    def prepare(
        self,
        start: Start,
        encoded: bytes,
        devices: list[Device],
        workspace: Workspace | None = None,
    ) -> Launch:
        """Without a `workspace` this takes one, which the caller must give back."""
        ask, grants, config = start.ask, start.grants or _NO_GRANTS, self._config
        spec, invocation, environment, umask, disk, leaves_work, may_name_files, known = _template(
            encoded, ask.cpu, ask.gpus, "proxy-login" in config.shares
        )
        if grants.refusal:
            raise Refused(grants.refusal)
        node = grants.peers.node if grants.peers else 0
        stands_by = node > 0 and spec.run_on == "first"
        if stands_by:
            spec, invocation = replace(spec, stdin=None), invocation_of(_STAND_BY, None, ())
        own = f"{self._directory}/{start.job}.{start.attempt}"

        identity, account_env = self._identity(start)
        trusted = config.runtime == "process" and (identity or start.admin or config.trust_users)
        has_our_rights = bool(trusted and not identity)
        image = spec.image and resolve_alias(config.image_aliases, spec.image)
        if image and is_sif(image) and not has_our_rights and self._sandbox.host.is_hidden(image):
            raise Refused(f"the image {image} is in a place that this worker hides")
        view = None
        needs_isolation = bool(grants.mounts) or spec.network in ("private", "none")
        if image or needs_isolation or config.runtime == "sandbox":
            may_be_open = bool(trusted) and image == HOST and not needs_isolation
            is_open = may_be_open and not self._sandbox.bubblewrap_gap
            reach = "host" if is_open else self._network(spec, start, image)
            view = View("", grants.mounts, devices=devices, open=is_open, network=reach)
            view = view._replace(allowed=(*self._allowed, *local_addresses_of(grants.peers)))
            if not is_open:
                identity = identity or (NOBODY if self._is_root else None)
                account_env = account_env | {"HOME": "/tmp"}
        elif not trusted:
            raise Refused("this worker cannot keep the job apart, and has no --trust-users")

        is_given = bool(workspace)
        workspace = workspace or self.workspaces.next_of(
            _kind_of_workspace(start, spec, identity, view)
        )
        scratch = workspace.path
        view = view and view._replace(scratch=scratch)
        io = IO if view else scratch
        is_closed = bool(view and not view.open)
        # Where the other devices are hidden, CUDA counts from 0 again.
        names = [(is_closed and device.uuid) or device.name for device in devices]
        fixed = self._fixed_variables(start, spec, io, names)
        env = environment.of_attempt(self._base_env | account_env, fixed, is_closed)
        if is_closed:
            _check_outputs_persist(spec, grants, env)
            disk = disk or start.disk
        cwd = os.path.join(io, expand_path(spec.cwd, env.get)) if spec.cwd else io
        argv, script = _with_script(invocation, f"{own}.script", view, len(env))
        token = grants.api_token
        memory = ask.memory + SLURM_COMMANDS_BYTES if ask.memory and spec.slurm else ask.memory
        order = Order(
            *(argv, env, cwd, f"{own}.log", scratch, identity, ask.cpu, memory),
            umask=umask,
            ulimits=environment.ulimits,
            disk=(scratch, disk) if disk else None,
            script=script,
            temporary=not (view or environment.sets("TMPDIR")),
            starts_empty=cwd == io and not spec.workdir,
            streams=None if stands_by else _streams(spec, env, node),
            stands_by=stands_by,
            token=(f"{scratch}/{_TOKEN_FILE}", token.encode()) if token else None,
            waits_for_work=not (spec.slurm or spec.stdin),
            leaves_work=leaves_work,
            masked=environment.masks + (_masks_of(grants) if grants is not _NO_GRANTS else ()),
        )
        pulled = None if image == HOST else image
        by_apptainer = bool(view) and self._sandbox.needs_apptainer(self._is_sif(image))
        launch = Launch(
            spec,
            order,
            environment,
            fixed,
            workspace,
            pulled,
            view,
            grants,
            by_apptainer,
            has_our_rights,
        )
        launch.has_index_login = "index-login" in config.shares
        if may_name_files and not stands_by:
            if pulled or len(encoded) > LONG_SPEC_BYTES:
                launch.names = None
            elif known is None or view:
                launch.names = launch.find_names(env, cwd)
            else:
                if (where := ("" if cwd == io else cwd, env.get("HOME"))) not in known:
                    known[where] = launch.find_names(env, cwd)
                launch.names = known[where]
        looks_inside = launch.names is None or (is_closed and launch.names.places)
        is_prepared = (
            pulled or by_apptainer or looks_inside or spec.requirements or spec.call is not None
        )
        launch.has_steps = bool(is_prepared or spec.stages_files or spec.signal or spec.stdin)
        if not is_given:
            self.workspaces.take(workspace)
        return launch

    def _is_sif(self, image: str | None) -> bool:
        """Whether it is a SIF file, or will be one once it is pulled."""
        return is_sif(image) or bool(image and image != HOST and self._sandbox.tree_gap)

    def _network(self, spec: JobSpec, start: Start, image: str | None) -> str:
        """A gang's members must reach each other, whatever their pool's default is."""
        wanted = spec.network or (spec.nodes == 1 and start.network) or "host"
        if wanted == "private" and self._is_sif(image):
            raise Refused("this worker runs that image by Apptainer, which has no private network")
        if wanted == "private" and self._sandbox.private_network_gap:
            gap = self._sandbox.private_network_gap
            raise Refused(f"this worker can make no private network: {gap}")
        return wanted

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
            "FAIRQ_NODE": self.node.address,
            "CUDA_VISIBLE_DEVICES": ",".join(gpus),
        }
        if start.ask.memory:
            fixed["FAIRQ_MEMORY"] = str(start.ask.memory)
        if gpus:  # CUDA must number the devices as nvidia-smi does.
            fixed["CUDA_DEVICE_ORDER"] = os.environ.get("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
        if spec.indices:
            fixed["FAIRQ_INDEX"] = str(_parse_indices(spec.indices)[rank])
        if grants.peers:
            fixed |= gang_variables(grants.peers, spec)
        if grants.api_token:
            fixed |= {"FAIRQ_URL": self.url, "FAIRQ_TOKEN_FILE": f"{io}/{_TOKEN_FILE}"}
        if hail := spec.hail:
            region = self._config.labels.get("region", hail.default_region)
            fixed |= hail_variables(hail, fixed, region, self.node.local_address)
        if spec.slurm:
            fixed |= slurm_variables(spec, start, fixed, *self.node.names_for_slurm(grants.peers))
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


def _kind_of_workspace(
    start: Start, spec: JobSpec, identity: Identity | None, view: View | None
) -> Hashable:
    """A plain process can reach all that its account has anyway. A sandboxed job gets only what its
    owner has had, and a call what its executor has."""
    account, owner = identity and identity[:2], start.grants and start.grants.owner
    if spec.call is not None:
        return account, start.job // STRIDE, spec.workdir
    return account, owner or (view and start.job // STRIDE)


def _masks_of(grants: Grants) -> tuple[bytes, ...]:
    return masks_for((*grants.secrets.values(), without_fingerprint(grants.api_token)))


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
    job, host = f"{env['FAIRQ_BATCH_ID']}.{env['FAIRQ_JOB_ID']}", env["FAIRQ_NODE"]
    if spec.slurm:
        job, host = env["FAIRQ_SLURM_ID"], env["FAIRQ_SLURM_NODE"]
    return stdin, stdout, stderr, spec.open_mode == "append", f"JOB {job} ON {host}"


def _with_script(
    invocation: Invocation, path: str, view: View | None, n_variables: int
) -> tuple[list[str], tuple[str, bytes] | None]:
    """The words to execute, and the path and content of the script that they need, if any."""
    program, script, arguments = invocation
    if script is None and view and len(program) + 3 * n_variables > MOST_WORDS:
        program, script = [DEFAULT_SHELL], f"exec {shlex.join(program)}"
    if script is None:
        return program, None
    return [*program, SCRIPT if view else path, *arguments], (path, script.encode())


def _check_outputs_persist(spec: JobSpec, grants: Grants, env: Variables) -> None:
    """What is written in a sandbox outside its writable volumes is lost when it ends."""
    lasting = [mount.mount for mount in grants.mounts if not mount.read_only]
    removed = spec.hail.remove if spec.hail else ()
    for place in (*(transfer.to for transfer in spec.outputs), *removed):
        path = PurePath(os.path.normpath(expand_path(place, env.get).removeprefix("file://")))
        if path.is_absolute() and not any(map(path.is_relative_to, lasting)):
            raise Refused(f"{place} is in no writable volume of this sandbox")


def _leaves_work(script: str) -> bool:
    """A server that the script kills may exit with any code."""
    return bool(re.search(r"(?<![&<>|])&(?![&>])", script)) and not re.search("kill|trap", script)


@lru_cache(maxsize=32)
def _template(encoded: bytes, cpu: int, gpus: float, shares_proxy_login: bool) -> _Template:
    spec = _decode_spec(encoded)
    if SEALED in (spec.exported or ()):
        raise Refused(f"its variables {OTHER_KEY}")
    invocation = invocation_of(spec.command, spec.shell, spec.arguments)
    umask = None if spec.umask is None else int(spec.umask, 8)
    disk = 0 if spec.disk is None else parse_size(spec.disk)
    may_name_files = is_watched(spec) and not names_nothing(spec)
    text = spec.command if isinstance(spec.command, str) else "\n".join(spec.command)
    leaves_work = "&" in text and not (spec.slurm or spec.stdin) and _leaves_work(text)
    is_alike = spec.count > 1 and b"FAIRQ_" not in encoded
    gpus = 0 if spec.slurm else gpus  # `nproc` prints the number of threads, and scripts go by it.
    environment, names = (
        Environment(
            spec, cpu, shares_proxy_login, ranks_of(text, gpus) if gpus or "nproc" in text else 1
        ),
        _NamesByPlace() if is_alike else None,
    )
    return _Template(spec, invocation, environment, umask, disk, leaves_work, may_name_files, names)
