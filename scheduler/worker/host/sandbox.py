"""Finds out which kinds of sandbox work here, by trying each, and chooses one for a job."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from threading import Thread

from ...model import cause_of
from ..runner import seccomp
from ..runner.guard import Guard
from ..runner.protocol import Order
from . import bubblewrap, remedies
from .apptainer import Apptainer, temporary_of
from .bubblewrap import Bubblewrap, Outer
from .remedies import Gap
from .views import NOBODY, HostFiles, View

TRIAL_SECONDS = 60
_BASE = ("--unshare-user", "--unshare-pid", "--ro-bind", "/", "/", "--proc", "/proc")
_DIAL = "import _socket as s; e = s.socket().connect_ex({}); assert e == 13, f'connect gave {{e}}'"
_OR_PRIVATE = "or give the pool `network: private`"


class Sandbox:
    """A *gap* says why something cannot work here, and is None if it can. `gap` is for sandboxes of
    any kind, and `tree_gap` for images that are unpacked into a tree, which bubblewrap needs."""

    def __init__(self, hidden: Iterable[str], directory: str) -> None:
        self.host = host = HostFiles(hidden)
        self._bubblewrap, self._apptainer = Bubblewrap(host), Apptainer(host, directory)
        self.bubblewrap_gap = self._try_bubblewrap()
        self.apptainer_gap = self._try_apptainer()
        self.tree_gap = self.bubblewrap_gap or self._try_overlay()
        self.private_network_gap = self.bubblewrap_gap or self._try_private_network()
        self.gap = self._unless_by_apptainer(self.bubblewrap_gap)
        self.image_gap = self._unless_by_apptainer(self.tree_gap)
        self.guard_gap = self.gap or self._try_guard()

    def _unless_by_apptainer(self, gap: Gap | None) -> Gap | None:
        if not (gap and self.apptainer_gap):
            return None
        if not self._apptainer.program:
            return gap
        return gap._replace(cause=f"{gap.cause}; and Apptainer: {self.apptainer_gap.cause}")

    def needs_apptainer(self, is_sif: bool) -> bool:
        return is_sif or bool(self.bubblewrap_gap)

    def wrap(self, order: Order, view: View) -> Order:
        by = self._apptainer if self.needs_apptainer(view.is_sif) else self._bubblewrap
        if view.network == "host" and not (view.open or self.guard_gap):
            order = order._replace(guard=view.allowed)
        return by.wrap(order, view)

    @property
    def loopback_gap(self) -> Gap | None:
        """Why a job that tried could reach loopback from its sandbox."""
        if self.guard_gap or seccomp.has_landlock():
            return self.guard_gap
        cause = "without Landlock, a program that is written to race the check can get past it"
        return Gap(cause, f"use Linux 6.7 or later, with Landlock; {_OR_PRIVATE}")

    def _try_guard(self) -> Gap | None:
        """A program must be refused a port of ours, and the sandboxes must still start."""
        guard, said = Guard(), list[Gap | str | None]()

        def trials() -> None:
            with socket.create_server(("127.0.0.1", 0)) as server:
                dial = _DIAL.format(server.getsockname())
                said.append(_trouble([sys.executable, "-ISc", dial], dict(os.environ), False))
            said.append(None if self.bubblewrap_gap else self._try_bubblewrap())
            said.append(None if self.apptainer_gap else self._try_apptainer())

        try:
            # A new thread has the filter of the one that starts it.
            guard.confined((thread := Thread(target=trials)).start)
            while thread.is_alive():
                guard.serve(0.005)
        except OSError as error:
            said.append(cause_of(error))
        finally:
            guard.close()
        found = next(filter(None, said), None)
        cause = found.cause if isinstance(found, Gap) else found
        remedy = "use Linux 5.6 or later, kernel.yama.ptrace_scope 0 or 1, and no set-uid sandbox"
        return (
            Gap(f"no guard can be set up ({cause})", f"{remedy}; {_OR_PRIVATE}") if cause else None
        )

    def _try_bubblewrap(self) -> Gap | None:
        if not (program := self._bubblewrap.program):
            return Gap("bubblewrap is not installed", remedies.install("bubblewrap"))
        said = _trouble([program, *_BASE, "true"])
        return Gap(said, remedies.for_namespaces(program)) if said else None

    def _try_overlay(self) -> Gap | None:
        if missing := [name for name in ("skopeo", "umoci") if not shutil.which(name)]:
            return Gap(f"{missing[0]} is not installed", remedies.install(*missing))
        start = [str(self._bubblewrap.program), *_BASE]
        said = _trouble([*start, "--overlay-src", "/usr", "--tmp-overlay", "/tmp", "true"])
        if "--overlay-src" in said:
            self._bubblewrap.has_overlays = False
            outer = Outer()
            outer.overlay("/usr/share")
            said = _trouble(outer.around([*start, "true"]))
        cause = f"no overlay can be mounted, as before Linux 5.11 ({said})"
        return Gap(cause, remedies.install("apptainer")) if said else None

    def _try_private_network(self) -> Gap | None:
        for name in bubblewrap.NETWORK_PROGRAMS:
            if not shutil.which(name, path=bubblewrap.PATH):
                return Gap(f"{name} is not installed", remedies.install(name))
        outer = Outer()
        outer.private_network("")
        said = _trouble(outer.around([str(self._bubblewrap.program), *_BASE, "true"]))
        return Gap(said, remedies.for_tun(said)) if said else None

    def _try_apptainer(self) -> Gap | None:
        if not (program := self._apptainer.program):
            return Gap("Apptainer is not installed", remedies.install("apptainer"))
        with tempfile.TemporaryDirectory() as place:
            os.chmod(place, 0o755)
            view = View(f"{place}/io")
            os.mkdir(temporary_of(view))
            os.mkdir(view.scratch)
            host = HostFiles(hidden=())
            host.own = []  # The job's account may have no way to fairq's own files.
            order = Order(["true"], {"PATH": os.defpath}, "/", "", None, None, 0)
            order = Apptainer(host, place).wrap(order, view)
            said = _trouble(order.argv, {"PATH": order.env["PATH"]})
        return Gap(said, remedies.for_namespaces(program)) if said else None


def _trouble(command: list[str], env: dict[str, str] | None = None, as_a_job: bool = True) -> str:
    """Gives what the command says if it fails. A root worker tries it as nobody, like a job."""
    user = NOBODY[0] if as_a_job and os.geteuid() == 0 else None
    try:
        tried = subprocess.run(
            command,
            input="",
            capture_output=True,
            errors="replace",
            env=env or {},
            cwd="/",
            user=user,
            group=user,
            timeout=TRIAL_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    if tried.returncode == 0:
        return ""
    said = " ".join((tried.stdout + tried.stderr).split())[-300:]
    return said or f"{command[0]} failed"
