"""A job's variables. From the bottom: defaults, the worker's or the image's, those exported by the
submitter, the job's `env`, and last its secrets and what fairq tells it."""

import math
import os

from ...model.quantities import cores
from ...model.specs import JobSpec
from ...model.variables import OPENMP, OTHER_THREADS, PROXIES, expand_value, may_expand

Variables = dict[str, str]


def _of_this_process(*names: str) -> Variables:
    return {name: os.environ[name] for name in names if name in os.environ}


_PROXY_SETTINGS = _of_this_process(*PROXIES)


def of_the_worker() -> Variables:
    """Jobs get these from it, and nothing else: its environment may hold a token."""
    passed_on = _of_this_process("PATH", "LANG", "HOME", "USER", "LOGNAME", "TZ", "LD_LIBRARY_PATH")
    return {"PATH": os.defpath, "LANG": "C.UTF-8"} | passed_on


def of_python() -> Variables:
    """Another process of fairq's own Python needs these, if this one does."""
    return _of_this_process("SSL_CERT_FILE", "SSL_CERT_DIR", "LD_LIBRARY_PATH")


class Environment:
    """What the jobs of one spec share."""

    def __init__(self, spec: JobSpec, cpu: int) -> None:
        self._exported, self._own = spec.exported or {}, spec.env or {}
        self._to_expand = [n for n, v in self._own.items() if not spec.hail and may_expand(n, v)]
        thread_counts: tuple[str, ...] = OTHER_THREADS
        if not self.sets(OPENMP[0]):
            # A script for Slurm may set OMP_NUM_THREADS itself, and the others must then follow it.
            thread_counts = (*(OPENMP[:1] if spec.slurm else OPENMP), *OTHER_THREADS)
        self._defaults = dict.fromkeys(thread_counts, str(math.ceil(cpu / 1000)))
        self._defaults |= {"PYTHONUNBUFFERED": "1", "TMPDIR": "/tmp"} | _PROXY_SETTINGS
        self._sizes = {"FAIRQ_COUNT": str(spec.size), "FAIRQ_CPU": str(cores(cpu))}

    def sets(self, name: str) -> bool:
        return name in self._own or name in self._exported

    def of_attempt(self, beneath: Variables, fixed: Variables, is_closed: bool) -> Variables:
        """A closed sandbox has none of the submitter's directories."""
        env = {**self._defaults, **beneath, **self._exported}
        if is_closed:
            for name in self._exported.keys() & {"HOME", "TMPDIR"}:
                env[name] = beneath.get(name, "/tmp")
        own = self._own
        if self._to_expand:
            known = (
                env | {n: v for n, v in own.items() if n.startswith("FAIRQ_")} | self._sizes | fixed
            )
            own = own | {name: expand_value(name, own[name], known.get) for name in self._to_expand}
        env.update(own)
        env.update(self._sizes)
        env.update(fixed)
        return env
