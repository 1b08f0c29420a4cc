"""fairq with Slurm's commands, for a user who is no admin."""

import os
import subprocess

from fairq.cli.commands.slurm import write_commands

from .processes import FAIRQ


class Lab:
    """Two nodes of 8 cores and 2 GPUs, of which the first is `fast`; and a pool `small`."""

    def __init__(self, deployment):
        self.deployment, admin = deployment.start_server(), deployment.admin
        admin.call("PUT", "/pools/default", {"resources": {"matlab": 2}})
        admin.call("PUT", "/pools/small", {})
        self.api = deployment.user("ann")
        admin.call("PUT", "/projects/root", {"members": ["ann"]})
        admin.call("PUT", "/users/ann", {"default_project": "root"})
        large = ("--memory", "8Gi", "--gpus", 2, "--kill-grace", 2)
        deployment.start_worker(*large, "--address", "127.0.0.1", "--label", "fast=true", name="a")
        deployment.start_worker(*large, "--address", "127.0.0.2", name="b")
        small = ("--memory", "4Gi", "--address", "127.0.0.3")
        deployment.start_worker(*small, cores=4, name="c", pool="small")
        write_commands(commands := deployment.directory / "bin")
        path = f"{commands}:/usr/bin:/bin:{os.path.dirname(FAIRQ)}"
        self.env = {"PATH": path, "HOME": str(deployment.directory), "USER": "root"}
        self.env |= {"FAIRQ_URL": deployment.url, "FAIRQ_TOKEN": self.api.token}

    def restart_server(self):
        self.deployment.server.kill()
        self.deployment.server.wait()
        self.deployment.start_server()

    def run(self, script, directory, **options):
        options = {"capture_output": True, "text": True, "timeout": 150, "env": self.env} | options
        return subprocess.run(["bash", "-c", script], cwd=directory, **options)
