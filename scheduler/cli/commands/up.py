"""The commands that start and stop servers and workers, and `fairq doctor`."""

import sys
from inspect import signature
from pathlib import Path
from typing import Annotated, Any, get_args

import typer
from typer import Option

from ...model import FairqError
from ...text.reading import read_text
from ...text.terminal import visible
from ..arguments import Commands, Text, Texts
from ..launch.paths import server_directory
from ..output import print_json, wants_json

commands = Commands()


def _flag(name: str, description: str, **more: Any) -> Any:
    variable = "FAIRQ_" + name.upper().replace("-", "_")
    return Option(f"--{name}", envvar=variable, help=description, **more)


def need_linux() -> None:
    if sys.platform != "linux":
        raise FairqError("servers and workers run on Linux: here, `fairq login` to one of those")


def _load(context: typer.Context, path: Path | None) -> Path | None:
    """Make a file's keys the defaults of the flags. One file may serve a server and a worker."""
    if path is None:
        return None
    import tomllib

    try:
        settings = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise FairqError(f"{path}: {error}") from None
    context.default_map = {}
    known = _server_flags.__annotations__ | _joining_flags.__annotations__
    known |= _worker_flags.__annotations__ | {"log_json": bool, "log_debug": bool}
    for key, value in settings.items():
        name = key.replace("-", "_")
        if name not in known:
            raise FairqError(f"{path}: there is no setting {key}")
        if isinstance(value, dict):
            value = [f"{label}={text}" for label, text in value.items()]
        if get_args(known[name])[:1] in ((Texts,), (list[str],)):
            context.default_map[name] = value if isinstance(value, list) else [value]
        else:
            context.default_map[name] = str(value)
    return path


def _server_flags(
    dir: Annotated[
        Path | None, _flag("dir", "For the database and logs; ~/.local/state/fairq by default.")
    ] = None,
    host: Annotated[
        str, _flag("host", "Where to listen; beyond loopback, with TLS.")
    ] = "127.0.0.1",
    port: Annotated[int, _flag("port", "0 takes any free one.", min=0, max=65535)] = 7420,
    db: Annotated[Text, _flag("db", "mysql://user:password@host:port/name; else SQLite.")] = None,
    storage: Annotated[Text, _flag("storage", "A path or URL for logs and files.")] = None,
    advertise_url: Annotated[Text, _flag("advertise-url", "How other machines reach it.")] = None,
    tls_cert: Annotated[Path | None, _flag("tls-cert", "Serve HTTPS with this PEM chain.")] = None,
    tls_key: Annotated[Path | None, _flag("tls-key", "The certificate's key.")] = None,
    plain_http: Annotated[
        bool, _flag("plain-http", "Speak no TLS beyond loopback, as behind a proxy that does.")
    ] = False,
    instance_timeout: Annotated[
        str, _flag("instance-timeout", "When a silent worker is given up.")
    ] = "60s",
    lease: Annotated[str, _flag("lease", "When another server replaces a silent leader.")] = "10s",
    abandon_running_jobs: Annotated[
        bool,
        _flag(
            "abandon-running-jobs",
            "Upgrade though jobs run on workers of another protocol. Those attempts are lost: "
            "each job runs again, or is an Error if max_attempts allows no other try.",
        ),
    ] = False,
    worker_url: Annotated[Texts, _flag("worker-url", "For providers' workers to dial.")] = None,
    limit: Annotated[Texts, _flag("limit", "May repeat.", metavar="NAME=VALUE")] = None,
    metrics_auth: Annotated[bool, _flag("metrics-auth", "Ask for a token on /metrics.")] = False,
    admission_hook: Annotated[
        Text, _flag("admission-hook", "MODULE:FUNCTION that sees each submission.")
    ] = None,
    callback_host: Annotated[Texts, _flag("callback-host", "Allow callbacks to it.")] = None,
    public_url: Annotated[Text, _flag("public-url", "How people's browsers reach it.")] = None,
    mail_server: Annotated[Text, _flag("mail-server", "smtp://HOST:PORT, or smtps://.")] = None,
    mail_from: Annotated[Text, _flag("mail-from", "The sender of its mail.")] = None,
    mail_domain: Annotated[Texts, _flag("mail-domain", "Allow mail to it; may repeat.")] = None,
    notify_allow: Annotated[
        Texts, _flag("notify-allow", "Allow messages to it.", metavar="SCHEME://HOST")
    ] = None,
    oidc_issuer: Annotated[Text, _flag("oidc-issuer", "For single sign-on.")] = None,
    oidc_client_id: Annotated[Text, _flag("oidc-client-id", "Ours, at that provider.")] = None,
    oidc_client_secret: Annotated[
        Text, _flag("oidc-client-secret", "Prefer the variable, or --config.")
    ] = None,
    oidc_scopes: Annotated[str, _flag("oidc-scopes", "To ask for.")] = "openid profile email",
    oidc_name_claim: Annotated[
        Text, _flag("oidc-name-claim", "Else preferred_username, email, upn or sub.")
    ] = None,
    oidc_groups_claim: Annotated[str, _flag("oidc-groups-claim", "Lists the groups.")] = "groups",
    oidc_group: Annotated[
        Texts, _flag("oidc-group", "Admit only its members, and make them users; * is everyone.")
    ] = None,
    oidc_project: Annotated[
        Texts, _flag("oidc-project", "Its members are the group's.", metavar="GROUP=PROJECT")
    ] = None,
    oidc_token_life: Annotated[
        str, _flag("oidc-token-life", "Of the tokens that come from a sign-on.")
    ] = "30d",
    secret_key_file: Annotated[
        Path | None, _flag("secret-key-file", "Encrypts secrets; in --dir by default.")
    ] = None,
    hail_pool: Annotated[
        Texts, _flag("hail-pool", "Ours for one of Hail's pools.", metavar="standard=POOL")
    ] = None,
    hail_region: Annotated[Texts, _flag("hail-region", "The first is Hail's default.")] = None,
    keep_requests: Annotated[str, _flag("keep-requests", "Negative keeps for ever.")] = "30d",
    keep_batches: Annotated[str, _flag("keep-batches", "After they have ended.")] = "-1",
    keep_logs: Annotated[str, _flag("keep-logs", "After their batch has ended.")] = "-1",
    keep_uploads: Annotated[str, _flag("keep-uploads", "After the last chunk.")] = "1d",
) -> None: ...


def _joining_flags(
    url: Annotated[list[str], _flag("url", "The server; may repeat.")],
    token: Annotated[str, _flag("token", "From `fairq pool token`. Prefer the variable.")],
    dir: Annotated[Path | None, _flag("dir", "For scratch files and images.")] = None,
    lifetime: Annotated[Text, _flag("lifetime", "Until the machine is taken away.")] = None,
    give_up_after: Annotated[Text, _flag("give-up-after", "Exit, if idle and cut off.")] = None,
    spot_notice: Annotated[
        Text, _flag("spot-notice", "EC2's metadata address, to leave in time.")
    ] = None,
    child_of: Annotated[int | None, Option(hidden=True)] = None,
) -> None: ...


def _worker_flags(
    cores: Annotated[Text, _flag("cores", "Cores to offer; all by default.")] = None,
    memory: Annotated[Text, _flag("memory", "Memory to offer; all by default.")] = None,
    gpus: Annotated[
        int | None, _flag("gpus", "GPUs to offer; the NVIDIA ones by default.", min=0, max=1024)
    ] = None,
    label: Annotated[Texts, _flag("label", "May repeat.", metavar="NAME=VALUE")] = None,
    resource: Annotated[
        Texts, _flag("resource", "One that jobs may ask for; may repeat.", metavar="NAME=COUNT")
    ] = None,
    name: Annotated[Text, _flag("name", "The instance's name; the host's by default.")] = None,
    address: Annotated[Text, _flag("address", "How the other nodes of a job reach it.")] = None,
    runtime: Annotated[str, _flag("runtime", "process, or sandbox for every job.")] = "process",
    kill_grace: Annotated[str, _flag("kill-grace", "From SIGTERM to SIGKILL.")] = "10s",
    linger: Annotated[str, _flag("linger", "For how long what a command leaves may idle.")] = "5s",
    log_cap: Annotated[str, _flag("log-cap", "Past it, a log keeps its head and tail.")] = "128Mi",
    max_processes: Annotated[
        int, _flag("max-processes", "Of one job, with their threads.", min=8, max=2**22)
    ] = 8192,
    trust_users: Annotated[
        bool, _flag("trust-users", "Run every user's jobs with the worker's own rights.")
    ] = False,
    no_cgroups: Annotated[bool, _flag("no-cgroups", "Make no control groups.")] = False,
    image_alias: Annotated[
        Texts, _flag("image-alias", "Run another image, or `host`.", metavar="PATTERN=IMAGE")
    ] = None,
    image_cache: Annotated[str, _flag("image-cache", "The disk for unused images.")] = "20Gi",
    hide: Annotated[Texts, _flag("hide", "A path that no sandbox shows; may repeat.")] = None,
    share: Annotated[
        Texts,
        _flag(
            "share", "Give all jobs its proxy-login, index-login or registry-logins; may repeat."
        ),
    ] = None,
    allow_address: Annotated[
        Texts,
        _flag(
            "allow-address",
            "A loopback or link-local one for sandboxes to reach; may repeat.",
            metavar="ADDRESS[:PORT]",
        ),
    ] = None,
    health_check: Annotated[
        Text, _flag("health-check", "While it fails, no job starts here.", metavar="COMMAND")
    ] = None,
    health_interval: Annotated[str, _flag("health-interval", "Between health checks.")] = "1m",
    prolog: Annotated[
        Text, _flag("prolog", "Runs before each job; a failure drains.", metavar="COMMAND")
    ] = None,
    epilog: Annotated[
        Text, _flag("epilog", "Runs after each job; a failure drains.", metavar="COMMAND")
    ] = None,
    check_timeout: Annotated[
        str, _flag("check-timeout", "For a health check, prolog or epilog.")
    ] = "1m",
) -> None: ...


Config = Annotated[
    Path | None,
    _flag("config", "A TOML file with a key for each flag.", callback=_load, is_eager=True),
]


def _common_flags(
    config: Config = None,
    log_json: Annotated[bool, _flag("log-json", "Write its own log as lines of JSON.")] = False,
    log_debug: Annotated[bool, _flag("log-debug", "Log each job and batch too.")] = False,
) -> None: ...


@commands.add(_server_flags, _worker_flags, _common_flags, has_json=False)
def up(
    background: Annotated[
        bool, Option("--background", help="Return once it is ready. `fairq down` stops it.")
    ] = False,
    **flags: Any,
) -> None:
    """Start a server and one worker on this machine, and log in to it.

    For example: fairq up --background --cores 8
    """
    need_linux()
    if background:
        from ..launch.background import start

        start(server_directory(flags), [word for word in sys.argv[1:] if word != "--background"])
        return
    from ..launch.server import run_up

    run_up(flags, [*signature(_worker_flags).parameters, "log_json", "log_debug"])


@commands.add(has_json=False)
def down(
    dir: Annotated[Path | None, _flag("dir", "The one that `fairq up` was given.")] = None,
    config: Config = None,
) -> None:
    """Stop `fairq up`. Jobs that run are stopped, and start again after the next one.

    For example: fairq down
    """
    need_linux()
    from ..launch.background import stop

    stop(server_directory({"dir": dir}))


@commands.add(_server_flags, _common_flags, has_json=False)
def server(**flags: Any) -> None:
    """Start the API and the scheduler. FAIRQ_ADMIN_TOKEN sets the admin's token.

    For example: fairq server --host 0.0.0.0 --dir /var/lib/fairq
    """
    need_linux()
    from ..launch.server import run_alone

    run_alone(flags)


@commands.add(_joining_flags, _worker_flags, _common_flags, has_json=False)
def worker(**flags: Any) -> None:
    """Join the pool that a token belongs to, and run its jobs.

    For example: fairq worker --url https://head:7420 --cores 32
    """
    need_linux()
    from ..launch.worker import join

    join(flags)


@commands.add()
def doctor(
    dir: Annotated[Path | None, typer.Option(help="A server's --dir, to check its disk.")] = None,
) -> None:
    """Say what a worker could enforce and run here, as you, and how to close each gap.

    For example: fairq doctor --dir /var/lib/fairq
    """
    need_linux()
    from ...worker.host.findings import examine  # Importing it would slow every other command.

    findings = list(examine(server_directory({"dir": dir})))
    if wants_json():
        print_json({"findings": [finding._asdict() for finding in findings]})
        return
    width = max(len(finding.check) for finding in findings)
    for check, ok, detail, remedy in findings:
        print(f"{'yes' if ok else 'NO':3}  {check:{width}}  {visible(detail)}")
        if remedy:
            print(f"{'':{width + 5}}  fix: {remedy}")
