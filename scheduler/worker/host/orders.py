"""The order that a runner gets for each step of an attempt, with its sandbox around it."""

import os
import shlex
import sys
from collections.abc import Hashable

import msgspec

from ...model.messages import Mount
from ...model.specs import Transfer
from ...model.variables import expand_path
from ...text.commands import DEFAULT_SHELL
from ...text.named_files import Names
from ..runner.protocol import Order, Streams
from ..stager import Task
from . import python_environments as python
from .environment import Variables, keys_among, masks_for, of_python
from .images import Image
from .launch import Launch
from .sandbox import Sandbox
from .views import IO, View

# Copying and building get a whole core, however little the job asks for.
LEAST_HELPER_CPU = 1000


def for_command(
    sandbox: Sandbox,
    launch: Launch,
    image: Image | None = None,
    venv: str | None = None,
    term: str = "",
) -> Order:
    """`venv` is the directory of the environment for its `requirements`, and `term` the TERM of
    the terminal that it runs on."""
    order, view = _unwrapped(launch, image)
    if term:
        order = order._replace(env=order.env | {"TERM": term}, on_terminal=True)
    if venv:
        view = view and view._replace(mounts=[*view.mounts, Mount(venv, python.MOUNT, True)])
        place = python.MOUNT if view else venv
        path = f"{place}/bin:{order.env.get('PATH', os.defpath)}"
        order = order._replace(env=order.env | {"VIRTUAL_ENV": place, "PATH": path})
    if (names := launch.names) and any(names) and not launch.is_closed:
        order = order._replace(names=names.places, programs=names.programs)
    if (call := launch.spec.call) is not None:
        # Nothing that is for one job alone may be left with a process that stays.
        is_tied = order.script or order.token or order.streams or launch.spec.stdin
        may_stay = not (is_tied or launch.may_use_apptainer or order.env["CUDA_VISIBLE_DEVICES"])
        request = msgspec.json.encode(order.env) + b"\n" + call
        order = order._replace(request=request, may_stay=may_stay)
    if view and order.streams:
        order = order._replace(argv=_redirected(order.argv, order.streams), streams=None)
    return sandbox.wrap(order, view) if view else order


def resident_for_call(launch: Launch, image: Image | None, venv: str | None) -> Hashable:
    """All that a process of the executor's is started with, but for the variables of one job."""
    order, spec = launch.order, launch.spec
    # A cache may have removed either, and made it again.
    made = [os.stat(path).st_ctime_ns for path in (image and image.root, venv) if path]
    variables = spec.env, spec.exported, launch.grants.secrets, made, venv
    return _resident(launch, order.argv, order.cwd, order.memory, spec.image, variables)


def resident_for_stager(launch: Launch, task: Task) -> Hashable:
    """A store's library is loaded at the start, and reads its keys from the variables only once."""
    schemes = sorted(task.schemes)
    variables = schemes and {n: v for n, v in task.env.items() if not n.startswith("FAIRQ_")}
    return _resident(launch, task.url, schemes, variables)


def _resident(launch: Launch, *more: object) -> Hashable:
    order = launch.order
    return repr(
        (
            launch.scratch,
            launch.workspace.marks,
            launch.view,
            order.identity,
            order.cpu,
            order.umask,
            order.disk,
            more,
        )
    )


def names_of(launch: Launch, image: Image | None) -> Names:
    order, _ = _unwrapped(launch, image)
    return launch.find_names(order.env, order.cwd)


def for_venv(sandbox: Sandbox, launch: Launch, image: Image | None, uv: str, venv: str) -> Order:
    """The build runs where the job will, with its rights, since a package may run any code."""
    order, view = _unwrapped(launch, image)
    if view:
        mounts = [Mount(uv, python.UV_MOUNT, True), Mount(venv, python.MOUNT, False)]
        reach = "host" if view.network == "none" else view.network  # For the packages' index.
        view = view._replace(mounts=[*view.mounts, *mounts], network=reach)
        uv, venv = python.UV_MOUNT, python.MOUNT
    order = order._replace(
        argv=[DEFAULT_SHELL, "-c", python.BUILD, "sh", uv, venv],
        env=(settings := python.site_settings(launch.has_index_login)) | order.env,
        masked=order.masked + masks_for(keys_among(settings)),
        log_path=launch.own_file("build"),
        cpu=max(order.cpu, LEAST_HELPER_CPU),
        memory=0,
        timeout=python.BUILD_SECONDS,
        script=None,
        streams=None,
        token=None,
        stdin="\n".join(launch.spec.requirements).encode(),
    )
    return sandbox.wrap(order, view) if view else order


def venv_key(launch: Launch, image: Image | None) -> Hashable:
    """All that `for_venv` builds from. One user's jobs with the same key share an environment."""
    order, view = _unwrapped(launch, image)
    spec = launch.spec
    settings = sorted((n, v) for n, v in order.env.items() if n == "PATH" or n.startswith("UV_"))
    files = python.names_own_files("\n".join(spec.requirements)) and (spec.workdir, spec.cwd)
    where = (view and (view.root, view.open), order.identity and order.identity[0])
    return spec.requirements, *settings, files, where


def task_of(launch: Launch, url: str, step: str) -> Task:
    """What the stager is to copy in the step "input" or "output". For any other step, nothing."""
    spec, main = launch.spec, launch.order
    task = Task(
        [], main.env, url, launch.grants.files_token, None if launch.view else main.identity
    )
    if step == "input":
        task.transfers = [_expand(transfer, main.env) for transfer in spec.inputs]
        task.workdir = expand_path(spec.workdir, main.env.get) if spec.workdir else None
    elif step == "output":
        task.transfers = [_expand(transfer, main.env) for transfer in launch.outputs]
        task.is_output, task.may_overwrite = True, bool(spec.hail)
        task.remove = spec.hail.remove if spec.hail else ()
    return task


def for_stager(sandbox: Sandbox, launch: Launch, task: Task, step: str) -> Order:
    """Outside a sandbox the stager starts as the worker, and takes on the job's account itself."""
    main, view = launch.order, launch.view
    order = Order(
        argv=[sys.executable, "-IX", "utf8", "-m", "fairq.worker.stager"],
        env=of_python(),
        cwd=launch.fixed["FAIRQ_IO"],
        log_path=launch.own_file(step),
        scratch=None,
        identity=main.identity if view else None,
        cpu=max(main.cpu, LEAST_HELPER_CPU),
        umask=main.umask,
        disk=main.disk,
        request=msgspec.json.encode(task),
        may_stay=not (launch.may_use_apptainer or task.known),
    )
    return sandbox.wrap(order, view._replace(devices=(), network="host")) if view else order


def _unwrapped(launch: Launch, image: Image | None) -> tuple[Order, View | None]:
    """The command's order and view, with what only the pulled image can tell."""
    order, view = launch.order, launch.view
    if launch.has_steps:  # Its scratch outlives each of them, so the runner must not make it.
        order = order._replace(scratch=None)
    if image and view:
        env = launch.environment.of_attempt(image.env, launch.fixed, is_closed=True)
        start = IO if launch.spec.workdir else image.cwd
        cwd = os.path.join(start, expand_path(launch.spec.cwd or ".", env.get))
        order = order._replace(env=env, cwd=os.path.normpath(cwd), starts_empty=False)
        is_there = os.path.lexists(image.root + image.cwd)
        view = view._replace(root=image.root, made=None if is_there else image.cwd)
    return order, view


def _redirected(argv: list[str], streams: Streams) -> list[str]:
    """A sandbox's files must be opened from inside, where no link leads out of it."""
    stdin, stdout, stderr, appends, _ = streams
    # Others may write the same file, so even one that is emptied first is only added to.
    emptied = "".join(f": > {shlex.quote(p)}; " for p in (stdout, stderr) if p and not appends)
    folders = {shlex.quote(os.path.dirname(p) or ".") for p in (stdout, stderr) if p}
    made = "".join(f"[ -d {folder} ] || mkdir -p -- {folder}; " for folder in sorted(folders))
    steps = [f"{n}{shlex.quote(p)}" for n, p in (("<", stdin), (">>", stdout)) if p]
    if stderr:
        steps.append("2>&1" if stderr == stdout else f"2>>{shlex.quote(stderr)}")
    return [DEFAULT_SHELL, "-c", f'{made}{emptied}exec "$@" {" ".join(steps)}', "sh", *argv]


def _expand(transfer: Transfer, env: Variables) -> Transfer:
    """Fill in the job's variables, so that each job of an array can have files of its own."""
    sources = [expand_path(source, env.get) for source in transfer.sources]
    expanded = sources[0] if isinstance(transfer.source, str) else sources
    return Transfer(expanded, expand_path(transfer.to, env.get), transfer.to_is)
