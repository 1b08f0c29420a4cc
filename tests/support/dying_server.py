"""`fairq`, killed after each statement of its migrations in turn, and started again each time. It
prints those statements, and ends when the migrations do, or else after $KILLS of them."""

import hashlib
import os
import signal
import sys
from collections import Counter
from multiprocessing import SimpleQueue

import fairq.cli.launch.server  # noqa: F401 (so that no start has to import it)
from fairq.cli.main import main
from fairq.db.database import Transaction
from fairq.server import election

# A statement may run for each of many rows. The first few times stand for the rest.
REPEATS = 3

survived, fatal = set(), SimpleQueue()
migrate, times_run = election.migrate, Counter()


def dying_after(method):
    async def run(self, statement, /, *arguments, **params):
        result = await method(self, statement, *arguments, **params)
        times_run[statement] += 1
        digest = hashlib.sha256(statement.encode()).hexdigest()[:8]
        point = f"{method.__name__} {min(times_run[statement], REPEATS)} {digest}"
        if point not in survived:
            print(point, *statement.split()[:6], flush=True)
            fatal.put(point)
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    return run


async def migrate_and_exit(database):
    for kind in Transaction.__subclasses__():
        for name in Transaction.__abstractmethods__:
            setattr(kind, name, dying_after(getattr(kind, name)))
    await migrate(database)
    os._exit(0)


election.migrate = migrate_and_exit
while len(survived) < int(os.environ.get("KILLS", sys.maxsize)):
    child = os.fork()
    if not child:
        main()
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if code != -signal.SIGKILL:
        sys.exit(code)
    survived.add(fatal.get())
