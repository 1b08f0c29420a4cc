"""A view, as options for bubblewrap."""

import os
import shutil

from ...model.messages import Mount
from ..runner.protocol import ARGUMENTS_FD, STATUS_FD, Order
from .outer_sandbox import Outer, whole_host
from .views import NETWORK_FILES, SCRIPT, HostFiles, Rebinds, View, mounts_of

# Bubblewrap takes at most 9,000 arguments, and its own options count.
MOST_WORDS = 8_000
# Not --die-with-parent: that kills what the command leaves running the moment that it exits.
_ISOLATION = ("--unshare-pid", "--unshare-ipc", "--new-session")
# Only from inside, or Ctrl-C would also end bubblewrap.
_TAKE_TERMINAL = ("setsid", "-c")
_IN_MEMORY = ("--perms", "1777", "--tmpfs")


class Bubblewrap:
    def __init__(self, host: HostFiles) -> None:
        self._host, self.program = host, shutil.which("bwrap")
        # It has them from 0.11. Before that, an outer sandbox mounts one.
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
