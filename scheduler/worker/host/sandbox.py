"""What a sandboxed job sees, as options for bubblewrap."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ...model.messages import Mount
from ..runner.protocol import ARGUMENTS_FD, DOORWAY, STATUS_FD, Identity, Order
from . import gpus

IO = "/io"
NOBODY: Identity = (65534, 65534, [])
SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/sys")
NETWORK_FILES = ("/etc/resolv.conf", "/etc/hosts")
# Where CUDA's own images look for the driver.
DRIVER_IN_IMAGE = "/usr/local/nvidia"
# The host's /usr cannot be added to.
DRIVER_ON_HOST = "/run/nvidia"
SCRIPT = "/fairq-script"
# Bubblewrap takes 9,000, with its own options.
MOST_WORDS = 8_000
# Not --die-with-parent: that kills what the command leaves running the moment that it exits.
_APART = ("--unshare-pid", "--unshare-ipc", "--new-session")
# Only from inside, or Ctrl-C would also end bubblewrap.
_TAKE_TERMINAL = ("setsid", "-c")


class View(NamedTuple):
    """`root` is an image's files, or None for the host's. An `open` view hides nothing: it only
    adds /io, for a job that might as well have been a plain process."""

    scratch: str
    mounts: Sequence[Mount] = ()
    root: str | None = None
    devices: Sequence[gpus.Device] = ()
    open: bool = False


class Sandbox:
    def __init__(self, hidden: Iterable[str]) -> None:
        """`hidden` are paths that no job may see, even within what it is shown."""
        self._program = shutil.which("bwrap") or "bwrap"
        self._hidden = sorted({os.path.realpath(path) for path in hidden})
        self._system = [path for path in SYSTEM if os.path.isdir(path) and not os.path.islink(path)]
        links = [path for path in SYSTEM if os.path.islink(path)]
        self._links = [word for path in links for word in ("--symlink", os.readlink(path), path)]
        # Staging runs on fairq's own Python, and so jobs are shown it too.
        own = {sys.prefix, sys.base_prefix, str(Path(__file__).parents[2])}
        own |= {
            os.environ[name] for name in ("SSL_CERT_FILE", "SSL_CERT_DIR") if name in os.environ
        }
        mapped = Path("/proc/self/maps").read_text(errors="replace")
        searched = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
        own |= {path for path in searched if f" {os.path.realpath(path)}/lib" in mapped}
        own = set(filter(os.path.exists, map(os.path.abspath, own)))
        own |= {os.path.realpath(path) for path in (*own, *NETWORK_FILES) if os.path.exists(path)}
        self._own: list[str] = []
        for path in sorted(own):
            if not any(Path(path).is_relative_to(shown) for shown in (*SYSTEM, *self._own)):
                self._own.append(path)

    def obstacle(self, image_root: str | None = None) -> str | None:
        """Why no sandbox can be made here, or with `image_root` none on an image."""
        if not shutil.which(self._program):
            return "bubblewrap is not installed"
        root = ["--overlay-src", image_root, "--tmp-overlay", "/tmp"] if image_root else []
        options = ["--unshare-user", *_APART, "--ro-bind", "/", "/", "--proc", "/proc", *root]
        user = None if os.geteuid() else NOBODY[0]
        tried = subprocess.run(
            [self._program, *options, "true"], capture_output=True, text=True, user=user, cwd="/"
        )
        if "--overlay-src" in tried.stderr:
            return "this bubblewrap has no overlays: images need bubblewrap 0.11 and Linux 5.11"
        return tried.stderr.strip() or "bubblewrap failed" if tried.returncode else None

    def wrap(self, order: Order, view: View) -> Order:
        """The same order, to be carried out in a sandbox. Bubblewrap itself gets no variables."""
        # Whatever is mounted: its flag, its path here, and its path there.
        binds = [("--bind", view.scratch, IO)]
        binds += [("--ro-bind" if m.read_only else "--bind", m.path, m.mount) for m in view.mounts]
        shown = [(place, path) for _, path, place in binds] + [("", "")] * view.open
        if order.script:
            binds.append(("--ro-bind", order.script[0], SCRIPT))
        if view.open:
            names = sorted({*os.listdir("/")} - {"io", "proc"})
            options = [word for name in names for word in ("--dev-bind-try", *[f"/{name}"] * 2)]
            options += [*_APART, "--proc", "/proc"]
        elif view.root:
            options = ["--unshare-user", "--uid", "0", "--gid", "0", *_APART]
            added = [("--ro-bind-try", path, path) for path in (*NETWORK_FILES, "/sys")]
            binds = [("--overlay-src", view.root, ""), *added, *binds]
        else:
            options = ["--unshare-user", *_APART, *self._links]
            options += ["--perms", "1777", "--tmpfs", "/tmp"]
            binds = [("--ro-bind", path, path) for path in (*self._system, *self._own)] + binds

        env = order.env
        if view.devices and not view.open:
            env = _add_driver(binds, env, DRIVER_IN_IMAGE if view.root else DRIVER_ON_HOST)
        doors = [path for _, path, _ in binds if order.identity and _needs_door(path, view)]
        for flag, path, place in sorted(binds, key=lambda bind: bind[2]):
            source = f"{DOORWAY}/{doors.index(path)}" if path in doors else path
            options += [flag, source, place] if place else [flag, source, "--tmp-overlay", "/"]
            if not (view.open or place == SCRIPT or path in (view.scratch, view.root)):
                options += self._masks(path, place)
        if not view.open:
            options += [
                "--proc",
                "/proc",
                "--dev",
                "/dev",
                "--perms",
                "1777",
                "--tmpfs",
                "/dev/shm",
            ]
            own = dict.fromkeys(path for device in view.devices for path in device.files)
            for path in (*gpus.COMMON_FILES, *own) if own else ():
                options += ["--dev-bind-try", path, path]
        options += ["--dir", "/tmp"] if view.root else ["--remount-ro", "/"]
        options += ["--chdir", order.cwd, "--json-status-fd", str(STATUS_FD)]
        for name, value in env.items():
            options += ["--setenv", name, value]
        argv = [self._program, "--args", str(ARGUMENTS_FD), "--"]
        argv += [*_TAKE_TERMINAL * order.on_terminal, *order.argv]
        return order._replace(
            argv=argv,
            env={},
            cwd="/",
            sandbox=options,
            doors=tuple(doors),
            inner_cwd=order.cwd,
            inner_env=env,
            shown=tuple(sorted(shown, reverse=True)),
        )

    def _masks(self, shown: str, place: str) -> list[str]:
        options, real = [], _real_path(shown)
        covered = "\0"
        for path in self._hidden:
            if f"{path}/".startswith(f"{real}/") and not path.startswith(covered):
                there, covered = place + path.removeprefix(real), f"{path}/"
                if os.path.isdir(path):
                    options += ["--tmpfs", there, "--remount-ro", there]
                elif os.path.exists(path):
                    options += ["--ro-bind", os.devnull, there]
        return options


def _add_driver(binds: list[tuple[str, str, str]], env: dict[str, str], at: str) -> dict[str, str]:
    """Gives the variables by which the job finds it."""
    libraries = gpus.driver_libraries()
    binds += [("--ro-bind", path, f"{at}/lib64/{name}") for name, path in libraries.items()]
    if program := shutil.which("nvidia-smi"):
        binds.append(("--ro-bind", program, f"{at}/bin/nvidia-smi"))
    searched = ":".join(filter(None, (f"{at}/lib64", env.get("LD_LIBRARY_PATH"))))
    return env | {"LD_LIBRARY_PATH": searched, "PATH": f"{env.get('PATH', os.defpath)}:{at}/bin"}


@lru_cache(maxsize=1024)
def _real_path(path: str) -> str:
    return os.path.realpath(path).rstrip("/")


def _needs_door(path: str, view: View) -> bool:
    """An open view shows the host's own /tmp, which the doorway would cover."""
    return not (view.open or path in SYSTEM or path in NETWORK_FILES)
