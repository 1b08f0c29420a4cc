"""A real image registry on loopback, and small images for it."""

import json
import shutil
import subprocess
from base64 import b64encode

from .processes import Deployment
from .programs import program, require
from .waiting import free_port, listens, until


class Registry(Deployment):
    def __enter__(self):
        require("docker-registry", "skopeo", "umoci", "busybox", "bwrap")
        self.address = f"127.0.0.1:{(port := free_port())}"
        storage = {"filesystem": {"rootdirectory": str(self.directory / "blobs")}}
        config = {"version": 0.1, "storage": storage, "http": {"addr": self.address}}
        config["compatibility"] = {"schema1": {"enabled": True}}
        (self.directory / "registry.yml").write_text(json.dumps(config))
        self.port = port
        return self.start()

    def ask_for_a_login(self):
        """From now on. Gives the content of a file that has the login."""
        hashed = subprocess.check_output(
            ["perl", "-e", r'print crypt("pw", q($2b$04$) . "a" x 22)']
        )
        (self.directory / "logins").write_bytes(b"me:" + hashed)
        config = json.loads((file := self.directory / "registry.yml").read_text())
        config["auth"] = {"htpasswd": {"realm": "r", "path": str(self.directory / "logins")}}
        file.write_text(json.dumps(config))
        self.process.kill()
        self.process.wait()
        self.start()
        return json.dumps({"auths": {self.address: {"auth": b64encode(b"me:pw").decode()}}})

    def start(self):
        file = self.directory / "registry.yml"
        self.process = self.spawn(program("docker-registry"), "serve", file)
        until(lambda: listens(self.port))
        return self

    def push(self, name, marker, *flags, directory="/work"):
        """BusyBox, with `marker` in /work/marker. Gives its full name. `flags` are for skopeo."""
        root = self.directory / f"root-{marker}"
        for part in ("bin", "work", "tmp"):
            (root / part).mkdir(parents=True)
        (root / "work/marker").write_text(marker)
        shutil.copy(program("busybox"), root / "bin")
        for applet in ("sh", "cat", "ls", "id", "sleep", "mkdir", "dd", "grep"):
            (root / "bin" / applet).symlink_to("busybox")
        image = ["--image", f"oci:{marker}"]
        for command in (
            ["umoci", "init", "--layout", "oci"] * (not (self.directory / "oci").exists()),
            ["umoci", "new", *image],
            ["umoci", "insert", "--rootless", *image, root, "/"],
            [
                "umoci",
                "config",
                *image,
                f"--config.workingdir={directory}",
                "--config.env=OWN=image",
            ],
            [
                "skopeo",
                "copy",
                "--dest-tls-verify=false",
                *flags,
                f"oci:oci:{marker}",
                self.url_of(name),
            ],
        ):
            if command:
                subprocess.run(command, cwd=self.directory, check=True, capture_output=True)
        return f"{self.address}/{name}"

    def url_of(self, name):
        return f"docker://{self.address}/{name}"

    def blobs_served(self, repository):
        return self.process.output.read_text().count(f'"GET /v2/{repository}/blobs/')
