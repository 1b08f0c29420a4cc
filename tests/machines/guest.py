"""A Debian 12 machine under QEMU, in the network namespace of the test. It finds that namespace's
loopback at 10.0.2.2."""

import os
import shlex
import subprocess

from ..support.processes import ADMIN_TOKEN, Api, Deployment
from ..support.programs import ROOT, program
from ..support.waiting import free_port, listens, until

BUILT = ROOT / ".machines"
HOST = "10.0.2.2"
# Emulation is slow, but works where KVM does not, as inside many virtual machines.
ACCELERATOR = os.environ.get("QEMU_ACCEL", "tcg")
PATIENCE = 400


def run(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def make_disk(path):
    """The built guest, with this checkout in /src and installed in /opt/fairq."""
    root = shlex.quote(str(BUILT / "root"))
    install = "/opt/fairq/bin/pip install -qI --no-index --no-deps --no-build-isolation"
    script = f"""rm -rf {root}/src {root}/opt/fairq/lib/*/site-packages/fairq*; mkdir {root}/src
        git ls-files -co --exclude-standard | tar -c --ignore-failed-read -T - | tar -xC {root}/src
        chroot {root} {install} /src
        cp -u .tools/bin/docker-compose .tools/bin/kubelet {root}/usr/local/bin
        cp -au .tools/apptainer {root}/opt
        {program("mke2fs")} -q -t ext4 -d {root} {shlex.quote(str(path))} 12G"""
    run("sh", "-ec", script, cwd=ROOT)


class Guest(Deployment):
    def __init__(self, directory, disk):
        super().__init__(directory)
        self._disk, self._ssh_port, self.port = self.directory / "disk", free_port(), free_port()
        self.admin = Api(self.port, ADMIN_TOKEN)
        run("cp", "--sparse=always", disk, self._disk)

    def __exit__(self, *_):
        super().__exit__()
        self._disk.unlink()

    def boot(self):
        """nbdkit is the disk's cache: what was not flushed is only there."""
        cached = ("--filter=cache", "file", self._disk, "cache=writeback")
        self._drive = self.spawn(
            "nbdkit", "-f", "-i", "127.0.0.1", "-p", port := free_port(), *cached
        )
        until(lambda: listens(port))
        forwards = (
            f"hostfwd=tcp:127.0.0.1:{a}-:{b}" for a, b in ((self._ssh_port, 22), (self.port, 7420))
        )
        [kernel], [initrd] = (
            BUILT.glob(f"root/boot/{name}-*") for name in ("vmlinuz", "initrd.img")
        )
        self.qemu = self.spawn(
            *("qemu-system-x86_64", "-accel", ACCELERATOR, "-cpu", "Nehalem", "-smp", 2),
            *("-m", "4G", "-nographic", "-no-reboot", "-kernel", kernel, "-initrd", initrd),
            *("-append", "root=/dev/vda rw console=ttyS0 quiet mitigations=off"),
            *("-drive", f"file=nbd://127.0.0.1:{port},format=raw,if=virtio"),
            *("-nic", f"user,model=virtio,{','.join(forwards)}"),
            stdin=subprocess.DEVNULL,
        )
        until(lambda: self.qemu.poll() is not None or self.succeeds("true"), PATIENCE)
        assert self.qemu.poll() is None, self.qemu.output.read_text()
        return self

    def cut_power(self):
        for process in (self._drive, self.qemu):
            process.kill()
        for process in (self._drive, self.qemu):
            process.wait()

    def _ssh(self, *flags):
        options = (
            "StrictHostKeyChecking=no",
            "UserKnownHostsFile=/dev/null",
            "LogLevel=ERROR",
            "ConnectTimeout=5",
        )
        login = (
            "-F",
            "none",
            "-i",
            str(BUILT / "key"),
            "-p",
            str(self._ssh_port),
            "root@127.0.0.1",
        )
        return ["ssh", *(f"-o{option}" for option in options), *flags, *login]

    def sh(self, script, stdin=""):
        return run(*self._ssh(), f"set -e; PATH=$PATH:/opt/fairq/bin; {script}", input=stdin)

    def succeeds(self, script):
        done = subprocess.run([*self._ssh(), script], input=b"", capture_output=True)
        return done.returncode == 0

    def share(self, port):
        """That of our loopback, on the guest's."""
        self.spawn(*self._ssh("-N", "-R", f"{port}:127.0.0.1:{port}"), stdin=subprocess.DEVNULL)
        until(lambda: self.succeeds(f"ss -ltn | grep -q :{port}"))

    def serves(self):
        try:
            return self.admin.send("GET", "//readyz").status == 200
        except OSError:
            return False

    def install_units(self, worker_settings=""):
        """As docs/cluster/deploy.md says."""
        self.sh(f"""useradd --system fairq; useradd --system fairq-worker
            cp /src/deploy/systemd/*.service /etc/systemd/system/
            mkdir /etc/fairq /etc/systemd/system/fairq-server.service.d
            printf 'host = "0.0.0.0"\\nplain-http = true' |
                install -o fairq -m 600 /dev/stdin /etc/fairq/server.toml
            cd /etc/systemd/system/fairq-server.service.d
            printf '[Service]\\nEnvironment=FAIRQ_ADMIN_TOKEN={ADMIN_TOKEN}\\n' > token.conf
            systemctl enable --quiet --now fairq-server""")
        until(self.serves, PATIENCE)
        settings = (
            f'url = "http://127.0.0.1:7420"\ntoken = "{self.worker_token()}"\n{worker_settings}'
        )
        self.sh("install -o fairq-worker -m 600 /dev/stdin /etc/fairq/worker.toml", settings)
        self.sh("systemctl enable --quiet --now fairq-worker; sync")
        self.wait_for_worker()
        return self

    def wait_for_worker(self, pool="default"):
        until(lambda: any(i["connected"] for i in self.admin.live(pool).values()), PATIENCE)
