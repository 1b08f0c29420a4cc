"""Copies of fairq, each in a virtual environment that borrows this one's dependencies."""

import io
import os
import shutil
import subprocess
import sysconfig
import tarfile
import venv
from pathlib import Path

import pytest

from .programs import ROOT

RELEASES = {"0.1.0": "b99de89", "0.2.0": "0a07e44"}
"""The commit of each."""


class Installation:
    def __init__(self, home, commit=None):
        venv.create(home, symlinks=True)
        self.python, self.fairq = home / "bin/python", home / "bin/fairq"
        site = Path(sysconfig.get_path("purelib", vars={"base": home}))
        (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
        self.fairq.write_text(f'#!/bin/sh\nexec {self.python} -Pm fairq "$@"\n')
        self.fairq.chmod(0o755)
        self.package = site / "fairq"
        self.install(commit)

    def install(self, commit=None):
        """That commit, or else this checkout, in place of what was there, as pip would put it."""
        shutil.rmtree(self.package, ignore_errors=True)
        source = _exported(commit, self.python.parent / "source") if commit else ROOT
        shutil.copytree(source / "scheduler", self.package)
        shutil.copytree(source / "sql", self.package / "sql")
        subprocess.run([self.python, "-m", "compileall", "-q", self.package], check=True)


def _exported(commit, directory):
    command = ["git", "archive", commit, "scheduler", "sql"]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True)
    if archive.returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"git does not have {commit}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(directory, filter="data")
    return directory
