"""Starts a supervisor's PMI and PMIx, and gives each task the way to them."""

import os
import socket
from contextlib import ExitStack
from tempfile import TemporaryDirectory
from threading import Thread

from ...model import FairqError, Json
from ..links import ERRORS, FramedSocket
from . import pmix
from .meeting import NodeRanks
from .pmi import Pmi


class MpiServers(ExitStack):
    def __init__(self, plan: Json, link: FramedSocket) -> None:
        super().__init__()
        mpi, self._pmix = plan["mpi"], None
        self.ranks = NodeRanks(link, mpi["name"], mpi["ranks"], int(plan["env"]["SLURM_NODEID"]))
        self._pmi, trouble = Pmi(self.ranks), None
        if library := pmix.load_library(plan["env"]):
            making = TemporaryDirectory(prefix="pmix.", ignore_cleanup_errors=True)
            try:
                self._pmix = pmix.Pmix(
                    library, self.ranks, mpi["hosts"], self.enter_context(making)
                )
            except FairqError as error:  # Most programs need none, so the step goes on.
                trouble = str(error)
        elif mpi["type"].startswith("pmix"):
            trouble = f"it has no {pmix.LIBRARY}"
        if trouble:
            said = f"srun: warning: Open MPI cannot start on {plan['name']}: {trouble}\n"
            link.send(ERRORS, self.ranks.own[0], os.fsencode(said))

    def admit(self, rank: int, env: dict[str, str], starting: ExitStack) -> int:
        """Add to the task's variables. It must inherit the descriptor that this returns."""
        ours, theirs = socket.socketpair()
        starting.enter_context(theirs)
        env |= self._pmi.variables(rank, theirs) | (
            self._pmix.variables(rank) if self._pmix else {}
        )
        Thread(target=self._pmi.serve, args=(rank, ours), daemon=True).start()
        return theirs.fileno()
