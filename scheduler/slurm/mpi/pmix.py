"""PMIx. The library that Open MPI comes with does the talking, and calls back for what takes the
other nodes. The layouts and numbers here are those of its pmix_common.h and pmix_server.h."""

import ctypes
import os
import re
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from ctypes import CFUNCTYPE, POINTER, byref, c_char, c_char_p, c_int, c_size_t, c_uint32, c_void_p
from typing import Any

from ...model import FairqError
from .meeting import NodeRanks

LIBRARY = "libpmix.so.2"
SUCCEEDED_AT_ONCE, NOT_SUPPORTED = -157, -47
EVERY_RANK = 2**32 - 2
# More than any version of the library has. Those that are not given are null.
MOST_CALLBACKS = 64


class _Proc(ctypes.Structure):
    _fields_ = (("nspace", c_char * 256), ("rank", c_uint32))


class _Data(ctypes.Union):
    _fields_ = (("bool", ctypes.c_bool), ("str", c_char_p), ("int", c_uint32), ("_", c_void_p * 3))


class _Value(ctypes.Structure):
    _fields_ = (("type", ctypes.c_uint16), ("data", _Data))


class _Info(ctypes.Structure):
    _fields_ = (("key", c_char * 512), ("flags", c_uint32), ("value", _Value))


_TYPES = {"bool": 1, "str": 3, "int": 14}
_Procs = POINTER(_Proc)
_OnClient = CFUNCTYPE(c_int, _Procs, c_void_p, c_void_p, c_void_p)
_OnAbort = CFUNCTYPE(c_int, _Procs, c_void_p, c_int, c_char_p, _Procs, c_size_t, c_void_p, c_void_p)
_Fenced = CFUNCTYPE(None, c_int, c_char_p, c_size_t, c_void_p, c_void_p, c_void_p)
_OnFence = CFUNCTYPE(
    c_int, _Procs, c_size_t, c_void_p, c_size_t, c_void_p, c_size_t, _Fenced, c_void_p
)


def _infos(values: Mapping[str, str | int]) -> tuple[Any, c_size_t]:
    infos = (_Info * len(values))()
    for info, (key, value) in zip(infos, values.items(), strict=True):
        info.key, info.value.type = f"pmix.{key}".encode(), _TYPES[kind := type(value).__name__]
        setattr(info.value.data, kind, os.fsencode(value) if isinstance(value, str) else value)
    return infos, c_size_t(len(values))


def load_library(env: Mapping[str, str]) -> ctypes.CDLL | None:
    """The one that a task with these variables would use, as after `module load`, if any."""
    places = [*filter(None, env.get("LD_LIBRARY_PATH", "").split(":"))]
    if program := shutil.which("ompi_info", path=env.get("PATH")):
        prefix = os.path.dirname(os.path.dirname(os.path.realpath(program)))
        places += (f"{prefix}/lib", f"{prefix}/lib64")
    for place in (*places, ""):
        with suppress(OSError):
            return ctypes.CDLL(os.path.join(place, LIBRARY), ctypes.RTLD_GLOBAL)
    return None


class Pmix:
    """The library keeps its files, and Open MPI its own, in `directory`."""

    def __init__(self, library: ctypes.CDLL, ranks: NodeRanks, hosts: list[str], directory: str):
        self._library, self._ranks, self._name = library, ranks, ranks.name.encode()
        # The library cuts a name at its first dot, and two workers may share one.
        hosts = [f"{re.sub(r'[^-A-Za-z0-9]', '-', host)}-{at}" for at, host in enumerate(hosts)]
        # The library keeps only the addresses of these, and of what the last fence gave.
        self._callbacks = (
            *(_OnClient(_telling(note)) for note in (ranks.join, ranks.finish)),
            *(_OnAbort(self._on_abort), _OnFence(self._on_fence)),
        )
        self._published = b""
        addresses = (ctypes.cast(callback, c_void_p) for callback in self._callbacks)
        self._module = (c_void_p * MOST_CALLBACKS)(*addresses)
        # Its stores in shared memory are slow to make, and differ between versions.
        os.environ["PMIX_MCA_gds"] = "hash"  # noqa: SIM112
        own = {"srvr.tmpdir": directory, "sys.tmpdir": directory, "hname": hosts[ranks.at]}
        self._call("init", self._module, *_infos(own))
        job: dict[str, str | int] = {
            **dict.fromkeys(("univ.size", "job.size", "max.size"), ranks.size),
            **dict.fromkeys(("tmpdir", "nsdir"), directory),
            "jobid": ranks.name,
            "appnum": 0,
            "tdir.rmclean": True,
            "nmap": ",".join(hosts),
            "pmap": ";".join(",".join(map(str, some)) for some in ranks.everyone),
        }
        self._call("register_nspace", self._name, len(ranks.own), *_infos(job), None, None)
        for rank in ranks.own:
            process = byref(_Proc(self._name, rank))
            self._call("register_client", process, os.getuid(), os.getgid(), None, None, None)

    def _call(self, name: str, *arguments: object) -> None:
        status = getattr(self._library, f"PMIx_server_{name}")(*arguments)
        if status not in (0, SUCCEEDED_AT_ONCE):
            raise FairqError(f"PMIx_server_{name} of {self._library._name} gave {status}")

    def variables(self, rank: int) -> dict[str, str]:
        entries, found = POINTER(c_char_p)(), dict[str, str]()
        self._call("setup_fork", byref(_Proc(self._name, rank)), byref(entries))
        while entry := entries[len(found)]:
            name, _, found[name] = os.fsdecode(entry).partition("=")
        return found

    def _on_abort(self, process: Any, _: object, code: int, *rest: object) -> int:
        """The library is never told that this is done, so the rank waits to be killed."""
        self._ranks.abort(process[0].rank, code)
        return 0

    def _on_fence(self, processes: Any, count: int, *rest: Any) -> int:
        _, _, data, size, on_done, context = rest
        if processes[0].rank != EVERY_RANK and count != self._ranks.size:
            return NOT_SUPPORTED

        def answer(published: bytes) -> None:
            self._published = published
            on_done(0, published, len(published), context, None, None)

        self._ranks.fence(ctypes.string_at(data, size) if size else b"", answer)
        return 0


def _telling(note: Callable[[int], None]) -> Callable[..., int]:
    def callback(process: Any, *_: object) -> int:
        note(process[0].rank)
        return SUCCEEDED_AT_ONCE

    return callback
