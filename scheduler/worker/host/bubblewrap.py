"""A view, as options for bubblewrap."""

import os
import shutil

from ...model.messages import Mount
from ..runner.protocol import ARGUMENTS_FD, STATUS_FD, Order
from .outer_sandbox import Outer, whole_host
from .views import NETWORK_FILES, SCRIPT, Doors, HostFiles, View, mounts_of

# Bubblewrap takes 9,000, with its own options.
MOST_WORDS = 8_000
# Not --die-with-parent: that kills what the command leaves running the moment that it exits.
_APART = ("--unshare-pid", "--unshare-ipc", "--new-session")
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
        (mounts, env), doors, outer = mounts_of(order, view), Doors(order, view), Outer()
        if view.open:
            options = [*whole_host(but={"io", "proc"}), *_APART, "--proc", "/proc"]
        else:
            options = ["--unshare-user", *_APART, *self._root(view, doors, outer)]
            shown = (*NETWORK_FILES, "/sys") if view.root else (*self._host.system, *self._host.own)
            mounts += [Mount(path, path, True) for path in shown if os.path.exists(path)]
        for each in sorted(mounts, key=lambda each: each.mount):
            options += [
                "--ro-bind" if each.read_only else "--bind",
                doors.to(each.path),
                each.mount,
            ]
            if not (view.open or each.mount == SCRIPT or each.path == view.scratch):
                options += self._masks(each.path, each.mount)
        if not view.open:
            options += ["--proc", "/proc", "--dev", "/dev", *_IN_MEMORY, "/dev/shm"]
            options += [
                word for path in view.device_files for word in ("--dev-bind-try", path, path)
            ]
            options += self._network(view, outer)
        if view.root:
            options += ["--dir", "/tmp", *(("--dir", view.made) if view.made else ())]
            options += ["--uid", "0", "--gid", "0"]
        else:
            uid, gid = (order.identity or (os.geteuid(), os.getegid()))[:2]
            options += ["--remount-ro", "/", *(f"--uid {uid} --gid {gid}".split() if outer else ())]
        # Started as root of an outer sandbox, it would pass its capabilities on.
        options += ["--cap-drop", "ALL"] * bool(outer)
        options += ["--chdir", order.cwd, "--json-status-fd", str(STATUS_FD)]
        for name, value in env.items():
            options += ["--setenv", name, value]
        argv = [self.program or "bwrap", "--args", str(ARGUMENTS_FD), "--"]
        argv = outer.around([*argv, *_TAKE_TERMINAL * order.on_terminal, *order.argv])
        return doors.around(order, view, env)._replace(argv=argv, env={}, sandbox=options)

    def _root(self, view: View, doors: Doors, outer: Outer) -> list[str]:
        if view.root is None:
            links = self._host.links.items()
            return [
                *(w for path, to in links for w in ("--symlink", to, path)),
                *_IN_MEMORY,
                "/tmp",
            ]
        if self.has_overlays:
            return ["--overlay-src", doors.to(view.root), "--tmp-overlay", "/"]
        return ["--bind", outer.overlay(doors.to(view.root)), "/"]

    def _network(self, view: View, outer: Outer) -> list[str]:
        if view.network == "private":
            resolver = NETWORK_FILES[0] if view.root else os.path.realpath(NETWORK_FILES[0])
            return outer.private_network(resolver)
        return ["--unshare-net"] * (view.network == "none")

    def _masks(self, shown: str, place: str) -> list[str]:
        options = []
        for there, is_directory in self._host.hidden_in(shown, place):
            empty = (
                ["--tmpfs", there, "--remount-ro"] if is_directory else ["--ro-bind", os.devnull]
            )
            options += [*empty, there]
        return options
