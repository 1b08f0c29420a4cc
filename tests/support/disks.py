"""Small disks, each in a mount namespace of its own."""

import contextlib
from pathlib import Path

import pytest

from .programs import require


def on_a_small_disk(directory, options="rw"):
    """The start of a command that sees 16 MiB at this directory."""
    require("unshare", root=True)
    directory.mkdir(parents=True, exist_ok=True)
    mounting = f'mount -t tmpfs -o size=16m,{options} x "$0" && exec "$@"'
    return ("unshare", "--mount", "sh", "-c", mounting, directory)


@contextlib.contextmanager
def filled(process, directory):
    ballast = Path(f"/proc/{process.pid}/root{directory}/ballast")
    with pytest.raises(OSError, match="No space"):
        ballast.write_bytes(bytes(17 << 20))
    yield
    ballast.unlink()
