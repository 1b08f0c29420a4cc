"""The file in $FAIRQ_IO where `srun` notes its steps: a line of JSON for each change of one."""

import os
import stat

NAME = ".srun-steps"
LONGEST_TEXT, READ_BYTES = 128, 2**18


def read_end(directory: str) -> bytes:
    """The last lines, of which the first may be cut. The job can have put anything in its place."""
    try:
        file = os.open(f"{directory}/{NAME}", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:  # Most jobs have no steps.
        return b""
    try:
        status = os.fstat(file)
        start = max(0, status.st_size - READ_BYTES)
        return os.pread(file, READ_BYTES, start) if stat.S_ISREG(status.st_mode) else b""
    finally:
        os.close(file)
