"""`fairq up`, `fairq server` and `fairq worker`: their flags. `services` does the work, and is
imported only then, so that the other commands stay quick."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from ..model.errors import FairqError

commands = typer.Typer()


def _flag(name: str, description: str, **more: Any) -> Any:
    variable = "FAIRQ_" + name.upper().replace("-", "_")
    return Option(f"--{name}", envvar=variable, help=description, **more)


def _load_config(context: typer.Context, path: Path | None) -> Path | None:
    """Make a file's keys the defaults of the flags. One file may serve a server and a worker."""
    if path is None:
        return None
    import tomllib

    try:
        settings = tomllib.loads(path.read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise FairqError(f"{path}: {error}") from None
    context.default_map = {}
    for key, value in settings.items():
        name = key.replace("-", "_")
        if name == "config" or not any(name in c.__annotations__ for c in (up, worker)):
            raise FairqError(f"{path}: there is no setting {key}")
        if isinstance(value, dict):
            value = [f"{label}={text}" for label, text in value.items()]
        if name in ("url", "label", "callback_host"):
            context.default_map[name] = value if isinstance(value, list) else [value]
        else:
            context.default_map[name] = str(value)
    return path


Config = Annotated[
    Path | None,
    _flag("config", "A TOML file with a key for each flag.", callback=_load_config, is_eager=True),
]
ServerDir = Annotated[
    Path | None, _flag("dir", "For the database and logs; ~/.local/state/fairq by default.")
]
Host = Annotated[str, _flag("host", "The address to listen on.")]
Port = Annotated[int, _flag("port", "0 takes any free one.", min=0, max=65535)]
Db = Annotated[str | None, _flag("db", "mysql://user:password@host:port/name; else SQLite.")]
InstanceTimeout = Annotated[str, _flag("instance-timeout", "When a silent worker is given up.")]
MetricsAuth = Annotated[bool, _flag("metrics-auth", "Ask for a user's token on /metrics.")]
Hook = Annotated[str | None, _flag("admission-hook", "MODULE:FUNCTION that sees each submission.")]
CallbackHost = Annotated[
    list[str] | None, _flag("callback-host", "Allow callbacks to it; may repeat.")
]
KeyFile = Annotated[Path | None, _flag("secret-key-file", "Signs callbacks; in --dir by default.")]
KeepRequests = Annotated[str, _flag("keep-requests", "For this long; negative keeps for ever.")]
KeepBatches = Annotated[str, _flag("keep-batches", "For this long after they have ended.")]
KeepLogs = Annotated[str, _flag("keep-logs", "For this long after their batch has ended.")]
KeepUploads = Annotated[str, _flag("keep-uploads", "An unfinished one, after its last chunk.")]

Cores = Annotated[str | None, _flag("cores", "Cores to offer; all by default.")]
Memory = Annotated[str | None, _flag("memory", "Memory to offer; all by default.")]
Gpus = Annotated[
    int | None, _flag("gpus", "GPUs to offer; the NVIDIA ones by default.", min=0, max=1024)
]
Label = Annotated[list[str] | None, _flag("label", "May repeat.", metavar="NAME=VALUE")]
WorkerName = Annotated[str | None, _flag("name", "The instance's name.")]
Runtime = Annotated[str, _flag("runtime", "How jobs are run.")]
KillGrace = Annotated[str, _flag("kill-grace", "From SIGTERM to SIGKILL.")]
LogCap = Annotated[str, _flag("log-cap", "Past this, a log keeps only its head and tail.")]
TrustUsers = Annotated[
    bool, _flag("trust-users", "Run every user's jobs with the worker's own rights.")
]


@commands.command()
def up(
    context: typer.Context,
    config: Config = None,
    dir: ServerDir = None,
    host: Host = "127.0.0.1",
    port: Port = 7420,
    db: Db = None,
    instance_timeout: InstanceTimeout = "60s",
    metrics_auth: MetricsAuth = False,
    admission_hook: Hook = None,
    callback_host: CallbackHost = None,
    secret_key_file: KeyFile = None,
    keep_requests: KeepRequests = "30d",
    keep_batches: KeepBatches = "-1",
    keep_logs: KeepLogs = "-1",
    keep_uploads: KeepUploads = "1d",
    cores: Cores = None,
    memory: Memory = None,
    gpus: Gpus = None,
    label: Label = None,
    name: WorkerName = None,
    runtime: Runtime = "process",
    kill_grace: KillGrace = "10s",
    log_cap: LogCap = "128Mi",
    trust_users: TrustUsers = False,
) -> None:
    """Start a server and one worker on this machine, and log in to it."""
    from . import services

    services.up(context.params)


@commands.command()
def server(
    context: typer.Context,
    config: Config = None,
    dir: ServerDir = None,
    host: Host = "127.0.0.1",
    port: Port = 7420,
    db: Db = None,
    instance_timeout: InstanceTimeout = "60s",
    metrics_auth: MetricsAuth = False,
    admission_hook: Hook = None,
    callback_host: CallbackHost = None,
    secret_key_file: KeyFile = None,
    keep_requests: KeepRequests = "30d",
    keep_batches: KeepBatches = "-1",
    keep_logs: KeepLogs = "-1",
    keep_uploads: KeepUploads = "1d",
) -> None:
    """Start the API and the scheduler. FAIRQ_ADMIN_TOKEN sets the admin's token."""
    from . import services

    services.server(context.params)


@commands.command()
def worker(
    context: typer.Context,
    url: Annotated[list[str], _flag("url", "The server; may repeat.")],
    token: Annotated[str, _flag("token", "From `fairq pool token`. Prefer the variable.")],
    config: Config = None,
    dir: Annotated[Path | None, _flag("dir", "For jobs' scratch files; else under /tmp.")] = None,
    cores: Cores = None,
    memory: Memory = None,
    gpus: Gpus = None,
    label: Label = None,
    name: WorkerName = None,
    runtime: Runtime = "process",
    kill_grace: KillGrace = "10s",
    log_cap: LogCap = "128Mi",
    trust_users: TrustUsers = False,
    child_of: Annotated[int | None, Option(hidden=True)] = None,
) -> None:
    """Join the pool that a token belongs to, and run its jobs."""
    from . import worker_setup

    worker_setup.worker(context.params)
