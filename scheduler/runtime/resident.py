"""The loop of a *resident*: a Python that does a step of one job after another, since starting it
takes far longer than most such steps. worker/runner/resident.py is the other side.

The executor sends this file to a Python that has no fairq, so it imports only the standard library.
"""

from __future__ import annotations

import _socket
import os
import struct
import sys
from collections.abc import Callable

# An answer begins with the exit code, and the CPU milliseconds and peak bytes used so far.
HEADER = struct.Struct(">BQQ")


def serve(handle: Callable[[bytes], tuple[int, bytes, bool]]) -> None:
    """`handle` gives an exit code, an answer, and whether this process is fit for another request.

    Standard input is a socket. Each request comes on it as a file in memory, and is replaced there
    by its answer. A byte in return says that the process stays.
    """
    import resource

    channel, code = _socket.socket(fileno=os.dup(0)), 0
    nothing, writing = os.pipe()
    os.close(writing)
    os.dup2(nothing, 0)
    os.close(nothing)
    while passed := channel.recvmsg(1, _socket.CMSG_SPACE(4), _socket.MSG_CMSG_CLOEXEC)[1]:
        with open(memoryview(passed[0][2]).cast("i")[0], "r+b") as file:
            request = os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0)
            code, answer, stays = handle(request)
            used = [resource.getrusage(w) for w in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
            cpu_ms = int(1000 * sum(each.ru_utime + each.ru_stime for each in used))
            file.write(HEADER.pack(code, cpu_ms, 1024 * max(each.ru_maxrss for each in used)))
            file.write(answer)
        if not stays:
            break
        channel.send(b".")
    sys.exit(code)
