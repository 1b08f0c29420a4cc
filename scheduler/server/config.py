"""What a server is told at its start."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from ..api.http.identity import SignOnProvider
from ..api.http.services import HailSettings
from ..driver.chores.channels import Channels
from ..driver.chores.retention import Ages
from ..text.places import is_url


@dataclass
class ServerConfig:
    directory: Path
    host: str = "127.0.0.1"
    port: int = 7420
    db: str | None = None
    instance_timeout: float = 60
    lease: float = 10
    abandon_running_jobs: bool = False
    metrics_need_token: bool = False
    admin_token: str | None = None
    admission_hook: str | None = None
    callback_hosts: list[str] = field(default_factory=list)
    secret_key_file: Path | None = None
    storage: str | None = None
    advertise_url: str | None = None
    worker_urls: list[str] = field(default_factory=list)
    tls_cert: Path | None = None
    tls_key: Path | None = None
    public_url: str | None = None
    sign_on: SignOnProvider | None = None
    channels: Channels = field(default_factory=Channels)
    hail: HailSettings = field(default_factory=HailSettings)
    ages: Ages = field(default_factory=Ages)

    @property
    def private_paths(self) -> tuple[str, ...]:
        """What a job on this machine must not see."""
        paths = (self.directory, self.secret_key_file, self.storage, self.tls_key)
        return tuple(os.path.abspath(path) for path in paths if path and not is_url(str(path)))
