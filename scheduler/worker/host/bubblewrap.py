"""A view, as options for bubblewrap.

Bubblewrap cannot set up a private network by itself, nor before 0.11 an overlay. An outer
bubblewrap then makes the job's account root of a namespace, where a script prepares these and
starts the job's own sandbox. From inside that, nothing that the script did can be undone.
"""

import os
import re
import shlex
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from ...model.messages import Mount
from ...text.commands import DEFAULT_SHELL
from ..runner.protocol import ARGUMENTS_FD, STATUS_FD, Order
from .views import NETWORK_FILES, SCRIPT, HostFiles, Rebinds, View, mounts_of

# Bubblewrap takes at most 9,000 arguments, and its own options count.
MOST_WORDS = 8_000
# Not --die-with-parent: that kills what the command leaves running the moment that it exits.
_ISOLATION = ("--unshare-pid", "--unshare-ipc", "--new-session")
# The terminal is taken inside the sandbox, or Ctrl-C would also end bubblewrap.
_TAKE_TERMINAL = ("setsid", "-c")
_IN_MEMORY = ("--perms", "1777", "--tmpfs")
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
    """Options that bind each top directory by itself, so that more can be put beside them."""
    names = sorted(set(os.listdir("/")).difference(but))
    return [word for name in names for word in ("--dev-bind-try", f"/{name}", f"/{name}")]


class Outer:
    """The outer sandbox. It is false until an overlay or a network is asked of it."""

    def __init__(self) -> None:
        self._options, self._script, self._last = list[str](), list[str](), 'exec "$@"'

    def __bool__(self) -> bool:
        return bool(self._script)

    def overlay(self, tree: str) -> str:
        """Gives the path of an overlay on the tree, which keeps what is written in memory."""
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


class Bubblewrap:
    def __init__(self, host: HostFiles) -> None:
        self._host, self.program = host, shutil.which("bwrap")
        # Bubblewrap has overlays from 0.11. Before that, an outer sandbox mounts one.
        self.has_overlays = True

    def wrap(self, order: Order, view: View) -> Order:
        """The same order, to be carried out in a sandbox. Bubblewrap itself gets no variables."""
        mounts, env = mounts_of(order, view)
        rebinds, outer = Rebinds(order, view), Outer()
        if view.open:
            options = [*whole_host(but={"io", "proc"}), *_ISOLATION, "--proc", "/proc"]
        else:
            options = ["--unshare-user", *_ISOLATION, *self._root(view, rebinds, outer)]
            shown = (*NETWORK_FILES, "/sys") if view.root else (*self._host.system, *self._host.own)
            mounts += [Mount(path, path, True) for path in shown if os.path.exists(path)]
        for each in sorted(mounts, key=lambda each: each.mount):
            bind = "--ro-bind" if each.read_only else "--bind"
            options += [bind, rebinds.to(each.path), each.mount]
            if not (view.open or each.mount == SCRIPT or each.path == view.scratch):
                options += self._masks(each.path, each.mount)
        if not view.open:
            options += ["--proc", "/proc", "--dev", "/dev", *_IN_MEMORY, "/dev/shm"]
            for path in view.device_files:
                options += ["--dev-bind-try", path, path]
            options += self._network(view, outer)
        if view.root:
            options += ["--dir", "/tmp"]
            if view.made:
                options += ["--dir", view.made]
            options += ["--uid", "0", "--gid", "0"]
        else:
            options += ["--remount-ro", "/"]
            if outer:  # Or it would stay root, as it is in the outer sandbox.
                uid, gid = (order.identity or (os.geteuid(), os.getegid()))[:2]
                options += ["--uid", str(uid), "--gid", str(gid)]
        if outer:  # Started as root of that, it would pass its capabilities on.
            options += ["--cap-drop", "ALL"]
        options += ["--chdir", order.cwd, "--json-status-fd", str(STATUS_FD)]
        for name, value in env.items():
            options += ["--setenv", name, value]
        argv = [self.program or "bwrap", "--args", str(ARGUMENTS_FD), "--"]
        if order.on_terminal:
            argv += _TAKE_TERMINAL
        argv = outer.around([*argv, *order.argv])
        return rebinds.around(order, view, env)._replace(argv=argv, env={}, sandbox=options)

    def _root(self, view: View, rebinds: Rebinds, outer: Outer) -> list[str]:
        if view.root is None:
            links = self._host.links.items()
            options = [word for path, to in links for word in ("--symlink", to, path)]
            return [*options, *_IN_MEMORY, "/tmp"]
        if self.has_overlays:
            return ["--overlay-src", rebinds.to(view.root), "--tmp-overlay", "/"]
        return ["--bind", outer.overlay(rebinds.to(view.root)), "/"]

    def _network(self, view: View, outer: Outer) -> list[str]:
        if view.network == "private":
            resolver = NETWORK_FILES[0] if view.root else os.path.realpath(NETWORK_FILES[0])
            return outer.private_network(resolver)
        return ["--unshare-net"] if view.network == "none" else []

    def _masks(self, shown: str, place: str) -> list[str]:
        options = []
        for there, is_directory in self._host.hidden_in(shown, place):
            if is_directory:
                options += ["--tmpfs", there, "--remount-ro", there]
            else:
                options += ["--ro-bind", os.devnull, there]
        return options
