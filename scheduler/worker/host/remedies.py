"""For each thing that a machine lacks, the command that would give it."""

import os
import platform
import shlex
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_BY_CONDA = "conda install -c conda-forge"
_PACKAGES = {"apt": {"ip": "iproute2"}, "dnf": {"ip": "iproute"}}
# Kernel settings that forbid user namespaces: each with the value that does, and one that does not.
_SWITCHES = (
    ("kernel.unprivileged_userns_clone", "0", "1"),
    ("user.max_user_namespaces", "0", "16384"),
)


class Gap(NamedTuple):
    cause: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.cause}; to mend that: {self.remedy}"


def install(*programs: str) -> str:
    """Debian and Ubuntu have no Apptainer, and Red Hat no umoci."""
    family = set[str]()
    with suppress(OSError):
        release = platform.freedesktop_os_release()
        family = {release["ID"], *release.get("ID_LIKE", "").split()}
    if "debian" in family and "apptainer" not in programs:
        return f"sudo apt install {_packages('apt', programs)}"
    if family & {"rhel", "fedora"}:
        if {"apptainer", "umoci"}.intersection(programs):
            return "sudo dnf install epel-release && sudo dnf install apptainer"
        return f"sudo dnf install {_packages('dnf', programs)}"
    return f"{_BY_CONDA} apptainer" if "apptainer" in programs else f"install {', '.join(programs)}"


def _packages(manager: str, programs: tuple[str, ...]) -> str:
    names = _PACKAGES[manager] | {"unshare": "util-linux"}
    return " ".join(names.get(program, program) for program in programs)


def _setting(name: str) -> str | None:
    with suppress(OSError):
        return Path("/proc/sys", *name.split(".")).read_text().strip()
    return None


def for_namespaces(program: str) -> str:
    for name, closed, opened in _SWITCHES:
        if _setting(name) == closed:
            return (
                f"echo {name}={opened} | sudo tee /etc/sysctl.d/fairq.conf && sudo sysctl --system"
            )
    if _setting("kernel.apparmor_restrict_unprivileged_userns") == "1":  # As on Ubuntu 24.04.
        return _apparmor_profile(os.path.realpath(program))
    if "KUBERNETES_SERVICE_HOST" in os.environ:
        return "use a private pool, or give the pod `hostUsers: false` and `procMount: Unmasked`"
    if any(map(os.path.exists, ("/.dockerenv", "/run/.containerenv"))):
        flags = (f"--security-opt {n}=unconfined" for n in ("seccomp", "apparmor", "systempaths"))
        return f"run the container with {' '.join(flags)}"
    return "ask the machine's admin for unprivileged user namespaces, or for a setuid Apptainer"


def _apparmor_profile(program: str) -> str:
    name = os.path.basename(program)
    if name == "apptainer":  # It is another of its programs that makes the namespaces.
        program = str(Path(program).parent.parent / "libexec/apptainer/bin/starter")
    profile = f'abi <abi/4.0>, profile fairq-{name} "{program}" flags=(unconfined) {{ userns, }}'
    file = f"/etc/apparmor.d/fairq-{name}"
    return f"echo {shlex.quote(profile)} | sudo tee {file} && sudo apparmor_parser -r {file}"


def for_tun(said: str) -> str:
    if "/dev/net/tun" in said:
        return "sudo modprobe tun && sudo chmod 666 /dev/net/tun"
    return "install a bubblewrap that is not setuid"
