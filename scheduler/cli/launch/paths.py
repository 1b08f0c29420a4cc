"""The paths among the flags of servers and workers, as every command that takes them reads them."""

import os
from pathlib import Path
from typing import Any

from ...client.own_process import real_path
from ...model import FairqError
from ...model.variables import names_in
from ...runtime.directories import state_directory
from ...text.places import is_url

Flags = dict[str, Any]

_PATHS = ("dir", "hide", "storage", "secret_key_file", "tls_cert", "tls_key")


def with_paths_expanded(flags: Flags) -> Flags:
    """Expand `~` and `$`: no shell has seen paths from a config file or a pool's `worker_args`."""

    def expand(name: str, path: Any) -> Any:
        if isinstance(path, list | tuple):
            return [expand(name, each) for each in path]
        if not path or is_url(str(path)):
            return path
        expanded = os.path.expanduser(os.path.expandvars(path))
        unset = list(names_in(expanded))
        if unset and not os.path.lexists(expanded):
            raise FairqError(f"--{name.replace('_', '-')}: ${unset[0]} is not set")
        return type(path)(expanded)

    return flags | {name: expand(name, flags[name]) for name in _PATHS if name in flags}


def server_directory(flags: Flags) -> Path:
    """The directory that `--dir` names, or else the default one."""
    return real_path(with_paths_expanded({"dir": flags["dir"]})["dir"] or state_directory())
