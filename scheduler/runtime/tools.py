"""Running another program, such as skopeo or sbatch, for its output."""

import asyncio
import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from subprocess import PIPE


class ToolError(Exception):
    """Its message is the end of what the program said."""


async def run_tool(
    command: Sequence[str],
    seconds: float,
    *,
    stdin: bytes = b"",
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    log: Path | None = None,
) -> bytes:
    """With a `log`, it writes there, and may leave something running."""
    try:
        # A file, since writing to a pipe would race with a program that ends at once.
        with tempfile.TemporaryFile() as given, log.open("ab") if log else nullcontext(PIPE) as to:
            os.pwrite(given.fileno(), stdin, 0)
            process = await asyncio.create_subprocess_exec(
                *command,
                stdin=given,
                stdout=to,
                stderr=to,
                cwd=cwd,
                env=env,
                start_new_session=bool(log),
            )
    except OSError as error:
        raise ToolError(f"cannot run {command[0]}: {error.strerror}") from None
    try:
        output, said = await asyncio.wait_for(process.communicate(), seconds)
    except TimeoutError:
        raise ToolError(f"{command[0]} took more than {seconds:g} s") from None
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode:
        message = (log.read_bytes() if log else said).decode(errors="replace").strip()[-600:]
        raise ToolError(message or f"{command[0]} exited with {process.returncode}")
    return output or b""
