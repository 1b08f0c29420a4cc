"""What bubblewrap cannot set up by itself: a private network, and before 0.11 an overlay.

An outer bubblewrap then makes the job's account root of a namespace, where a script prepares these
and starts the job's own sandbox. From inside that, nothing that the script did can be undone.
"""

import os
import re
import shlex
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from ...text.commands import DEFAULT_SHELL

NETWORK_PROGRAMS = ("slirp4netns", "ip", "unshare")
PATH = f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"
_OWN = "/.fairq"
# Set aside for documentation, so that it hides no real network. The third address answers DNS.
_NETWORK, _RESOLVER = "198.51.100.0/24", "198.51.100.3"
_ALIVE_FD = 5

_OVERLAY = f"""mount -n -t overlay overlay {_OWN}/root \
-o userxattr,lowerdir={_OWN}/lower,upperdir={_OWN}/upper,workdir={_OWN}/work"""
# slirp4netns starts once the pipe `alive` is opened, and ends when the sandbox closes it.
_START_SLIRP = f"""mkfifo {_OWN}/alive {_OWN}/ready
slirp4netns --configure --disable-host-loopback --mtu=65520 --cidr={_NETWORK} \
--exit-fd=3 --ready-fd=4 $$ tap0 3< {_OWN}/alive 4> {_OWN}/ready > {_OWN}/log 2>&1 &"""
_AWAIT_SLIRP = f"""exec {_ALIVE_FD}> {_OWN}/alive
[ "$(head -c 1 {_OWN}/ready)" ] || {{ cat {_OWN}/log; exit 1; }}
ip route add prohibit 169.254.0.0/16 && exec "$@\""""


def whole_host(but: Collection[str] = ()) -> list[str]:
    """Each top directory by itself, so that more can be put beside them."""
    names = sorted(set(os.listdir("/")).difference(but))
    return [word for name in names for word in ("--dev-bind-try", f"/{name}", f"/{name}")]


class Outer:
    """It is false until something is asked of it."""

    def __init__(self) -> None:
        self._options, self._script, self._last = list[str](), list[str](), 'exec "$@"'

    def __bool__(self) -> bool:
        return bool(self._script)

    def overlay(self, tree: str) -> str:
        """Gives where it is, with what is written to it kept in memory."""
        self._options += ["--ro-bind", tree, f"{_OWN}/lower"]
        for name in ("upper", "work", "root"):
            self._options += ["--dir", f"{_OWN}/{name}"]
        self._script.append(_OVERLAY)
        return f"{_OWN}/root"

    def private_network(self, resolv_conf: str) -> list[str]:
        """Gives the options that the job's own sandbox then needs."""
        settings = [f"nameserver {_RESOLVER}"]
        with suppress(FileNotFoundError):
            ours = Path("/etc/resolv.conf").read_text(errors="replace")
            settings += re.findall(r"(?m)^(?:search|domain|options)\b.*", ours)
        self._script += [
            f"printf '%s\\n' {shlex.join(settings)} > {_OWN}/resolv.conf",
            _START_SLIRP,
        ]
        self._last = f'exec unshare --net {DEFAULT_SHELL} -c {shlex.quote(_AWAIT_SLIRP)} sh "$@"'
        options = ["--sync-fd", str(_ALIVE_FD)]
        if os.path.exists("/etc/resolv.conf"):
            options += ["--ro-bind", f"{_OWN}/resolv.conf", resolv_conf]
        return options

    def around(self, bubblewrap: list[str]) -> list[str]:
        if not self:
            return bubblewrap
        script = "\n".join(("set -e", *self._script, self._last))
        as_root = ("--unshare-user", "--uid", "0", "--gid", "0", "--cap-add", "ALL")
        files = (*whole_host(), "--tmpfs", _OWN, *self._options)
        shell = (DEFAULT_SHELL, "-c", f"export PATH={shlex.quote(PATH)}; {script}", "sh")
        program, *inner = bubblewrap
        return [program, *as_root, *files, "--", *shell, program, "--clearenv", *inner]
