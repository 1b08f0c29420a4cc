"""A view, as options for Apptainer: for SIF files, and for machines where bubblewrap cannot run."""

import os
import shutil
import stat
from pathlib import Path

from ...model.messages import Mount
from ..runner.protocol import TEMPORARY, Order
from .views import SCRIPT, HostFiles, Rebinds, View, mounts_of

# Stands for the image's own PATH, which only Apptainer knows.
OWN_PATH = "\x01"
CGROUPS = "/sys/fs/cgroup"
_USUAL_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# A site's own binds would show every job its file systems.
_ISOLATION = ("--containall", "--no-eval", "--no-mount", "home,cwd,hostfs,bind-paths")


def temporary_of(view: View) -> str:
    """The job's /tmp, for the caller to make. Apptainer's own holds only 64 MB."""
    return view.scratch + TEMPORARY


class Apptainer:
    def __init__(self, host: HostFiles, directory: str) -> None:
        self._host, self.program = host, shutil.which("apptainer")
        self._skeleton = Path(directory, "skeleton")

    def wrap(self, order: Order, view: View) -> Order:
        mounts, env = mounts_of(order, view)
        rebinds = Rebinds(order, view)
        mounts.append(Mount(temporary_of(view), "/tmp", False))
        mounts += [Mount(path, path, False) for path in view.device_files if os.path.exists(path)]
        options = ["--net", "--network", "none"] if view.network == "none" else []
        if view.root:
            options.append("--writable-tmpfs")
            if not _may_use_fuse(order):
                options.append("--unsquash")
            if os.path.exists("/etc/hosts"):
                mounts.append(Mount("/etc/hosts", "/etc/hosts", True))
        else:
            shown = (*self._host.system, *self._host.own)
            mounts += [Mount(path, path, True) for path in shown if path != "/sys"]
        mounts += [m for m in _read_only_beneath(mounts) if not self._host.is_hidden(m.path)]
        if os.path.isdir(CGROUPS):  # It would be writable, and may belong to the job's account.
            mounts.append(Mount(f"{self._made_skeleton()}/empty", CGROUPS, True))
        for each in sorted(mounts, key=lambda each: each.mount):
            options += _bind(rebinds.to(each.path), each.mount, each.read_only)
            if each.mount not in (SCRIPT, CGROUPS) and not each.path.startswith(view.scratch):
                for there, is_directory in self._host.hidden_in(each.path, each.mount):
                    empty = f"{self._made_skeleton()}/{'empty' if is_directory else 'nothing'}"
                    options += _bind(rebinds.to(empty), there, read_only=True)
        image = rebinds.to(view.root or self._made_skeleton())
        argv = [
            str(self.program),
            "--silent",
            "exec",
            *_ISOLATION,
            *options,
            "--pwd",
            order.cwd,
            image,
        ]
        own = {"PATH": f"{os.path.dirname(argv[0])}:{_USUAL_PATH}"}
        own["APPTAINER_TMPDIR"] = rebinds.to(temporary_of(view))
        inner = {name: value.replace(OWN_PATH, _USUAL_PATH) for name, value in env.items()}
        return rebinds.around(order, view, inner)._replace(
            argv=[*argv, *order.argv], env=own | _passed_in(env, inner), by_apptainer=True
        )

    def _made_skeleton(self) -> str:
        """An image with nothing in it, on which the host's directories are mounted."""
        if not (nothing := self._skeleton / "nothing").exists():
            for name in ("", *self._host.system, "/empty", "/tmp", "/proc", "/dev"):
                (directory := Path(f"{self._skeleton}{name}")).mkdir(exist_ok=True)
                directory.chmod(0o755)
            for path, target in self._host.links.items():
                Path(f"{self._skeleton}{path}").symlink_to(target)
            nothing.touch()
        return str(self._skeleton)


def _read_only_beneath(mounts: list[Mount]) -> list[Mount]:
    """Apptainer makes only the top of a bind read-only, and not what is mounted within."""
    lines = Path("/proc/self/mounts").read_bytes().splitlines()
    points = {
        os.fsdecode(line.split()[1].decode("unicode_escape").encode("latin-1")) for line in lines
    }
    taken = {each.mount for each in mounts}
    return [
        Mount(point, place, True)
        for each in mounts
        for point in points
        if each.read_only and point.startswith(top := f"{os.path.realpath(each.path)}/")
        if (place := f"{each.mount}/{point.removeprefix(top)}") not in taken
        and os.path.exists(point)
    ]


def _bind(source: str, place: str, read_only: bool) -> list[str]:
    """Apptainer reads the option as a line of CSV."""
    fields = ["type=bind", f"source={source}", f"destination={place}"]
    if read_only:
        fields.append("ro")
    return ["--mount", ",".join('"{}"'.format(field.replace('"', '""')) for field in fields)]


def _passed_in(env: dict[str, str], inner: dict[str, str]) -> dict[str, str]:
    """The job's variables go in Apptainer's environment, since arguments would show secrets.
    Apptainer lets no one set HOME."""
    passed = {name: value for name, value in inner.items() if name != "HOME"}
    before, is_own, after = env.get("PATH", "").partition(OWN_PATH)
    if is_own:
        added = {"PREPEND_PATH": before.rstrip(":"), "APPEND_PATH": after.lstrip(":")}
        del passed["PATH"]
        passed |= {name: path for name, path in added.items() if path}
    return {f"APPTAINERENV_{name}": value for name, value in passed.items()}


def _may_use_fuse(order: Order) -> bool:
    """Without FUSE an image must be unpacked for each job."""
    if not os.path.exists("/dev/fuse"):
        return False
    is_for_all = bool(os.stat("/dev/fuse").st_mode & stat.S_IWOTH)
    return is_for_all or (not order.identity and os.access("/dev/fuse", os.W_OK))
